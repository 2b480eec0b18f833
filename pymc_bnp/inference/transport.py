"""The changes of variable that suit the mode which a pilot found."""

from dataclasses import dataclass, field, replace

import numpy as np

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.inference.blocks import Block
from pymc_bnp.inference.complexity import dispersion, effective_degrees
from pymc_bnp.inference.modes import Mode
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.placement import Affine, Placement, Shifted, Warp
from pymc_bnp.inference.profiles import Profile
from pymc_bnp.inference.smoothness import rougher_terms
from pymc_bnp.inference.variables import HyperparameterRV
from pymc_bnp.inference.whitening import jointly_whitened
from pymc_bnp.solvers.conditional import Conditional, State
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.resolution import Resolution
from pymc_bnp.storage.records import Report

_LONG_TAIL = 2.5  # a range of log sigma
_MOVED = 0.5  # standard deviations between two modes
_SEPARATED = 3.0  # a likelihood's curvature over the posterior, by that at the mode


@dataclass(frozen=True)
class Fit:
    """The pilot's result, by variable name. An empty one changes no variable."""

    stand_ins: dict[str, Tensor] = field(default_factory=dict)
    unconstrained: dict[str, Array] = field(default_factory=dict)
    starts: dict[str, Array] = field(default_factory=dict)
    placements: dict[str, Placement] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    reports: dict[str, Report] = field(default_factory=dict)
    fields: dict[str, Field] = field(default_factory=dict)
    resolutions: dict[str, Resolution] = field(default_factory=dict)
    seconds: float = 0.0  # that the pilot took for one value of its density
    is_linear: bool = True  # whether every function is, in its weights
    is_separated: bool = False  # whether some outcomes bound a function on one side only


def conclude(mode: Mode) -> Fit:
    """Fit the changes of variable about a mode."""
    pilot, point, snapshot = mode.pilot, mode.point, mode.pilot.snapshot
    own = [rv for rv in snapshot.model.free_RVs if isinstance(rv.owner.op, HyperparameterRV)]
    own = [rv for rv in own if rv.name in snapshot.positions]
    reports = {name: _report(mode, name) for name in pilot.fields}
    placements, reached = _place(pilot, [rv.name for rv in own], point)
    is_separated = pilot.laplace.excess_curvature(point) > _SEPARATED
    pilot.laplace.average_hessian(point, pilot.sizes)
    own += [snapshot.model[name] for name in (*snapshot.held, *pilot.frames)]
    starts = snapshot.function(snapshot.translate(own))(point)
    fit = Fit(
        snapshot.stand_ins,
        snapshot.values(point),
        placements=placements,
        reports=reports,
        fields=snapshot.fields,
        resolutions=snapshot.resolutions,
        seconds=pilot.laplace.seconds,
        is_linear=pilot.laplace.is_linear,
        is_separated=is_separated,
    )
    fit.starts.update(zip([rv.name for rv in own], starts, strict=True))
    for i, (block, u) in enumerate(
        zip(pilot.laplace.blocks, pilot.laplace.modes(point), strict=True)
    ):
        final = replace(block, conditional=_final(pilot, i, point, reached))
        for name, columns in block.columns.items():
            fit.blocks[name], fit.starts[name] = final, u[columns]
    return fit


def _report(mode: Mode, name: str) -> Report:
    pilot, point = mode.pilot, mode.point
    degrees = effective_degrees(pilot, name, point)
    return Report(
        pilot.information(name, point).tolist(),
        pilot.profiles[name],
        mode.structures[name],
        degrees,
        dispersion(pilot, name, point, degrees),
        rougher_terms(pilot, name, point),
    )


def _place(pilot: Pilot, own: list[str], point: Array) -> tuple[dict[str, Placement], list[Array]]:
    """Make our own hyperparameters standard normal, and return points that they will reach."""
    snapshot, sizes = pilot.snapshot, pilot.objective.step_sizes(point)
    centres, deviations = snapshot.values(point), snapshot.values(sizes)
    placements: dict[str, Placement] = {n: Affine(centres[n], deviations[n]) for n in own}
    for name, frame in pilot.frames.items():
        placements[name] = frame.placement(pilot.objective, point)
    place = {n: int(where[0]) for n, where in snapshot.positions.items() if not centres[n].ndim}
    placements |= (whitened := jointly_whitened(pilot, own, point, sizes))
    scalars = [name for name in own if name in place and name not in whitened]
    leaders = _leaders(pilot, scalars, place, point, sizes)

    def trace(name: str, fineness: int = 1) -> Profile:
        followers = [place[other] for other in leaders if name in leaders[other]]
        free = ~snapshot.mask([name, *own]) & ~pilot.laplace.hyperparameters
        free[followers] = True
        return Profile.trace(pilot.objective, point, sizes, place[name], free, followers, fineness)

    profiles = {}
    for name in dict.fromkeys(n for follower in leaders for n in (follower, *leaders[follower])):
        profile = trace(name)
        if len(modes := profile.other_modes()):
            # Terms that stand in for each other must pass from one mode to the next together.
            shifts = np.abs([sizes * pilot.objective.evaluate(at)[1] for at in modes]).max(axis=0)
            for other in leaders:
                if shifts[place[other]] > _MOVED and _may_follow(leaders, other, name):
                    leaders[other] = [*leaders[other], name]
            profile = trace(name, fineness=2)
        if 0 < profile.mode < len(profile.log_densities) - 1:
            profiles[name] = profile
    for name in (name for name in leaders if name in profiles):
        traced = [leader for leader in leaders[name] if leader in profiles]
        centre = float(centres[name]) if traced else 0.0
        follows: dict[str, tuple[Array, Array]] = {}
        for leader in sorted(traced, key=lambda other: not leaders.get(other)):
            known = {place[other]: tables for other, tables in follows.items()}
            offset = centre / len(traced)
            follows[leader] = profiles[leader].follow_curves(place[name], offset, known)
        placements[name] = Warp(profiles[name].own_curve(centre), follows)
    for term in [] if pilot.has_own_search else pilot.terms:
        vector, scale = [*term.roughness, ""][0], [*term.scale, ""][0]
        if vector in own and centres[vector].ndim == 1 and scale in leaders:
            placements |= _along_ridge(pilot, point, sizes, vector, scale, placements[scale])
    untraced = sizes * (pilot.laplace.hyperparameters & ~snapshot.mask(list(profiles)))
    reached = [at for profile in profiles.values() for at in profile.likely]
    return placements, [*reached, point + 3 * untraced, point - 3 * untraced]


def _along_ridge(
    pilot: Pilot, point: Array, sizes: Array, vector: str, scale: str, placement: Placement
) -> dict[str, Placement]:
    """Whiten one bandwidth for each input, and let the scale follow them, by the Hessian."""
    where = np.r_[pilot.snapshot.positions[vector], pilot.snapshot.positions[scale]]
    steps = np.eye(len(point))[where] * sizes[where, None]
    slopes = [[pilot.objective.evaluate(point + s * one)[1] for one in steps] for s in (-1, 1)]
    hessian = np.subtract(slopes[0], slopes[1])[:, where] / (2 * sizes[where, None])
    hessian = (hessian + hessian.T) / 2
    if not hessian[-1, -1] > 0:
        return {}
    ridge = -hessian[-1, :-1] / hessian[-1, -1]
    precisions, axes = np.linalg.eigh(hessian[:-1, :-1] + np.outer(hessian[-1, :-1], ridge))
    centre, leader = point[where[:-1]], pilot.snapshot.stand_ins[vector]
    return {
        vector: Affine(centre, precisions.clip(1.0) ** -0.5, axes),
        scale: Shifted(placement, (ridge * (leader - centre)).sum(), {vector: leader}),
    }


def _leaders(
    pilot: Pilot, own: list[str], scalars: dict[str, int], point: Array, sizes: Array
) -> dict[str, list[str]]:
    """Let one of a function's roughness and noise follow the other, and its scale both."""
    leaders: dict[str, list[str]] = {name: [] for name in own}
    rough = {name for term in pilot.terms for name in term.roughness}
    for term in (term for term in pilot.terms if term.roughness or term.scale):
        block = pilot.block_of[term.coefficients]
        noise = pilot.snapshot.read_by(block.conditioning[-1]) if block.is_exact else []
        noise = [name for name in noise if name in own and name not in rough][-1:]
        first = term.roughness if len(term.roughness) == 1 and term.roughness[0] in scalars else []
        if noise and first and not leaders[noise[0]]:
            # Where a rough function can replace the noise, the noise's long tail must lead.
            others = [scalars[name] for name in (*first, *term.scale) if name in scalars]
            free = np.isin(np.arange(len(point)), others)
            profile = Profile.trace(pilot.objective, point, sizes, scalars[noise[0]], free, [])
            if np.ptp(profile.likely[:, profile.leader]) < _LONG_TAIL:
                leaders[noise[0]] = first
            elif first[0] in own and len(pilot.terms) <= 2:
                leaders[first[0]] = noise
        for name in term.scale:
            if name in own and name not in rough and name not in noise:
                leaders[name] = first + noise
    return leaders


def _may_follow(leaders: dict[str, list[str]], follower: str, leader: str) -> bool:
    """Whether the map stays triangular, and the follower has at most two leaders."""

    def chain(name: str) -> set[str]:
        return {name}.union(*map(chain, leaders.get(name, [])))

    own = leaders[follower]
    return len(own) < 2 and leader not in own and follower not in chain(leader)


def _final(pilot: Pilot, index: int, point: Array, reached: list[Array]) -> Conditional:
    block = pilot.laplace.blocks[index]
    if block.quadratic is None:
        return block.conditional

    def state(at: Array) -> State:
        return pilot.laplace.factors(at)[index], pilot.conditioning[id(block)](at)[0]

    # On demand, since a dense factor is dear, and only a basis has a part to leave out.
    return block.conditional.final(lambda: [*map(state, reached)], state(point))
