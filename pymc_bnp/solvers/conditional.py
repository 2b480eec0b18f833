"""The Gaussian of a function's coefficients, given the other variables and a quadratic likelihood.

Each solver has one `Conditional`, for the structure of its prior. Its `unwhiten` is the sampler's
change of variables. At z = 0 that gives the mean, and its log Jacobian completes the evidence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.common.arrays import Array, Numeric, Tensor, double
from pymc_bnp.solvers.quadratic import Quadratic

_DEVIATIONS = 12

type State = tuple[Array, Array]  # a factor, and the values of the conditioning parameters


def standard_normal_logp(value: Tensor) -> Tensor:
    """Return the joint log density of a vector's entries."""
    return -0.5 * pt.sum(value**2) - double(value.shape[0]) * (np.log(2 * np.pi) / 2)


def gaussian_terms(residual: Tensor, sigma: Tensor) -> Tensor:
    """Return the log density of each residual under normal noise."""
    return -0.5 * (residual / sigma) ** 2 - pt.log(np.sqrt(2 * np.pi) * sigma)


@dataclass(frozen=True)
class Centre:
    """Where a quadratic was fitted, for a conditional that must look about that point."""

    weights: Array
    conditioning: Array
    steps: Array  # a small change in each conditioning parameter
    factor_at: Callable[[Array], Array]  # of the conditioning parameters
    # Returns a root of their posterior covariance, in columns, with slopes and the like held.
    root: Callable[[], Array]
    is_passing: bool = False  # whether it serves one Newton step, at this conditioning alone


class Conditional:
    """Maps a standard normal z to the coefficients u. `conditioning` is a list of tensors."""

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return u and the log Jacobian."""
        raise NotImplementedError

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        """Invert `unwhiten`."""
        raise NotImplementedError

    def information(self, conditioning: list[Array], columns: Array) -> float:
        """Return the data's total precision on the f of these coefficients, or 0 if unknown."""
        return 0.0

    def starts(self) -> list[dict[str, Any]]:
        """Return the hyperparameters that a search of its own has found, the best first."""
        return []

    def pattern_proposal(self) -> tuple[Array, Array]:
        """Return that search's rival patterns, and the probability of proposing each."""
        return np.zeros(0), np.zeros(0)

    def likelihood(
        self, conditioning: list[Tensor]
    ) -> tuple[sparse.csr_array, tuple[Tensor, Tensor]]:
        """Return H, and λ and b, of the quadratic bᵀw − ½ λ wᵀHw in a basis's weights."""
        raise NotImplementedError

    def update(self, quadratic: Quadratic, centre: Centre) -> None:
        """Put a new quadratic under the pilot's graphs, which are too slow to build again."""
        raise NotImplementedError

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        """Return one that never changes, for the sampler. It is good at the mode and the states."""
        return self

    def deviations(self, factor: Array, conditioning: Array) -> Array:
        """Draw weights less their mean, one draw in each column."""
        raise NotImplementedError

    @property
    def hessian(self) -> sparse.sparray:
        """The part of the quadratic's Hessian that it keeps, if that is sparse."""
        raise NotImplementedError

    def responses(self, factor: Array, multiple: float, linear: Array) -> Array:
        """Return the weights' mean under a multiple of `hessian`, for each row of linear terms."""
        raise NotImplementedError


def scaled_linear_term(
    linear: Numeric, log_precision: Numeric, conditioning: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return a `Quadratic`'s λ and λ b."""
    precision = pt.exp(log_precision[0] + conditioning[0] @ log_precision[1:])
    return precision, precision * (linear[0] + conditioning[0] @ linear[1:])


def quadratic_about(
    weights: Array,
    conditioning: Array,
    slope: Array,
    cross: Array,
    hessian: Any,
    log_precision: Array,
) -> Quadratic:
    """Return the quadratic with these derivatives at some weights and conditioning parameters.

    `cross` and `log_precision` are the derivatives of the slope and of log λ in those parameters.
    """
    shifts = cross - np.outer(log_precision, slope)
    constant = slope + hessian @ weights - conditioning @ shifts
    log_precision = np.r_[-conditioning @ log_precision, log_precision]
    return Quadratic(hessian, np.vstack([constant, shifts]), log_precision)


@dataclass(frozen=True)
class GaussianNoise:
    """A likelihood whose quadratic is exact. Its conditioning parameters are y − mean and sigma."""

    piece: str
    design: Any
    rho: float

    def _by_site(self, values: Tensor) -> Tensor:
        index, sites = self.design.index, self.design.sites
        if np.array_equal(np.sort(index), np.arange(sites)):
            return values[np.argsort(index)]
        return pt.zeros(sites, dtype="float64")[index].inc(values)

    def terms(self, conditioning: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the precision and the linear term at each site."""
        residual, sigma = conditioning
        precision = self.rho / sigma**2 * np.ones(self.design.rows)
        return self._by_site(precision), self._by_site(precision * residual)

    def information(self, conditioning: list[Array]) -> float:
        """Return the total precision."""
        return float(np.sum(self.rho / conditioning[1] ** 2 * np.ones(self.design.rows)))


def diagonal_of(quadratic: Quadratic) -> Array:
    """Return the Hessian's diagonal, which is all of it where the rows are independent."""
    return np.array(quadratic.hessian.diagonal())


class FittedLikelihood:
    """A `Quadratic` as graphs, which keep the part of its Hessian that `reduce` returns."""

    def __init__(
        self,
        quadratic: Quadratic,
        reduce: Callable[[Quadratic], Array] = diagonal_of,
        wrap: Callable[[Array], Tensor] = pytensor.shared,
    ) -> None:
        self.quadratic, self.reduce = quadratic, reduce
        self._parts = [wrap(array) for array in self._arrays()]

    def _arrays(self) -> list[Array]:
        return [self.reduce(self.quadratic), self.quadratic.linear, self.quadratic.log_precision]

    def update(self, quadratic: Quadratic) -> None:
        """Change what the graphs read."""
        self.quadratic = quadratic
        for part, array in zip(self._parts, self._arrays(), strict=True):
            part.set_value(array)

    def frozen(self) -> FittedLikelihood:
        """Return one whose graphs hold constants."""
        return FittedLikelihood(self.quadratic, self.reduce, pt.constant)

    def terms(self, conditioning: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return λ H, as reduced, and λ b."""
        hessian, linear, log_precision = self._parts
        precision, linear = scaled_linear_term(linear, log_precision, conditioning)
        return precision * hessian, linear

    def information(self, conditioning: list[Array]) -> float:
        """Return the total precision."""
        return self.quadratic.precision(conditioning[0]) * self.quadratic.hessian.diagonal().sum()


@dataclass(frozen=True, eq=False)
class SiteConditional(Conditional):
    """For a solver with a coefficient at each site, whose weights are the values of f there."""

    expansion: Any
    source: Any  # a `GaussianNoise` or a `FittedLikelihood`

    def transform(
        self, z: Tensor, factor: Tensor, hessian: Tensor, linear: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return u and the log Jacobian, under the likelihood `linear` · f − ½ fᵀ `hessian` f."""
        raise NotImplementedError

    def invert(self, u: Tensor, factor: Tensor, hessian: Tensor, linear: Tensor) -> Tensor:
        """Invert `transform`."""
        raise NotImplementedError

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return self.transform(z, factor, *self.source.terms(conditioning))

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        return self.invert(u, factor, *self.source.terms(conditioning))

    def information(self, conditioning: list[Array], columns: Array) -> float:
        return self.source.information(conditioning)

    def update(self, quadratic: Quadratic, centre: Centre) -> None:
        self.source.update(quadratic)

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        return type(self)(self.expansion, self.source.frozen())

    def _stand_ins(self) -> list[Tensor]:
        factor = pt.tensor(dtype="float64", shape=(None,) * len(self.expansion.factor_shape))
        return [pt.dvector(), factor, pt.dvector()]

    @cached_property
    def _draw(self) -> Callable:
        z, factor, conditioning = inputs = self._stand_ins()
        return interpret(inputs, self.unwhiten(z, factor, [conditioning])[:1])

    @cached_property
    def _mean(self) -> Callable:
        linear, factor, precision = inputs = self._stand_ins()
        return interpret(inputs, self.transform(0 * linear, factor, precision, linear)[:1])

    def means(self, factor: Array, precision: Array, linear: Array) -> Array:
        """Return the mean of f under a diagonal Hessian, for each row of linear terms."""
        found = (self._mean(one, factor, precision)[0] for one in linear)
        return np.array([self.expansion.weights(u, factor) for u in found])

    @property
    def hessian(self) -> sparse.sparray:
        return sparse.diags_array(diagonal_of(self.source.quadratic))

    def responses(self, factor: Array, multiple: float, linear: Array) -> Array:
        return self.means(factor, multiple * self.hessian.diagonal(), linear)

    def deviations(self, factor: Array, conditioning: Array) -> Array:
        normals = np.random.default_rng(0).standard_normal((_DEVIATIONS, self.expansion.size))
        mean, *draws = (
            self.expansion.weights(self._draw(z, factor, conditioning)[0], factor)
            for z in (0 * normals[0], *normals)
        )
        return (draws - mean).T
