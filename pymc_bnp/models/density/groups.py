"""A density for each group of a sample."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.bridge.graphs import mutable_data
from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.frames import as_frame, check_same_rows
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import Schema, distinct_rows
from pymc_bnp.models.data import read_data
from pymc_bnp.models.density.sizing import MOST_COEFFICIENTS
from pymc_bnp.processes import Process
from pymc_bnp.processes.grouped import Copies, Grouped
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.basis.grid import GroupedDesign, OnGrid
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.density.base import DensityGrid
from pymc_bnp.solvers.density.sample import DensitySample

_MANY_CELLS = 20


def read_groups(
    schema: Schema, frame: pd.DataFrame, present: Array, observed: Any, given: Any, by: Any
) -> tuple[GroupedSchema | None, Array]:
    """Return the schema with the labels, if there are any, and the group of each present row."""
    if by is None:
        return None, np.zeros(present.sum(), dtype=int)
    if given is not None:
        raise ValueError("by= is not available with given=. Use a LogisticGP for each group.")
    if mutable_data([by]):
        raise ValueError("by must be plain labels, not pm.Data. Use bnp.predict for other groups.")
    check_same_rows(observed, by, "by", "observed")
    labels = as_frame(pd.Series(by) if isinstance(by, list | tuple) else read_data(by, "by"), "by")
    if labels.shape != (len(frame), 1):
        raise ValueError(f"by must have one label for each of the {len(frame)} rows of observed.")
    # The observations have been read already, so any column serves in their place.
    kept = labels.iloc[present, 0]
    grouped, encoded = GroupedSchema.read_with(np.arange(len(kept)), [None], kept.array)
    name = kept.name if isinstance(kept.name, str) and kept.name else None
    grouped = grouped.evolve(**vars(schema) | {"width": schema.width + 1})
    return grouped.evolve(position=schema.width, name=name), encoded[:, -1].astype(int)


def in_groups(
    process: Process, expansion: BasisExpansion, count: int
) -> tuple[Grouped, BasisExpansion]:
    """Return a copy of the process and of its bases for each group."""
    if count * expansion.size > MOST_COEFFICIENTS:
        raise TooLargeError(
            f"by has {count:,} groups of {expansion.size:,} basis functions each, and the limit is "
            f"{MOST_COEFFICIENTS:,} in all. Use fewer groups, or a smaller "
            "solver=bnp.solvers.Basis(...)."
        )
    bases: list[Any] = [Copies(basis, count) for basis in expansion.bases]
    return Grouped.wrap(process, count), BasisExpansion(bases, count * expansion.sites)


def grouped_readout(field: Any, space: DensityGrid, sample: DensitySample) -> OnGrid:
    """Return the Op for each group's f on the grid, end to end."""
    bases = [copies.basis for copies in field.expansion.bases]
    design = space.design(field.process.inner, bases, sample.given)
    if len(distinct_rows(sample.y)[0]) >= _MANY_CELLS:
        # Such rounding hides little, and a Hessian by differences would cost groups² gradients.
        design.masses = space.masses
    return OnGrid(GroupedDesign(design, [basis.size for basis in bases], sample.totals))
