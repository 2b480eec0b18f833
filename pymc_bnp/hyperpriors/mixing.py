"""The random variances that turn normal coefficients into Student t ones."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.pytensorf import floatX, normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from pymc_bnp.common.arrays import Tensor, double


class MixingRV(SymbolicRandomVariable):
    """Draws `Mixing` as the reciprocal of a Gamma variable."""

    name = "mixing"
    extended_signature = "[rng],[size],()->[rng],()"
    _print_name = ("Mixing", "\\operatorname{Mixing}")

    @classmethod
    def rv_op(cls, nu: Tensor, *, size: Any = None, rng: Any = None) -> Tensor:
        nu, rng, size = double(nu), normalize_rng_param(rng), normalize_size_param(size)
        next_rng, gamma = pt.random.gamma(
            nu / 2, scale=1.0, size=size, rng=rng, return_next_rng=True
        )
        return cls([rng, size, nu], [next_rng, floatX(nu / 2 / gamma)])(rng, size, nu)


class Mixing(PositiveContinuous):
    """InverseGamma(nu / 2, nu / 2), as a type of its own so that its step method can claim it."""

    rv_type = MixingRV
    rv_op = MixingRV.rv_op

    @classmethod
    def dist(cls, nu: float, **kwargs: Any) -> Tensor:
        return super().dist([nu], **kwargs)

    def support_point(rv: Tensor, size: Any, nu: Tensor) -> Tensor:
        return pt.ones_like(rv)

    def logp(value: Tensor, nu: Tensor) -> Tensor:
        shape = nu / 2
        density = shape * (pt.log(shape) - 1 / value) - (shape + 1) * pt.log(value)
        return pt.switch(value > 0, density - pt.gammaln(shape), -np.inf)
