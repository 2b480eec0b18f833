"""The exact solver's conditional. With L the factor, C Cᵀ = I + Lᵀ H L and u = C⁻ᵀ (C⁻¹Lᵀb + z)."""

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.bridge.logp_terms import LogpTerm
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.conditional import SiteConditional, gaussian_terms, standard_normal_logp
from pymc_bnp.solvers.exact.ops import Evidence
from pymc_bnp.solvers.quadratic import Quadratic


def couples_sites(quadratic: Quadratic) -> bool:
    """Return whether the Hessian has any entry off its diagonal."""
    hessian = sparse.csr_array(quadratic.hessian)
    return hessian.count_nonzero() > np.count_nonzero(hessian.diagonal())


def dense_hessian(quadratic: Quadratic) -> Array:
    """Return the whole Hessian."""
    return sparse.csr_array(quadratic.hessian).toarray()


class ExactConditional(SiteConditional):
    """Its Hessian may be a matrix, or a diagonal alone."""

    def _factorise(self, factor: Tensor, hessian: Tensor, linear: Tensor) -> tuple[Tensor, Tensor]:
        weighted = hessian[:, None] * factor if hessian.ndim == 1 else hessian @ factor
        root = pt.linalg.cholesky(pt.eye(factor.shape[0]) + factor.T @ weighted)
        return root, pt.linalg.solve_triangular(root, linear @ factor, lower=True)

    def transform(
        self, z: Tensor, factor: Tensor, hessian: Tensor, linear: Tensor
    ) -> tuple[Tensor, Tensor]:
        root, shift = self._factorise(factor, hessian, linear)
        u = pt.linalg.solve_triangular(root.T, z + shift)
        return pt.specify_shape(u, z.type.shape), -pt.log(pt.diag(root)).sum()

    def invert(self, u: Tensor, factor: Tensor, hessian: Tensor, linear: Tensor) -> Tensor:
        root, shift = self._factorise(factor, hessian, linear)
        return u @ root - shift


class ConjugateConditional(ExactConditional):
    """Under Gaussian noise its Jacobian also carries the evidence, so that f can cancel."""

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        noise, (residual, sigma) = self.source, conditioning
        precision, linear = noise.terms(conditioning)
        u, log_det = self.transform(z, factor, precision, linear)
        # The rows at a site act as one observation of their weighted mean.
        means = linear / precision
        within = noise.rho * gaussian_terms(residual - means[noise.design.index], sigma).sum()
        # With every hyperparameter fixed, the factor has been folded into a constant.
        covariance = factor.owner.inputs[0] if factor.owner else factor @ factor.T
        evidence = Evidence()(covariance, 1 / precision, means)
        total = evidence + within + pt.log(2 * np.pi / precision).sum() / 2
        total += standard_normal_logp(z)
        return u, LogpTerm(noise.piece, "jacobian", noise.rho)(log_det, total)
