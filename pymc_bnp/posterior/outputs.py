"""The draws of a function with several outputs, seen as a plain function for each."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.frames import as_pandas
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.functions import FunctionPosterior
from pymc_bnp.posterior.regressions import RegressionPosterior
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.outputs import at_output
from pymc_bnp.solvers.base import Expansion
from pymc_bnp.solvers.field import Field
from pymc_bnp.storage.records import LatentRecord, OutputsRecord, RegressionRecord, Report

_SHARED_PATHS = 8  # the most that one prediction asks for


@dataclass(frozen=True)
class _Entry(Stored):
    """One output's entry of a variable, which may also be shared by all."""

    output: int


@dataclass(frozen=True, eq=False)
class _OneOutput(Expansion):
    """What results ask of an output's expansion. Its terms are known only through their paths."""

    whole: Expansion
    count: int

    def term_sizes(self, count: int) -> list[int]:
        return [size // self.count for size in self.whole.term_sizes(count)]

    @property
    def has_dense_paths(self) -> bool:
        return self.whole.has_dense_paths


class OutputDraws(Draws):
    """The draws of one `output`. If it `is_joint`, predictions have a last axis for all of them."""

    def __init__(self, draws: Draws) -> None:
        vars(self).update(vars(draws))
        self.whole: Any = draws.field
        self.source: OutputsRecord = draws.record
        self.labels, self.output, self.is_joint = self.whole.labels, 0, True
        self._shared: Memo | None = None
        expansion = _OneOutput(self.whole.expansion, len(self.labels))
        self.field = Field(self.whole.schema, self.whole.process.inner, expansion)
        self._select(0)

    def _select(self, output: int) -> None:
        source, self.output = self.source, output
        common = self.field, source.coefficients, source.inputs, source.inputs_are_encoded
        self.record = LatentRecord(*common)
        if source.sigma is not None:
            entries = (
                _Entry(one.name, output) if isinstance(one, Stored) else float(one[output])
                for one in (source.mean, source.sigma)
            )
            self.record = RegressionRecord(*common, *entries)

    def each(self, is_joint: bool = False, shared: Memo | None = None) -> list[OutputDraws]:
        """Return those of each output. With a `shared` memo, their paths are drawn together."""
        found = [copy(self) for _ in self.labels]
        for output, one in enumerate(found):
            one._select(output)
            one.is_joint, one._shared = is_joint, shared
        return found

    @property
    def dim(self) -> str:
        """The name of the outputs' dimension in results, which no input or grouping has."""
        taken = [
            getattr(self.field.schema, "dim", ""),
            *(c.label for c in self.field.schema.columns),
        ]
        return "output" + "_" * ("output" in taken)

    @property
    def subject(self) -> str:
        return f"{self.name}[{self.labels[self.output]}]"

    def own_part(self, values: xr.DataArray) -> xr.DataArray:
        return values.isel({self.dim: self.output}, drop=True, missing_dims="ignore")

    @property
    def observed(self) -> Array | None:
        if (stored := self.constants.get(self.name)) is None:
            return None
        if self.source.present is None:
            return stored[:, self.output]
        present = self.constants[self.source.present].astype(bool)
        table = np.full(present.shape, np.nan)
        table[present] = stored
        return table[:, self.output]

    @property
    def report(self) -> Report | None:
        """The degrees of freedom are the outputs' average."""
        if (report := super().report) is None:
            return None
        axis, count = self.whole.process.by, len(self.labels)
        structures = [replace(one, by=None) if one.by == axis else one for one in report.structures]
        degrees = [one and one / count for one in report.degrees_of_freedom or ()]
        return replace(report, structures=structures, degrees_of_freedom=degrees)

    def __getitem__(self, value: Any) -> Array:
        values = super().__getitem__(value)
        return values[:, value.output] if isinstance(value, _Entry) and values.ndim > 1 else values

    @property
    def loadings(self) -> Array:
        """For each draw, the matrix that mixes independent copies into the user's outputs."""
        own = self.whole.process.loadings
        return self.whole.units[:, None] * self[np.eye(len(self.labels)) if own is None else own]

    def paths(
        self,
        points: Array,
        derivative: Orders = None,
        joint: bool = True,
        rng: np.random.Generator | None = None,
        terms: Sequence[int] | None = None,
    ) -> Array:
        whole = copy(self)
        whole.field = self.whole

        def at(rows: Array) -> Array:
            return Draws.paths(whole, rows, derivative, joint, rng, terms)

        if self._shared is None:
            found = at(at_output(points, self.whole.process.by, self.output))
        else:
            key = points, derivative, joint, terms
            every = self._shared.get(key, lambda: at(self.whole.at_outputs(points)))
            found = np.split(every, len(self.labels), axis=1)[self.output]
        return self.whole.units[self.output] * found


class JointPosterior(FunctionPosterior):
    """Predicts all outputs from the same paths."""

    draws: Any

    def predict_rows(  # type: ignore[override]
        self, points: Array, random_seed: Seed = None, **options: Any
    ) -> xr.DataArray:
        if any(np.ndim(as_pandas(options.get(key))) for key in ("mean", "noise")):
            raise ValueError("With outputs=, mean= and noise= take no value for each point.")
        rng = None if random_seed is None else np.random.default_rng(random_seed)
        each = [
            super(JointPosterior, type(self)(one)).predict_rows(points, random_seed=rng, **options)
            for one in self.draws.each(shared=Memo(_SHARED_PATHS))
        ]
        dim = self.draws.dim
        return xr.concat(each, dim).assign_coords({dim: self.draws.labels}).transpose(..., dim)


class JointRegressionPosterior(JointPosterior, RegressionPosterior):
    """Each output has its own mean and sigma."""


def as_function(draws: Draws) -> Draws:
    """Return the draws as those of a function of x alone."""
    return OutputDraws(draws) if isinstance(draws.record, OutputsRecord) else draws


def by_output(draws: Draws, chosen: Any = None, is_joint: bool = False) -> list[Any]:
    """Return those of each output, or of the `chosen` ones, given the result of `as_function`."""
    if not isinstance(draws, OutputDraws):
        if chosen is not None:
            raise ValueError(f"output= needs a model with outputs=, and {draws.name!r} has none.")
        return [draws]
    known = dict(zip(map(str, draws.labels), draws.each(is_joint), strict=True))
    wanted = [*known] if chosen is None else [*map(str, np.ravel(chosen).tolist())]
    if not wanted or not set(wanted) <= set(known):
        raise ValueError(f"output must be among {draws.labels}; got {chosen!r}.")
    return [known[label] for label in dict.fromkeys(wanted)]
