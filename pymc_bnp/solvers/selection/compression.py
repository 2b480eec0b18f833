"""Sufficient statistics of many rows, for any f that its values at a few anchors fix.

Let f at the rows be L f(anchors), with weights L that do not depend on the hyperparameters. Then
the data amount to one observation at each anchor, with noise covariance σ² (LᵀL)⁻¹, and a sum of
squares. So a gradient costs m³ for m anchors, whatever the number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dpstrf

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.common.storable import Storable
from pymc_bnp.solvers.base import Observations

_POOL, _BLOCK = 150, 32  # rows among which a block of pivots is chosen, and its size
_LEAST_PIVOT = 0.05  # as a share of the largest variance that is left
_ROUNDING = 1e-11  # as a share of the variance


@dataclass(frozen=True, eq=False)
class Compression(Storable):
    """`y` is f at the `rows`, less the response's mean, plus σ `root` times standard normals."""

    rows: Array
    y: Array
    root: Array
    squares: float  # that no such f explains
    others: int  # the number of terms in those squares
    log_jacobian: float

    @cached_property
    def noise(self) -> Array:
        """The covariance of the noise in `y`, at σ = 1."""
        return self.root @ self.root.T

    def remainder(self, noise: Numeric) -> Numeric:
        """Return what the density of `y` lacks of the density of all the rows."""
        log_variance = namespace(noise).log(2 * np.pi * noise)
        return self.log_jacobian - (self.others * log_variance + self.squares / noise) / 2


def compress(
    covariance: Callable[[Array, Array | slice], Array],
    variances: Array,
    data: Observations,
    sizes: tuple[int, int],
    tolerance: Callable[[int], float],
) -> tuple[Compression, float]:
    """Interpolate under a covariance between rows. Also return the variance that this leaves.

    The anchors are the pivots of its Cholesky factor. Their number is within `sizes`, and grows
    until the total variance that is left, over each row's noise weight, is below the
    `tolerance` for that number.
    """
    count, rng, gains = len(data.y), np.random.default_rng(0), data.noise_weights**-0.5
    factor, rows = np.empty((min(sizes[1], count), count)), np.zeros(0, dtype=int)
    left = variances * gains**2
    floor = _ROUNDING * left.max()

    def unexplained(a: Array, b: Array | slice) -> Array:
        known = factor[: len(rows)]
        return covariance(a, b) * gains[b] * gains[a, None] - known[:, a].T @ known[:, b]

    # Pivots come in blocks, since a product of matrices is several times as fast as its columns.
    while (rank := len(rows)) < len(factor) and left.max() > floor:
        if rank >= sizes[0] and left.sum() <= tolerance(rank):
            break
        pool = np.union1d(np.argsort(left)[-_POOL:], rng.integers(count, size=2 * _POOL))
        among = unexplained(pool, pool)
        lower, order, size, _ = dpstrf(among, tol=_LEAST_PIVOT * left.max(), lower=True)
        if not (size := min(size, _BLOCK, len(factor) - rank)):
            break
        new = pool[order[:size] - 1]
        inverse = solve_triangular(lower[:size, :size], np.eye(size), lower=True)
        block = factor[rank : rank + size] = inverse @ unexplained(new, slice(None))
        left, rows = left - np.einsum("ij,ij->j", block, block), np.r_[rows, new]
    factor, y = factor[: len(rows)], (data.y - data.y.mean()) * gains
    lower = cholesky(factor @ factor.T, lower=True)
    projections = solve_triangular(lower, factor @ y, lower=True)
    upper = np.triu(factor[:, rows]) / gains[rows]
    root = solve_triangular(lower, upper, lower=True).T
    log_jacobian = np.log(upper.diagonal() / lower.diagonal()).sum() + np.log(gains).sum()
    squares = max(float(y @ y - projections @ projections), 0.0)
    found = Compression(
        rows, root @ projections, root, squares, count - len(rows), float(log_jacobian)
    )
    return found, float(left.clip(0).sum())
