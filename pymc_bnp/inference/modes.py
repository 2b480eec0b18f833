"""The search for the best mode, over bandwidths and the resolutions that they need.

A climb finds the nearest mode. The residuals there say where a better one may lie, at any scale
that the design resolves, and the basis grows to reach it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.laplace import TRIAL_ERRORS
from pymc_bnp.inference.pilot import Pilot, Term
from pymc_bnp.inference.refinement import resolutions_for
from pymc_bnp.inference.scores import FREQUENCY_PER_BANDWIDTH, rates_along, structures_left
from pymc_bnp.inference.snapshot import Snapshot
from pymc_bnp.solvers.resolution import Resolution
from pymc_bnp.storage.records import Structure

_MAX_ROUNDS = 8
# A rougher fit pays about half a nat for each degree of freedom. It is tried at half that gain.
_NATS_PER_DEGREE = 0.25
_MAX_SPREAD = 0.25  # of a log roughness, as far as a basis is sized for it


@dataclass(frozen=True)
class Mode:
    """A local maximum of a pilot's log density, and what each function's residuals show there."""

    pilot: Pilot
    point: Array
    log_density: float
    structures: dict[str, list[Structure]] = field(default_factory=dict)


def best_mode(snapshot: Snapshot) -> Mode:
    """Search globally, and refuse if a basis cannot be made fine enough for the result."""
    pilot = Pilot(snapshot)
    mode = _resolved(Mode(pilot, *pilot.search()))
    for _ in range(_MAX_ROUNDS):
        sizes, rivals = mode.pilot.sizes, [*_rivals(mode)]
        best = max([mode, *rivals], key=lambda one: one.log_density - (one is not mode))
        if any(rival.pilot is best.pilot for rival in rivals):  # which has moved its quadratics
            best.pilot.sizes = sizes
            best = Mode(best.pilot, *best.pilot.find_mode(best.point), best.structures)
        is_final, mode = best.structures is mode.structures, best
        if is_final:
            break
        mode = _resolved(mode)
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
        resolutions = resolutions_for(pilot, [point, point + reach, point - reach])
        if (finer := _at(pilot, resolutions)) is pilot:
            break
        pilot, (point, log_density) = finer, finer.find_mode(point)
        pilot.note_mode(point, log_density)
    structures = {name: structures_left(pilot, name, point) for name in pilot.fields}
    return Mode(pilot, point, log_density, structures)


def _at(pilot: Pilot, resolutions: dict[str, Resolution]) -> Pilot:
    """Return a pilot for these resolutions, which knows what the given one has found."""
    snapshot = pilot.snapshot
    if resolutions == snapshot.resolutions:
        return pilot
    finer = Pilot(Snapshot(snapshot.model, snapshot.flat, resolutions))
    finer.sizes, finer.profiles = pilot.sizes, pilot.profiles
    return finer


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
            pilot = _at(mode.pilot, resolutions_for(mode.pilot, [start]))
            if pilot is mode.pilot and pilot.shortfall(term.coefficients, start):
                continue  # no basis can follow it, so `diagnose` will report it
            point, log_density = pilot.find_mode_from_roughness(term, start)
        except TRIAL_ERRORS:
            pilot, point, log_density = mode.pilot, start, -np.inf
        pilot.note_mode(point, log_density)
        yield Mode(pilot, point, log_density)


def _following(mode: Mode, term: Term, structure: Structure) -> Array | None:
    """Return the mode with a term made rough enough for the structure, if that could pay."""
    pilot, point = mode.pilot, mode.point.copy()
    leaf, free = pilot.leaf(term, point), np.flatnonzero(pilot.snapshot.mask(term.roughness))
    if rates_along(leaf, structure) is None or not len(free):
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
    extents = leaf.domain.span * leaf.domain.occupied
    degrees = FREQUENCY_PER_BANDWIDTH * pilot.leaf(term, point).rates * extents / np.pi
    return point if structure.nats > _NATS_PER_DEGREE * np.prod(degrees.clip(1)) else None
