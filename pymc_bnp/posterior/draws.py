"""The draws of one model piece, read from a tree."""

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.models.reuse import check_same_model
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.solvers.resolution import at_resolution
from pymc_bnp.storage.codec import decode
from pymc_bnp.storage.records import Report
from pymc_bnp.storage.trees import (
    PILOT,
    constants_of,
    finished_part,
    labels_in,
    piece_names,
    record_of,
)

_MAX_VALUES = 500_000_000  # 4 GB


def finished_draws(idata: xr.DataTree) -> xr.DataTree:
    """Leave out what an interrupted sampler did not reach, with a warning."""
    posterior = idata["posterior"].to_dataset() if "posterior" in idata.children else xr.Dataset()
    if not {"chain", "draw"} <= set(posterior.dims) or not (part := finished_part(posterior)):
        return idata
    warnings.warn(
        f"{describe_finished(part)} The rest are left out.",
        skip_file_prefixes=(str(Path(__file__).parent),),
    )
    return select_draws(idata, part)


def select_draws(idata: xr.DataTree, part: dict[str, Any]) -> xr.DataTree:
    """Apply the selection to the groups that have the posterior's draws."""
    fewer = idata.copy()
    for group in {"posterior", "sample_stats", "log_likelihood"} & set(idata.children):
        fewer[group] = idata[group].to_dataset().isel(part)
    return fewer


def describe_finished(part: dict[str, Any]) -> str:
    """Say that sampling was interrupted, and how to select the draws that it made."""
    return (
        "Some draws are NaN, as sampling was stopped early. The finished ones are "
        f"idata.isel(chain={part['chain']}, draw=slice({part['draw'].stop}))."
    )


def samples_of(idata: xr.DataTree) -> xr.Dataset:
    """Return the posterior's draws, or else the prior's."""
    groups = [group for group in ("posterior", "prior") if group in idata.children]
    if not groups:
        raise ValueError("idata has neither posterior nor prior draws.")
    samples = finished_draws(idata)[groups[0]].to_dataset()
    return samples.expand_dims([dim for dim in ("chain", "draw") if dim not in samples.dims])


class Draws:
    """One piece's record, and its variables with the chains laid end to end."""

    def __init__(self, idata: xr.DataTree, name: str, model: Any = None) -> None:
        self.name, self.constants = name, constants_of(idata, model)
        self.record = record_of(self.constants, name)
        if self.record is None:
            raise ValueError(
                f"name must be one of {piece_names(idata, model)}, the pymc_bnp pieces that "
                f"idata.constant_data describes; got {name!r}."
            )
        self.samples, self.field = samples_of(idata), self.record.field
        coefficients = self.samples.get(self.record.coefficients)
        marked, resolution = (None, ()) if coefficients is None else labels_in(coefficients)
        if marked not in (None, self.record.fingerprint):
            raise ValueError(
                f"The draws of {name!r} were made by another model than idata.constant_data "
                "describes. Was the tree updated from a model built on other data? Keep the "
                "constant_data that pm.sample returned."
            )
        if any(leaf.needs_model for leaf in leaves(self.field.process).values()):
            model = model or pm.Model.get_context(error_if_none=False)
            if model is None or self.record.coefficients not in model.named_vars:
                raise ValueError(
                    f"{name!r} has a pm.gp.cov covariance, which the draws cannot hold. Pass "
                    "model=, or call this inside the model."
                )
            check_same_model(idata, self.samples, rv := model[self.record.coefficients])
            self.field = rv.owner.op.field
        if resolution:
            first = [values[0] for values in self.hyperparameters]
            self.field = at_resolution(self.field, resolution, first, lambda: self.inputs)

    @property
    def report(self) -> Report | None:
        """What the pilot found, if it ran."""
        has_run = len(self.constants.get(self.name + PILOT, []))
        return decode(self.constants, self.name + PILOT) if has_run else None

    @property
    def subject(self) -> str:
        """What to call the function in a message or a title."""
        return self.name

    @property
    def observed(self) -> Array | None:
        """A `Regression`'s response at each of `inputs`, if the tree holds it."""
        stored = self.constants.get(self.name)
        return None if stored is None else stored.ravel()

    def own_part(self, values: xr.DataArray) -> xr.DataArray:
        """Return what belongs to these draws, of a prediction that may have several outputs."""
        return values

    def thinned(self, limit: int) -> Draws:
        """Keep about `limit` draws, evenly spaced in each chain."""
        fewer = copy(self)
        fewer.samples = self.samples.thin(draw=max(self.count // limit, 1))
        return fewer

    def split(self, count: int) -> Iterator[Draws]:
        """Yield at most `count` parts, each with consecutive draws from every chain."""
        for rows in np.array_split(np.arange(self.shape[1]), min(count, self.shape[1])):
            part = copy(self)
            part.samples = self.samples.isel(draw=slice(rows[0], rows[-1] + 1))
            yield part

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        return self.samples.sizes["chain"], self.samples.sizes["draw"]

    @property
    def coords(self) -> dict[str, Array]:
        """The labels of the chains and of the draws."""
        return {dim: self.samples[dim].to_numpy() for dim in ("chain", "draw")}

    @property
    def count(self) -> int:
        """The number of draws in all chains."""
        return self.shape[0] * self.shape[1]

    def __getitem__(self, value: Any) -> Array:
        """Return a `Stored` variable, or a number, with a row for each draw."""
        if isinstance(value, Stored):
            if value.name in self.samples:
                array = self.samples[value.name].transpose("chain", "draw", ...).to_numpy()
                return array.reshape(self.count, *array.shape[2:]).astype(float)
            if value.name not in self.constants:
                raise ValueError(
                    f"idata lacks {value.name!r}, which {self.name!r} needs. Keep it in var_names= "
                    "when sampling."
                )
            value = self.constants[value.name]
            value = value.item() if value.size == 1 else value
        return np.broadcast_to(value, (self.count, *np.shape(value)))

    @property
    def hyperparameters(self) -> list[Array]:
        """The draws of each learnt hyperparameter, in the order that `Process.fill` takes."""
        return [self[value] for value in self.field.process.values()]

    @property
    def coefficients(self) -> Array:
        """A row for each draw, as the expansion takes it."""
        return self.record.read_coefficients(self.name, self.constants, self.__getitem__)

    @property
    def processes(self) -> list[Process]:
        """The process at each draw's hyperparameters."""
        return self.field.versions(self.hyperparameters, self.count)

    def versions[T: Process](self, part: T) -> list[T]:
        """Return a part of the process at each draw's hyperparameters."""
        columns = [self[value] for value in part.values()]
        return [part.fill([values[i] for values in columns]) for i in range(self.count)]

    @property
    def inputs(self) -> Array:
        """The encoded x that the draws were fitted to."""
        return self.record.read_inputs(self.constants[self.record.inputs])

    def typical_inputs(self, limit: int) -> Array:
        """Return at most `limit` of the inputs, spread like the rest."""
        inputs = self.inputs
        order = np.argsort(distinct_rows(inputs)[1], kind="stable")
        count = min(limit, len(inputs))
        return inputs[order[((np.arange(count) + 0.5) * len(inputs) / count).astype(int)]]

    def check_size(self, points: int) -> None:
        """Refuse a prediction at too many points."""
        if self.count * points > _MAX_VALUES:
            raise ValueError(
                f"{self.count:,} draws at {points:,} points of x would pass the limit of "
                f"{_MAX_VALUES:,} values. Predict in parts, or thin the draws with idata.isel."
            )

    def paths(
        self,
        points: Array,
        derivative: Orders = None,
        joint: bool = True,
        rng: np.random.Generator | None = None,
        terms: Sequence[int] | None = None,
    ) -> Array:
        """Return f at encoded inputs, with a row for each draw: see `Field.paths`."""
        self.check_size(len(points))
        coefficients = self.coefficients
        return self.field.paths(
            self.hyperparameters, coefficients, points, derivative, joint, rng, terms
        )

    def label(self, values: Array, points: Array) -> xr.DataArray:
        """Give values with a row for each draw the dimensions (chain, draw, point)."""
        return xr.DataArray(
            values.reshape(*self.shape, -1),
            dims=("chain", "draw", "point"),
            coords=self.coords | self.field.schema.coordinates(points),
            name=self.name,
        )
