"""Linear functionals of f, read directly from its weights."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.domains.box import Box
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.basis.design import Design, Features


class MatrixDesign(Design):
    """Row i is `matrix[i] @ weights`."""

    def __init__(self, matrix: Array) -> None:
        # The rows' numbers act as the inputs, and the matrix as the features at them.
        rows = _Rows(matrix, domain=Box([0], np.zeros(1), np.ones(1)))
        basis = ProductBasis([], np.zeros((matrix.shape[1], 0), dtype=int))
        super().__init__(Features([rows], [basis]), np.arange(len(matrix))[:, None])


@dataclass(frozen=True, eq=False)
class _Rows(HasBasis):
    matrix: Array

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {}

    def features(self, basis: ProductBasis, points: Array, derivative: Orders = None) -> Array:
        return self.matrix[points[:, 0]].T

    def bandlimit(self, basis: ProductBasis) -> float:
        return np.inf


class Gains(NamedTuple):
    """The gain of each row, and the weight that it reads."""

    values: Array
    ranks: Array


class DiagonalDesign:
    """Row k is `gains[k] * weights[index[k]]`. The other weights go unobserved."""

    def __init__(self, gains: Array, index: Array, size: int) -> None:
        self.gains, self.index, self.size, self.rows = gains, index, size, len(gains)
        self.held = Held(partial(Gains, np.ascontiguousarray(gains), index))

    def apply(self, weights: Array) -> Array:
        """Return the observed multiples of the weights."""
        return (weights[self.index].T * self.gains).T

    def adjoint(self, values: Array) -> Array:
        """Multiply by the transpose."""
        totals = np.zeros((self.size, *values.shape[1:]))
        totals[self.index] = (values.T * self.gains).T
        return totals

    def gram(self, precision: Array, other: DiagonalDesign) -> Array:
        """Return selfᵀ diag(precision) other."""
        return np.diag(self.adjoint(precision * other.gains))


@kernel
def _multiply(gains: Gains, u: Array, log_scales: Array) -> Array:
    f = np.empty(len(gains.values))
    for k, j in enumerate(gains.ranks):
        f[k] = gains.values[k] * np.exp(log_scales[j]) * u[j]
    return f


@kernel
def _multiply_reverse(gains: Gains, u: Array, log_scales: Array, f: Array, d_f: Array) -> tuple:
    d_u, d_log_scales = np.zeros(len(u)), np.zeros(len(u))
    for k, j in enumerate(gains.ranks):
        d_u[j], d_log_scales[j] = d_f[k] * gains.values[k] * np.exp(log_scales[j]), d_f[k] * f[k]
    return d_u, d_log_scales


class DiagonalProduct(Readout):
    """The readout of a `DiagonalDesign`."""

    forward, reverse = staticmethod(_multiply), staticmethod(_multiply_reverse)

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, log_scales = inputs
        return [self.design.gains * (pt.exp(log_scales) * u)[self.design.index]]
