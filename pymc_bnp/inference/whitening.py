"""Whiten a field's hyperparameters together, where their posterior is a narrow ridge.

Many data fix the size of a field's innovations, on a curved ridge of its scale, lengthscale and
smoothness. With that size in the place of the scale, the ridge is straight.
"""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.inference.objective import Objective
from pymc_bnp.inference.pilot import Pilot, Term
from pymc_bnp.inference.placement import Affine, Placement, Shifted
from pymc_bnp.inference.snapshot import Snapshot

_NARROW = 0.45  # the sd of a logarithm, below which its posterior is close to normal
_INFORMED = 0.15  # that of a scale given the rest, above which it has long tails all the same
_SLIGHT = 0.1  # of a variable's conditional sd, by which a leader may move it unheeded


def jointly_whitened(
    pilot: Pilot, own: list[str], point: Array, sizes: Array
) -> dict[str, Placement]:
    """Place those of our `own` variables that belong to narrow fields, by the Hessian.

    Noise levels join them. It takes far fewer values of the density than a profile of each would.
    """
    snapshot, fields = pilot.snapshot, {}
    for term in (term for term in pilot.terms if pilot.solver_of(term) == "sparse"):
        values = pilot.template(term).hyperparameters.values()
        if sizes[snapshot.mask(term.scale)].max(initial=0) < _INFORMED:
            fields[term] = [name for one in values if (name := getattr(one, "name", "")) in own]
    if not any(fields.values()):
        return {}
    noises = [
        name for name in own if not pilot.laplace.hyperparameters[snapshot.positions[name]].any()
    ]
    groups = *fields.values(), *([name] for name in noises)
    where = np.flatnonzero(snapshot.mask([name for names in groups for name in names]))
    offsets = _offsets(pilot, fields, point)
    objective = _straightened(pilot.objective, snapshot, offsets)
    root = np.zeros((len(point), len(where)))
    root[where] = objective.covariance_root(point, where, objective.step_sizes(point, [*where]))
    widths = np.linalg.norm(root, axis=1)
    narrow = [
        name
        for names in groups
        if widths[snapshot.mask(names)].max(initial=0) < _NARROW
        for name in names
    ]
    # Vectors cannot follow, and a scale must follow all that its offset reads.
    centres = snapshot.values(point)
    order = sorted(
        dict.fromkeys(narrow),
        key=lambda name: (-centres[name].ndim, name in noises, name in offsets),
    )
    return _triangular(order, snapshot, centres, root, offsets)


def _offsets(pilot: Pilot, fields: dict[Term, list[str]], point: Array) -> dict[str, Tensor]:
    """Return what each log scale lacks of its innovations' log size. It is zero at the point."""
    snapshot, found = pilot.snapshot, {}
    scales = {name for term in fields for name in term.scale}
    for term, names in fields.items():
        process, expansion = (
            pilot.graphs[term.coefficients],
            pilot.fields[term.coefficients].expansion,
        )
        size = expansion.log_innovation(process, pilot.index_of(term))
        is_scalar = snapshot.mask(term.scale).sum() == 1 and term.scale[0] in names
        if is_scalar and (read := snapshot.read_by(size)) and scales.isdisjoint(read):
            found[term.scale[0]] = size - snapshot.function([size])(point)[0]
    return found


def _straightened(
    objective: Objective, snapshot: Snapshot, offsets: dict[str, Tensor]
) -> Objective:
    """Return the objective of points whose log scales include their offsets."""
    if not offsets:
        return objective
    at = np.concatenate([snapshot.positions[name] for name in offsets])
    sizes = [*offsets.values()]
    offsets_at = snapshot.function([pt.stack(sizes), pt.stack([*map(snapshot.gradient, sizes)])])

    def evaluate(straight: Array) -> tuple[float, Array]:
        (shifts, jacobian), point = offsets_at(straight), straight.copy()
        point[at] -= shifts
        log_density, slope = objective.evaluate(point)
        return log_density, slope - slope[at] @ jacobian

    return replace(objective, evaluate=evaluate)


def _triangular(
    names: list[str],
    snapshot: Snapshot,
    centres: dict[str, Array],
    root: Array,
    offsets: dict[str, Tensor],
) -> dict[str, Placement]:
    """Each vector is on its own axes. Each scalar follows all before it."""
    found: dict[str, Placement] = {}
    positions, stand_ins = snapshot.positions, snapshot.stand_ins
    for name in names:
        own = root[positions[name]]
        if centres[name].ndim:
            variances, axes = np.linalg.eigh(own @ own.T)
            found[name] = Affine(centres[name], np.sqrt(variances), axes)
            continue
        earlier = np.concatenate([root[:0], *(root[positions[one]] for one in found)])
        slopes = np.linalg.lstsq(earlier.T, own[0])[0]
        deviation = np.linalg.norm(own[0] - slopes @ earlier)
        shifts = [-offsets[name]] if name in offsets else []
        ends = np.cumsum([len(positions[one]) for one in found])
        for leader, along in zip(found, np.split(slopes, ends[:-1]), strict=False):
            if np.linalg.norm(along @ root[positions[leader]]) > _SLIGHT * deviation:
                move = stand_ins[leader] + offsets.get(leader, 0) - centres[leader]
                shifts.append(pt.sum(along.reshape(centres[leader].shape) * move))
        found[name] = Affine(centres[name], deviation)
        if shifts:
            leaders = {one: stand_ins[one] for one in snapshot.read_by(*shifts)}
            found[name] = Shifted(found[name], pt.add(*shifts), leaders)
    return found
