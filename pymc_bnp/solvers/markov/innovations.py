"""f from its innovations, and the transport that conditions them on a quadratic in f.

The transport is a backward information filter. It never inverts a covariance, so inputs that
nearly tie leave it well conditioned: their innovations simply have next to no gain.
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
from pymc_bnp.solvers.base import Readout


class Outputs(NamedTuple):
    """Row i is `loadings[kinds[s]] @ state[s]`, at its site s = `sites[i]`."""

    token: Array
    loadings: Array
    kinds: Array
    sites: Array


@inlined
def _load_step(outputs: Outputs, steps: Array, site: int, a: Array, gain: Array, h: Array) -> None:
    load(a, steps, site)
    for i in range(len(h)):
        gain[i], h[i] = steps[site, len(h), i], outputs.loadings[outputs.kinds[site], i]


@kernel
def _path(outputs: Outputs, u: Array, steps: Array) -> tuple[Array, Array]:
    token = outputs.token
    a, gain, h = matrix(token), vector(token), vector(token)
    state, moved = vector(token), vector(token)
    earlier, at_sites = np.empty((len(u), len(h))), np.empty(len(u))
    for site in range(len(u)):
        _load_step(outputs, steps, site, a, gain, h)
        apply(moved, a, state)
        for i in range(len(h)):
            earlier[site, i], state[i] = state[i], moved[i] + gain[i] * u[site]
        at_sites[site] = inner(h, state)
    f = np.empty(len(outputs.sites))
    for row in range(len(f)):
        f[row] = at_sites[outputs.sites[row]]
    return f, earlier


@kernel
def _path_reverse(
    outputs: Outputs, u: Array, steps: Array, f: Array, earlier: Array, d_f: Array
) -> tuple[Array, Array]:
    token = outputs.token
    a, gain, h = matrix(token), vector(token), vector(token)
    d_state, d_moved = vector(token), vector(token)
    d_u, d_steps = np.zeros(len(u)), np.empty(steps.shape)
    for row in range(len(f)):
        d_u[outputs.sites[row]] += d_f[row]
    for site in range(len(u) - 1, -1, -1):
        _load_step(outputs, steps, site, a, gain, h)
        for i in range(len(h)):
            d_moved[i] = d_state[i] + h[i] * d_u[site]
            d_steps[site, len(h), i] = d_moved[i] * u[site]
            for j in range(len(h)):
                d_steps[site, i, j] = d_moved[i] * earlier[site, j]
        d_u[site] = inner(gain, d_moved)
        apply(d_state, a.T, d_moved)
    return d_u, d_steps


class MarkovPath(Fused):
    """f from `(u, steps)`."""

    forward, reverse = staticmethod(_path), staticmethod(_path_reverse)
    saved = (2,)
    default_output = 0


class MarkovPathAtRows(MarkovPath, Readout):
    """f at the rows of a model's inputs."""


@inlined
def _look_ahead(
    outputs: Outputs, steps: Array, precision: Array, linear: Array, trace: Array, scores: Array
) -> None:
    """Gather what the later sites say about each state: the quadratic ηᵀx − ½ xᵀΩx.

    Given the state before it, an innovation then has precision c and mean (e − wᵀ A state) / c.
    `scores` gets c and e, and `trace` gets Ω and η with that innovation integrated out, then w.
    """
    token = outputs.token
    a, omega, product = matrix(token), matrix(token), matrix(token)
    gain, h, eta, left, w = (
        vector(token), vector(token), vector(token), vector(token), vector(token)
    )  # fmt: skip
    size = len(h)
    for site in range(len(precision) - 1, -1, -1):
        _load_step(outputs, steps, site, a, gain, h)
        for i in range(size):
            eta[i] += linear[site] * h[i]
            for j in range(size):
                omega[i, j] += precision[site] * h[i] * h[j]
        apply(w, omega, gain)
        c, e = 1 + max(inner(gain, w), 0.0), inner(gain, eta)
        scores[site, 0], scores[site, 1] = c, e
        for i in range(size):
            left[i] = eta[i] - w[i] * e / c
            trace[site, size, i], trace[site, size + 1, i] = left[i], w[i]
            for j in range(size):
                omega[i, j] -= w[i] * w[j] / c
                trace[site, i, j] = omega[i, j]
        multiply(product, omega, a)
        multiply_symmetric(omega, a.T, product)
        apply(eta, a.T, left)


@kernel
def _transform(
    outputs: Outputs, given: Array, steps: Array, precision: Array, linear: Array, inverse: Array
) -> tuple:
    token, count = outputs.token, len(given)
    a, gain, h = matrix(token), vector(token), vector(token)
    state, moved = vector(token), vector(token)
    size = len(h)
    found, log_det = np.empty(count), np.zeros(())
    trace, scores = np.empty((count, size + 3, size)), np.empty((count, 2))
    _look_ahead(outputs, steps, precision, linear, trace, scores)
    for site in range(count):
        _load_step(outputs, steps, site, a, gain, h)
        apply(moved, a, state)
        c, mean = scores[site, 0], scores[site, 1]
        for i in range(size):
            mean -= trace[site, size + 1, i] * moved[i]
        if inverse[()]:
            u = given[site]
            found[site] = (u - mean / c) * np.sqrt(c)
        else:
            u = found[site] = mean / c + given[site] / np.sqrt(c)
        log_det[()] -= np.log(c) / 2
        for i in range(size):
            trace[site, size + 2, i], state[i] = state[i], moved[i] + gain[i] * u
    return found, log_det, trace, scores


@kernel
def _transform_reverse(
    outputs: Outputs,
    z: Array,
    steps: Array,
    precision: Array,
    linear: Array,
    inverse: Array,
    u: Array,
    log_det: Array,
    trace: Array,
    scores: Array,
    d_u: Array,
    d_log_det: Array,
) -> tuple:
    token, count = outputs.token, len(z)
    a, omega, d_omega, product = matrix(token), matrix(token), matrix(token), matrix(token)
    d_a, gain, h, w = matrix(token), vector(token), vector(token), vector(token)
    state, moved, d_state, d_moved = vector(token), vector(token), vector(token), vector(token)
    d_eta, d_left, d_w, image = vector(token), vector(token), vector(token), vector(token)
    size = len(h)
    d_z, d_precision, d_linear = np.empty(count), np.empty(count), np.empty(count)
    d_steps, d_scores = np.empty(steps.shape), np.empty((count, size + 2))
    for site in range(count - 1, -1, -1):
        _load_step(outputs, steps, site, a, gain, h)
        c, total = scores[site, 0], d_u[site] + inner(gain, d_state)
        d_z[site] = total / np.sqrt(c)
        d_scores[site, size] = (d_z[site] * z[site] / 2 - total * u[site] - d_log_det[()] / 2) / c
        d_scores[site, size + 1] = total / c
        for i in range(size):
            state[i] = trace[site, size + 2, i]
        apply(moved, a, state)
        for i in range(size):
            d_scores[site, i] = -total * moved[i] / c
            d_steps[site, size, i] = d_state[i] * u[site]
            d_moved[i] = d_state[i] - total * trace[site, size + 1, i] / c
            for j in range(size):
                d_steps[site, i, j] = d_moved[i] * state[j]
        apply(d_state, a.T, d_moved)

    for site in range(count):
        _load_step(outputs, steps, site, a, gain, h)
        load(omega, trace, site)
        multiply(product, a, d_omega)
        multiply(d_a, omega, product)
        multiply_symmetric(d_omega, product, a.T)
        apply(d_left, a, d_eta)
        for i in range(size):
            w[i] = trace[site, size + 1, i]
            for j in range(size):
                d_steps[site, i, j] += 2 * d_a[i, j] + trace[site, size, i] * d_eta[j]
        apply(image, d_omega, w)
        c, e, along = scores[site, 0], scores[site, 1], inner(d_left, w)
        d_c = d_scores[site, size] + (inner(w, image) + along * e) / c**2
        d_e = d_scores[site, size + 1] - along / c
        for i in range(size):
            d_w[i] = d_scores[site, i] - (2 * image[i] + d_left[i] * e) / c + d_c * gain[i]
        apply(image, omega, d_w)
        along = d_c + (inner(w, d_w) + d_e * e) / c
        for i in range(size):
            d_steps[site, size, i] += image[i] + along * w[i] + d_e * trace[site, size, i]
            d_eta[i] = d_left[i] + d_e * gain[i]
            for j in range(size):
                d_omega[i, j] += (d_w[i] * gain[j] + d_w[j] * gain[i]) / 2
        apply(image, d_omega, h)
        d_precision[site], d_linear[site] = inner(h, image), inner(h, d_eta)
    return d_z, d_steps, d_precision, d_linear, np.zeros(())


class MarkovTransform(Fused):
    """`(u, log Jacobian)` from `(z, steps, precision, linear, 0)`; with 1, z from u.

    u has the posterior that follows from Σ linear · f − ½ precision · f² over the sites.
    """

    forward, reverse = staticmethod(_transform), staticmethod(_transform_reverse)
    saved = (3, 2)

    def result_shapes(self, *inputs: Tensor) -> list[tuple]:
        return [inputs[0].type.shape, ()]
