"""What a model piece leaves in `constant_data`, so that its draws need no model."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.cells import Partition
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.subjects import SubjectSchema
from pymc_bnp.domains.timeline import Timeline
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.marginalized import Marginalized, key_in, observations
from pymc_bnp.solvers.outputs.field import OutputsField


@dataclass(frozen=True, eq=False)
class LatentRecord(Storable):
    """The function, and the names of its coefficients and of its inputs in `constant_data`."""

    field: Field
    coefficients: str
    inputs: str
    inputs_are_encoded: bool
    # As the release that made the draws computed it. Format 1 has none.
    fingerprint: int | None = dataclasses.field(default=None, kw_only=True)

    def read_inputs(self, stored: Array) -> Array:
        """Return the encoded x, from the value of the data that `inputs` names."""
        return stored if self.inputs_are_encoded else self.field.schema.encode(stored)

    def residual_inputs(self, inputs: Array) -> Array:
        """Return the rows along which a fit's residuals are searched for structure."""
        return inputs

    def residual_axes(self, axes: list[int]) -> list[int]:
        """Return those of the terms' ordered columns along which that search means something."""
        return axes

    def residuals(self, scores: list[Array], rows: int) -> Array:
        """Return one for each row, from the likelihood's gradient in each readout, or else none."""
        return next((one for one in scores if len(one) == rows), np.zeros(0))

    def read_coefficients(
        self, name: str, constants: Mapping[str, Array], by_draw: Callable[[Any], Array]
    ) -> Array:
        """Return a row for each draw of the piece `name`, as its expansion takes it.

        `by_draw` gives the draws of a `Stored` variable, or repeats a number.
        """
        return by_draw(Stored(self.coefficients))


@dataclass(frozen=True, eq=False)
class RegressionRecord(LatentRecord):
    """`mean` and `sigma` are numbers, `Stored` names, or `None` where they vary by row."""

    mean: Any
    sigma: Any


@dataclass(frozen=True, eq=False)
class IntegratedRecord(RegressionRecord):
    """f is drawn from the data. Where mean or sigma varies by row, these name its values."""

    means: str | None
    sigmas: str | None

    def read_coefficients(
        self, name: str, constants: Mapping[str, Array], by_draw: Callable[[Any], Array]
    ) -> Array:
        """The expansion is also given the data, which the seeds name."""
        seeds = by_draw(Stored(self.coefficients))
        inputs = self.read_inputs(constants[self.inputs])
        data = observations(inputs, np.zeros(len(inputs)), 0.0, 1.0)
        if key_in(seeds[0, 0]) and name in constants:
            means = constants[self.means] if self.means else 0.0
            sigmas = constants[self.sigmas] if self.sigmas else 1.0
            data = observations(inputs, constants[name].ravel(), means, sigmas)
        cast(Marginalized, self.field.expansion).remember(data)
        mean, sigma = 0.0 if self.means else self.mean, 1.0 if self.sigmas else self.sigma
        return np.column_stack([seeds, by_draw(mean), by_draw(sigma)])


@dataclass(frozen=True, eq=False)
class SummedRecord(RegressionRecord):
    """Of `rows` in a Dask frame, `inputs` hold a sample, and `response` names its observations."""

    response: str
    rows: int


@dataclass(frozen=True, eq=False)
class OutputsRecord(LatentRecord):
    """A `Regression` has a `mean` and a `sigma`, as `Stored` names or a number for each output.

    If its response lacks values, `present` names the table that says which it has.
    """

    field: OutputsField
    mean: Any = None
    sigma: Any = None
    present: str | None = None

    def read_inputs(self, stored: Array) -> Array:
        """They are repeated for every output."""
        return self.field.at_outputs(super().read_inputs(stored))


@dataclass(frozen=True, eq=False)
class SequenceRecord(LatentRecord):
    """`inputs` only span the domain: nothing is observed at a point."""


@dataclass(frozen=True, eq=False)
class DensityRecord(LatentRecord):
    """`inputs` hold any covariates, the observations, and any group. f takes their levels."""

    space: DensitySpace

    def to_levels(self, points: Array) -> Array:
        """Return the inputs of f, for rows of covariates and observations."""
        covariates, y = np.split(points, [-self.space.width], axis=1)
        return np.column_stack([covariates, self.space.levels(y)])


@dataclass(frozen=True, eq=False)
class JointDensityRecord(DensityRecord):
    """f takes up to three columns or directions of the observations, and has no covariates."""


@dataclass(frozen=True, eq=False)
class PointProcessRecord(LatentRecord):
    """`inputs` have a row for each of the `cells`, where the log intensity is `mean` + f.

    `coordinates` reads an event, and `axes` are its columns in those rows. `events` names them.
    """

    mean: float
    coordinates: Schema
    axes: list[int]
    cells: Partition
    events: str
    events_are_encoded: bool

    def residual_inputs(self, inputs: Array) -> Array:
        """Crowded cells were halved, so their parts' places would look like a short cycle."""
        inputs = inputs.copy()
        inputs[:, self.axes] = self.cells.grid_nodes
        return inputs


@dataclass(frozen=True, eq=False)
class SurvivalRecord(LatentRecord):
    """f plus `log_rate` is the log hazard. `inputs` have a row for each subject, at its exit.

    `event` and `entry` name their data, and `strata` is an encoded column or `None`.
    """

    timeline: Timeline
    log_rate: float
    event: str
    entry: str
    strata: int | None

    @property
    def schema(self) -> SubjectSchema:
        """That of the field."""
        return cast(SubjectSchema, self.field.schema)

    def read_inputs(self, stored: Array) -> Array:
        """`pm.Data` holds no times. Only the baseline then reads them, so any in range serve."""
        if self.inputs_are_encoded:
            return stored
        times = np.quantile(self.timeline.read_at, np.linspace(0, 1, len(stored)))
        return self.schema.encode(np.column_stack([stored, times]))

    def residual_axes(self, axes: list[int]) -> list[int]:
        """A subject's score always falls with its own time."""
        return [axis for axis in axes if axis not in self.schema.time_axes]

    def residuals(self, scores: list[Array], rows: int) -> Array:
        """The subjects come before the nodes, and theirs are the martingale residuals."""
        return scores[0][:rows]


@dataclass(frozen=True)
class Structure(Storable):
    """What residuals show along the encoded columns `axes`, at a wavelength for each."""

    axes: list[int]
    wavelengths: list[float]
    nats: float  # roughly what the likelihood would gain by following it
    is_cycle: bool
    by: int | None = None  # the axis of the groups within which it shows


@dataclass(frozen=True)
class Report(Storable):
    """What `diagnose` needs from the pilot."""

    information: Any  # the data's total precision on f, or on each of its terms
    profiles: dict[str, list[list[float]]]  # rows of a value and the log density there
    structures: list[Structure]  # that are left in the residuals
    # Each term's effective degrees of freedom at the mode, or None where they are unknown.
    degrees_of_freedom: list[float | None] | None = None
    dispersion: float | None = None  # the rows' variance over the likelihood's, if it is too large
    # For each smooth term that a Matérn process clearly beats: its input's axis, and the nats.
    rougher: list[list[float]] | None = None
