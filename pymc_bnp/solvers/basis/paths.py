"""One term's paths from its coefficients, within the basis's box and beyond it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.protocols import Factorised, HasBasis
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.basis.parts import row_chunks
from pymc_bnp.solvers.conditioning import continue_path, root

# Far above the basis's own error in a path, which exact conditioning would otherwise amplify.
_JITTER = 1e-8
_JOINT_POINTS = 200  # past which groups are drawn in batches, as they are independent
_FEW_GROUPS = 24


def term_paths(
    versions: Sequence[HasBasis], basis: Any, u: Array, target: Target, rng: np.random.Generator
) -> Array:
    """Return a term at the target, with a row for each of its versions and of `u`."""
    points, derivative = target.points, target.derivative
    form = versions[0].factorised(basis, points, derivative)
    uncovered = np.sum(~versions[0].covers(points))
    if form.groups is not None and form.count <= _FEW_GROUPS and 0 < uncovered <= _JOINT_POINTS:
        # That is cheap enough to draw a new group from the process itself, and not from a basis.
        form, cores = Factorised(versions[0], basis), versions
    else:
        cores = [one.factorised(basis, points[:1], derivative).core for one in versions]

    groups = np.zeros(len(points), int) if form.groups is None else form.groups
    present, groups = np.unique(groups, return_inverse=True)
    u = u.reshape(len(u), form.count, -1)[:, present[present < form.count]]
    new = rng.standard_normal((len(u), len(present) - u.shape[1], u.shape[2]))
    scales = np.exp([core.log_weights(form.basis) for core in cores])
    weights = np.concatenate([u, new], axis=1) * scales[:, None]

    found, covered = np.empty((len(u), len(points))), form.core.covers(points)
    for rows in row_chunks(len(points), max(form.basis.size, len(u))):
        features = form.core.features(form.basis, points[rows], derivative)
        for group, own in _by_group(groups[rows]):
            found[:, rows][:, own] = weights[:, group] @ features[:, own]
    for batch in _batches(np.flatnonzero(~covered), groups, points[:, form.core.input_axes]):
        present, own = np.unique(groups[batch], return_inverse=True)
        found[:, batch] = _continued(cores, form, weights[:, present], target.at(batch), own, rng)
    if form.means is not None:
        found -= weights[:, 0] @ form.means[:, None]
    return found if form.multipliers is None else found * (form.unit * form.multipliers)


def _by_group(groups: Array) -> list[tuple[int, Array | slice]]:
    present, counts = np.unique(groups, return_counts=True)
    if len(present) == 1:
        return [(present[0], slice(None))]
    return [*zip(present, np.split(np.argsort(groups), np.cumsum(counts)[:-1]), strict=True)]


def _batches(rows: Array, groups: Array, inputs: Array) -> list[Array]:
    """Split the rows between groups, so that each batch has few distinct inputs."""
    if not len(rows):
        return []
    count = -(-len(distinct_rows(inputs[rows])[0]) // _JOINT_POINTS)
    batch = np.unique(groups[rows], return_inverse=True)[1] % count
    return [rows[batch == i] for i in np.unique(batch)]


def _continued(
    cores: Sequence[HasBasis],
    form: Factorised,
    weights: Array,
    target: Target,
    groups: Array,
    rng: np.random.Generator,
) -> Array:
    """Condition the exact process on each group's values at anchors within the box."""
    index, target = np.arange(len(groups)), replace(target, terms=None)  # the cores are one term
    if weights.shape[1] > 1:  # they share the factorisation for each distinct input
        index = distinct_rows(target.points[:, form.core.input_axes])[1]
        target = replace(target, points=target.points[np.unique(index, return_index=True)[1]])
    anchors = form.core.anchors(cores, target.points)
    features = form.core.features(form.basis, anchors)
    jitter = max(getattr(one, "anchor_jitter", _JITTER) for one in leaves(form.core).values())
    found = np.empty((len(cores), len(groups)))
    for row, core, own in zip(found, cores, weights, strict=True):
        factor = root(core, anchors, jitter)
        whitened = solve_triangular(factor, (own @ features).T, lower=True, check_finite=False)
        row[:] = continue_path(core, anchors, factor, whitened.T, target, rng)[groups, index]
    return found
