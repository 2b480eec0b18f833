"""One term's paths from its coefficients, within the basis's box and beyond it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import solve_triangular

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.monotone import locate
from pymc_bnp.processes.protocols import Factorised, HasBasis
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.basis.monotone import MonotoneTerm
from pymc_bnp.solvers.basis.parts import row_chunks
from pymc_bnp.solvers.conditioning import continue_path, root

# Far above the basis's own error in a path, which exact conditioning would otherwise amplify.
_JITTER = 1e-8
_JOINT_POINTS = 200  # past which groups are drawn in batches, as they are independent
_FEW_GROUPS = 24
# Beyond a monotone curve's ends, nodes are even for this share of its range, and then spread out.
_NODES_BEYOND, _EVEN_SHARE = 64, 0.25


def term_paths(
    versions: Sequence[HasBasis], basis: Any, u: Array, target: Target, rng: np.random.Generator
) -> Array:
    """Return a term at the target, with a row for each of its versions and of `u`."""
    if not versions[0].is_linear:
        return _monotone_paths([MonotoneTerm.of(one, basis) for one in versions], u, target, rng)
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
        found -= (weights @ form.means)[:, groups]
    return found if form.multipliers is None else found * (form.unit * form.multipliers)


def _monotone_paths(
    versions: list[MonotoneTerm], u: Array, target: Target, rng: np.random.Generator
) -> Array:
    """Integrate each curve's slope, which beyond the ends is continued as its process is."""
    term, points = versions[0], target.points
    core, order, u = term.core, term.order(target.derivative), u.reshape(len(u), term.count, -1)
    scales = np.exp([one.core.log_weights(term.basis) for one in versions])
    found, positions = np.empty((len(u), len(points))), core.position(points)
    for curve, rows in _by_group(term.curves_of(points)):
        own = u[:, curve] if curve < term.count else rng.standard_normal(scales.shape)
        nodes, values = term.nodes, term.at_nodes(scales * own, scales[:, :1], order)
        outside = positions[rows][~core.covers(points[rows])]
        for end, side in (0, outside[outside < nodes[0]]), (-1, outside[outside > nodes[-1]]):
            if len(side):
                more = _nodes_beyond(nodes[end], side)
                inputs = Target(core.slope_inputs(more))
                processes = [one.core.slope for one in versions]
                paths = term_paths(processes, term.basis.basis, own[:, 2:], inputs, rng)
                added = core.rectified(paths + (scales * own)[:, 1:2], scales[:, :1])
                if not order:
                    added = values[:, [end]] + cumulative_trapezoid(added, more, initial=0)
                by_position = np.argsort(nodes := np.r_[nodes, more[1:]])
                nodes, values = nodes[by_position], np.c_[values, added[:, 1:]][:, by_position]
        cell, past = locate(nodes, positions[rows])
        found[:, rows] = values[:, cell] + past * np.diff(values)[:, cell]
    return found * (term.unit * term.multipliers(points, target.derivative))


def _nodes_beyond(end: float, positions: Array) -> Array:
    reach = np.arcsinh((positions - end) / _EVEN_SHARE)
    return end + _EVEN_SHARE * np.sinh(np.linspace(0, reach[np.abs(reach).argmax()], _NODES_BEYOND))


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
    if weights.shape[1] > 1 or len(index) > _JOINT_POINTS:  # each distinct input is factorised once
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
