"""The transport for correlated outputs on a basis: from the sampler's z to the coefficients u.

A feature's weights are t v, where v = L u has an entry for each output and L is upper triangular.
With W = L⁻¹, and Π the block diagonal matrix of WᵀW, the notation of `basis/transform.py` gives

    C Cᵀ = Π + diag(t) H diag(t),   v = (C Cᵀ)⁻¹ (√λ t b) + C⁻ᵀ z,   u = W v.

The gradient needs that in C Cᵀ only within each feature's block, which C⁻¹ gives in k² steps.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge import linalg
from pymc_bnp.bridge.fused import Fused, Shape
from pymc_bnp.bridge.linking import kernel
from pymc_bnp.common.arrays import Array, Tensor

_IDLE = 1e-3  # the data's precision on a feature, over the prior's, under which u = z


class JointQuadratic(NamedTuple):
    """A `Quadratic`. Each feature has a row of coefficients, and a kind that is 1 if L applies."""

    places: Array
    kinds: Array
    hessian: Array
    linear: Array
    log_precision: Array


@linalg.helper
def _inverses(loadings: Array, count: int) -> Array:
    """Return the W of each kind of feature."""
    found = np.zeros((2, count, count))
    for column in range(count):
        found[0, column, column] = 1
        for k in range(column, -1, -1):
            total = found[0, k, column]
            for i in range(k + 1, column + 1):
                total -= loadings[k * count + i] * found[1, i, column]
            found[1, k, column] = total / loadings[k * count + k]
    return found


@linalg.helper
def _active(joint: JointQuadratic, t: Array) -> tuple[Array, Array, int]:
    """Return the features and positions of the coefficients that are not idle, and their number."""
    features, places = np.empty(joint.places.size, np.int64), np.empty(joint.places.size, np.int64)
    size = 0
    for j in range(len(t)):
        for k in range(joint.places.shape[1] if t[j] != 0 else 0):
            features[size], places[size] = j, joint.places[j, k]
            size += 1
    return features, places, size


@linalg.helper
def _log_root(joint: JointQuadratic, conditioning: Array) -> float:
    slope = linalg.dot(joint.log_precision[1:], conditioning, 0, len(conditioning))
    return (joint.log_precision[0] + slope) / 2


@kernel
def _unwhiten(joint: JointQuadratic, z: Array, factor: Array, conditioning: Array) -> tuple:
    count, loadings, log_root = (
        joint.places.shape[1],
        factor[len(z) :],
        _log_root(joint, conditioning),
    )
    inverses, t = _inverses(loadings, count), np.zeros(len(joint.kinds))
    for j in range(len(t)):
        scale, information = np.exp(factor[joint.places[j, 0]] + log_root), 0.0
        for k in range(count):
            own = loadings[k * count :]
            variance = linalg.dot(own, own, k, count) if joint.kinds[j] else 1.0
            information += variance * joint.hessian[joint.places[j, k], joint.places[j, k]]
        if not scale**2 * information < _IDLE:
            t[j] = scale

    features, places, size = _active(joint, t)
    root, mean, v, own_t = linalg.workspace(size), np.empty(size), np.empty(size), np.empty(size)
    for a in range(size):
        own_t[a], v[a], total = t[features[a]], z[places[a]], joint.linear[0, places[a]]
        for i in range(len(conditioning)):
            total += conditioning[i] * joint.linear[i + 1, places[a]]
        mean[a] = np.exp(log_root) * own_t[a] * total
    for a in range(size):
        k, inverse = a % count, inverses[joint.kinds[features[a]]]
        for other in range(k, count):
            total = 0.0
            for i in range(k + 1):
                total += inverse[i, k] * inverse[i, other]
            root[a, a - k + other] = total
        source, target = joint.hessian[places[a]], root[a]
        for b in range(a, size):
            target[b] += own_t[a] * own_t[b] * source[places[b]]
    linalg.cholesky(root)
    linalg.solve_transposed(root, mean)
    linalg.solve(root, mean)
    linalg.solve(root, v)

    u, log_det = np.empty(len(z)), np.zeros(())
    for i in range(len(z)):
        u[i] = z[i]
    for a in range(size):
        v[a] += mean[a]
    for a in range(size):
        k, inverse = a % count, inverses[joint.kinds[features[a]]]
        u[places[a]] = linalg.dot(inverse[k], v[a - k :], k, count)
        log_det[()] += np.log(inverse[k, k] / root[a, a])
    return u, log_det, root, t, mean, v


@linalg.helper
def _block_terms(inverse: Array, z: Array, d_z: Array, d_log_det: float, count: int) -> Array:
    """Return the diagonal blocks of C⁻ᵀ P C⁻¹, stacked. P is as in `basis/transform.py`."""
    running, line, blocks = np.zeros(len(z)), np.zeros(len(z)), np.zeros((len(z), count))
    for a in range(len(z)):
        row, on_diagonal = inverse[a], (z[a] * d_z[a] + d_log_det) / 2
        for b in range(a + 1):
            line[b] = z[a] * running[b] + on_diagonal * row[b]
            running[b] += d_z[a] * row[b]
        for first in range(0, a + 1, count):
            for b in range(first, min(first + count, a + 1)):
                for k in range(count):
                    blocks[b, k] -= row[b] * line[first + k]
    return blocks


@kernel
def _unwhiten_reverse(
    joint: JointQuadratic,
    z: Array,
    factor: Array,
    conditioning: Array,
    u: Array,
    log_det: Array,
    root: Array,
    t: Array,
    mean: Array,
    v: Array,
    d_u: Array,
    d_log_det: Array,
) -> tuple:
    count, ell, root = joint.places.shape[1], d_log_det[()], np.ascontiguousarray(root)
    inverses, d_inverses = _inverses(factor[len(z) :], count), np.zeros((2, count, count))
    features, places, size = _active(joint, t)
    d_v, own_z = np.zeros(size), np.empty(size)
    for a in range(size):
        k, kind = a % count, joint.kinds[features[a]]
        own_z[a] = z[places[a]]
        d_inverses[kind, k, k] += ell / inverses[kind, k, k]
        for other in range(k, count):
            d_v[a - k + other] += inverses[kind, k, other] * d_u[places[a]]
            d_inverses[kind, k, other] += d_u[places[a]] * v[a - k + other]
    own_d_z = d_v.copy()
    linalg.solve_transposed(root, own_d_z)
    q = own_d_z.copy()
    linalg.solve(root, q)
    blocks = _block_terms(linalg.inverse_transpose(root), own_z, own_d_z, ell, count)
    for a in range(size):
        for k in range(count):
            blocks[a, k] -= q[a] * mean[a - a % count + k]

    d_z, d_factor, d_conditioning = (
        np.empty(len(z)),
        np.zeros(len(factor)),
        np.zeros(len(conditioning)),
    )
    for i in range(len(z)):
        d_z[i] = d_u[i]
    root_precision, d_log_root = np.exp(_log_root(joint, conditioning)), 0.0
    for a in range(size):
        k, kind = a % count, joint.kinds[features[a]]
        first, d_log_t = a - k, -d_v[a] * v[a] - ell
        for other in range(k, count):
            total = 0.0
            for i in range(k, count):
                total += inverses[kind, k, i] * (
                    blocks[first + i, other] + blocks[first + other, i]
                )
            d_inverses[kind, k, other] += total
            d_log_t -= inverses[kind, k, other] * total
        d_z[places[a]] = own_d_z[a]
        d_factor[places[first]] += d_log_t
        d_log_root += d_log_t + d_v[a] * mean[a]
        through_linear = root_precision * t[features[a]] * q[a]
        for i in range(len(conditioning)):
            d_conditioning[i] += through_linear * joint.linear[i + 1, places[a]]
    for i in range(len(conditioning)):
        d_conditioning[i] += joint.log_precision[i + 1] * d_log_root / 2
    for k in range(count):  # dW = −W dL W
        for i in range(k + 1):
            for other in range(k, count):
                total = linalg.dot(d_inverses[1, i], inverses[1, other], other, count)
                d_factor[len(z) + k * count + other] -= inverses[1, i, k] * total
    return d_z, d_factor, d_conditioning


class CorrelatedTransform(Fused):
    """`(u, log Jacobian)` from `(z, factor, conditioning)`."""

    forward, reverse = staticmethod(_unwhiten), staticmethod(_unwhiten_reverse)
    saved = (2, 1, 1, 1)

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [(self.held.arrays.places.size,), ()]

    def _factorise(self, factor: Tensor, conditioning: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return W and C for all the coefficients, feature by feature, and C⁻¹ √λ t b."""
        places, kinds, hessian, linear, log_precision = self.held.arrays
        order, count = places.ravel(), places.shape[1]
        loadings = factor[places.size :].reshape((count, count)) * np.tri(count).T
        log_root = (log_precision[0] + conditioning @ log_precision[1:]) / 2
        t = pt.exp(factor[places[:, 0]] + log_root)
        variances = pt.switch(kinds[:, None], (loadings**2).sum(axis=1), 1)
        information = t**2 * (variances * hessian.diagonal()[places]).sum(axis=1)
        t = pt.switch(information < _IDLE, 0, t)[np.arange(len(order)) // count]
        inverse = pt.linalg.kron(np.diag(1.0 * kinds), pt.linalg.inv(loadings))
        inverse += np.diag(1.0 - kinds.repeat(count))
        root = pt.linalg.cholesky(
            inverse.T @ inverse + pt.outer(t, t) * hessian[np.ix_(order, order)]
        )
        slope = pt.exp(log_root) * t * (linear[0] + conditioning @ linear[1:])[order]
        return inverse, root, pt.linalg.solve_triangular(root, slope, lower=True)

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        z, order = inputs[0], self.held.arrays.places.ravel()
        inverse, root, shift = self._factorise(*inputs[1:])
        u = inverse @ pt.linalg.solve_triangular(root.T, z[order] + shift)
        return [u[np.argsort(order)], pt.log(pt.diag(inverse) / pt.diag(root)).sum()]

    def inverse(self, u: Tensor, factor: Tensor, conditioning: Tensor) -> Tensor:
        """Return the z that gives u."""
        order = self.held.arrays.places.ravel()
        inverse, root, shift = self._factorise(factor, conditioning)
        return (pt.linalg.solve_triangular(inverse, u[order]) @ root - shift)[np.argsort(order)]
