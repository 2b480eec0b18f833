"""A quick test for detail in a response that is finer than a small basis resolves.

White noise has the same wavelet variance in every octave, and a smooth function adds none to the
fine ones. The test reads every row, along each input, and needs no fit.
"""

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows

# The coarsest octave has this many values across an input, if it is alone and if it is not.
_COARSEST_ALONE, _COARSEST = 512, 48
_NATS = 15.0
_ORDER, _GAIN = 3, 20.0  # of the differences, and the variance that they give white noise


def has_fine_detail(inputs: Array, groups: Array, y: Array) -> bool:
    """Return whether y, along some input and within groups, is not white at fine scales."""
    count = inputs.shape[1]
    for axis, along in enumerate(inputs.T):
        lines = [groups]
        if count == 2:  # a wave that runs aslant cancels across the other input, but not in a strip
            strips = int(np.sqrt(len(y) / (groups.max() + 1)))
            edges = np.quantile(across := inputs[:, 1 - axis], np.arange(1, strips) / strips)
            lines.append(groups * strips + np.searchsorted(edges, across))
        coarsest = _COARSEST_ALONE if count == 1 else _COARSEST
        if any(_unevenness(along, line, y, coarsest) > _NATS for line in lines):
            return True
    return False


def _unevenness(along: Array, line: Array, y: Array, coarsest: int) -> float:
    """Return the log likelihood ratio for unequal variances among the octaves."""
    sites, index = distinct_rows(np.column_stack([line, along]))
    means = np.bincount(index, y) / np.bincount(index)
    # A difference that spans two lines is missing.
    ends = 1 + np.flatnonzero(np.diff(sites[:, 0]))
    values, variances = np.insert(means, ends, np.nan), []
    counts: list[float] = []
    while len(values) >= coarsest * (len(ends) + 1):
        details = np.diff(values, _ORDER)
        details = details[np.isfinite(details)]
        variances.append(np.mean(details**2) * 2 ** len(counts) / _GAIN)
        counts.append(len(details) / 2)  # neighbouring differences overlap
        values = values[: len(values) // 2 * 2].reshape(-1, 2).mean(axis=1)
    if not min(variances, default=0) > 0:
        return np.inf if any(variances) else 0.0
    return float(np.log(np.average(variances, weights=counts) / variances) @ counts / 2)
