"""Find structure in the residuals of a fit: a cycle, or agreement between neighbours.

The residuals are the likelihood's scores. Under the right model their spectrum is flat, or rises
with frequency, since a smooth fit takes out the slow part. So only a band that stands above the
higher frequencies counts, and only neighbours that agree.
"""

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.extent import long_gaps
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.storage.records import Structure

_FEWEST_SITES = 12
_OVERSAMPLING = 4  # of frequencies, and of the grid on which the scores are gathered
_MAX_CYCLES = 2**18
_SURPRISE = 7.0  # nats, beyond those that searching the frequencies explains
_SIGN_FLIPS = 8
_NEIGHBORS, _MAX_QUERIES, _MAX_JOINT = 32, 20_000, 5
_NEIGHBOR_Z = 4.5


def along_input(points: Array, scores: Array, axis: int, groups: Array | None) -> Structure | None:
    """Return the band of the periodogram along one input that stands out most, if any does."""
    x, site = _without_long_gaps(points[:, axis], groups)
    if len(x) < _FEWEST_SITES or not np.ptp(scores):
        return None
    span, scores = x[-1] - x[0], scores - scores.mean()
    cycles = int(min(span / (2 * np.quantile(np.diff(x), 0.6)), 4 * len(x), _MAX_CYCLES))
    cells = 2 * _OVERSAMPLING * cycles
    position = ((x - x[0]) / span * cells)[site]
    cell, share = position.astype(int), position % 1
    length = next_fast_len(_OVERSAMPLING * (cells + 2), real=True)

    def periodogram(values: Array) -> Array:
        gathered = np.bincount(cell, values * (1 - share), cells + 2)
        gathered += np.bincount(cell + 1, values * share, cells + 2)
        return np.abs(rfft(gathered, length)[: cycles * length // cells + 1]) ** 2

    surprise, centre, width, excess = _strongest_band(periodogram(scores))
    if not surprise > np.log(cycles) + _SURPRISE:
        return None
    # Uneven inputs and uneven noise make nearby frequencies agree, but do so under any signs.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_SIGN_FLIPS, len(scores)))
    if any(surprise < 2 * _strongest_band(periodogram(one * scores))[0] + 2 for one in signs):
        return None
    explained = min(2 * excess / ((scores @ scores) * len(scores)), 0.99)
    wavelength = span * length / cells / max(centre, 1)
    nats = -len(scores) / 2 * np.log1p(-explained)
    return Structure([axis], [float(wavelength)], float(nats), bool(width < centre / 4))


def _without_long_gaps(x: Array, groups: Array | None) -> tuple[Array, Array]:
    """Return the distinct values, with groups laid end to end, and each row's place among them."""
    if groups is not None:
        x = x + groups * np.ptp(x) * (1 + len(np.unique(groups)) / len(x))
    values, site = np.unique(x, return_inverse=True)
    gaps = np.diff(values)
    if len(long := long_gaps(values)):
        gaps = np.where(gaps >= long.min(), np.median(gaps), gaps)
    return np.r_[0, np.cumsum(gaps)], site


def _strongest_band(power: Array) -> tuple[float, float, int, float]:
    """Return the best log likelihood ratio of a band against the frequencies above it.

    Also return that band's centre and width, in entries of `power`, and its excess power.
    """
    totals, count, best = np.r_[0, np.cumsum(power)], len(power), (0.0, 0.0, 1, 0.0)
    width = 1
    while width < count // 2:
        first = np.arange(_OVERSAMPLING // 2, count - width + 1)
        band = (totals[first + width] - totals[first]) / width
        start = np.minimum(first + width + _OVERSAMPLING, 3 * count // 4)
        above = (totals[-1] - totals[start]) / (count - start)
        # Each is a mean of exponential variables, of which one in `_OVERSAMPLING` is independent.
        own, others = max(width / _OVERSAMPLING, 1), (count - start) / _OVERSAMPLING
        pooled = (own * band + others * above) / (own + others)
        ratios = (own * np.log(pooled / band) + others * np.log(pooled / above)) * (band > above)
        # A line spreads over its neighbours, so a wider band must do clearly better.
        if ratios[i := np.argmax(np.nan_to_num(ratios))] > 1.3 * best[0]:
            centre = first[i] + (width - 1) / 2 if width > 1 else _peak(power, first[i])
            best = float(ratios[i]), centre, width, own * (band[i] - above[i])
        width = 2 * _OVERSAMPLING if width == 1 else 2 * width
    return best


def _peak(power: Array, at: int) -> float:
    """Return the vertex of the parabola through an entry and its neighbours."""
    left, top, right = power[np.clip([at - 1, at, at + 1], 0, len(power) - 1)]
    return at + (right - left) / (4 * top - 2 * left - 2 * right) if top > max(left, right) else at


def among_neighbors(
    points: Array, scores: Array, axes: list[int], units: Array, groups: Array | None
) -> Structure | None:
    """Return the scale on which neighbours in several inputs agree, if they do.

    A product of waves in two inputs leaves no trace along either. `units` scale the inputs.
    """
    if len(axes) > _MAX_JOINT:
        return None
    apart = np.zeros(len(points)) if groups is None else 1e6 * groups
    sites, site = distinct_rows(np.c_[points[:, axes] / units, apart])
    if len(sites) < 2 * _NEIGHBORS:
        return None
    sums = np.bincount(site, scores - scores.mean())
    rows = np.arange(0, len(sites), 1 + len(sites) // _MAX_QUERIES)
    distances, neighbors = KDTree(sites).query(sites[rows], k=_NEIGHBORS + 1)
    products = sums[rows, None] * sums[neighbors[:, 1:]]
    # Mutual neighbours count one product twice.
    scores_of_sums = np.cumsum(products.sum(axis=0)) / np.sqrt(2 * np.cumsum((products**2).sum(0)))
    if not scores_of_sums[rank := np.argmax(np.nan_to_num(scores_of_sums))] > _NEIGHBOR_Z:
        return None
    correlation = min(products[:, 0].mean() / np.mean(sums**2), 0.99)
    nats = max(-len(sites) * np.log1p(-max(correlation, 0)) / 2, scores_of_sums[rank] ** 2 / 2)
    # The sum stops growing where a wave has gone about a quarter of its way.
    wavelengths = 4 * np.median(distances[:, rank + 1]) * units
    return Structure(axes, wavelengths.tolist(), float(nats), False)
