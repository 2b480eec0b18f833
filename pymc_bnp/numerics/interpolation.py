"""Lagrange interpolation from an even grid."""

import numpy as np

from pymc_bnp.bridge.lanes import LANES
from pymc_bnp.common.arrays import Array

STENCIL = LANES
LEAD = STENCIL // 2 - 1  # nodes of a stencil that precede the step in which x lies


def lagrange_weights(fractions: Array) -> Array:
    """Return a row of weights for each place within a step."""
    polynomials = np.linalg.inv(np.vander(np.arange(STENCIL) - LEAD, increasing=True))
    return np.polynomial.polynomial.polyvander(fractions, STENCIL - 1) @ polynomials


def interpolation(x: Array, intervals: int) -> tuple[Array, Array, Array]:
    """Return a grid over x and, for each x, its first node and its Lagrange weights."""
    step = np.ptp(x) / intervals
    position = (x - x.min()) / step
    start = np.minimum(position.astype(np.int64), intervals - 1)
    grid = x.min() + step * (np.arange(intervals + STENCIL - 1) - LEAD)
    return grid, start, lagrange_weights(position - start)
