"""The pilot's search for the inputs, or the directions, that matter.

Each choice of them is a mode of its own, which a climb cannot leave. So the search adds one at a
time, while the marginal density rises. A quick input lies beyond a valley, so each input is also
tried on a ladder of bandwidths.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import null_space

from pymc_bnp.bridge.graphs import current
from pymc_bnp.common.arrays import Array
from pymc_bnp.hyperpriors.subspace import orthonormal_rows
from pymc_bnp.inference.laplace import TRIAL_ERRORS

if TYPE_CHECKING:
    from pymc_bnp.inference.pilot import Pilot

type Mode = tuple[Array, float]
type Ladder = list[Array]

_SHORTLIST = 3
# Up to this many inputs, the search also starts from all of them, which finds pure interactions.
_BACKWARD = 20
_LOG_ACTIVE = np.log(0.1)
# A ladder of log bandwidths. Below its foot, a climb from a thawed input does as well.
_LOG_QUICK, _GRID_STEP = np.log(6.0), np.log(2.5)
_FEWEST_ROWS = 100  # assumed, since a likelihood may be a potential
_MAX_GRID_POINTS, _MAX_LEAPS, _LEAPS_CLIMBED = 300, 10, 5
_DIRECTIONS = 24


def _log_density(mode: Mode) -> float:
    return mode[1]


def _attempt(move: Callable[[Array], Mode], point: Array) -> Mode:
    """A trial point may be so wild that the density fails there, which only rules it out."""
    try:
        found, log_density = move(point)
    except TRIAL_ERRORS:
        return point, -np.inf
    return (found, log_density) if np.isfinite(log_density) else (point, -np.inf)


def _as_it_stands(pilot: Pilot, point: Array) -> Mode:
    return point, pilot.objective.evaluate(point)[0]


def _maximize_best(pilot: Pilot, trials: list[Mode], count: int) -> list[Mode]:
    """Climb from the best few trials."""
    maximize = partial(
        pilot.objective.maximize, sizes=pilot.sizes, free=pilot.everything, budget=12
    )
    return [_attempt(maximize, point) for point, _ in sorted(trials, key=_log_density)[-count:]]


def _ranked(pilot: Pilot, candidates: list[Array]) -> list[Mode]:
    return [_attempt(partial(_as_it_stands, pilot), point) for point in candidates]


def _best_of(pilot: Pilot, candidates: list[Array]) -> Mode:
    return max(_maximize_best(pilot, _ranked(pilot, candidates), _SHORTLIST), key=_log_density)


def _greedy(pilot: Pilot, start: Array, neighbours: Callable[[Array], list[Array]]) -> Mode:
    point, log_density = _attempt(pilot.find_mode, start)
    while candidates := neighbours(point):
        found, reached = _best_of(pilot, candidates)
        if not reached > log_density + 0.1:
            break
        found, reached = _attempt(pilot.find_mode, found)
        if not reached > log_density + 0.1:
            break
        point, log_density = found, reached
    return point, log_density


def _leap(pilot: Pilot, point: Array, ladders: list[Ladder], bandwidths: Array) -> list[Array]:
    """Return the best mode near any rung, unless every climb slides back to slower bandwidths."""
    shifts = pilot.quieter()
    tops = [
        max(
            _ranked(pilot, [grid_point + shift for grid_point, shift in product(ladder, shifts)]),
            key=_log_density,
        )
        for ladder in ladders
        if ladder
    ]
    floor = np.maximum(point[bandwidths] + _GRID_STEP / 2, _LOG_QUICK - _GRID_STEP / 2)
    modes = [
        m for m in _maximize_best(pilot, tops, _LEAPS_CLIMBED) if (m[0][bandwidths] > floor).any()
    ]
    return [mode[0] for mode in sorted(modes, key=_log_density)[-1:]]


def _search(
    pilot: Pilot,
    starts: list[Array],
    neighbours: Callable[[Array], list[Array]],
    ladders: Callable[[Array], list[Ladder]],
    bandwidths: Array,
) -> Array:
    """Move among neighbours from each start, and then leap while that finds a higher mode.

    The first start selects nothing. A leap from it finds a quick input that slow ones would mask.
    """
    modes = [_greedy(pilot, start, neighbours) for start in starts]
    point, log_density = _attempt(pilot.find_mode, max(modes, key=_log_density)[0])
    for base in (starts[0], *[None] * _MAX_LEAPS):
        origin = point if base is None else base
        leaps = _leap(pilot, origin, ladders(origin), bandwidths)
        found = [_greedy(pilot, leap, neighbours) for leap in leaps]
        if found and found[0][1] > log_density + 0.1:
            point, log_density = found[0]
        elif base is None:
            break
    return point


def _quick_rungs(pilot: Pilot, inputs: int) -> Array:
    """Return log bandwidths up to a cycle of a few rows, or as far as many inputs allow."""
    model = pilot.snapshot.model
    rows = max((current(model.rvs_to_values[rv]).size for rv in model.observed_RVs), default=0)
    grid_points = np.arange(_LOG_QUICK, np.log(max(rows, _FEWEST_ROWS) / 2), _GRID_STEP)
    return grid_points[: max(_MAX_GRID_POINTS // inputs, 1)]


def _with(point: Array, where: Array, values: Array | float) -> Array:
    changed = point.copy()
    changed[where] = values
    return changed


def search_pattern(pilot: Pilot, point: Array, where: Array) -> Array:
    """The coordinates are indicators. A quick input shows only once the bandwidth rises too."""
    masks = [pilot.snapshot.mask(term.roughness) for term in pilot.terms]
    bandwidths = np.array([mask.argmax() for mask in masks if mask.sum() == 1], dtype=int)
    grid_points = _quick_rungs(pilot, len(where))

    def flips(at: Array) -> list[Array]:
        return [_with(at, j, 1 - at[j]) for j in where]

    def ladders(at: Array) -> list[Ladder]:
        # A slow input shares the bandwidth, so it may be too dear to keep.
        dropped = where[at[where] > 0] if len(where) <= _BACKWARD else where[:0]
        bases = [at, *(_with(at, j, 0.0) for j in dropped[:_SHORTLIST])]
        return [
            [
                _with(_with(base, j, 1.0), k, grid_point)
                for grid_point in grid_points[grid_points > at[k] + _GRID_STEP / 2]
            ]
            for k, base, j in product(bandwidths, bases, where)
        ]

    starts = [point, _with(point, where, 1.0)][: 1 + (len(where) <= _BACKWARD)]
    return _search(pilot, starts, flips, ladders, bandwidths)


def search_bandwidths(pilot: Pilot, point: Array, where: Array) -> Array:
    """The coordinates are log bandwidths. A frozen one feels no pull from the data."""
    grid_points = _quick_rungs(pilot, len(where))

    def thaws(at: Array) -> list[Array]:
        is_active = at[where] > _LOG_ACTIVE
        value = np.median(at[where][is_active]) if is_active.any() else 0.5
        return [_with(at, j, value) for j in where[~is_active]]

    def ladders(at: Array) -> list[Ladder]:
        return [
            [
                _with(at, j, grid_point)
                for grid_point in grid_points[grid_points > at[j] + _GRID_STEP / 2]
            ]
            for j in where
        ]

    frozen = np.minimum(point[where], _LOG_ACTIVE - np.log(len(where)) / 2 - 1)
    starts = [_with(point, where, values) for values in (frozen, np.log(2 / np.sqrt(len(where))))]
    return _search(pilot, starts, thaws, ladders, where)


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

    def widths(self, pilot: Pilot, point: Array) -> Array:
        """Return the deviation of each entry of the rotated frame, given the others."""
        widths, dimension = np.ones(self.where.shape), self.dimension(point)
        slope, rotation = pilot.objective.evaluate(point)[1], self.rotation(point)
        for i, j in np.ndindex(len(widths) - dimension, dimension):
            step = _with(0 * point, self.where[:, j], rotation[:, dimension + i])
            curvature = (slope - pilot.objective.evaluate(point + 1e-3 * step)[1]) @ step / 1e-3
            widths[dimension + i, j] = max(curvature, 1.0) ** -0.5
        return widths

    def search(self, pilot: Pilot, point: Array) -> Array:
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
            point, log_density = _attempt(pilot.find_mode, _best_of(pilot, candidates)[0])
            # The prior's mass near the mode, and not its height there, weighs a dimension.
            unused = point[self.where[:, dimension:]]
            evidence = log_density + (unused**2).sum() / 2 + np.log(self.widths(pilot, point)).sum()
            if evidence < top - 3:
                break
            if evidence > top:
                best, top = point, evidence
            known = dimension
        # At their mode the unused columns are zero, and would make a poor first proposal.
        unused = self.where[:, self.dimension(best) :]
        return _with(best, unused, rng.normal(size=unused.shape))
