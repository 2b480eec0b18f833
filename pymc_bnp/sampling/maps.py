"""The maps from the sampler's z to coefficients, for each kind of expansion.

A new kind registers its maps with `fitted_map` and, for Gaussian noise, `conjugate_map`.
"""

from collections.abc import Sequence
from functools import cached_property, partial, singledispatch
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.backend.arrays import Array, Numeric, Tensor
from pymc_bnp.backend.graphs import interpret
from pymc_bnp.backend.linking import Held
from pymc_bnp.sampling.gaussian import gaussian_terms
from pymc_bnp.sampling.quadratic import Quadratic, Split
from pymc_bnp.sampling.shares import Share
from pymc_bnp.sampling.unwhiten import Unwhiten
from pymc_bnp.sampling.variables import standard_normal_logp
from pymc_bnp.solvers.base import Expansion
from pymc_bnp.solvers.basis.functionals import DiagonalDesign
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.exact.ops import Evidence
from pymc_bnp.solvers.exact.solver import ExactExpansion
from pymc_bnp.solvers.sites import SiteDesign

# The data's precision on a feature, over the prior's, from which the dense part of the transport
# takes it. Past `_LARGE_HEAD` features it takes the most coupled, and any that the data dominate.
_INFORMED, _DOMINATED, _COUPLED, _LARGE_HEAD = 0.3, 10.0, 0.02, 400
_DEVIATIONS = 12
_ROUNDING = 1e-10  # in a correlation between features

type State = tuple[Array, Array]  # a factor and the drivers


class Map:
    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return u and the log Jacobian."""
        raise NotImplementedError

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def likelihood(self, drivers: list[Tensor]) -> tuple[sparse.csr_array, tuple[Tensor, Tensor]]:
        """Return H, and λ and b, of the quadratic bᵀw − ½ λ wᵀHw in a basis's weights."""
        raise NotImplementedError

    def information(self, drivers: list[Array], columns: slice) -> float:
        """Return the data's total precision on f, or 0 if it is unknown."""
        return 0.0


class FittedMap(Map):
    """Built from a quadratic in the weights, which the pilot may replace under its graphs.

    There are as many weights as coefficients. The Hessian may be a SciPy sparse array.
    """

    quadratic: Quadratic
    factor_ndim: int

    def update(self, quadratic: Quadratic) -> None:
        raise NotImplementedError

    def final(self, states: Sequence[State]) -> Map:
        """Return a map for compiled graphs, good at these states, of which the mode is first."""
        raise NotImplementedError

    def weights(self, u: Array, factor: Array) -> Array:
        raise NotImplementedError

    def information(self, drivers: list[Array], columns: slice) -> float:
        return self.quadratic.precision(drivers[0]) * self.quadratic.hessian.diagonal().sum()

    @cached_property
    def _coefficients(self) -> Any:
        z, drivers = pt.dvector(), pt.dvector()
        factor = pt.tensor(dtype="float64", shape=(None,) * self.factor_ndim)
        return interpret([z, factor, drivers], self.unwhiten(z, factor, [drivers])[:1])

    def deviations(self, factor: Array, drivers: Array) -> Array:
        """Draw weights less their mean from the implied posterior, one draw in each column."""
        shape = (_DEVIATIONS, self.quadratic.linear.shape[1])
        normals = np.random.default_rng(0).standard_normal(shape)
        mean, *draws = (
            self.weights(self._coefficients(z, factor, drivers)[0], factor)
            for z in (0 * normals[0], *normals)
        )
        return (draws - mean).T


@singledispatch
def fitted_map(expansion: Expansion, quadratic: Quadratic) -> FittedMap:
    """Return the map for any likelihood."""
    raise NotImplementedError


@singledispatch
def conjugate_map(expansion: Expansion, piece: str, design: Any, rho: float) -> Map | None:
    """Return the exact conditional under Gaussian noise, driven by y − mean and by sigma."""
    return DiagonalMap(design, rho) if isinstance(design, DiagonalDesign) else None


def driven(linear: Numeric, log_precision: Numeric, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return a `Quadratic`'s λ and λ b."""
    precision = pt.exp(log_precision[0] + drivers[0] @ log_precision[1:])
    return precision, precision * (linear[0] + drivers[0] @ linear[1:])


class ArrayMap(FittedMap):
    """Its graphs read the quadratic as arrays, which are `mutable` while the pilot refits."""

    def _hold(self, quadratic: Quadratic, mutable: bool) -> None:
        self.quadratic = quadratic
        wrap = pytensor.shared if mutable else pt.constant
        self._parts = [wrap(array) for array in self._arrays(quadratic)]

    def _arrays(self, quadratic: Quadratic) -> list[Array]:
        """By default, only the Hessian's diagonal is kept."""
        return [np.array(quadratic.hessian.diagonal()), quadratic.linear, quadratic.log_precision]

    def update(self, quadratic: Quadratic) -> None:
        self.quadratic = quadratic
        for part, array in zip(self._parts, self._arrays(quadratic), strict=True):
            part.set_value(array)

    def _quadratic(self, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        hessian, linear, log_precision = self._parts
        precision, pull = driven(linear, log_precision, drivers)
        return precision * hessian, pull


class BasisMap(FittedMap):
    """For a factor of log weights."""

    def __init__(self, quadratic: Quadratic, split: Split | None = None) -> None:
        self.quadratic = quadratic
        self.op = Unwhiten(Held(partial(Split, *(split or quadratic.whole()))))

    def update(self, quadratic: Quadratic) -> None:
        self.quadratic = quadratic
        self.op.held.rebuild(quadratic.whole)

    def final(self, states: Sequence[State]) -> Map:
        """Keep the dense part to the features that the data inform at any of the states."""
        information = np.nan_to_num([self.quadratic.information(*at) for at in states]).max(0)
        head = np.flatnonzero(information >= min(_INFORMED, information.max()))
        if len(head) > _LARGE_HEAD:
            # What a diagonal map would leave in each feature's row of the precision.
            shares = information / (1 + information)
            left = shares * (self.quadratic.correlations**2 @ shares - shares)
            is_needed = (information >= _DOMINATED) & (left > _COUPLED)
            head = np.flatnonzero(is_needed | (left >= np.sort(left)[-_LARGE_HEAD]))
        head = self.quadratic.coupled(head)
        return BasisMap(self.quadratic, self.quadratic.restricted(head, *states[0]))

    def weights(self, u: Array, factor: Array) -> Array:
        return np.exp(factor) * u

    def information(self, drivers: list[Array], columns: slice) -> float:
        # The finest features count: a blur or a derivative changes how much the data see of them.
        diagonal = self.quadratic.hessian.diagonal()[columns]
        finest = diagonal[-max(len(diagonal) // 10, 1) :]
        return self.quadratic.precision(drivers[0]) * float(finest.mean())

    def deviations(self, factor: Array, drivers: Array) -> Array:
        return self.quadratic.deviations(factor, drivers)

    def likelihood(self, drivers: list[Tensor]) -> tuple[sparse.csr_array, tuple[Tensor, Tensor]]:
        quadratic = self.quadratic
        hessian = quadratic.hessian * (quadratic.correlations > _ROUNDING)
        return sparse.csr_array(hessian), driven(quadratic.linear, quadratic.log_precision, drivers)

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.op(z, factor, *drivers)[:2]

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        return self.op.inverse(u, factor, *drivers)


class _CholeskyMap(Map):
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


class DenseMap(ArrayMap, _CholeskyMap):
    factor_ndim = 2

    def __init__(self, quadratic: Quadratic, mutable: bool = True) -> None:
        hessian = sparse.csr_array(quadratic.hessian)
        self._is_diagonal = hessian.count_nonzero() == np.count_nonzero(hessian.diagonal())
        self._hold(quadratic, mutable)

    def _arrays(self, quadratic: Quadratic) -> list[Array]:
        diagonal, *others = super()._arrays(quadratic)
        return [
            diagonal if self._is_diagonal else sparse.csr_array(quadratic.hessian).toarray(),
            *others,
        ]

    def final(self, states: Sequence[State]) -> Map:
        return type(self)(self.quadratic, mutable=False)

    def weights(self, u: Array, factor: Array) -> Array:
        return factor @ u


class ConjugateMap(_CholeskyMap):
    """The exact conditional under Gaussian noise. The drivers are y − mean, and sigma."""

    def __init__(self, piece: str, selection: SiteDesign, rho: float) -> None:
        self.piece, self.selection, self.rho = piece, selection, rho

    def information(self, drivers: list[Array], columns: slice) -> float:
        return float(np.sum(self.rho / drivers[1] ** 2 * np.ones(self.selection.rows)))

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
        evidence = Evidence()(covariance, 1 / precision, means)
        total = evidence + within + pt.log(2 * np.pi / precision).sum() / 2
        total += standard_normal_logp(z)
        return u, Share(self.piece, "jacobian", self.rho)(log_det, total)


class DiagonalMap(Map):
    """The exact conditional where each weight is observed alone. The drivers are as above."""

    def __init__(self, design: DiagonalDesign, rho: float) -> None:
        self.design, self.rho = design, rho

    def likelihood(self, drivers: list[Tensor]) -> tuple[sparse.csr_array, tuple[Tensor, Tensor]]:
        (residual, sigma), design = drivers, self.design
        gains, precision = design.adjoint(np.ones(design.rows)), self.rho / sigma**2
        observed = pt.zeros(design.size, dtype="float64")[design.index].set(residual)
        return sparse.diags_array(gains**2, format="csr"), (precision, precision * gains * observed)

    def _moments(self, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        hessian, (multiple, linear) = self.likelihood(drivers)
        precision = 1 + multiple * hessian.diagonal() * pt.exp(2 * factor)
        return linear * pt.exp(factor) / precision, pt.sqrt(precision)

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        mean, root = self._moments(factor, drivers)
        return mean + z / root, -pt.log(root).sum()

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        mean, root = self._moments(factor, drivers)
        return (u - mean) * root


fitted_map.register(BasisExpansion, lambda _, quadratic: BasisMap(quadratic))
fitted_map.register(ExactExpansion, lambda _, quadratic: DenseMap(quadratic))
conjugate_map.register(ExactExpansion, lambda _, *arguments: ConjugateMap(*arguments))
