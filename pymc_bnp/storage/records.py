"""What a model piece leaves in `constant_data`, so that its draws need no model."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.solvers.field import Field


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


@dataclass(frozen=True, eq=False)
class SequenceRecord(LatentRecord):
    """`inputs` only span the domain: nothing is observed at a point."""


@dataclass(frozen=True, eq=False)
class DensityRecord(LatentRecord):
    """`inputs` hold the covariates and then the observations. f takes the latter's levels."""

    space: DensitySpace

    def to_levels(self, points: Array) -> Array:
        covariates, y = np.split(points, [-self.space.width], axis=1)
        return np.column_stack([covariates, self.space.levels(y)])


@dataclass(frozen=True)
class Structure(Storable):
    """What residuals show along the encoded columns `axes`, at a wavelength for each."""

    axes: list[int]
    wavelengths: list[float]
    nats: float  # roughly what the likelihood would gain by following it
    is_cycle: bool


@dataclass(frozen=True)
class Report(Storable):
    """What `diagnose` needs from the pilot. `information` is the data's total precision on f."""

    information: float
    profiles: dict[str, list[list[float]]]  # rows of a value and the log density there
    structures: list[Structure]  # that are left in the residuals
