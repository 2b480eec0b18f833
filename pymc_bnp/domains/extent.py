"""How much of its range an input occupies, once far values and long gaps are left out."""

import numpy as np

from pymc_bnp.backend.arrays import Array

_FEWEST_IN_CLUSTER = 5  # distinct values, on average: with fewer, the gaps are the design


def long_gaps(values: Array) -> Array:
    """Return the lengths of the gaps that are each longer than all the shorter ones together."""
    gaps = np.sort(np.diff(np.unique(values)))
    is_long = gaps > np.cumsum(gaps) - gaps
    is_long[: len(gaps) - len(gaps) // _FEWEST_IN_CLUSTER] = False
    return gaps[np.argmax(is_long) :] if is_long.any() else gaps[:0]


def occupied_share(points: Array) -> Array:
    """Return, for each column, the share of its range that lies outside its long gaps."""
    return np.array([1 - long_gaps(one).sum() / (np.ptp(one) or 1.0) for one in points.T])
