"""f at the inputs, and a Gaussian log-likelihood from sufficient statistics.

Both skip the features whose weight is negligible, so a generous basis costs little.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge import elementary
from pymc_bnp.bridge.fused import Fused
from pymc_bnp.bridge.lanes import LANES, gather, scatter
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
    scales, floor = np.empty(len(log_scales)), top + _LOG_NEGLIGIBLE
    for j in range(len(scales)):
        scales[j] = log_scales[j]
    for j in range(len(scales)):  # apart, so that it vectorises
        scales[j] = elementary.exp(max(scales[j], floor)) * (not scales[j] < floor)
    return scales


_WIDTH, _SITES, _STENCIL_WIDTH, _WEIGHTS, _VALUES, _STENCILS = range(6)


@kernel
def _combine(table: Table, u: Array, log_scales: Array) -> tuple[Array, Array]:
    scales, f = live_scales(log_scales), np.zeros(table.start.shape[1])
    weights = np.zeros(len(u) + LANES)
    for j in range(len(u)):
        weights[j] = scales[j] * u[j]
    for index, part in enumerate(table.parts):
        first, sites, vectors = part[_WEIGHTS], part[_SITES], part[_STENCIL_WIDTH] // LANES
        values, start = table.values[part[_VALUES] :], table.start[index]
        stencil = table.stencils[part[_STENCILS] :]
        line = np.zeros(sites) if sites else weights[first:]
        for j in range(part[_WIDTH] if sites else 0):
            if scales[first + j] != 0:
                add_multiple(line, weights[first + j], values[j * sites :], 0, sites)
        if not vectors:
            for i in range(len(f)):
                f[i] += stencil[i] * line[np.uint64(start[i])]
        for k in range(vectors):
            own = stencil[k * LANES * len(f) :]
            for i in range(len(f)):
                f[i] += gather(own, i, line, start[i] + k * LANES)
    return f, scales


@kernel
def _combine_reverse(
    table: Table, u: Array, log_scales: Array, f: Array, scales: Array, d_f: Array
) -> tuple[Array, Array]:
    d_weights = np.zeros(len(u) + LANES)
    # Backwards, because the last values that the forward pass read are still in the cache.
    for index in range(len(table.parts) - 1, -1, -1):
        part, start = table.parts[index], table.start[index]
        first, sites, vectors = part[_WEIGHTS], part[_SITES], part[_STENCIL_WIDTH] // LANES
        values, stencil = table.values[part[_VALUES] :], table.stencils[part[_STENCILS] :]
        line = np.zeros(sites) if sites else d_weights[first:]
        if not vectors:
            for i in range(len(d_f)):
                line[np.uint64(start[i])] += stencil[i] * d_f[i]
        for k in range(vectors):
            own = stencil[k * LANES * len(d_f) :]
            for i in range(len(d_f)):
                scatter(own, i, line, start[i] + k * LANES, d_f[i])
        for j in range(part[_WIDTH] - 1 if sites else -1, -1, -1):
            if scales[first + j] != 0:
                d_weights[first + j] = dot(values[j * sites :], line, 0, sites)
    d_u, d_log_scales = np.empty(len(u)), np.empty(len(u))
    for j in range(len(u)):
        d_u[j] = d_weights[j] * scales[j]
        d_log_scales[j] = d_u[j] * u[j]
    return d_u, d_log_scales


class Combine(Readout):
    """f at the rows, from `(u, log_scales)` and a table of the features."""

    forward, reverse = staticmethod(_combine), staticmethod(_combine_reverse)
    saved = (1,)
    default_output = 0

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, log_scales = inputs
        weights, f = pt.exp(log_scales) * u, []
        for part, columns in zip(self.design.parts, self.design.columns, strict=True):
            values, start, stencil = part.tabulated()
            line = weights[columns] @ values if values.size else weights[columns]
            f.append((line[start[:, None] + np.arange(stencil.shape[1])] * stencil).sum(axis=1))
        return [sum(f[1:], f[0])]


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
