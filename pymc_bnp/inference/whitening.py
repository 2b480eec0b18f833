"""Whiten a field's hyperparameters together, where their posterior is a narrow ridge."""

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.placement import Affine, Placement, Sheared

_NARROW = 0.45  # the sd of a logarithm, below which its posterior is close to normal
_INFORMED = 0.15  # that of a scale given the rest, above which it has long tails all the same
_REACH = 1.5  # standard deviations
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
    where = np.flatnonzero(
        snapshot.mask([*noises, *(one for each in fields.values() for one in each)])
    )
    root = np.zeros((len(point), len(where)))
    root[where] = pilot.objective.covariance_root(point, where, sizes)
    widths = np.linalg.norm(root, axis=1)
    narrow = [
        name
        for names in (*fields.values(), *([name] for name in noises))
        if widths[snapshot.mask(names)].max(initial=0) < _NARROW
        for name in names
    ]
    # A Newton step from either end of the widest axis shows how the ridge curves.
    ends = [pilot.objective.evaluate(point + k * _REACH * root[:, 0])[1] for k in (-1, 0, 1)]
    curve = root @ (np.diff(ends, 2, axis=0)[0] @ root) / 2 / _REACH**2
    return _triangular(
        dict.fromkeys(narrow), snapshot.positions, snapshot.values(point), root, curve
    )


def _triangular(
    names: dict[str, None],
    positions: dict[str, Array],
    centres: dict[str, Array],
    root: Array,
    curve: Array,
) -> dict[str, Placement]:
    """Vectors come first, each on its own axes. Then each scalar follows all before it.

    One sd along the first column of `root`, the ridge has left that line by `curve`.
    """
    found: dict[str, Placement] = {}
    for name in sorted(names, key=lambda name: -centres[name].ndim):
        own = root[positions[name]]
        if centres[name].ndim:
            variances, axes = np.linalg.eigh(own @ own.T)
            found[name] = Affine(centres[name], np.sqrt(variances), axes)
            continue
        earlier = np.concatenate([root[:0], *(root[positions[one]] for one in found)])
        slopes = np.linalg.lstsq(earlier.T, own[0])[0]
        deviation = np.linalg.norm(own[0] - slopes @ earlier)
        placement: Placement = Affine(centres[name], deviation)
        ends = np.cumsum([len(positions[one]) for one in found])
        for leader, along in zip(found, np.split(slopes, ends[:-1]), strict=False):
            if np.linalg.norm(along @ root[positions[leader]]) > _SLIGHT * deviation:
                centre = centres[leader]
                placement = Sheared(placement, leader, along.reshape(centre.shape), centre)
        bend = curve[positions[name]][0] - slopes @ np.concatenate(
            [[], *(curve[positions[one]] for one in found)]
        )
        widest = max(
            names, key=lambda one: np.linalg.norm(root[positions[one], 0]) * (one in found)
        )
        if (
            widest in found
            and np.abs(root[positions[widest], 0]).max() > _INFORMED
            and abs(bend) > _SLIGHT * deviation
        ):
            axis = root[positions[widest], 0].reshape(centres[widest].shape)
            placement = Sheared(placement, widest, axis / np.sum(axis**2), centres[widest], bend)
        found[name] = placement
    return found
