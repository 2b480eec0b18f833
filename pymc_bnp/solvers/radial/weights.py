"""Integrate out the weights of a few features, from their Gram matrix with the response."""

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.conjugate import GaussianPosterior


class Weights:
    """The posterior of w in y = mean + Σ scales · w · features + noise, with w standard normal.

    `gram` holds the products of the features, a row of ones and y, under the noise's precision.
    """

    def __init__(self, gram: Array, scales: Array, mean: float) -> None:
        self.gram, self.scales, size = gram, scales, len(scales)
        linear = gram[:size, size:] @ [-mean, 1]
        self.posterior = GaussianPosterior.of(gram[:size, :size], linear, scales)
        # As a combination of the rows.
        self.residual = np.r_[-scales * self.posterior.mean, -mean, 1]

    def evidence(self) -> tuple[float, Array, Array, float]:
        """Return it without the noise's normaliser; then slopes in gram, log scales and mean."""
        w, covariance = self.posterior.mean, self.posterior.covariance
        # At the mean, so that an error in it enters only at second order.
        with_residual = self.gram @ self.residual
        total = -(self.residual @ with_residual + w @ w + self.posterior.log_determinant) / 2
        d_gram = np.outer(self.residual, self.residual)
        d_gram[: len(w), : len(w)] += covariance * np.outer(self.scales, self.scales)
        return total, -d_gram / 2, w**2 + covariance.diagonal() - 1, with_residual[-2]

    def draw(self, rng: np.random.Generator) -> Array:
        """Return scales · w."""
        return self.scales * self.posterior.unwhiten(rng.standard_normal(len(self.scales)))

    def variances(self, features: Array) -> Array:
        """Return the variance of (scales · w) @ each column."""
        return self.posterior.variances(self.scales[:, None] * features)

    def leave_one_out(self, columns: Array, noises: Array) -> tuple[Array, Array]:
        """Return each observation's residual and the variance of its fit, given the others.

        Its column holds its features, 1 and y, and its noise must be independent of theirs.
        """
        variances = self.variances(columns[:-2])
        kept = 1 - variances / noises
        return self.residual @ columns / kept, variances / kept
