"""A transport for many features of which the data inform only a few combinations.

With the Hessian R Rᵀ of rank r, A = diag(t) R, and t and b as in `transform.py`,

    C Cᵀ = I + AᵀA,   u = β − A (C Cᵀ)⁻¹ Aᵀβ + z − A C⁻ᵀ (C + I)⁻¹ Aᵀz,   β = √λ t b.

The log Jacobian is −Σ log Cᵢᵢ, and an evaluation costs r² for each feature.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.sparse.linalg import eigsh

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.conditional import Conditional, scaled_linear_term
from pymc_bnp.solvers.quadratic import Quadratic

# The data's precision, over the prior's, that may be left out: along a direction, and on all the
# features that are left as they are.
_SLIGHT, _SLIGHT_IN_ALL = 0.5, 2.0
_MOST_DIRECTIONS = 80
_LEAST_LOG_WEIGHT = -100.0  # which keeps products clear of subnormal numbers, and their slowness


@dataclass(frozen=True, eq=False)
class LowRankConditional(Conditional):
    """It serves the sampler alone. `root` and `linear` are those of the features `live`."""

    live: Array
    root: Array
    linear: Array
    log_precision: Array

    @classmethod
    def if_possible(cls, quadratic: Quadratic, reach: Array) -> LowRankConditional | None:
        """Return one if few directions matter, given the most that the data inform each feature."""
        order = np.argsort(reach)
        live = np.sort(order[np.cumsum(reach[order]) > _SLIGHT_IN_ALL])
        if len(live) <= 2 * _MOST_DIRECTIONS:
            return None
        scales = np.sqrt(reach[live] / quadratic.diagonal[live])
        scaled = quadratic.hessian[np.ix_(live, live)] * scales * scales[:, None]
        start = np.random.default_rng(0).normal(size=len(live))
        values, vectors = eigsh(scaled, _MOST_DIRECTIONS, v0=start, tol=1e-6)
        if (is_kept := values > _SLIGHT).all():
            return None
        root = vectors[:, is_kept] * np.sqrt(values[is_kept]) / scales[:, None]
        return cls(live, root, quadratic.linear[:, live], quadratic.log_precision)

    def _factorise(self, factor: Tensor, conditioning: list[Tensor]) -> tuple[Any, Tensor, Tensor]:
        """Return t, C and β."""
        precision, linear = scaled_linear_term(self.linear, self.log_precision, conditioning)
        weights = pt.exp(pt.maximum(factor[self.live], _LEAST_LOG_WEIGHT))
        t = weights * pt.sqrt(precision)
        inner = pt.dot(self.root.T, t[:, None] ** 2 * self.root) + np.eye(self.root.shape[1])
        return t, pt.linalg.cholesky(inner), weights * linear

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        t, lower, linear = self._factorise(factor, conditioning)
        shifted, solve = lower + np.eye(self.root.shape[1]), pt.linalg.solve_triangular
        total = solve(lower, pt.dot(t * linear, self.root), lower=True)
        total += solve(shifted, pt.dot(t * z[self.live], self.root), lower=True)
        u = z[self.live].inc(linear - t * pt.dot(self.root, solve(lower.T, total)))
        return u, -pt.log(pt.diag(lower)).sum()

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        """The inverse of the map of z is I + A (C + I)⁻ᵀ Aᵀ."""
        t, lower, _ = self._factorise(factor, conditioning)
        centred = u - self.unwhiten(pt.zeros_like(u), factor, conditioning)[0]
        shifted = lower.T + np.eye(self.root.shape[1])
        solved = pt.linalg.solve_triangular(shifted, pt.dot(t * centred[self.live], self.root))
        return centred[self.live].inc(t * pt.dot(self.root, solved))
