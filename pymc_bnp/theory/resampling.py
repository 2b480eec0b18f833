"""The resampling step of sequential Monte Carlo."""

import numpy as np

from pymc_bnp.common.arrays import Array


def resample(shares: Array, rng: np.random.Generator) -> Array:
    """Return which particles to keep, by systematic resampling."""
    levels = (rng.random() + np.arange(len(shares))) / len(shares)
    return np.searchsorted(shares.cumsum()[:-1], levels)
