"""The search for the best mode that one resolution shows."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.laplace import TRIAL_ERRORS, NotFiniteError
from pymc_bnp.inference.mixtures import mixtures_of
from pymc_bnp.inference.objective import Trial, is_peak, log_density_of, until_below
from pymc_bnp.inference.pilot import Pilot, Term
from pymc_bnp.inference.scores import degrees_of_freedom
from pymc_bnp.inference.selection import (
    search_bandwidths,
    search_pattern,
    search_subspace,
    searched_start,
)
from pymc_bnp.inference.snapshot import present_inputs
from pymc_bnp.inference.warpings import Warping
from pymc_bnp.processes.deep import Warped

_GRID_STEP, _MAX_GRID_POINTS = 0.5, 12
_MIXTURE_ROUNDS = 4
_FEWEST_ROWS = 100  # assumed, since a likelihood may read f elsewhere than at its inputs
# A cycle can lie beyond a deep valley, but only towards rougher functions.
_HOPELESS_NATS, _HOPELESS_IF_ROUGHER = 25.0, 1e4
_RIPPLE_NATS = 2.5
_WHITE = 30  # degrees of freedom for each row, at which a term is noise even where rows cluster


def search(pilot: Pilot) -> Trial:
    """Return the best mode found, with the quadratics fitted there."""
    snapshot, starts = pilot.snapshot, [pilot.laplace.start]
    pilot.sizes = pilot.objective.step_sizes(starts[0])
    if any(pilot.solver_of(term) == "sparse" for term in pilot.terms):
        # A quadratic at f = 0 overshoots large counts, and then a field of no size looks best.
        with suppress(*TRIAL_ERRORS):
            pilot.laplace.refit(starts[0], pilot.sizes)
    # A scale far too small leaves f at zero, where the gradient does not reveal the signal.
    for term in pilot.terms:
        if term.scale and not pilot.block_of[term.coefficients].is_exact:
            starts = pilot.objective.peaks(starts[-1], snapshot.mask(term.scale), 2.0)
    searched: set[Term] = set()
    for term in pilot.terms:
        if (start := searched_start(pilot, term, starts[-1])) is not None:
            starts, searched = [start], searched | {term}
    # f may explain nothing yet, which would shrink its scale for good.
    for name in (name for name, term in pilot.selectors.items() if term not in searched):
        starts = [_select(pilot, name, starts[-1])]
    mode = pilot.best_of([pilot.attempt(pilot.find_mode, start) for start in starts])
    mixtures = [one for one in mixtures_of(snapshot.model) if one.coefficients.name in pilot.fields]
    for mixture in mixtures * _MIXTURE_ROUNDS:
        mode = pilot.find_mode(mixture.estimate(pilot, mode[0]))
    for term in pilot.terms:
        if snapshot.mask(term.roughness).any() and not (pilot.has_own_search or mixtures):
            mode = _scan(pilot, term, mode)
    if not np.isfinite(log_density_of(mode)):
        raise NotFiniteError
    return mode


def _select(pilot: Pilot, name: str, point: Array) -> Array:
    """Search the hidden layers of a term, or the inputs or directions that it selects."""
    snapshot, template = pilot.snapshot, pilot.template(pilot.selectors[name])
    if isinstance(template, Warped):
        places = (snapshot.positions | snapshot.held).items()
        arrays = {one: where for one, where in places if snapshot.initial[one].ndim}
        return Warping.find(template, arrays, snapshot.is_logarithmic).search(pilot, point)
    if name in snapshot.held:
        return search_pattern(pilot, point, snapshot.held[name])
    if name in pilot.frames:
        return search_subspace(pilot, point, pilot.frames[name])
    return search_bandwidths(pilot, point, snapshot.positions[name])


def _scan(pilot: Pilot, term: Term, mode: Trial) -> Trial:
    """Profile the roughness both ways from a mode, and maximise from any peak that may beat it."""
    step = _GRID_STEP * pilot.snapshot.mask(term.roughness)
    pilot.laplace.unfollow_hyperparameters()
    left, right = ([*_while_resolved(pilot, term, mode, sign * step)] for sign in (-1, 1))
    profile = [*left[::-1], mode, *right]
    log_densities = np.array([*map(log_density_of, profile)])
    is_rival = is_peak(log_densities) & (log_densities > log_density_of(mode) - _HOPELESS_NATS)
    is_rival[len(left)] = False
    for near in {len(left) - 2, len(left) + 2} & set(range(len(profile))):
        # A slight ripple beside the mode only leads back to it.
        gaps = log_density_of(mode) - log_densities[[near, (near + len(left)) // 2]]
        is_rival[near] &= gaps.min() < 0 or gaps.max() > _RIPPLE_NATS
    modes = [mode]
    for i in np.flatnonzero(is_rival):
        profile[i] = pilot.attempt(pilot.find_mode, profile[i][0])
        modes.append(profile[i])
    if max(map(log_density_of, modes)) == -np.inf:
        raise NotFiniteError
    if is_rival.any():
        mode = pilot.best_of(modes)
    else:
        pilot.laplace.refit(mode[0], pilot.sizes)
    # Far from where it was fitted, a quadratic can put a point above every mode.
    ceiling = max(map(log_density_of, [mode, *modes]))
    pilot.trials[term] += [one for one in profile if -np.inf < log_density_of(one) <= ceiling]
    return mode


def _while_resolved(pilot: Pilot, term: Term, mode: Trial, step: Array) -> Iterator[Trial]:
    """Yield one side of a profile, until the basis fails it or the term is white noise."""
    point, top = mode
    is_rougher = pilot.leaf(term, point + step).pace > pilot.leaf(term, point).pace
    depth = _HOPELESS_IF_ROUGHER if is_rougher else _HOPELESS_NATS
    was_resolved, model = not pilot.shortfall(term.coefficients, point), pilot.snapshot.model
    rows = max(len(present_inputs(model, model[term.coefficients])), _FEWEST_ROWS)
    for trial in until_below(pilot.walk(point, step), top, depth, _MAX_GRID_POINTS):
        yield trial
        at, log_density = trial
        is_resolved = not pilot.shortfall(term.coefficients, at)
        if was_resolved and not is_resolved:
            return
        # The roughest points cost most, and past a basis the residuals show what they would.
        if log_density < top - _HOPELESS_NATS and (
            degrees_of_freedom(pilot.leaf(term, at)) > _WHITE * rows
            or (is_resolved and pilot.shortfall(term.coefficients, at + step))
        ):
            return
        was_resolved = is_resolved


def mode_from_roughness(pilot: Pilot, term: Term, point: Array) -> Trial:
    """Fit the other variables to a term's new roughness, and then maximise over all of them."""
    objective, laplace, mask = pilot.objective, pilot.laplace, pilot.snapshot.mask
    laplace.refit(point, pilot.sizes)
    laplace.unfollow_hyperparameters()
    starts = [
        (at, objective.evaluate(at)[0])
        for shift in pilot.quieter()
        for at in objective.peaks(point + shift, mask(term.scale), 1.0)
    ]
    start, _ = max(starts, key=log_density_of)
    pilot.sizes = objective.step_sizes(start)
    laplace.refit(start, pilot.sizes)
    return pilot.find_mode(objective.maximize(start, pilot.sizes, ~mask(term.roughness), 10)[0])


def rougher_profiles(pilot: Pilot, term: Term, mode: Trial, depth: float) -> Iterator[list[Trial]]:
    """Yield a profile from a mode to `depth` nats below it, for each of a term's bandwidths.

    A scan moves them all together, and one alone can go further.
    """
    point, top = mode
    for step in _GRID_STEP * np.eye(len(point))[pilot.snapshot.mask(term.roughness)]:
        before, after = pilot.leaf(term, point), pilot.leaf(term, point + step)
        is_smoother = after.pace < before.pace or np.any(
            before.rates is not None and after.rates < before.rates
        )
        walk = pilot.walk(point, -step if is_smoother else step)
        yield [mode, *until_below(walk, top, depth, _MAX_GRID_POINTS)]
