"""The transport for a basis: from the sampler's z to the coefficients u.

With t the prior's weights times √λ, and the quadratic's H and b,

    C Cᵀ = I + diag(t) H diag(t),   u = (C Cᵀ)⁻¹ (√λ t b) + C⁻ᵀ z,   log|du/dz| = −Σ log Cᵢᵢ.

The gradient with respect to log t needs only C⁻¹, so an evaluation costs ⅔ k³ for k features in
the head. docs/transport.md derives it.
"""

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge import linalg
from pymc_bnp.bridge.fused import Fused, Shape
from pymc_bnp.bridge.linking import kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.quadratic import Split


@linalg.helper
def _active_head(split: Split, t: Array) -> tuple[Array, int]:
    positions, count = np.empty(len(split.head), np.uint64), 0
    for position in range(len(split.head)):
        if t[split.head[position]] != 0:
            positions[count] = position
            count += 1
    return positions, count


@linalg.helper
def _log_root(split: Split, conditioning: Array) -> float:
    """Return log √λ."""
    return (
        split.log_precision[0]
        + linalg.dot(split.log_precision[1:], conditioning, 0, len(conditioning))
    ) / 2


@kernel
def _unwhiten(split: Split, z: Array, log_scales: Array, conditioning: Array) -> tuple:
    size = len(z)
    log_root = _log_root(split, conditioning)
    u, t, mean, log_det = np.empty(size), np.zeros(size), np.zeros(size), np.zeros(())
    for i in range(len(conditioning) + 1):
        multiple = np.exp(log_root) * (conditioning[i - 1] if i else 1.0)
        linalg.add_multiple(mean, multiple, split.linear[i], 0, size)
    for j in range(size):
        u[j] = z[j]
        if not log_scales[j] + log_root < split.idle_below[j]:
            t[j] = np.exp(log_scales[j] + log_root)
            mean[j] *= t[j]
            if not split.in_head[j]:
                square = 1 + t[j] ** 2 * split.diagonal[j]
                mean[j] /= square
                u[j] = mean[j] + z[j] / np.sqrt(square)
                log_det[()] -= np.log(square) / 2

    positions, count = _active_head(split, t)
    root, head_t = linalg.workspace(count), np.empty(count)
    head_mean, head_z = np.empty(count), np.empty(count)
    for a in range(count):
        j = split.head[positions[a]]
        head_t[a], head_mean[a], head_z[a] = t[j], mean[j], z[j]
    for a in range(count):
        source, target, t_a = split.dense[positions[a]], root[a], head_t[a]
        for b in range(np.uint64(a), np.uint64(count)):
            target[b] += t_a * head_t[b] * source[positions[b]]
    linalg.cholesky(root)
    linalg.solve_transposed(root, head_mean)
    linalg.solve(root, head_mean)
    linalg.solve(root, head_z)
    for a in range(count):
        j = split.head[positions[a]]
        mean[j], u[j] = head_mean[a], head_mean[a] + head_z[a]
        log_det[()] -= np.log(root[a, a])
    return u, log_det, root, t, mean


@linalg.helper
def _diagonal_terms(inverse: Array, z: Array, v: Array, d_log_det: float) -> Array:
    """Return −2 diag(C⁻ᵀ P C⁻¹), where P is −z vᵀ − d_log_det · I, lower and half the diagonal."""
    running, totals = np.zeros(len(z)), np.zeros(len(z))
    for a in range(len(z)):
        row, twice_z, v_a = inverse[a], 2 * z[a], v[a]
        on_diagonal = z[a] * v_a + d_log_det
        for b in range(a + 1):
            totals[b] += row[b] * (twice_z * running[b] + on_diagonal * row[b])
            running[b] += v_a * row[b]
    return totals


@kernel
def _unwhiten_reverse(
    split: Split,
    z: Array,
    log_scales: Array,
    conditioning: Array,
    u: Array,
    log_det: Array,
    root: Array,
    t: Array,
    mean: Array,
    d_u: Array,
    d_log_det: Array,
) -> tuple:
    size, ell, root = len(z), d_log_det[()], np.ascontiguousarray(root)
    d_z, d_log_t, q = np.empty(size), np.zeros(size), np.zeros(size)
    for j in range(size):
        d_z[j] = d_u[j]
        if t[j] != 0 and not split.in_head[j]:
            square = 1 + t[j] ** 2 * split.diagonal[j]
            d_z[j], q[j] = d_u[j] / np.sqrt(square), d_u[j] / square
            d_log_t[j] = (z[j] * d_z[j] + ell) / square

    positions, count = _active_head(split, t)
    v, head_z = np.empty(count), np.empty(count)
    for a in range(count):
        j = split.head[positions[a]]
        v[a], head_z[a] = d_u[j], z[j]
    linalg.solve_transposed(root, v)
    head_q = v.copy()
    linalg.solve(root, head_q)
    diagonal = _diagonal_terms(linalg.inverse_transpose(root), head_z, v, ell)
    for a in range(count):
        j = split.head[positions[a]]
        d_z[j], q[j], d_log_t[j] = v[a], head_q[a], diagonal[a]

    log_root = _log_root(split, conditioning)
    d_log_root = 0.0
    for j in range(size):
        if t[j] != 0:
            d_log_t[j] += 2 * q[j] * mean[j] - d_u[j] * u[j] - ell
            # The second term is through b, where q · (√λ t b) = d_u · mean.
            d_log_root += d_log_t[j] + d_u[j] * mean[j]
            q[j] *= t[j]
    d_conditioning = np.empty(len(conditioning))
    for i in range(len(conditioning)):
        d_conditioning[i] = np.exp(log_root) * linalg.dot(split.linear[i + 1], q, 0, size)
        d_conditioning[i] += split.log_precision[i + 1] * d_log_root / 2
    return d_z, d_log_t, d_conditioning


class BasisTransform(Fused):
    """`(u, log Jacobian)` from `(z, log_scales, conditioning)`."""

    forward, reverse = staticmethod(_unwhiten), staticmethod(_unwhiten_reverse)
    saved = (2, 1, 1)

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [(len(self.held.arrays.diagonal),), ()]

    def _factorise(self, log_scales: Tensor, conditioning: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the head's C, the diagonal C of the rest, and √λ t b."""
        split = self.held.arrays
        log_root = (split.log_precision[0] + conditioning @ split.log_precision[1:]) / 2
        t = pt.switch(log_scales + log_root < split.idle_below, 0, pt.exp(log_scales + log_root))
        head_t = t[split.head]
        root = pt.linalg.cholesky(np.eye(len(split.head)) + pt.outer(head_t, head_t) * split.dense)
        linear = pt.exp(log_root) * t * (split.linear[0] + conditioning @ split.linear[1:])
        return root, pt.sqrt(1 + t**2 * split.diagonal * ~split.in_head), linear

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        z, log_scales, conditioning = inputs
        head = self.held.arrays.head
        root, diagonal, linear = self._factorise(log_scales, conditioning)
        shifted = z[head] + pt.linalg.solve_triangular(root, linear[head], lower=True)
        u = ((z + linear / diagonal) / diagonal)[head].set(
            pt.linalg.solve_triangular(root.T, shifted)
        )
        return [u, -pt.log(pt.diag(root)).sum() - pt.log(diagonal).sum()]

    def inverse(self, u: Tensor, log_scales: Tensor, conditioning: Tensor) -> Tensor:
        """Return the z that gives u."""
        head = self.held.arrays.head
        root, diagonal, linear = self._factorise(log_scales, conditioning)
        head_z = u[head] @ root - pt.linalg.solve_triangular(root, linear[head], lower=True)
        return (u * diagonal - linear / diagonal)[head].set(head_z)
