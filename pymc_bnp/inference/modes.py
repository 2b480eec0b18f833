"""The search for the best mode, over bandwidths and the resolutions that they need.

An optimiser finds the nearest mode. The residuals there say where a better one may lie, at any
scale that the design resolves, and the basis grows to reach it. In the end each basis is sized for
the posterior about the best mode.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pymc.model import BaseModel

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.inference.laplace import TRIAL_ERRORS
from pymc_bnp.inference.objective import Trial
from pymc_bnp.inference.pilot import Pilot, Term
from pymc_bnp.inference.refinement import (
    coarser_resolutions,
    finer_resolutions,
    first_resolutions,
    knot_resolutions,
    resizable,
    stretched_resolutions,
)
from pymc_bnp.inference.scores import degrees_of_freedom, rates_along, structures_left
from pymc_bnp.inference.search import mode_from_roughness, rougher_profiles, search
from pymc_bnp.inference.snapshot import Snapshot, present_inputs
from pymc_bnp.solvers.resolution import Resolution
from pymc_bnp.storage.records import Structure

_MAX_ROUNDS = 8
# A rougher fit pays about half a nat for each degree of freedom. It is tried at half that gain.
_NATS_PER_DEGREE = 0.25
_MAX_SPREAD = 0.25  # of a log roughness, as far as a basis is sized for it
# Nats below the best mode. A basis grows to serve what is likely, and keeps what is plausible.
_LIKELY, _PLAUSIBLE = 3.0, 10.0
# Only the tail needs those features, so they cost little, and on more sites the exact solver more.
_FEW_SITES = 150
_WORTH_NEIGHBORS = 3.0  # nats that new ones must gain, where any others differ by a few
_NEGLIGIBLE = 1.0  # nats between two modes, or between two resolutions of one


@dataclass(frozen=True)
class Mode:
    """A local maximum of a pilot's log density, and what each function's residuals show there."""

    pilot: Pilot
    point: Array
    log_density: float
    structures: dict[str, list[Structure]] = field(default_factory=dict)


def best_mode(model: BaseModel, flat: Sequence[Tensor] = ()) -> Mode:
    """Search globally, and refuse if a basis cannot be made fine enough for the result."""
    pilot = Pilot(snapshot := Snapshot(model, flat, first_resolutions(model)))
    mode = _resolved(Mode(pilot, *search(pilot)))
    for _ in range(_MAX_ROUNDS):
        sizes, rivals = mode.pilot.sizes, [*_rivals(mode)]
        best = max(rivals, key=lambda rival: rival.log_density, default=mode)
        if not (is_beaten := best.log_density > mode.log_density + _NEGLIGIBLE):
            best = mode
        last = next((one for one in rivals[::-1] if one.pilot is best.pilot), best)
        if last is not best:  # which has moved the quadratics
            best.pilot.sizes = sizes
            best.pilot.laplace.refit(best.point, sizes)
        if not is_beaten:
            break
        mode = _resolved(best)
    if resizable(mode.pilot) and not (snapshot.flat or mode.pilot.has_own_search):
        mode = _sized_for_posterior(mode)
    for name in mode.pilot.fields:
        if message := mode.pilot.shortfall(name, mode.point):
            piece = snapshot.model[name].owner.op.piece
            raise ValueError(f"The basis of {piece!r} is too small. {message}")
    return mode


def _resolved(mode: Mode) -> Mode:
    """Refine each basis until it serves the mode and the posterior about it."""
    pilot, point, log_density = mode.pilot, mode.point, mode.log_density
    for _ in range(_MAX_ROUNDS):
        reach = np.minimum(3 * pilot.sizes, _MAX_SPREAD)
        reach *= pilot.snapshot.mask([name for term in pilot.terms for name in term.roughness])
        resolutions = finer_resolutions(pilot, [point, point + reach, point - reach])
        if resolutions == pilot.snapshot.resolutions:
            resolutions = knot_resolutions(pilot, point)
        if (finer := _at(pilot, resolutions)) is pilot:
            # Weak data leave the lengthscales open, and then neighbours should favour no input.
            finer = _at(pilot, stretched_resolutions(pilot, point))
            if finer is pilot or finer.log_evidence(point) < log_density + _WORTH_NEIGHBORS:
                break
        pilot, (point, log_density) = finer, finer.find_mode(point)
        pilot.note_mode(point, log_density)
    structures = {name: structures_left(pilot, name, point) for name in pilot.fields}
    return Mode(pilot, point, log_density, structures)


def _sized_for_posterior(mode: Mode) -> Mode:
    """Refine a basis that likely bandwidths outrun, or else coarsen any that is much too fine."""
    pilot, best = mode.pilot, (mode.point, mode.log_density)
    terms = [term for term in pilot.terms if term.coefficients in resizable(pilot)]
    terms = [term for term in terms if term.roughness and pilot.solver_of(term) != "sparse"]
    if not terms:
        return mode
    pilot.laplace.unfollow_hyperparameters()
    profiles = [one for term in terms for one in rougher_profiles(pilot, term, best, _PLAUSIBLE)]
    likely = [at for profile in profiles for at in _confirmed(mode, _within(profile, _LIKELY))]
    if (finer := _at(pilot, finer_resolutions(pilot, likely, _FEW_SITES))) is not pilot:
        return _resolved(Mode(finer, *finer.find_mode(mode.point)))
    plausible = [at for profile in profiles for at in _within(profile, _PLAUSIBLE)]
    for trials in filter(None, pilot.trials.values()):  # which hold any other modes
        top = max(log_density for _, log_density in trials)
        plausible += [at for at, log_density in trials if log_density > top - _PLAUSIBLE]
    if (coarser := _at(pilot, coarser_resolutions(pilot, plausible))) is not pilot:
        # A likelihood that blurs f shows its own precision on a feature only now.
        is_same = abs(coarser.log_evidence(mode.point) - mode.log_density) < _NEGLIGIBLE
        if is_same and finer_resolutions(coarser, likely) == coarser.snapshot.resolutions:
            return replace(mode, pilot=coarser)
    pilot.laplace.refit(mode.point, pilot.sizes)
    return mode


def _confirmed(mode: Mode, points: list[Array]) -> list[Array]:
    """Cut short a path from the mode that leaves the basis, by the evidence at each of its points.

    Where outcomes are all but separated, the mode's quadratic is too weak to rule out rough fits.
    """
    pilot = mode.pilot
    if not (pilot.laplace.fitted and any(pilot.shortfall(one, points[-1]) for one in pilot.fields)):
        return points
    found = [pilot.attempt(lambda at: (at, pilot.log_evidence(at)), at) for at in points[1:]]
    pilot.laplace.refit(mode.point, pilot.sizes)
    return _within([(mode.point, mode.log_density), *found], _LIKELY)


def _within(profile: list[Trial], depth: float) -> list[Array]:
    """Return a profile's points from its mode to where it first falls `depth` nats below that."""
    points, log_densities = map(np.array, zip(*profile, strict=True))
    roots = np.sqrt((log_densities[0] - log_densities).clip(0) / depth)  # linear, for a parabola
    if not (end := int(np.argmax(roots > 1))):
        return [*points]
    share = (1 - roots[end - 1]) / (roots[end] - roots[end - 1])
    return [*points[:end], points[end - 1] + share * (points[end] - points[end - 1])]


def _at(pilot: Pilot, resolutions: dict[str, Resolution]) -> Pilot:
    """Return a pilot for these resolutions, which knows what the given one has found."""
    snapshot = pilot.snapshot
    if resolutions == snapshot.resolutions:
        return pilot
    other = Pilot(Snapshot(snapshot.model, snapshot.flat, resolutions))
    other.sizes, other.trials = pilot.sizes, pilot.trials
    return other


def _rivals(mode: Mode) -> Iterator[Mode]:
    """Yield the modes that each term reaches from the bandwidths that the residuals suggest."""
    starts = [
        (term, start)
        for term in ([] if mode.pilot.has_own_search else mode.pilot.terms)
        for structure in mode.structures[term.coefficients]
        if (start := _following(mode, term, structure)) is not None
    ]
    for term, start in starts:
        try:
            pilot = _at(mode.pilot, finer_resolutions(mode.pilot, [start]))
            pilot = _at(pilot, stretched_resolutions(pilot, start))
            pilot = _at(pilot, knot_resolutions(pilot, start))
            if pilot is mode.pilot and pilot.shortfall(term.coefficients, start):
                continue  # no basis can follow it, so `diagnose` will report it
            point, log_density = mode_from_roughness(pilot, term, start)
        except TRIAL_ERRORS:
            pilot, point, log_density = mode.pilot, start, -np.inf
        pilot.note_mode(point, log_density)
        yield Mode(pilot, point, log_density)


def _following(mode: Mode, term: Term, structure: Structure) -> Array | None:
    """Return the mode with a term made rough enough for the structure, if that could pay."""
    pilot, point = mode.pilot, mode.point.copy()
    leaf, free = pilot.leaf(term, point), np.flatnonzero(pilot.snapshot.mask(term.roughness))
    if rates_along(leaf, structure) is None or not len(free) or structure.by not in (None, term.by):
        return None

    def gaps(at: Array) -> Array:
        return -np.log(rates_along(pilot.leaf(term, at), structure))  # type: ignore[arg-type]

    # The variables may be bandwidths or lengthscales, shared or not, and under any transform.
    for _ in range(3):
        slopes = [gaps(point) - gaps(point + 0.1 * step) for step in np.eye(len(point))[free]]
        if not np.isfinite(slopes).all():
            return None
        point[free] += 0.1 * np.linalg.lstsq(np.transpose(slopes), gaps(point), rcond=1e-3)[0]
    if not (gaps(mode.point) - gaps(point)).max() > _MAX_SPREAD:
        return None
    cost = _NATS_PER_DEGREE * degrees_of_freedom(pilot.leaf(term, point))
    if term.by is not None:  # each group pays
        inputs = present_inputs(model := pilot.snapshot.model, model[term.coefficients])
        cost *= len(np.unique(inputs[:, term.by]))
    return point if structure.nats > cost else None
