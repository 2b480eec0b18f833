"""A base that follows a sample's skew, tails, clusters and spikes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.optimize.elementwise import find_root
from scipy.special import expit, log_expit, xlogy

from pymc_bnp.common.arrays import Array

MIXTURE = "mixture"  # its name among SciPy's, in saved draws
_KNOTS, _GAPS = 300, 40
_JUMP, _FINEST_COUNT = 8.0, 16  # a ratio of densities, and the values in a block beside one
_COVER = 0.03  # the Student t's weight
_WIDENING = 1.4  # a component's scale, in standard deviations of its block
_TEMPERING = 0.7  # the power of a block's count in its weight


@dataclass(frozen=True)
class MixtureBase:
    """A Student t for the tails, and then logistic laws. Its methods are named as SciPy's are."""

    weights: Any
    centres: Any
    scales: Any
    degrees: float

    @classmethod
    def fit(cls, values: Array, cover: Any, graded: bool) -> MixtureBase:
        """Put a component on each block of an adaptive histogram, under the Student t `cover`.

        The components are wider and more even than the blocks. So the base only says where detail
        is, and the shape, with its uncertainty, is left to f. `graded` suits a density that jumps.
        """
        ordered = np.sort(values)
        edges = _block_edges(ordered)
        edges = _graded(edges, ordered) if graded else edges
        starts, stops = np.searchsorted(ordered, edges[:-1]), np.searchsorted(ordered, edges[1:])
        blocks = [ordered[start : stop + 1] for start, stop in zip(starts, stops, strict=True)]
        weights = (stops - starts) ** _TEMPERING
        degrees, centre, scale = cover.args
        return cls(
            [_COVER, *((1 - _COVER) * weights / weights.sum()).tolist()],
            [float(centre), *(float(block.mean()) for block in blocks)],
            [float(scale), *(_WIDENING * float(block.std()) for block in blocks)],
            degrees,
        )

    def _logistics(self) -> zip:
        return zip(self.weights[1:], self.centres[1:], self.scales[1:], strict=True)

    @property
    def _tails(self) -> tuple[float, float, float]:
        return self.degrees, self.centres[0], self.scales[0]

    def cdf(self, values: Array) -> Array:
        """Return the probability below each value."""
        total = self.weights[0] * stats.t.cdf(values, *self._tails)
        for weight, centre, scale in self._logistics():
            total = total + weight * expit((values - centre) / scale)
        return total

    def logpdf(self, values: Array) -> Array:
        """Return the log density, without underflow in the tails."""
        total = np.log(self.weights[0]) + stats.t.logpdf(values, *self._tails)
        for weight, centre, scale in self._logistics():
            z = np.abs(values - centre) / scale
            total = np.logaddexp(total, np.log(weight / scale) + 2 * log_expit(z) - z)
        return total

    def ppf(self, levels: Array) -> Array:
        """Invert `cdf`, by finding a root between tabulated values."""
        steps = np.sinh(np.linspace(-15, 15, 301))
        knots = np.unique(np.array(self.centres)[:, None] + np.outer(self.scales, steps))
        known = np.maximum.accumulate(self.cdf(knots))
        levels = np.clip(levels, known[0], known[-1])
        above = np.searchsorted(known, levels).clip(1)
        bracket = knots[above - 1], knots[above]
        found = find_root(
            lambda x, level: self.cdf(x) - level,
            bracket,
            args=(levels,),
            tolerances={"fatol": 1e-15},
        )
        return np.where(found.success, found.x, bracket[1])


def _graded(edges: Array, ordered: Array) -> Array:
    """Halve blocks towards each steep drop, so that the base falls where the sample ends."""
    heights = np.r_[0, np.diff(np.searchsorted(ordered, edges)) / np.diff(edges), 0]
    added = []
    for i, edge in enumerate(edges):
        if max(heights[i : i + 2]) > _JUMP * min(heights[i : i + 2]):
            inner = edges[i + 1 if heights[i + 1] > heights[i] else i - 1]
            cuts = edge + (inner - edge) * 0.5 ** np.arange(1, 12)
            ranks = np.searchsorted(ordered, cuts)
            counts = np.abs(ranks - np.searchsorted(ordered, edge))
            added += list(ordered[ranks[counts > max(_FINEST_COUNT / 2, len(ordered) / 2_000)]])
    return np.unique(np.r_[edges, added])


def _block_edges(ordered: Array) -> Array:
    """Return the edges of the histogram with the best penalised likelihood (Bayesian blocks)."""
    count = len(ordered)
    tail = np.geomspace(1, count, 30).astype(int) - 1
    gaps = np.argsort(np.diff(ordered))[-_GAPS:]
    even = np.linspace(0, count - 1, _KNOTS).round().astype(int)
    knots = np.unique(ordered[np.r_[even, tail, count - 1 - tail, gaps, gaps + 1]])
    ranks = np.searchsorted(ordered, knots)
    # It grows faster than chance gains do, since f can follow a large sample's gentle slopes.
    penalty = max(np.log(count), 0.15 * np.sqrt(count))
    best, previous = np.zeros(len(knots)), np.zeros(len(knots), dtype=int)
    for end in range(1, len(knots)):
        counts, widths = ranks[end] - ranks[:end], knots[end] - knots[:end]
        # Two or three close values are chance.
        gains = np.where(
            counts < 4, np.minimum(counts / widths, 1 / np.ptp(knots)), counts / widths
        )
        scores = best[:end] + xlogy(counts, gains) - penalty
        previous[end], best[end] = np.argmax(scores), scores.max()
    chosen = [len(knots) - 1]
    while chosen[-1]:
        chosen.append(previous[chosen[-1]])
    return knots[chosen[::-1]]
