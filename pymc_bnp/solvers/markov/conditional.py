"""The Markov solver's conditional: a backward information filter."""

from functools import cached_property

from pytensor.gradient import undefined_grad

from pymc_bnp.common.arrays import Tensor
from pymc_bnp.solvers.conditional import SiteConditional
from pymc_bnp.solvers.markov.innovations import MarkovTransform


class MarkovConditional(SiteConditional):
    """It takes one precision and one linear term for each site."""

    @cached_property
    def _op(self) -> MarkovTransform:
        return MarkovTransform(self.expansion.outputs())

    def transform(
        self, z: Tensor, factor: Tensor, hessian: Tensor, linear: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self._op(z, factor, hessian, linear, 0.0)[:2]

    def invert(self, u: Tensor, factor: Tensor, hessian: Tensor, linear: Tensor) -> Tensor:
        return undefined_grad(self._op(u, factor, hessian, linear, 1.0)[0])
