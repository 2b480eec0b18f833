"""A quadratic fit to a log-likelihood, and the part of it that a transport keeps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from pymc_bnp.common.arrays import Array

# A feature is left as it is while the data's precision on it is below this share of the prior's.
_IDLE_IN_HEAD, _IDLE_IN_TAIL = 1e-3, 1e-8
# Keeps the factorisation alive when the data outweigh the prior by more than rounding allows.
_RIDGE = 1e-13
_ORTHOGONAL = 1e-8


class Split(NamedTuple):
    """A quadratic whose Hessian is dense on the features `head` and diagonal elsewhere."""

    head: Array
    in_head: Array
    dense: Array
    diagonal: Array
    idle_below: Array  # the log weight under which each feature is left alone
    linear: Array
    log_precision: Array


@dataclass(frozen=True)
class Quadratic:
    """λ · (bᵀw − ½ wᵀHw) in the weights w, where b and log λ are affine in parameters δ.

    b = [1, δ] @ linear, and log λ = [1, δ] @ log_precision. Any positive semidefinite H and any
    b give a valid transport; a poor fit costs only speed.
    """

    hessian: Any  # dense or sparse
    linear: Array
    log_precision: Array

    def precision(self, conditioning: Array) -> float:
        return float(np.exp(self.log_precision @ np.r_[1, conditioning]))

    def information(self, log_scales: Array, conditioning: Array) -> Array:
        """Return each feature's precision from the data, as a multiple of that from its prior."""
        return self.precision(conditioning) * np.exp(2 * log_scales) * np.diag(self.hessian)

    def deviations(self, factor: Array, conditioning: Array, draws: int = 64) -> Array:
        """Draw weights less their mean from the implied posterior, one draw in each column."""
        normals = np.random.default_rng(0).standard_normal((len(factor), draws))
        live, scales = self.information(factor, conditioning) > _IDLE_IN_HEAD, np.exp(factor)
        information = self.hessian[np.ix_(live, live)] * np.outer(scales[live], scales[live])
        normals[live] = _shrink(self.precision(conditioning) * information, normals[live])
        return scales[:, None] * normals

    def whole(self) -> Split:
        return self._split(self.coupled(np.arange(len(self.hessian))), self.linear)

    @cached_property
    def correlations(self) -> Array:
        """The size of the Hessian's entries, relative to its diagonal."""
        # Where the likelihood ignores a feature, rounding can leave its curvature negative.
        diagonal = self.hessian.diagonal()
        roots = np.sqrt(np.where(diagonal > 0, diagonal, np.inf)).clip(1e-150)
        return np.abs(self.hessian) / roots / roots[:, None]

    def coupled(self, features: Array) -> Array:
        """Drop those that are orthogonal to the others, which a diagonal map serves exactly."""
        partners = (self.correlations[np.ix_(features, features)] > _ORTHOGONAL).sum(axis=1)
        return features[partners > 1] if (partners > 1).any() else features[:1]

    def restricted(self, head: Array, log_scales: Array, conditioning: Array) -> Split:
        """Drop the cross terms outside `head`, and keep the mode at these values where it is."""
        live = np.flatnonzero(self.information(log_scales, conditioning) > _IDLE_IN_TAIL)
        scales = np.exp(log_scales[live]) * np.sqrt(self.precision(conditioning))
        matrix = self.hessian[np.ix_(live, live)] * np.outer(scales, scales)
        matrix[np.diag_indices(len(live))] = 1 + np.diag(matrix) * (1 + 1e3 * _RIDGE)
        modes = np.zeros_like(self.linear)
        right = (self.linear[:, live] * scales).T
        modes[:, live] = np.linalg.solve(matrix, right).T * scales
        dropped = self.hessian.copy()
        dropped[np.ix_(head, head)] = 0
        np.fill_diagonal(dropped, 0)
        return self._split(head, self.linear - modes @ dropped)

    def _split(self, head: Array, linear: Array) -> Split:
        in_head = np.isin(np.arange(len(self.hessian)), head)
        diagonal = np.diag(self.hessian).clip(1e-300) * (1 + _RIDGE)
        dense = self.hessian[np.ix_(head, head)]
        np.fill_diagonal(dense, diagonal[head])
        idle_below = np.log(np.where(in_head, _IDLE_IN_HEAD, _IDLE_IN_TAIL) / diagonal) / 2
        parts = head.astype(np.int64), in_head, dense, diagonal, idle_below, linear
        return Split(*map(np.ascontiguousarray, (*parts, self.log_precision)))


def _shrink(information: Array, normals: Array) -> Array:
    """Give standard normal columns the precision I + information."""
    information[np.diag_indices(len(information))] = 1 + np.diag(information) * (1 + 1e3 * _RIDGE)
    return solve_triangular(np.linalg.cholesky(information).T, normals, check_finite=False)
