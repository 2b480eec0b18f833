"""Integrate out the weights of a few features, from their Gram matrix with the response."""

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.linalg.lapack import dpotrf

from pymc_bnp.common.arrays import Array


def lower_root(matrix: Array) -> Array:
    """Return the Cholesky factor, or NaN, which a sampler takes for a step too far."""
    root, failed = dpotrf(matrix, lower=True)
    return root * np.nan if failed else root


class Weights:
    """The posterior of w in y = mean + Σ scales · w · features + noise, with w standard normal.

    `gram` holds the products of the features, a row of ones and y, under the noise's precision.
    """

    def __init__(self, gram: Array, scales: Array, mean: float) -> None:
        self.gram, self.scales, self.size = gram, scales, len(scales)
        own = gram[: self.size, : self.size] * np.outer(scales, scales)
        self.root = lower_root(np.eye(self.size) + own)
        self.centre = self._solve(scales * (gram[: self.size, self.size :] @ [-mean, 1]))
        self.residual = np.r_[-scales * self.centre, -mean, 1]  # as a combination of the rows

    def _solve(self, right: Array) -> Array:
        return cho_solve((self.root, True), right, check_finite=False)

    def evidence(self) -> tuple[float, Array, Array, float]:
        """Return it without the noise's normaliser; then slopes in gram, log scales and mean."""
        pulls, covariance = self.gram @ self.residual, self._solve(np.eye(self.size))
        misfit = self.residual @ pulls + self.centre @ self.centre
        d_gram = np.outer(self.residual, self.residual)
        d_gram[: self.size, : self.size] += covariance * np.outer(self.scales, self.scales)
        d_log_scales = self.centre**2 + covariance.diagonal() - 1
        return (
            -misfit / 2 - np.log(self.root.diagonal()).sum(),
            -d_gram / 2,
            d_log_scales,
            pulls[-2],
        )

    def draw(self, rng: np.random.Generator) -> Array:
        """Return scales · w."""
        normals = rng.standard_normal(self.size)
        offsets = solve_triangular(self.root, normals, trans="T", lower=True, check_finite=False)
        return self.scales * (self.centre + offsets)

    def variances(self, features: Array) -> Array:
        """Return the variance of (scales · w) @ each column."""
        scaled = self.scales[:, None] * features
        return (solve_triangular(self.root, scaled, lower=True, check_finite=False) ** 2).sum(
            axis=0
        )
