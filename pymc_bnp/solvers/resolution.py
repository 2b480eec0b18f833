"""The other sizes of a basis that a fit may take, and the labels that say which it took.

A piece's record holds the basis that it was built with. Draws of another one are known by their
own feature labels, so they predict whichever `constant_data` a tree ends up with.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes import Process
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.exact import Exact
from pymc_bnp.solvers.field import Field

LEVELS_PER_OCTAVE = 4
_EXACT = 1_000  # past every level
_LABEL_UNIT = 10**10  # past every position, and the fingerprint that the last label holds

# For each term, by how many levels its top frequency is raised, or lowered if negative. Or, for the
# exact solver, one number from `_EXACT` up that is a checksum of the sites. `()` changes nothing.
type Resolution = tuple[int, ...]


@dataclass(frozen=True)
class Growth:
    """That a fit may resize a piece's basis, and whether it may then turn to the exact solver."""

    may_be_exact: bool


def exact_resolution(points: Array) -> Resolution:
    """Return the resolution that stands for the exact solver at these inputs."""
    sites = distinct_rows(points)[0]
    return (_EXACT + zlib.crc32(sites.astype(np.float32).tobytes()) % 10**8,)


def is_exact(resolution: Resolution) -> bool:
    """Return whether this resolution replaces the basis by the exact solver."""
    return max(resolution, default=0) >= _EXACT


def at_resolution(
    field: Field, resolution: Resolution, hyperparameters: Sequence, inputs: Callable[[], Array]
) -> Field:
    """Return the function as a fit at that resolution had it.

    Only the shapes of the `hyperparameters` matter. `inputs` gives the fitted x.
    """
    if not any(resolution):
        return field
    if is_exact(resolution):
        if exact_resolution(points := inputs()) != resolution:
            raise ValueError(
                "These draws were fitted to another x than is at hand. Keep the constant_data that "
                "pm.sample returned, and pass the whole tree."
            )
        return field.evolve(expansion=Exact().expand(field.process, points, None))
    terms, levels = field.process.fill(hyperparameters).terms, padded(field, resolution)
    bases = [*map(basis_at, terms, field.expansion.bases_by_term, levels, strict=True)]
    return field.evolve(expansion=field.expansion.with_bases(bases))


def basis_at(term: Process, basis: Any, level: int) -> Any:
    """Return a term's basis at a level, from the one that it was built with."""
    multiple = 2 ** (level / LEVELS_PER_OCTAVE)
    return term.require(HasBasis).finer_basis(basis, multiple) if level else basis


def padded(field: Field, resolution: Resolution) -> Resolution:
    """Return a level for every term."""
    return resolution + (0,) * (len(field.process.terms) - len(resolution))


def feature_labels(size: int, fingerprint: int, resolution: Resolution = ()) -> Array:
    """Number the coefficients. The first labels add the resolution, and the last a fingerprint.

    Unlike `constant_data`, labels stay with the draws whatever is done to the tree.
    """
    labels = np.arange(size, dtype=np.int64)
    labels[: len(resolution)] += _LABEL_UNIT * np.array(resolution, dtype=np.int64)
    labels[-1] += fingerprint
    return labels


def read_labels(labels: Array) -> tuple[int | None, Resolution]:
    """Invert `feature_labels`. Draws in format 1 have no fingerprint."""
    levels, rest = np.divmod(np.asarray(labels, dtype=np.int64), _LABEL_UNIT)
    return int(rest[-1]) - (len(rest) - 1) or None, tuple(np.trim_zeros(levels, "b").tolist())
