"""The Gaussian posterior of coefficients u with a normal prior and a quadratic log-likelihood.

The log-likelihood is bᵀu − ½ uᵀHu, and the evidence is the prior mean of its exponential.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.linalg.lapack import dpotrf

from pymc_bnp.common.arrays import Array


def lower_root(matrix: Array) -> Array:
    """Return the Cholesky factor, or NaN, which a sampler takes for a step too far."""
    root, failed = dpotrf(matrix, lower=True)
    return root * np.nan if failed else root


@dataclass(frozen=True, eq=False)
class GaussianPosterior:
    """The posterior of standard normal u, from the Cholesky factor of its precision I + H.

    A vector may also be a matrix with one in each column. All results are NaN if the precision is
    not positive definite.
    """

    root: Array
    linear: Array

    @classmethod
    def of(cls, hessian: Array, linear: Array, scales: Array | None = None) -> GaussianPosterior:
        """Factorise it. With `scales`, H and b are those of the weights `scales * u`."""
        if scales is not None:
            hessian, linear = hessian * np.outer(scales, scales), (scales * linear.T).T
        return cls(lower_root(np.eye(len(hessian)) + hessian), linear)

    @cached_property
    def mean(self) -> Array:
        """(I + H)⁻¹ b, which is also the mode."""
        return cho_solve((self.root, True), self.linear, check_finite=False)

    @property
    def covariance(self) -> Array:
        """(I + H)⁻¹."""
        return cho_solve((self.root, True), np.eye(len(self.root)), check_finite=False)

    @property
    def log_determinant(self) -> float:
        """That of the precision."""
        return 2 * np.log(self.root.diagonal()).sum()

    @property
    def log_evidence(self) -> Array | float:
        """The log of the ratio of the marginal likelihood to the likelihood at u = 0."""
        return ((self.linear * self.mean).sum(axis=0) - self.log_determinant) / 2

    def variances(self, functionals: Array) -> Array:
        """Return the variance of u's product with each column."""
        solved = solve_triangular(self.root, functionals, lower=True, check_finite=False)
        return (solved**2).sum(axis=0)

    def deviations(self, z: Array) -> Array:
        """Map standard normal z to a draw less its mean."""
        return solve_triangular(self.root, z, trans="T", lower=True, check_finite=False)

    def unwhiten(self, z: Array) -> Array:
        """Map standard normal z to a draw. The log Jacobian is −½ `log_determinant`."""
        return (self.mean.T + self.deviations(z).T).T

    def whiten(self, u: Array) -> Array:
        """Invert `unwhiten`."""
        return self.root.T @ (u.T - self.mean.T).T


@dataclass(frozen=True, eq=False)
class ScaleScan:
    """The posterior of u ~ N(0, scale² I) at any scale, from one eigendecomposition of H.

    The methods take one scale, or a vector of them, which then leads the result's axes.
    """

    eigenvalues: Array
    projections: Array  # of b on the eigenvectors
    vectors: Array | None = None  # left out where H is diagonal
    multiplicities: Array | float = 1.0  # a projection is then b's length in the eigenspace

    @classmethod
    def of(cls, hessian: Array, linear: Array) -> ScaleScan:
        """Decompose H, and drop any negative curvature."""
        eigenvalues, vectors = np.linalg.eigh(hessian)
        return cls(eigenvalues.clip(0), linear @ vectors, vectors)

    def variances(self, scales: Array | float) -> Array:
        """Return the posterior variance along each eigenvector."""
        return 1 / np.add.outer(1 / np.square(scales), self.eigenvalues)

    def mean(self, scales: Array | float) -> Array:
        """Return the posterior mean of u itself."""
        rotated = self.variances(scales) * self.projections
        return rotated if self.vectors is None else rotated @ self.vectors.T

    def degrees_of_freedom(self, scales: Array | float) -> Array:
        """Return the effective number of coefficients that the data determine."""
        return self.variances(scales) @ (self.eigenvalues * self.multiplicities)

    def explained(self, scales: Array | float) -> Array:
        """Return bᵀ mean, by which the fit lowers a penalised sum of squares."""
        return self.variances(scales) @ self.projections**2

    def log_determinant(self, scales: Array | float) -> Array:
        """Return log |I + scale² H|."""
        ratios = 1 + np.multiply.outer(np.square(scales), self.eigenvalues)
        return (np.log(ratios) * self.multiplicities).sum(axis=-1)

    def log_evidence(self, scales: Array | float) -> Array:
        """Return the log of the ratio of the marginal likelihood to the likelihood at u = 0."""
        return (self.explained(scales) - self.log_determinant(scales)) / 2
