"""The transport for a matrix of coefficients whose precision is I + M ⊗ G.

In the eigenvectors of M and of G, with t the products of their eigenvalues and h = (1 + t)^−½,

    U = h² ∘ linear + h ∘ Z,   log|dU/dZ| = Σ log h.

That is a function of M ⊗ G, so its gradient stays finite where eigenvalues tie.
"""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge.fused import Fused, Shape
from pymc_bnp.bridge.linalg import helper
from pymc_bnp.bridge.linking import Nothing, kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.conditional import FittedLikelihood, SiteConditional
from pymc_bnp.solvers.quadratic import Quadratic


@helper
def _product(a: Array, b: Array, c: Array) -> Array:
    return np.ascontiguousarray(a) @ np.ascontiguousarray(b) @ np.ascontiguousarray(c)


@helper
def _eigen(matrix: Array) -> tuple[Array, Array]:
    if not np.isfinite(matrix.sum()):
        return np.full(len(matrix), np.nan), np.eye(len(matrix))
    values, vectors = np.linalg.eigh(matrix.copy())
    return np.maximum(values, 0.0), vectors.copy()


@kernel
def _transform(_: Nothing, m: Array, g: Array, z: Array, linear: Array) -> tuple:
    (rows, left), (columns, right) = _eigen(m), _eigen(g)
    h, log_det = 1 / np.sqrt(1 + np.outer(rows, columns)), np.empty(())
    log_det[()] = np.log(h).sum()
    turned = h * (_product(left.T, z, right) + h * _product(left.T, linear, right))
    return _product(left, turned, right.T), log_det, rows, left, columns, right


@helper
def _one_side(
    vectors: Array, others: Array, h: Array, z: Array, linear: Array, d_u: Array, d_log_det: float
) -> Array:
    """Return the cotangent of the matrix that acts on the rows, by divided differences."""
    h, outer, z, linear = (
        h.copy(),
        (d_u * h * h * others).copy(),
        (z * h * h).copy(),
        linear * h * h,
    )
    linear, turned = linear.copy(), np.empty((len(h), len(h)))
    for i in range(len(h)):
        for k in range(len(h)):
            total = 0.0
            for j in range(len(others)):
                total -= outer[i, j] * (z[k, j] / (h[i, j] + h[k, j]) + linear[k, j])
            turned[i, k] = total
        for j in range(len(others)):
            turned[i, i] -= d_log_det * others[j] * h[i, j] ** 2 / 2
    return _product(vectors, (turned + turned.T) / 2, vectors.T)


@kernel
def _transform_reverse(
    _: Nothing,
    m: Array,
    g: Array,
    z: Array,
    linear: Array,
    u: Array,
    log_det: Array,
    rows: Array,
    left: Array,
    columns: Array,
    right: Array,
    d_u: Array,
    d_log_det: Array,
) -> tuple:
    h, ell = 1 / np.sqrt(1 + np.outer(rows, columns)), d_log_det[()]
    a, b, c = (
        _product(left.T, z, right),
        _product(left.T, linear, right),
        _product(left.T, d_u, right),
    )
    d_m = _one_side(left, columns, h, a, b, c, ell)
    d_g = _one_side(right, rows, h.T.copy(), a.T.copy(), b.T.copy(), c.T.copy(), ell)
    return d_m, d_g, _product(left, h * c, right.T), _product(left, h * h * c, right.T)


def _decompose(m: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    (rows, left), (columns, right) = (pt.linalg.eigh((one + one.T) / 2) for one in (m, g))
    return (1 + pt.outer(pt.maximum(rows, 0), pt.maximum(columns, 0))) ** -0.5, left, right


def _untied(matrix: Tensor, size: int) -> Tensor:
    """Part the eigenvalues near zero, since the stock gradient divides by their differences."""
    return matrix + pt.trace(matrix) * np.diag(np.linspace(1e-8, 2e-8, size))


class KroneckerTransform(Fused):
    """`(U, log Jacobian)` from `(M, G, Z, linear)`."""

    forward, reverse = staticmethod(_transform), staticmethod(_transform_reverse)
    saved = (1, 2, 1, 2)

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [inputs[2].type.shape, ()]

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        (h, left, right), (z, linear) = _decompose(*inputs[:2]), inputs[2:]
        turned = h * (left.T @ z @ right + h * (left.T @ linear @ right))
        return [left @ turned @ right.T, pt.log(h).sum()]


def _counts_and_block(shape: tuple[int, int], quadratic: Quadratic) -> Array:
    """Return the two factors of a Hessian diag(counts) ⊗ H, end to end."""
    traces, size = quadratic.hessian.diagonal().reshape(shape).sum(1), shape[1]
    first = size * int(np.argmax(traces))
    block = quadratic.hessian[first : first + size, first : first + size].toarray()
    return np.r_[traces, block.ravel() * traces.sum() / traces.max()]


class KroneckerConditional(SiteConditional):
    """For a quadratic whose Hessian is diag(counts) ⊗ H."""

    @classmethod
    def of(cls, expansion: Any, quadratic: Quadratic) -> KroneckerConditional:
        """Return the one that the pilot can refit."""
        reduce = partial(_counts_and_block, expansion.shape)
        return cls(expansion, FittedLikelihood(quadratic, reduce))

    def information(self, conditioning: list[Array], columns: Array) -> float:
        return super().information(conditioning, columns) / self.expansion.basis.size

    def _arguments(self, factor: Tensor, hessian: Tensor, linear: Tensor) -> list[Tensor]:
        (rows, features), (lower, scales) = self.expansion.shape, self.expansion.split(factor)
        # Both factors have been multiplied by λ, and only the block should be.
        counts = hessian[:rows] / hessian[:rows].sum()
        block = hessian[rows:].reshape((features, features))
        m, g = lower.T @ (counts[:, None] * lower), pt.outer(scales, scales) * block
        whitened = lower.T @ linear.reshape((rows, features)) * scales
        return [_untied(m, rows), _untied(g, features), whitened]

    def transform(
        self, z: Tensor, factor: Tensor, hessian: Tensor, linear: Tensor
    ) -> tuple[Tensor, Tensor]:
        m, g, linear = self._arguments(factor, hessian, linear)
        u, log_det = KroneckerTransform()(m, g, z.reshape(self.expansion.shape), linear)[:2]
        return pt.specify_shape(u.ravel(), z.type.shape), log_det

    def invert(self, u: Tensor, factor: Tensor, hessian: Tensor, linear: Tensor) -> Tensor:
        m, g, linear = self._arguments(factor, hessian, linear)
        h, left, right = _decompose(m, g)
        turned = left.T @ u.reshape(self.expansion.shape) @ right / h - h * (
            left.T @ linear @ right
        )
        return pt.specify_shape((left @ turned @ right.T).ravel(), u.type.shape)
