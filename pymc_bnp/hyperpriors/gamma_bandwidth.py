"""The prior on an inverse lengthscale that makes a smooth kernel adapt to any smoothness."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import floatX, normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from pymc_bnp.common.arrays import Numeric, Tensor, double
from pymc_bnp.hyperpriors.checks import if_positive


class GammaBandwidthRV(SymbolicRandomVariable):
    """Draws `GammaBandwidth` as a root of a Gamma variable."""

    name = "gamma_bandwidth"
    extended_signature = "[rng],[size],(),(),()->[rng],()"
    _print_name = ("GammaBandwidth", "\\operatorname{GammaBandwidth}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        d, alpha, beta = (double(parameter).copy() for parameter in parameters)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(d, alpha, beta, ndims_params=cls.ndims_params)
        next_rng, power = pt.random.gamma(
            alpha, scale=1.0, size=size, rng=rng, return_next_rng=True
        )
        op = cls([rng, size, d, alpha, beta], [next_rng, floatX((power / beta) ** (1 / d))])
        return op(rng, size, *map(double, parameters))


class GammaBandwidth(PositiveContinuous):
    """The law of a bandwidth A, an *inverse* lengthscale, when A**d ~ Gamma(alpha, beta).

    Parameters
    ----------
    d : int, default 1
        The number of inputs.
    alpha, beta : float, optional
        The Gamma's shape and rate. The defaults, min(2, 4/d) and 2 · 10**-d, suit inputs scaled
        to the unit cube. The density starts to fall steeply near A = 10 for every d. It vanishes
        at 0, where f is all but a constant and forms a funnel with any intercept.
    """

    rv_type = GammaBandwidthRV
    rv_op = GammaBandwidthRV.rv_op

    @classmethod
    def dist(
        cls, d: Numeric = 1, alpha: Numeric = None, beta: Numeric = None, **kwargs: Any
    ) -> Tensor:
        d = double(d)
        alpha = pt.minimum(2.0, 4 / d) if alpha is None else alpha
        beta = 2 * 10.0**-d if beta is None else beta
        return super().dist([d, alpha, beta], **kwargs)

    def support_point(rv: Tensor, size: Any, d: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        mean = pt.exp(pt.gammaln(alpha + 1 / d) - pt.gammaln(alpha) - pt.log(beta) / d)
        return mean if rv_size_is_none(size) else pt.full(size, mean)

    def logp(value: Tensor, d: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        constant = pt.log(d) + alpha * pt.log(beta) - pt.gammaln(alpha)
        density = constant + (d * alpha - 1) * pt.log(value) - beta * value**d
        return if_positive(pt.switch(value > 0, density, -np.inf), d=d, alpha=alpha, beta=beta)

    def logcdf(value: Tensor, d: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        below = pt.gammainc(alpha, beta * pt.maximum(value, 0) ** d)
        return if_positive(pt.log(below), d=d, alpha=alpha, beta=beta)
