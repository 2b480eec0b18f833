"""f at the inputs, and a Gaussian log-likelihood from sufficient statistics.

Both skip the features whose weight is negligible, so a generous basis costs little.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge.fused import Fused
from pymc_bnp.bridge.lanes import gather, scatter
from pymc_bnp.bridge.linalg import add_multiple, dot, helper
from pymc_bnp.bridge.linking import kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.basis.design import Table

_LOG_NEGLIGIBLE = np.log(1e-8)


@helper
def live_scales(log_scales: Array) -> Array:
    """Return the scales, with 0 for those that are negligible beside the largest."""
    top = -np.inf
    for value in log_scales:
        top = max(top, value)
    scales = np.empty(len(log_scales))
    for j in range(len(scales)):
        scales[j] = 0.0 if log_scales[j] < top + _LOG_NEGLIGIBLE else np.exp(log_scales[j])
    return scales


@kernel
def _combine(table: Table, u: Array, log_scales: Array) -> tuple[Array, Array]:
    scales = live_scales(log_scales)
    at_sites = np.zeros(table.values.shape[1])
    for j in range(len(u)):
        if scales[j] != 0:
            add_multiple(at_sites, scales[j] * u[j], table.values[j], 0, len(at_sites))
    f = np.empty(len(table.start))
    start, stencil = table.start, table.stencil
    if stencil.shape[1] == 1:
        for i in range(len(f)):
            f[i] = at_sites[np.uint64(start[i])]
    else:
        for i in range(len(f)):
            f[i] = gather(stencil, i, at_sites, start[i])
    return f, scales


@kernel
def _combine_reverse(
    table: Table, u: Array, log_scales: Array, f: Array, scales: Array, d_f: Array
) -> tuple[Array, Array]:
    at_sites = np.zeros(table.values.shape[1])
    start, stencil = table.start, table.stencil
    if stencil.shape[1] == 1:
        for i in range(len(d_f)):
            at_sites[np.uint64(start[i])] += d_f[i]
    else:
        for i in range(len(d_f)):
            scatter(stencil, i, at_sites, start[i], d_f[i])
    d_u, d_log_scales = np.zeros(len(u)), np.zeros(len(u))
    # Backwards, because the last rows that the forward pass read are still in the cache.
    for j in range(len(u) - 1, -1, -1):
        if scales[j] != 0:
            d_u[j] = scales[j] * dot(table.values[j], at_sites, 0, len(at_sites))
            d_log_scales[j] = d_u[j] * u[j]
    return d_u, d_log_scales


class Combine(Readout):
    """f at the rows, from `(u, log_scales)` and a table of the features."""

    forward, reverse = staticmethod(_combine), staticmethod(_combine_reverse)
    saved = (1,)
    default_output = 0

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, log_scales = inputs
        values, start, stencil = self.held.arrays
        at_sites = (pt.exp(log_scales) * u) @ values
        return [(at_sites[start[:, None] + np.arange(stencil.shape[1])] * stencil).sum(axis=1)]


class Moments(NamedTuple):
    """ΦᵀΦ, Φᵀy, Φᵀ1 and (n, Σy, Σy²)."""

    gram: Array
    with_y: Array
    with_one: Array
    totals: Array


@kernel
def _gaussian_total(
    moments: Moments, u: Array, log_scales: Array, mean: Array, sigma: Array
) -> tuple[Array, Array, Array]:
    intercept, noise = mean[()], sigma[()]
    count, sum_y, sum_squares = moments.totals[0], moments.totals[1], moments.totals[2]
    scales = live_scales(log_scales)
    weights, fitted = np.zeros(len(u)), np.zeros(len(u))
    for j in range(len(u)):
        if scales[j] != 0:
            weights[j] = scales[j] * u[j]
            fitted[j] = dot(moments.gram[j], weights, 0, j + 1)
            add_multiple(fitted, weights[j], moments.gram[j], 0, j)
    squares = sum_squares - 2 * intercept * sum_y + count * intercept**2
    d_u = np.empty(len(u))
    for j in range(len(u)):
        with_residual = moments.with_y[j] - intercept * moments.with_one[j]
        squares += weights[j] * (fitted[j] - 2 * with_residual)
        d_u[j] = scales[j] * (with_residual - fitted[j]) / noise**2
    others = np.empty(2)
    others[0] = (sum_y - count * intercept - dot(moments.with_one, weights, 0, len(u))) / noise**2
    others[1] = (squares / noise**2 - count) / noise
    total = np.empty(())
    total[()] = -squares / (2 * noise**2) - count * np.log(np.sqrt(2 * np.pi) * noise)
    return total, d_u, others


@kernel
def _gaussian_total_reverse(
    moments: Moments,
    u: Array,
    log_scales: Array,
    mean: Array,
    sigma: Array,
    total: Array,
    slope: Array,
    others: Array,
    d_total: Array,
) -> tuple[Array, Array, Array, Array]:
    d_u, d_log_scales = np.empty(len(u)), np.empty(len(u))
    for j in range(len(u)):
        d_u[j] = d_total[()] * slope[j]
        d_log_scales[j] = d_u[j] * u[j]
    d_mean, d_sigma = np.empty(()), np.empty(())
    d_mean[()], d_sigma[()] = d_total[()] * others[0], d_total[()] * others[1]
    return d_u, d_log_scales, d_mean, d_sigma


class GaussianTotal(Fused):
    """Σ log N(y; mean + f, sigma²) from `(u, log_scales, mean, sigma)`, at a cost flat in n."""

    forward, reverse = staticmethod(_gaussian_total), staticmethod(_gaussian_total_reverse)
    saved = (1, 1)
    default_output = 0

    def result_shapes(self, *inputs: Tensor) -> list[tuple[()]]:
        return [()]

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, log_scales, mean, sigma = inputs
        gram, with_y, with_one, (count, sum_y, sum_squares) = self.held.arrays
        weights = pt.exp(log_scales) * u
        squares = sum_squares - 2 * mean * sum_y + count * mean**2
        squares += weights @ (weights @ gram - 2 * (with_y - mean * with_one))
        return [-squares / (2 * sigma**2) - count * pt.log(np.sqrt(2 * np.pi) * sigma)]
