"""The maps from the sampler's z to coefficients, for each kind of factor.

Each has `unwhiten(z, factor, drivers)`, giving u and the log Jacobian, and its inverse `whiten`.
"""

from functools import partial

import numpy as np
import pytensor
import pytensor.tensor as pt

from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.backend.linking import Held
from pymc_bnp.sampling.gaussian import gaussian_terms
from pymc_bnp.sampling.quadratic import Quadratic, Split
from pymc_bnp.sampling.shares import Share
from pymc_bnp.sampling.unwhiten import Unwhiten
from pymc_bnp.sampling.variables import standard_normal_logp
from pymc_bnp.solvers.basis.functionals import DiagonalDesign
from pymc_bnp.solvers.exact.ops import Evidence, Selection


class BasisMap:
    """For a factor of log weights."""

    def __init__(self, split: Split) -> None:
        self.op = Unwhiten(Held(partial(Split, *split)))

    def update(self, quadratic: Quadratic) -> None:
        self.op.held.rebuild(quadratic.whole)

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.op(z, factor, *drivers)[:2]

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        return self.op.inverse(u, factor, *drivers)


class _CholeskyMap:
    """For a Cholesky factor L: C Cᵀ = I + Lᵀ H L and u = (C Cᵀ)⁻¹ Lᵀ b + C⁻ᵀ z."""

    def _quadratic(self, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return H, or its diagonal, and b."""
        raise NotImplementedError

    def _factorise(self, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        hessian, linear = self._quadratic(drivers)
        weighted = hessian[:, None] * factor if hessian.ndim == 1 else hessian @ factor
        root = pt.linalg.cholesky(pt.eye(factor.shape[0]) + factor.T @ weighted)
        return root, pt.linalg.solve_triangular(root, linear @ factor, lower=True)

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        root, shift = self._factorise(factor, drivers)
        u = pt.linalg.solve_triangular(root.T, z + shift)
        return pt.specify_shape(u, z.type.shape), -pt.log(pt.diag(root)).sum()

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        root, shift = self._factorise(factor, drivers)
        return u @ root - shift


class DenseMap(_CholeskyMap):
    """From a fitted quadratic. The pilot's copy is `mutable`, so that it can refit."""

    def __init__(self, quadratic: Quadratic, mutable: bool = False) -> None:
        hessian = quadratic.hessian
        self._is_diagonal = np.count_nonzero(hessian) == np.count_nonzero(np.diag(hessian))
        wrap = pytensor.shared if mutable else pt.constant
        self._parts = [wrap(array) for array in self._arrays(quadratic)]

    def _arrays(self, quadratic: Quadratic) -> list[Array]:
        hessian = np.diag(quadratic.hessian).copy() if self._is_diagonal else quadratic.hessian
        return [hessian, quadratic.linear, quadratic.log_precision]

    def update(self, quadratic: Quadratic) -> None:
        for part, array in zip(self._parts, self._arrays(quadratic), strict=True):
            part.set_value(array)

    def _quadratic(self, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        hessian, linear, log_precision = self._parts
        precision = pt.exp(log_precision[0] + drivers[0] @ log_precision[1:])
        return precision * hessian, precision * (linear[0] + drivers[0] @ linear[1:])


class ConjugateMap(_CholeskyMap):
    """The exact conditional under Gaussian noise. The drivers are y − mean, and sigma."""

    def __init__(self, piece: str, selection: Selection, rho: float) -> None:
        self.piece, self.selection, self.rho = piece, selection, rho

    def _by_site(self, values: Tensor) -> Tensor:
        index, sites = self.selection.index, self.selection.sites
        if np.array_equal(np.sort(index), np.arange(sites)):
            return values[np.argsort(index)]
        return pt.zeros(sites, dtype="float64")[index].inc(values)

    def _quadratic(self, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        residual, sigma = drivers
        precision = self.rho / sigma**2 * np.ones(self.selection.rows)
        return self._by_site(precision), self._by_site(precision * residual)

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        u, log_det = super().unwhiten(z, factor, drivers)
        (residual, sigma), (precision, linear) = drivers, self._quadratic(drivers)
        # The rows at a site act as one observation of their weighted mean.
        means = linear / precision
        within = self.rho * gaussian_terms(residual - means[self.selection.index], sigma).sum()
        # With every hyperparameter fixed, the factor has been folded into a constant.
        covariance = factor.owner.inputs[0] if factor.owner else factor @ factor.T
        evidence = Evidence(self.selection.held)(covariance, 1 / precision, means)
        total = evidence + within + pt.log(2 * np.pi / precision).sum() / 2
        total += standard_normal_logp(z, self.selection.sites)
        return u, Share(self.piece, "jacobian", self.rho)(log_det, total)


class DiagonalMap:
    """The exact conditional where each weight is observed alone. The drivers are as above."""

    def __init__(self, design: DiagonalDesign, rho: float) -> None:
        self.design, self.rho = design, rho

    def _moments(self, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        (residual, sigma), design = drivers, self.design
        gains = design.adjoint(np.ones(design.rows)) * pt.exp(factor)
        observed = pt.zeros(design.size, dtype="float64")[design.index].set(residual)
        precision = 1 + self.rho * (gains / sigma) ** 2
        return self.rho * gains * observed / sigma**2 / precision, pt.sqrt(precision)

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        mean, root = self._moments(factor, drivers)
        return mean + z / root, -pt.log(root).sum()

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        mean, root = self._moments(factor, drivers)
        return (u - mean) * root
