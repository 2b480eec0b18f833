"""How much of its domain an input occupies, once far values and long gaps are left out."""

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows

_FEWEST_IN_CLUSTER = 5  # distinct values, on average: with fewer, the gaps are the design
# Gaps are left out only if this many patches hold most of the points. More are spread data.
_MOST_PATCHES, _IN_PATCHES = 3, 0.8
_SPREAD = np.sqrt(0.5)  # of a manifold's diameter: the chord of 90° on a circle or a sphere
_CLUSTERED_POINTS = 500


def spread_sample(points: Array, limit: int = 2_000) -> Array:
    """Return up to `limit` distinct rows, whatever their order."""
    sites, _ = distinct_rows(points)
    return sites[np.sort(np.random.default_rng(0).permutation(len(sites))[:limit])]


def long_gaps(values: Array) -> Array:
    """Return the lengths of the gaps that are each longer than all the shorter ones together."""
    gaps = np.sort(np.diff(np.unique(values)))
    is_long = gaps > np.cumsum(gaps) - gaps
    is_long[: len(gaps) - len(gaps) // _FEWEST_IN_CLUSTER] = False
    return gaps[np.argmax(is_long) :] if is_long.any() else gaps[:0]


def occupied_share(points: Array) -> Array:
    """Return, for each column, the share of its range that lies outside its long gaps."""
    return np.array([1 - long_gaps(one).sum() / (np.ptp(one) or 1.0) for one in points.T])


def occupied_width(points: Array) -> float:
    """Return the points' diameter, or the sum of their clusters' if each gap is longer than that.

    It is what `long_gaps` leaves of one column, for Euclidean coordinates that may be turned.
    """
    sites = spread_sample(points, _CLUSTERED_POINTS)
    if (count := len(sites)) < 2:
        return 0.0
    condensed = pdist(sites)
    distances, total = squareform(condensed), 0.0
    clusters = {i: ([i], 0.0) for i in range(count)}  # members and diameter
    for label, (first, second, gap, _) in enumerate(linkage(condensed, "single"), count):
        if gap > total and len(clusters) <= 1 + count // _FEWEST_IN_CLUSTER:
            sizes = sorted(len(members) for members, _ in clusters.values())
            if sum(sizes[-_MOST_PATCHES:]) >= _IN_PATCHES * count:
                break
        (one, width), (other, other_width) = clusters.pop(int(first)), clusters.pop(int(second))
        joined = max(width, other_width, distances[np.ix_(one, other)].max())
        clusters[label] = one + other, joined
        total += joined - width - other_width
    return float(total)


def patch_share(points: Array, diameter: float, span: float) -> float:
    """Return `occupied_width` over `span`, or 1 if the points fill much of this diameter."""
    # Rounding must not part a place from itself.
    share = occupied_width((points / diameter).round(11))
    return float(share * diameter / span) if 1e-9 < share < _SPREAD else 1.0
