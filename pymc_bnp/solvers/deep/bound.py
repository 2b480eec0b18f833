"""The collapsed variational bound, on inducing points that are chosen anew at each evaluation.

Hidden layers leave the last one smooth, so its covariance has a low rank. Points are added until
the bound is within about `GAP` nats of the marginal likelihood, and its jumps are smaller still.
"""

from typing import NamedTuple

import numpy as np

from pymc_bnp.bridge import linalg
from pymc_bnp.bridge.fused import Fused, Shape
from pymc_bnp.bridge.linalg import add_multiple, dot, helper
from pymc_bnp.bridge.linking import kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.processes.deep.layer import correlations

GAP = 0.1  # in tr(K − Q) / σ²
_ROUNDING = 1e-11  # as a share of the variance


class BoundData(NamedTuple):
    """What the bound holds fixed. The last two are arrays of one number."""

    y: Array
    noise_weights: Array
    intercept: Array  # the variance of a constant term
    most: Array  # inducing points


@kernel
def factorise(
    w: Array, variance: float, intercept: float, precisions: Array, most: int, enough: float
) -> tuple:
    """Return the rows L of a pivoted Cholesky factor, its pivots, and tr(K − LᵀL) / σ²."""
    count, rates = w.shape[1], np.ones(len(w))
    factor, pivots = np.empty((min(64, most), count)), np.empty(most, np.int64)
    left, column = np.full(count, variance + intercept), np.empty(most)
    rank, pivot, gap = 0, 0, np.inf
    while rank < most:
        if rank == len(factor):
            factor = np.concatenate((factor, np.empty((min(rank, most - rank), count))))
        row, root = factor[rank], np.sqrt(left[pivot])
        correlations(w, rates, pivot, row)
        for k in range(rank):
            column[k] = factor[k, pivot]
        known = column[:rank] @ factor[:rank] if rank else np.zeros(count)
        pivots[rank], rank = pivot, rank + 1
        for j in range(count):
            row[j] = (variance * row[j] + intercept - known[j]) / root
            left[j] -= row[j] ** 2
        gap, top = dot(left, precisions, 0, count), 0.0
        for j in range(count):
            if left[j] * precisions[j] > top:
                top, pivot = left[j] * precisions[j], j
        if not (gap > enough and left[pivot] > _ROUNDING * (variance + intercept)):
            break
    return factor[:rank], pivots[:rank], max(gap, 0.0)


@helper
def _inverse(upper: Array, size: int) -> Array:
    return np.ascontiguousarray(linalg.inverse_transpose(upper)[:size, :size].T)


@kernel
def _bound(rows: BoundData, w: Array, scale: Array, mean: Array, noise: Array) -> tuple:
    w, variance, count = np.ascontiguousarray(w), scale[()] ** 2, len(rows.y)
    precisions, roots, gaps, total = np.empty(count), np.empty(count), np.empty(count), np.zeros(())
    for j in range(count):
        precisions[j] = 1 / (noise[()] * rows.noise_weights[j])
        roots[j] = np.sqrt(precisions[j])
        gaps[j] = (rows.y[j] - mean[()]) * roots[j]
        total[()] += np.log(roots[j]) - np.log(2 * np.pi) / 2
    scaled, pivots, gap = factorise(w, variance, rows.intercept[0], precisions, rows.most[0], GAP)
    rank = len(pivots)
    among, root = linalg.workspace(rank), linalg.workspace(rank)
    for i in range(rank):
        for k in range(i, rank):
            among[i, k] = scaled[i, pivots[k]]
        for j in range(count):
            scaled[i, j] *= roots[j]

    # With S = L / σ and M = I + S Sᵀ, the whitened inducing values are N(centre, M⁻¹).
    gram = scaled @ scaled.T
    for i in range(rank):
        add_multiple(root[i], 1.0, gram[i], i, rank)
    linalg.cholesky(root)
    half = _inverse(root, rank)
    covariance, centre = half @ half.T, scaled @ gaps
    linalg.solve_transposed(root, centre)
    linalg.solve(root, centre)
    add_multiple(gaps, -1.0, centre @ scaled, 0, count)
    misfit, informed = dot(gaps, gaps, 0, count), 0.0
    total[()] -= (misfit + dot(centre, centre, 0, rank) + gap) / 2
    for i in range(rank):
        total[()] -= np.log(root[i, i])
        covariance[i, i] -= 1
        informed -= covariance[i, i]
        for k in range(rank):
            gram[i, k] += covariance[i, k] + centre[i] * centre[k]

    # The cotangents of the covariances between the pivots and the rows, and among the pivots.
    inverse = _inverse(among, rank)
    d_cross, d_among = (inverse @ covariance) @ scaled, inverse @ gram @ inverse.T
    weights, d_w, d_variance = inverse @ centre, np.zeros(w.shape), 0.0
    rates, row = np.ones(len(w)), np.empty(count)
    for i in range(rank):
        d_row, pivot = d_cross[i], pivots[i]
        correlations(w, rates, pivot, row)
        for j in range(count):
            d_row[j] = (weights[i] * gaps[j] - d_row[j]) * roots[j]
        for k in range(rank):
            d_row[pivots[k]] -= d_among[i, k] / 2
        for j in range(count):
            d_row[j] *= row[j]
            d_variance += d_row[j]
        for axis in range(len(w)):
            line, d_line, own, d_own = w[axis], d_w[axis], w[axis, pivot], 0.0
            for j in range(count):
                term = 2 * variance * d_row[j] * (own - line[j])
                d_line[j] += term
                d_own += term
            d_line[pivot] -= d_own
    slopes = np.empty(3)
    slopes[0] = scale[()] * (2 * d_variance - dot(roots, roots, 0, count))
    slopes[1] = dot(gaps, roots, 0, count)
    slopes[2] = (misfit + informed + gap - count) / (2 * noise[()])
    return total, d_w, slopes


class PivotedBound(Fused):
    """From `(w, scale, mean, noise)`, where f has unit bandwidth in the columns of w."""

    forward = staticmethod(_bound)
    saved = (2, 1)
    default_output = 0

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [()]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        _, d_w, slopes = outputs
        scaled = cotangents[0] * slopes
        return [cotangents[0] * d_w, scaled[0], scaled[1], scaled[2]]
