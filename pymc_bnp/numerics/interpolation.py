"""Lagrange interpolation from an even grid."""

import numpy as np

from pymc_bnp.bridge.lanes import LANES
from pymc_bnp.common.arrays import Array

STENCIL = LANES


def interpolation(x: Array, intervals: int) -> tuple[Array, Array, Array]:
    """Return a grid over x and, for each x, its first node and its Lagrange weights."""
    step = np.ptp(x) / intervals
    lead = STENCIL // 2 - 1
    position = (x - x.min()) / step
    start = np.minimum(position.astype(np.int64), intervals - 1)
    nodes = np.arange(STENCIL) - lead
    polynomials = np.linalg.inv(np.vander(nodes, increasing=True))
    stencil = np.vander(position - start, STENCIL, increasing=True) @ polynomials
    return x.min() + step * (np.arange(intervals + STENCIL - 1) - lead), start, stencil
