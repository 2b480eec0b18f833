"""The pilot's search for the inputs, or the directions, that matter.

Each choice of them is a mode of its own, which an optimiser cannot leave. So the search adds one
at a time, while the marginal density rises. An input along which f varies quickly lies beyond a
valley, so each input is also tried on a grid of high bandwidths.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from pymc_bnp.bridge.graphs import current
from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.objective import Trial, log_density_of
from pymc_bnp.inference.pilot import Pilot, Term
from pymc_bnp.inference.subspaces import Frame

type Grid = list[Array]

_SHORTLIST = 3
# Up to this many inputs, the search also starts from all of them, which finds pure interactions.
_BACKWARD = 20
_LOG_ACTIVE = np.log(0.1)
# A grid of log bandwidths. Below it, maximising from a newly active input does as well.
_LOG_QUICK, _GRID_STEP = np.log(6.0), np.log(2.5)
_FEWEST_ROWS = 100  # assumed, since a likelihood may be a potential
_MAX_GRID_POINTS, _MAX_JUMPS, _JUMPS_MAXIMIZED = 300, 10, 5
_DIRECTIONS = 24


def _maximize_best(pilot: Pilot, trials: list[Trial], count: int) -> list[Trial]:
    """Maximise from the best few trials."""
    maximize = partial(
        pilot.objective.maximize, sizes=pilot.sizes, free=pilot.everything, budget=12
    )
    return [
        pilot.attempt(maximize, point) for point, _ in sorted(trials, key=log_density_of)[-count:]
    ]


def _evaluate(pilot: Pilot, point: Array) -> Trial:
    return point, pilot.objective.evaluate(point)[0]


def _evaluated(pilot: Pilot, candidates: list[Array]) -> list[Trial]:
    return [pilot.attempt(partial(_evaluate, pilot), point) for point in candidates]


def _best_of(pilot: Pilot, candidates: list[Array]) -> Trial:
    return max(_maximize_best(pilot, _evaluated(pilot, candidates), _SHORTLIST), key=log_density_of)


def _greedy(pilot: Pilot, start: Array, neighbours: Callable[[Array], list[Array]]) -> Trial:
    point, log_density = pilot.attempt(pilot.find_mode, start)
    while candidates := neighbours(point):
        found, reached = _best_of(pilot, candidates)
        if not reached > log_density + 0.1:
            break
        found, reached = pilot.attempt(pilot.find_mode, found)
        if not reached > log_density + 0.1:
            break
        point, log_density = found, reached
    return point, log_density


def _jump(pilot: Pilot, point: Array, grids: list[Grid], bandwidths: Array) -> list[Array]:
    """Return the best mode near any grid point, unless each returns to low bandwidths."""
    shifts = pilot.quieter()
    tops = [
        max(
            _evaluated(pilot, [at + shift for at, shift in product(grid, shifts)]),
            key=log_density_of,
        )
        for grid in grids
        if grid
    ]
    floor = np.maximum(point[bandwidths] + _GRID_STEP / 2, _LOG_QUICK - _GRID_STEP / 2)
    modes = [
        m for m in _maximize_best(pilot, tops, _JUMPS_MAXIMIZED) if (m[0][bandwidths] > floor).any()
    ]
    return [mode[0] for mode in sorted(modes, key=log_density_of)[-1:]]


def _search(
    pilot: Pilot,
    starts: list[Array],
    neighbours: Callable[[Array], list[Array]],
    grids: Callable[[Array], list[Grid]],
    bandwidths: Array,
) -> Array:
    """Move among neighbours from each start, and then jump while that finds a higher mode.

    The first start selects nothing. A jump from it finds a quick input that slow ones would mask.
    """
    modes = [_greedy(pilot, start, neighbours) for start in starts]
    point, log_density = pilot.attempt(pilot.find_mode, max(modes, key=log_density_of)[0])
    for base in (starts[0], *[None] * _MAX_JUMPS):
        origin = point if base is None else base
        jumps = _jump(pilot, origin, grids(origin), bandwidths)
        found = [_greedy(pilot, jump, neighbours) for jump in jumps]
        if found and found[0][1] > log_density + 0.1:
            point, log_density = found[0]
        elif base is None:
            break
    return point


def _high_bandwidths(pilot: Pilot, inputs: int) -> Array:
    """Return log bandwidths up to a cycle of a few rows, or as far as many inputs allow."""
    model = pilot.snapshot.model
    rows = max((current(model.rvs_to_values[rv]).size for rv in model.observed_RVs), default=0)
    high = np.arange(_LOG_QUICK, np.log(max(rows, _FEWEST_ROWS) / 2), _GRID_STEP)
    return high[: max(_MAX_GRID_POINTS // inputs, 1)]


def _with(point: Array, where: Array, values: Array | float) -> Array:
    changed = point.copy()
    changed[where] = values
    return changed


def search_pattern(pilot: Pilot, point: Array, where: Array) -> Array:
    """The coordinates are indicators. A quick input shows only once the bandwidth rises too."""
    masks = [pilot.snapshot.mask(term.roughness) for term in pilot.terms]
    bandwidths = np.array([mask.argmax() for mask in masks if mask.sum() == 1], dtype=int)
    high = _high_bandwidths(pilot, len(where))

    def flips(at: Array) -> list[Array]:
        return [_with(at, j, 1 - at[j]) for j in where]

    def grids(at: Array) -> list[Grid]:
        # A slow input shares the bandwidth, so it may be too dear to keep.
        dropped = where[at[where] > 0] if len(where) <= _BACKWARD else where[:0]
        bases = [at, *(_with(at, j, 0.0) for j in dropped[:_SHORTLIST])]
        return [
            [_with(_with(base, j, 1.0), k, value) for value in high[high > at[k] + _GRID_STEP / 2]]
            for k, base, j in product(bandwidths, bases, where)
        ]

    starts = [point, _with(point, where, 1.0)][: 1 + (len(where) <= _BACKWARD)]
    return _search(pilot, starts, flips, grids, bandwidths)


def search_bandwidths(pilot: Pilot, point: Array, where: Array) -> Array:
    """The coordinates are log bandwidths. The likelihood has no slope in a negligible one."""
    high = _high_bandwidths(pilot, len(where))

    def activations(at: Array) -> list[Array]:
        is_active = at[where] > _LOG_ACTIVE
        value = np.median(at[where][is_active]) if is_active.any() else 0.5
        return [_with(at, j, value) for j in where[~is_active]]

    def grids(at: Array) -> list[Grid]:
        return [
            [_with(at, j, value) for value in high[high > at[j] + _GRID_STEP / 2]] for j in where
        ]

    inactive = np.minimum(point[where], _LOG_ACTIVE - np.log(len(where)) / 2 - 1)
    starts = [_with(point, where, values) for values in (inactive, np.log(2 / np.sqrt(len(where))))]
    return _search(pilot, starts, activations, grids, where)


def searched_start(pilot: Pilot, term: Term, point: Array) -> Array | None:
    """Return the best fit that the priors allow, if the term's solver has a search of its own."""
    snapshot, stored = pilot.snapshot, pilot.template(term).hyperparameters
    layout = snapshot.positions | snapshot.held
    places = {k: layout[v.name] for k, v in stored.items() if getattr(v, "name", None) in layout}
    for values in pilot.block_of[term.coefficients].conditional.starts() if places else []:
        selected = point.copy()
        for key in places.keys() - {"bandwidth", "scale"}:
            selected[places[key]] = np.ravel(values[key])
        # These are right where the priors have the usual transform.
        scaled = selected.copy()
        for key in places.keys() & {"bandwidth", "scale"}:
            scaled[places[key]] = np.log(values[key])
        best, log_density = max(_evaluated(pilot, [selected, scaled]), key=log_density_of)
        if np.isfinite(log_density):
            # The noise comes first, or else the selection would move to make up for it.
            others = ~pilot.laplace.hyperparameters
            return pilot.objective.maximize(best, pilot.sizes, others, 15)[0]
    return None


def search_subspace(pilot: Pilot, point: Array, frame: Frame) -> Array:
    """Add one direction at a time, and keep the dimension with the most evidence."""
    inputs, width = frame.where.shape
    rng, is_learnt = np.random.default_rng(0), bool(len(frame.dimension_at))
    dimensions = range(1, width + 1) if is_learnt else [frame.dimension(point)] * 3
    best, top, known = point, -np.inf, 0
    for dimension in dimensions:
        # Each start keeps the directions found so far, and adds axes or random ones.
        found, candidates = point[frame.where[:, : min(known, dimension - 1)]], []
        start = _with(point, frame.dimension_at, dimension)
        for first in (*np.eye(inputs), *rng.normal(size=(_DIRECTIONS, inputs))):
            columns = [found, first, rng.normal(size=(inputs, width))]
            axes = np.linalg.qr(np.column_stack(columns))[0][:, :width]
            axes *= np.sqrt(max(inputs - dimension, 1))
            candidates.append(_with(start, frame.where, axes))
        point, log_density = pilot.attempt(pilot.find_mode, _best_of(pilot, candidates)[0])
        # The prior's mass near the mode, and not its density there, weighs a dimension.
        unused = point[frame.where[:, dimension:]]
        evidence = (
            log_density + (unused**2).sum() / 2 + np.log(frame.widths(pilot.objective, point)).sum()
        )
        if evidence < top - 3:
            break
        if evidence > top:
            best, top = point, evidence
        known = dimension
    # At their mode the unused columns are zero, and would make a poor first proposal.
    unused = frame.where[:, frame.dimension(best) :]
    return _with(best, unused, rng.normal(size=unused.shape))
