"""The transports of the Markov solver, from one precision and one linear term for each site."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.gradient import undefined_grad

from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.sampling.maps import ArrayMap, Map, State, conjugate_map, fitted_map
from pymc_bnp.sampling.quadratic import Quadratic
from pymc_bnp.solvers.markov.innovations import Steer
from pymc_bnp.solvers.markov.solver import MarkovExpansion
from pymc_bnp.solvers.sites import SiteDesign


class _SteeredMap(Map):
    def __init__(self, expansion: MarkovExpansion) -> None:
        self.expansion, self.op = expansion, Steer(expansion.outputs())

    def _quadratic(self, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.op(z, factor, *self._quadratic(drivers), 0.0)[:2]

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        return undefined_grad(self.op(u, factor, *self._quadratic(drivers), 1.0)[0])


class FittedMarkovMap(ArrayMap, _SteeredMap):
    factor_ndim = 3

    def __init__(
        self, expansion: MarkovExpansion, quadratic: Quadratic, mutable: bool = True
    ) -> None:
        super().__init__(expansion)
        self._hold(quadratic, mutable)

    def final(self, states: Sequence[State]) -> Map:
        return FittedMarkovMap(self.expansion, self.quadratic, mutable=False)

    def weights(self, u: Array, factor: Array) -> Array:
        return self.expansion.weights(u, factor)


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
