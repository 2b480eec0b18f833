"""The pilot's search for the inputs, or the directions, that matter.

Each choice of them is a mode of its own, which a climb cannot leave. So the search adds one at a
time, while the marginal density rises.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import null_space

from pymc_bnp.backend.arrays import Array
from pymc_bnp.hyperpriors.subspace import orthonormal_rows

if TYPE_CHECKING:
    from pymc_bnp.sampling.pilot import Pilot

type Mode = tuple[Array, float]

_SHORTLIST = 3
# Up to this many inputs, the search also starts from all of them, which finds pure interactions.
_BACKWARD = 20
_LOG_ACTIVE = np.log(0.1)
_DIRECTIONS = 24


def _height(mode: Mode) -> float:
    return mode[1]


def _best_of(pilot: "Pilot", candidates: list[Array]) -> Mode:
    """Rank the candidates as they stand, and climb from the best few."""
    landscape, free = pilot.landscape, pilot.everything
    heights = [landscape.objective(point)[0] for point in candidates]
    shortlist = [candidates[i] for i in np.argsort(heights)[-_SHORTLIST:]]
    return max((landscape.climb(point, pilot.sizes, free, 12) for point in shortlist), key=_height)


def _greedy(pilot: "Pilot", start: Array, neighbours: Callable[[Array], list[Array]]) -> Mode:
    point, height = pilot.settle(start)
    while candidates := neighbours(point):
        found, reached = _best_of(pilot, candidates)
        if not reached > height + 0.1:
            break
        found, reached = pilot.settle(found)
        if not reached > height + 0.1:
            break
        point, height = found, reached
    return point, height


def _with(point: Array, where: Array, values: Array | float) -> Array:
    changed = point.copy()
    changed[where] = values
    return changed


def search_pattern(pilot: "Pilot", point: Array, where: Array) -> Array:
    def flips(at: Array) -> list[Array]:
        return [_with(at, j, 1 - at[j]) for j in where]

    starts = [point, _with(point, where, 1.0)][: 1 + (len(where) <= _BACKWARD)]
    starts = [at for at in starts if np.isfinite(pilot.landscape.objective(at)[0])] or [point]
    return max((_greedy(pilot, start, flips) for start in starts), key=_height)[0]


def search_bandwidths(pilot: "Pilot", point: Array, where: Array) -> Array:
    """The coordinates are log bandwidths. A frozen one feels no pull from the data."""

    def thaws(at: Array) -> list[Array]:
        is_active = at[where] > _LOG_ACTIVE
        value = np.median(at[where][is_active]) if is_active.any() else 0.5
        return [_with(at, j, value) for j in where[~is_active]]

    frozen = np.minimum(point[where], _LOG_ACTIVE - np.log(len(where)) / 2 - 1)
    starts = [_with(point, where, values) for values in (frozen, np.log(2 / np.sqrt(len(where))))]
    return max((_greedy(pilot, start, thaws) for start in starts), key=_height)[0]


@dataclass(frozen=True)
class Frame:
    """Where a subspace's frame lies in a point, and its dimension or where that lies."""

    where: Array  # in the frame's shape
    dimension: Callable[[Array], int]
    dimension_at: Array  # empty if it is fixed

    def volume(self, point: Array) -> tuple[float, Array]:
        """Return the log volume of the frames of one span, up to a constant, and its gradient.

        Without it the mode is a frame of zeros, which no sampler visits.
        """
        frame, slope = point[self.where], np.zeros(len(point))
        dimension, excess = self.dimension(point), max(len(frame) - self.dimension(point), 1)
        used = frame[:, :dimension]
        gram = used.T @ used
        slope[self.where[:, :dimension]] = excess * np.linalg.solve(gram, used.T).T
        return excess / 2 * (np.linalg.slogdet(gram / excess)[1] + dimension), slope

    def rotation(self, point: Array) -> Array:
        """Return an orthogonal matrix whose first columns span the subspace."""
        dimension = self.dimension(point)
        inside = orthonormal_rows(point[self.where], dimension)[:dimension]
        return np.column_stack([inside.T, null_space(inside)])

    def widths(self, pilot: "Pilot", point: Array) -> Array:
        """Return the deviation of each entry of the rotated frame, given the others."""
        widths, dimension = np.ones(self.where.shape), self.dimension(point)
        slope, rotation = pilot.landscape.objective(point)[1], self.rotation(point)
        for i, j in np.ndindex(len(widths) - dimension, dimension):
            step = _with(0 * point, self.where[:, j], rotation[:, dimension + i])
            curvature = (slope - pilot.landscape.objective(point + 1e-3 * step)[1]) @ step / 1e-3
            widths[dimension + i, j] = max(curvature, 1.0) ** -0.5
        return widths

    def search(self, pilot: "Pilot", point: Array) -> Array:
        inputs, width = self.where.shape
        rng, is_learnt = np.random.default_rng(0), bool(len(self.dimension_at))
        dimensions = range(1, width + 1) if is_learnt else [self.dimension(point)] * 3
        best, top, known = point, -np.inf, 0
        for dimension in dimensions:
            # Each start keeps the directions found so far, and adds axes or random ones.
            found, candidates = point[self.where[:, : min(known, dimension - 1)]], []
            start = _with(point, self.dimension_at, dimension)
            for first in (*np.eye(inputs), *rng.normal(size=(_DIRECTIONS, inputs))):
                columns = [found, first, rng.normal(size=(inputs, width))]
                frame = np.linalg.qr(np.column_stack(columns))[0][:, :width]
                frame *= np.sqrt(max(inputs - dimension, 1))
                candidates.append(_with(start, self.where, frame))
            point, height = pilot.settle(_best_of(pilot, candidates)[0])
            # The prior's mass near the mode, and not its height there, weighs a dimension.
            unused = point[self.where[:, dimension:]]
            evidence = height + (unused**2).sum() / 2 + np.log(self.widths(pilot, point)).sum()
            if evidence < top - 3:
                break
            if evidence > top:
                best, top = point, evidence
            known = dimension
        # At their mode the unused columns are zero, and would make a poor first proposal.
        unused = self.where[:, self.dimension(best) :]
        return _with(best, unused, rng.normal(size=unused.shape))
