"""f at the rows as the sum of two parts, and the Hessian that the rows give their weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Numeric, Tensor
from pymc_bnp.solvers.base import NonlinearDesign, Readout, tangent_of
from pymc_bnp.solvers.basis.design import Design, as_dense
from pymc_bnp.solvers.composed import ComposedReadout
from pymc_bnp.solvers.sites import SparseDesign


@dataclass(frozen=True)
class BorderedHessian:
    """A matrix in four blocks, for the features and then the sites, that is never formed whole."""

    features: Array
    upper: Array  # a row for each feature, and a column for each site
    lower: Array
    sites: Any  # sparse

    @classmethod
    def of(cls, hessian: Any, size: int) -> BorderedHessian:
        """Split a dense matrix after `size` features. One that is split already passes through."""
        if isinstance(hessian, cls):
            return hessian
        top, bottom = hessian[:size], hessian[size:]
        return cls(
            top[:, :size], top[:, size:], bottom[:, :size], sparse.csr_array(bottom[:, size:])
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.block([[self.features, self.upper], [self.lower, self.sites.toarray()]])

    def __add__(self, other: BorderedHessian) -> BorderedHessian:
        return BorderedHessian(*(block + vars(other)[key] for key, block in vars(self).items()))

    def __matmul__(self, weights: Array) -> Array:
        w, f = np.split(weights, [len(self.features)])
        return np.r_[self.features @ w + self.upper @ f, self.lower @ w + self.sites @ f]

    def sum(self) -> float:
        """Return the total of the entries."""
        return sum(block.sum() for block in vars(self).values())


class MixedDesign:
    """The linear map from the features' weights, and then the values at the sites, to the rows."""

    def __init__(self, basis: Design, rest: SparseDesign) -> None:
        self.basis, self.rest, self.rows = basis, rest, basis.rows
        self.held = Held(tuple)  # it only tells one readout from another

    def apply(self, weights: Array) -> Array:
        """Return f at the rows."""
        w, f = np.split(weights, [self.basis.features.size])
        return self.basis.apply(w) + self.rest.apply(f)

    def adjoint(self, values: Array) -> Array:
        """Multiply by the transpose."""
        return np.concatenate([self.basis.adjoint(values), self.rest.adjoint(values)])

    def gram(self, precision: Array, other: MixedDesign) -> BorderedHessian:
        """Return selfᵀ diag(precision) other."""

        def cross(first: MixedDesign, second: MixedDesign) -> Array:
            return second.basis.adjoint(sparse.diags_array(precision) @ first.rest.matrix).T

        lower = cross(self, other)
        upper = (lower if other is self else cross(other, self)).T
        features, sites = (
            as_dense(self.basis.gram(precision, other.basis)),
            self.rest.gram(precision, other.rest),
        )
        return BorderedHessian(features, upper, lower, sites)


class _NonlinearMixedDesign(NonlinearDesign):
    def __init__(self, basis: Any, rest: SparseDesign) -> None:
        self.basis, self.rest, self.rows, self.held = basis, rest, basis.rows, Held(tuple)

    def values(self, weights: Numeric, factor: Numeric) -> Numeric:
        size = self.basis.features.size
        return self.basis.values(weights[:size], factor[:size]) + self.rest.apply(weights[size:])

    def tangent(self, weights: Array, factor: Array, deviations: Array | None = None) -> Any:
        size = self.basis.features.size
        basis = tangent_of(self.basis, weights[:size], factor[:size], deviations, slice(size))
        return MixedDesign(basis, self.rest)


class MixedReadout(ComposedReadout):
    """The sum of its two parts' readouts."""

    def __init__(self, expansion: Any, basis: Readout, rest: Readout) -> None:
        kind = _NonlinearMixedDesign if isinstance(basis.design, NonlinearDesign) else MixedDesign
        super().__init__(expansion, kind(basis.design, rest.design))
        self.parts = basis, rest

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, factor = inputs
        pairs = zip(self.expansion.split(u), self.expansion.split_factor(factor), strict=True)
        first, second = (part(*pair) for part, pair in zip(self.parts, pairs, strict=True))
        return [first + second]
