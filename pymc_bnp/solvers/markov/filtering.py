"""The Kalman filter along sorted rows, and its reverse.

One pass gives the marginal likelihood of noisy rows. With next to no noise, the same pass factors
the prior: state[i] = A[i] @ state[i − 1] + gain[i] · u[i], for standard normal innovations u.
"""

from typing import NamedTuple

import numpy as np

from pymc_bnp.bridge.fused import Fused
from pymc_bnp.bridge.linking import kernel
from pymc_bnp.bridge.small_matrices import (
    apply,
    inlined,
    inner,
    load,
    matrix,
    multiply,
    multiply_symmetric,
    vector,
)
from pymc_bnp.common.arrays import Array, Tensor

FAR_PAST = -1e100  # the origin of a stationary block
_RECIPROCALS = 1 / np.arange(1.0, 65)
_OVER_FACTORIALS = np.r_[1, np.cumprod(_RECIPROCALS)]
_FORGOTTEN = 50.0  # time after which a stationary block has forgotten its state


class Chain(NamedTuple):
    """Row i observes `mean + loadings[kinds[i]] @ state`, with variance ∝ `noise_weights[i]`."""

    token: Array  # its rank is the number of states, which numba thereby knows
    edges: Array  # each block's first state, and the end
    origins: Array
    loadings: Array
    times: Array
    kinds: Array
    y: Array
    noise_weights: Array
    wants_steps: Array
    slopes: Array  # if it has rows, the reverse pass leaves there each one's in y and in its noise


@inlined
def _elapsed(chain: Chain, row: int, block: int) -> tuple[float, float]:
    """Return the time since the last row, and how much of it lies past the block's origin."""
    origin, now = chain.origins[block], chain.times[row]
    before = chain.times[row - 1] if row else origin
    return now - before, max(now, origin) - max(before, origin)


@inlined
def _transition(chain: Chain, dynamics: Array, row: int, a: Array, q: Array) -> None:
    """Fill in A, and the covariance that noise of unit intensity adds."""
    for block in range(len(chain.origins)):
        first, last = np.uint64(chain.edges[block]), np.uint64(chain.edges[block + 1] - 1)
        size, decays = chain.edges[block + 1] - chain.edges[block], chain.origins[block] == FAR_PAST
        gap, driven = _elapsed(chain, row, block)
        gap, driven = gap * dynamics[first, 0], driven * dynamics[first, 0]
        if decays:
            gap = driven = min(gap, _FORGOTTEN)
        change = np.expm1(-gap) if decays else 0.0
        entry = 1 + change
        for lag in range(size):
            for i in range(size - lag):
                a[first + np.uint64(i), first + np.uint64(i + lag)] = entry
            entry *= gap * _RECIPROCALS[lag]
        # ∫ sᵐ exp(−2s) ds by parts, or ∫ sᵐ ds, fills the m-th antidiagonal.
        moment, power = -change * (2 + change) / 2, (1 + change) ** 2
        for m in range(2 * size - 1):
            if not decays:
                moment = power * driven * _RECIPROCALS[m]
            elif m:
                moment = (m * moment - power) / 2
            power *= driven
            for i in range(max(0, m - size + 1), min(m, size - 1) + 1):
                q[last - np.uint64(i), last - np.uint64(m - i)] = (
                    moment * _OVER_FACTORIALS[i] * _OVER_FACTORIALS[m - i]
                )


@kernel
def _filter(chain: Chain, dynamics: Array, mean: Array, noise: Array) -> tuple:
    """Each row of `dynamics` holds a state's rate, its block's intensity and its first variance.

    Return the log-likelihood, the steps [A; gain] if they are wanted, and what the reverse needs.
    """
    token, count = chain.token, len(chain.times)
    a, q, p, product = matrix(token), matrix(token), matrix(token), matrix(token)
    h, m, moved, gain = vector(token), vector(token), vector(token), vector(token)
    size = len(h)
    steps = np.empty((count if chain.wants_steps[0] else 0, size + 1, size))
    trace, scores = np.empty((count, size + 2, size)), np.empty((count, 2))
    for i in range(size):
        p[i, i] = dynamics[i, 2]
    total = -count / 2 * np.log(2 * np.pi)
    for row in range(count):
        for i in range(size):
            h[i], trace[row, size, i] = chain.loadings[chain.kinds[row], i], m[i]
            for j in range(size):
                trace[row, i, j] = p[i, j]
        _transition(chain, dynamics, row, a, q)
        multiply(product, a, p)
        multiply_symmetric(p, product, a.T)
        for i in range(size):
            for j in range(size):
                p[i, j] += dynamics[i, 1] * q[i, j]
        apply(moved, a, m)
        apply(gain, p, h)
        variance = max(inner(h, gain), 0.0) + noise[()] * chain.noise_weights[row]
        sharpness = 1 / np.sqrt(variance)
        score = (chain.y[row] - mean[()] - inner(h, moved)) * sharpness
        total -= (score**2 + np.log(variance)) / 2
        scores[row, 0], scores[row, 1] = score, sharpness
        for i in range(size):
            gain[i] *= sharpness
            m[i], trace[row, size + 1, i] = moved[i] + gain[i] * score, gain[i]
        for i in range(size):
            for j in range(size):
                p[i, j] -= gain[i] * gain[j]
        if len(steps):
            for i in range(size):
                steps[row, size, i] = gain[i]
                for j in range(size):
                    steps[row, i, j] = a[i, j]
    result = np.empty(())
    result[()] = total
    return result, steps, trace, scores


@kernel
def _filter_reverse(
    chain: Chain,
    dynamics: Array,
    mean: Array,
    noise: Array,
    total: Array,
    steps: Array,
    trace: Array,
    scores: Array,
    d_total: Array,
    d_steps: Array,
) -> tuple:
    token, count = chain.token, len(chain.times)
    a, q, p, product = matrix(token), matrix(token), matrix(token), matrix(token)
    d_a, d_p = matrix(token), matrix(token)
    h, gain, d_gain = vector(token), vector(token), vector(token)
    d_m, d_moved = vector(token), vector(token)
    size = len(h)
    d_dynamics, d_mean, d_noise = np.zeros((size, 3)), np.zeros(()), np.zeros(())
    for row in range(count - 1, -1, -1):
        score, sharpness = scores[row, 0], scores[row, 1]
        for i in range(size):
            h[i], gain[i] = chain.loadings[chain.kinds[row], i], trace[row, size + 1, i]
        apply(d_gain, d_p, gain)
        for i in range(size):
            d_gain[i] = d_m[i] * score - 2 * d_gain[i]
            if len(d_steps):
                d_gain[i] += d_steps[row, size, i]
        d_score = inner(d_m, gain) - d_total[()] * score
        d_y = d_score * sharpness
        d_variance = -(inner(d_gain, gain) + d_score * score + d_total[()]) * sharpness**2 / 2
        if len(chain.slopes):
            chain.slopes[row, 0], chain.slopes[row, 1] = d_y, d_variance
        d_mean[()] -= d_y
        d_noise[()] += d_variance * chain.noise_weights[row]
        for i in range(size):
            d_gain[i] = (d_gain[i] * sharpness + d_variance * h[i]) / 2
            d_moved[i] = d_m[i] - d_y * h[i]
        for i in range(size):
            for j in range(size):
                d_p[i, j] += d_gain[i] * h[j] + d_gain[j] * h[i]

        _transition(chain, dynamics, row, a, q)
        load(p, trace, row)
        multiply(product, d_p, a)
        multiply(d_a, product, p)
        for i in range(size):
            for j in range(size):
                d_a[i, j] = 2 * d_a[i, j] + d_moved[i] * trace[row, size, j]
                if len(d_steps):
                    d_a[i, j] += d_steps[row, i, j]
                d_dynamics[i, 1] += d_p[i, j] * q[i, j]
        for block in range(len(chain.origins)):
            if chain.origins[block] != FAR_PAST:  # its rate is a unit of x, and never learnt
                continue
            first, end = np.uint64(chain.edges[block]), np.uint64(chain.edges[block + 1])
            last, d_gap = end - np.uint64(1), 0.0
            for i in range(first, end):
                for j in range(first, end):
                    slope = (a[i + np.uint64(1), j] if i < last else 0.0) - a[i, j]
                    d_gap += d_a[i, j] * slope
                    d_gap += dynamics[first, 1] * d_p[i, j] * a[i, last] * a[j, last]
            d_dynamics[first, 0] += d_gap * _elapsed(chain, row, block)[0]
        multiply_symmetric(d_p, a.T, product)
        apply(d_m, a.T, d_moved)
    for i in range(size):
        d_dynamics[i, 2] = d_p[i, i]
    return d_dynamics, d_mean, d_noise


class Filter(Fused):
    """`(log-likelihood, steps)` from `(dynamics, mean, noise variance)`."""

    forward, reverse = staticmethod(_filter), staticmethod(_filter_reverse)
    saved = (3, 2)

    def result_shapes(self, *inputs: Tensor) -> list[tuple]:
        return [(), (None, None, None)]


class FilterReverse(Fused):
    """For `run` alone: `Filter` makes its own gradient in a graph."""

    forward = staticmethod(_filter_reverse)
