"""A quadratic fit to a log-likelihood, and the part of it that a transport keeps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.conjugate import GaussianPosterior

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
        """Return λ."""
        return float(np.exp(self.log_precision @ np.r_[1, conditioning]))

    @cached_property
    def diagonal(self) -> Array:
        """That of H."""
        return self.hessian.diagonal()

    def information(self, log_scales: Array, conditioning: Array) -> Array:
        """Return each feature's precision from the data, as a multiple of that from its prior."""
        return self.precision(conditioning) * np.exp(2 * log_scales) * self.diagonal

    def deviations(self, factor: Array, conditioning: Array, draws: int = 64) -> Array:
        """Draw weights less their mean from the implied posterior, one draw in each column."""
        normals = np.random.default_rng(0).standard_normal((len(factor), draws))
        live = np.flatnonzero(self.information(factor, conditioning) > _IDLE_IN_HEAD)
        scales = np.exp(factor)
        posterior = self._posterior(live, scales[live] * np.sqrt(self.precision(conditioning)))
        if np.isnan(posterior.log_determinant):
            raise np.linalg.LinAlgError("The quadratic's Hessian is not positive semidefinite.")
        normals[live] = posterior.deviations(normals[live])
        return scales[:, None] * normals

    def _posterior(self, live: Array, scales: Array) -> GaussianPosterior:
        """Return that of these features alone, with a mean for each row of `linear`."""
        hessian = self.hessian[np.ix_(live, live)]
        np.fill_diagonal(hessian, hessian.diagonal() * (1 + 1e3 * _RIDGE))
        return GaussianPosterior.of(hessian, self.linear[:, live].T, scales)

    def whole(self) -> Split:
        """Keep every cross term."""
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
        modes = np.zeros_like(self.linear)
        # Any b is valid, so a failed factorisation only leaves it uncorrected.
        modes[:, live] = np.nan_to_num(self._posterior(live, scales).mean.T) * scales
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
