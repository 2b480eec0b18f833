"""The log-likelihood of a whole sample under a density, from a summary of the sample."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge import elementary
from pymc_bnp.bridge.fused import Fused
from pymc_bnp.bridge.linking import kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.solvers.density.space import DensitySpace


class Summary(NamedTuple):
    """The total is `constant + linear · f`, plus weighted log-sum-exps over cells and normalisers.

    The cells' points are rows of a sparse matrix whose entries are `columns` and `entries`.
    """

    constant: Array
    linear: Array
    cell_counts: Array
    cell_log_weights: Array
    columns: Array
    entries: Array
    group_counts: Array
    node_log_weights: Array


@kernel
def _total(summary: Summary, f: Array) -> tuple[Array, Array]:
    total, slope = np.empty(()), summary.linear.copy()
    total[()] = summary.constant[0]
    for k in range(len(f)):
        total[()] += slope[k] * f[k]
    nodes, points = len(summary.node_log_weights), summary.cell_log_weights.shape[1]
    logs = np.empty(max(nodes, points))
    for group in range(len(summary.group_counts)):
        top, mass, count = -np.inf, 0.0, summary.group_counts[group]
        for k in range(nodes):
            logs[k] = f[group * nodes + k] + summary.node_log_weights[k]
            top = max(top, logs[k])
        for k in range(nodes):
            logs[k] = elementary.exp(logs[k] - top)
            mass += logs[k]
        total[()] -= count * (top + np.log(mass))
        for k in range(nodes):
            slope[group * nodes + k] -= count / mass * logs[k]
    for cell in range(len(summary.cell_counts)):
        top, mass, count = -np.inf, 0.0, summary.cell_counts[cell]
        for k in range(points):
            value, row = summary.cell_log_weights[cell, k], cell * points + k
            for i in range(summary.entries.shape[1]):
                value += summary.entries[row, i] * f[summary.columns[row, i]]
            logs[k], top = value, max(top, value)
        for k in range(points):
            logs[k] = np.exp(logs[k] - top)
            mass += logs[k]
        total[()] += count * (top + np.log(mass))
        for k in range(points):
            share, row = count / mass * logs[k], cell * points + k
            for i in range(summary.entries.shape[1]):
                slope[summary.columns[row, i]] += share * summary.entries[row, i]
    return total, slope


@kernel
def _total_reverse(summary: Summary, f: Array, total: Array, slope: Array, d_total: Array) -> Array:
    d_f = np.empty(len(f))
    for k in range(len(f)):
        d_f[k] = d_total[()] * slope[k]
    return d_f


class DensityTotal(Fused):
    """The log-likelihood of a whole sample, from f on the grid."""

    forward, reverse = staticmethod(_total), staticmethod(_total_reverse)
    saved = (1,)
    default_output = 0

    def result_shapes(self, *inputs: Tensor) -> list[tuple[()]]:
        return [()]

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        [f], summary = inputs, self.held.arrays
        by_group = f.reshape((len(summary.group_counts), -1)) + summary.node_log_weights
        total = (
            summary.constant[0]
            + f @ summary.linear
            - pt.logsumexp(by_group, 1) @ summary.group_counts
        )
        if len(summary.cell_counts):
            at_points = (f[summary.columns.astype(int)] * summary.entries).sum(axis=1)
            by_cell = at_points.reshape(summary.cell_log_weights.shape) + summary.cell_log_weights
            total += pt.logsumexp(by_cell, 1) @ summary.cell_counts
        return [total]


def summarise(space: DensitySpace, y: Array, groups: Array, group_count: int) -> Summary:
    """Reduce a sample to the arrays from which `DensityTotal` gives its log-likelihood."""
    group_counts = np.bincount(groups, minlength=group_count).astype(float)
    group_counts = np.ones(len(y)) if space.is_conditional else group_counts
    linear, constant = np.zeros(len(group_counts) * space.size), np.zeros(1)
    counts = np.ones(len(y))
    are_points = max(space.cell_points) == 1
    if not (are_points or space.is_conditional):
        # Unrounded values among heaped ones add to the linear term, at no cost to a gradient.
        ends = [margin.cell(column) for margin, column in zip(space.margins, y.T, strict=True)]
        is_exact = np.all([low == high for low, high in ends], axis=0)
        if is_exact.any():
            at_points = space.evolve(cell_points=[1] * space.width)
            exact = summarise(at_points, y[is_exact], groups[is_exact], group_count)
            linear, constant = exact.linear, exact.constant
            y, groups = y[~is_exact], groups[~is_exact]
    if not (are_points or space.is_conditional) and len(y):
        rows, index = distinct_rows(np.c_[groups, y])
        y, groups, counts = rows[:, 1:], rows[:, 0].astype(int), np.bincount(index).astype(float)
    kept: list[Any] = []
    for _, cells in space.cells(y, groups):
        if are_points:
            linear[: cells.to_points.shape[1]] += cells.to_points.sum(axis=0)
            constant += cells.log_weights.sum()
        else:
            shape = (cells.log_weights.size, -1)
            matrix = cells.to_points
            kept.append(
                (cells.log_weights, matrix.indices.reshape(shape), matrix.data.reshape(shape))
            )
    log_weights, columns, entries = map(
        np.concatenate, zip(*kept or [[np.zeros((0, 1))] * 3], strict=True)
    )
    cell_parts = counts[: len(log_weights)], log_weights, columns.astype(np.uint32), entries
    parts = constant, linear, *cell_parts, group_counts, space.log_weights
    contiguous: list[Any] = [np.ascontiguousarray(part) for part in parts]
    return Summary(*contiguous)
