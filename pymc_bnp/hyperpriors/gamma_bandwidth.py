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

_TINY = 1e-30  # below which exp(-x) is 1, in a Gamma's density


class GammaBandwidthRV(SymbolicRandomVariable):
    """Draws `GammaBandwidth` as a root of a Gamma variable, from d, its shape and its log rate."""

    name = "gamma_bandwidth"
    extended_signature = "[rng],[size],(),(),()->[rng],()"
    _print_name = ("GammaBandwidth", "\\operatorname{GammaBandwidth}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        d, alpha, log_beta = (double(parameter).copy() for parameter in parameters)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(d, alpha, log_beta, ndims_params=cls.ndims_params)
        next_rng, power = pt.random.gamma(
            alpha, scale=1.0, size=size, rng=rng, return_next_rng=True
        )
        # A Gamma of small shape underflows. Given that it is tiny, it is a power of a uniform.
        next_rng, uniform = pt.random.uniform(size=size, rng=next_rng, return_next_rng=True)
        log_power = pt.switch(power > _TINY, pt.log(power), np.log(_TINY) + pt.log(uniform) / alpha)
        draws = floatX(pt.exp((log_power - log_beta) / d))
        op = cls([rng, size, d, alpha, log_beta], [next_rng, draws])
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
    log_beta : float, optional
        In place of `beta`, for a rate too small for a float, as from about 300 inputs.

    References
    ----------
    van der Vaart and van Zanten (2009), *Adaptive Bayesian estimation using a Gaussian random field
    with inverse Gamma bandwidth*.

    Examples
    --------
    >>> shared = bnp.SqExp(bandwidth=bnp.GammaBandwidth.dist(2))  # one for both inputs
    """

    rv_type = GammaBandwidthRV
    rv_op = GammaBandwidthRV.rv_op

    @classmethod
    def dist(
        cls,
        d: Numeric = 1,
        alpha: Numeric = None,
        beta: Numeric = None,
        *,
        log_beta: Numeric = None,
        **kwargs: Any,
    ) -> Tensor:
        if beta is not None and log_beta is not None:
            raise ValueError("Give beta or log_beta, not both.")
        d = double(d)
        alpha = pt.minimum(2.0, 4 / d) if alpha is None else alpha
        if log_beta is None:
            log_beta = np.log(2) - np.log(10) * d if beta is None else pt.log(double(beta))
        return super().dist([d, alpha, double(log_beta)], **kwargs)

    def support_point(rv: Tensor, size: Any, d: Tensor, alpha: Tensor, log_beta: Tensor) -> Tensor:
        mean = pt.exp(pt.gammaln(alpha + 1 / d) - pt.gammaln(alpha) - log_beta / d)
        return mean if rv_size_is_none(size) else pt.full(size, mean)

    def logp(value: Tensor, d: Tensor, alpha: Tensor, log_beta: Tensor) -> Tensor:
        log_power = log_beta + d * pt.log(value)
        density = pt.log(d / value) + alpha * log_power - pt.exp(log_power) - pt.gammaln(alpha)
        return _checked(pt.switch(value > 0, density, -np.inf), d, alpha, log_beta)

    def logcdf(value: Tensor, d: Tensor, alpha: Tensor, log_beta: Tensor) -> Tensor:
        log_power = log_beta + d * pt.log(pt.maximum(value, 0))
        usual = pt.log(pt.gammainc(alpha, pt.exp(log_power.clip(np.log(_TINY), -np.log(_TINY)))))
        tiny = alpha * log_power - pt.gammaln(alpha + 1)
        return _checked(pt.switch(log_power > np.log(_TINY), usual, tiny), d, alpha, log_beta)


def _checked(result: Tensor, d: Tensor, alpha: Tensor, log_beta: Tensor) -> Tensor:
    return if_positive(result, d=d, alpha=alpha, beta=log_beta > -np.inf)
