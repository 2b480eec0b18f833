"""What a density leaves with its draws."""

from dataclasses import dataclass

import numpy as np

from pymc_bnp.backend.arrays import Array
from pymc_bnp.models.density.space import DensitySpace
from pymc_bnp.models.record import LatentRecord


@dataclass(frozen=True, eq=False)
class DensityRecord(LatentRecord):
    """`inputs` hold the covariates and then the observations. f takes the latter's levels."""

    space: DensitySpace

    def to_levels(self, points: Array) -> Array:
        covariates, y = np.split(points, [-self.space.width], axis=1)
        return np.column_stack([covariates, self.space.levels(y)])
