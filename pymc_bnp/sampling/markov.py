"""The transports of the Markov solver, from one precision and one linear term for each site."""

from collections.abc import Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import undefined_grad

from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.sampling.maps import FittedMap, Map, State, conjugate_map, fitted_map
from pymc_bnp.sampling.quadratic import Quadratic
from pymc_bnp.solvers.markov.innovations import Steer
from pymc_bnp.solvers.markov.solver import MarkovExpansion, SiteDesign


class _SteeredMap(Map):
    def __init__(self, expansion: MarkovExpansion) -> None:
        self.expansion, self.op = expansion, Steer(expansion.outputs())

    def _quadratic(self, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.op(z, factor, *self._quadratic(drivers), 0.0)[:2]

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        return undefined_grad(self.op(u, factor, *self._quadratic(drivers), 1.0)[0])


class FittedMarkovMap(_SteeredMap, FittedMap):
    """The pilot's copy is `mutable`, so that it can refit. It keeps the Hessian's diagonal."""

    factor_ndim = 3

    def __init__(
        self, expansion: MarkovExpansion, quadratic: Quadratic, mutable: bool = True
    ) -> None:
        super().__init__(expansion)
        self.quadratic, wrap = quadratic, pytensor.shared if mutable else pt.constant
        self._parts = [wrap(array) for array in _arrays(quadratic)]

    def update(self, quadratic: Quadratic) -> None:
        self.quadratic = quadratic
        for part, array in zip(self._parts, _arrays(quadratic), strict=True):
            part.set_value(array)

    def final(self, states: Sequence[State]) -> Map:
        return FittedMarkovMap(self.expansion, self.quadratic, mutable=False)

    def weights(self, u: Array, factor: Array) -> Array:
        return self.expansion.weights(u, factor)

    def _quadratic(self, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        diagonal, linear, log_precision = self._parts
        precision = pt.exp(log_precision[0] + drivers[0] @ log_precision[1:])
        return precision * diagonal, precision * (linear[0] + drivers[0] @ linear[1:])


def _arrays(quadratic: Quadratic) -> list[Array]:
    return [np.array(quadratic.hessian.diagonal()), quadratic.linear, quadratic.log_precision]


class ConjugateMarkovMap(_SteeredMap):
    """The exact conditional under Gaussian noise. The drivers are y − mean, and sigma."""

    def __init__(self, expansion: MarkovExpansion, _: str, design: SiteDesign, rho: float) -> None:
        super().__init__(expansion)
        self.design, self.rho = design, rho

    def _quadratic(self, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        (residual, sigma), design = drivers, self.design
        precision = self.rho / sigma**2 * pt.ones(design.rows, dtype="float64")
        at_sites = pt.zeros(design.sites, dtype="float64")[design.index]
        return at_sites.inc(precision), at_sites.inc(precision * residual)


fitted_map.register(MarkovExpansion, FittedMarkovMap)
conjugate_map.register(MarkovExpansion, ConjugateMarkovMap)
