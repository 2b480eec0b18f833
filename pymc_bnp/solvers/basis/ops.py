"""f at the inputs, and a Gaussian log-likelihood from sufficient statistics.

Both skip the features whose weight is negligible, so a generous basis costs little.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge import elementary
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
    scales, floor = np.empty(len(log_scales)), top + _LOG_NEGLIGIBLE
    for j in range(len(scales)):
        scales[j] = log_scales[j]
    for j in range(len(scales)):  # apart, so that it vectorises
        scales[j] = elementary.exp(max(scales[j], floor)) * (not scales[j] < floor)
    return scales


_WIDTH, _COUNT, _SITES, _STENCIL_WIDTH, _WEIGHTS, _VALUES, _STENCILS, _GROUPS = range(8)


@helper
def _live_width(scales: Array, first: int, width: int) -> int:
    """Return how many of a group's features precede those that are all negligible."""
    while width > 1 and scales[first + width - 1] == 0:
        width -= 1
    return width


@kernel
def _combine(table: Table, u: Array, log_scales: Array) -> tuple[Array, Array]:
    scales, f = live_scales(log_scales), np.zeros(table.start.shape[1])
    weights = np.empty(len(u))
    for j in range(len(u)):
        weights[j] = scales[j] * u[j]
    for index, part in enumerate(table.parts):
        first, width, sites = part[_WEIGHTS], part[_WIDTH], part[_SITES]
        values, start = table.values[part[_VALUES] :], table.start[index]
        stencil, groups = table.stencils[part[_STENCILS] :], table.groups[part[_GROUPS] :]
        if part[_COUNT] and width == 1:  # a loop of one would cost twice as much
            for i in range(len(f)):
                value = values[np.uint64(start[i])]
                f[i] += stencil[i] * value * weights[np.uint64(first + groups[i])]
            continue
        if part[_COUNT]:
            live = _live_width(scales, first, width)
            for i in range(len(f)):
                site, own, total = (
                    np.uint64(start[i] * width),
                    np.uint64(first + groups[i] * width),
                    0.0,
                )
                for k in range(np.uint64(live)):
                    total += values[site + k] * weights[own + k]
                f[i] += stencil[i] * total
            continue
        at_sites = np.zeros(sites)
        for j in range(width):
            if scales[first + j] != 0:
                add_multiple(at_sites, weights[first + j], values[j * sites :], 0, sites)
        if part[_STENCIL_WIDTH] == 1:
            for i in range(len(f)):
                f[i] += stencil[i] * at_sites[np.uint64(start[i])]
        else:
            for i in range(len(f)):
                f[i] += gather(stencil, i, at_sites, start[i])
    return f, scales


@kernel
def _combine_reverse(
    table: Table, u: Array, log_scales: Array, f: Array, scales: Array, d_f: Array
) -> tuple[Array, Array]:
    d_u, d_log_scales = np.zeros(len(u)), np.empty(len(u))
    # Backwards, because the last values that the forward pass read are still in the cache.
    for index in range(len(table.parts) - 1, -1, -1):
        part, start = table.parts[index], table.start[index]
        first, width, sites = part[_WEIGHTS], part[_WIDTH], part[_SITES]
        values = table.values[part[_VALUES] :]
        stencil, groups = table.stencils[part[_STENCILS] :], table.groups[part[_GROUPS] :]
        if part[_COUNT] and width == 1:
            for i in range(len(d_f)):
                d_u[np.uint64(first + groups[i])] += (
                    stencil[i] * values[np.uint64(start[i])] * d_f[i]
                )
            continue
        if part[_COUNT]:
            live = _live_width(scales, first, width)
            for i in range(len(d_f)):
                site, own = np.uint64(start[i] * width), np.uint64(first + groups[i] * width)
                slope = stencil[i] * d_f[i]
                for k in range(np.uint64(live)):
                    d_u[own + k] += slope * values[site + k]
            continue
        at_sites = np.zeros(sites)
        if part[_STENCIL_WIDTH] == 1:
            for i in range(len(d_f)):
                at_sites[np.uint64(start[i])] += stencil[i] * d_f[i]
        else:
            for i in range(len(d_f)):
                scatter(stencil, i, at_sites, start[i], d_f[i])
        for j in range(width - 1, -1, -1):
            if scales[first + j] != 0:
                d_u[first + j] = dot(values[j * sites :], at_sites, 0, sites)
    for j in range(len(u)):
        d_u[j] *= scales[j]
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
            values, (_, start, stencil) = part.values.astype(np.float32), part.layout
            if part.groups is None:
                nodes = start[:, None] + np.arange(stencil.shape[1])
                f.append(((weights[columns] @ values)[nodes] * stencil).sum(axis=1))
            else:
                by_row = weights[columns].reshape((part.count, part.width))[part.groups]
                f.append((by_row * (values.T[start] * stencil)).sum(axis=1))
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
