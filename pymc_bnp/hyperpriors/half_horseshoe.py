"""The prior on one input's bandwidth that lets the path freeze along it."""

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

# exp(z) E₁(z) is a series up to this z, and a Gauss–Laguerre sum beyond. Both are within 1e-10.
_SWITCH = 3.0
_ORDERS = np.arange(1.0, 25)
_SERIES = (-1) ** (_ORDERS + 1) / (_ORDERS * np.cumprod(_ORDERS))
_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(24)


class HalfHorseshoeRV(SymbolicRandomVariable):
    """Draws `HalfHorseshoe` as a product of a Cauchy and a normal variable."""

    name = "half_horseshoe"
    extended_signature = "[rng],[size],()->[rng],()"
    _print_name = ("HalfHorseshoe", "\\operatorname{HalfHorseshoe}")

    @classmethod
    def rv_op(cls, tau: Tensor, *, size: Any = None, rng: Any = None) -> Tensor:
        tau, rng, size = double(tau), normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(tau, ndims_params=cls.ndims_params)
        between, cauchy = pt.random.cauchy(size=size, rng=rng, return_next_rng=True)
        next_rng, normal = pt.random.normal(size=size, rng=between, return_next_rng=True)
        return cls([rng, size, tau], [next_rng, floatX(tau * pt.abs(cauchy * normal))])(
            rng, size, tau
        )


class HalfHorseshoe(PositiveContinuous):
    """The law of tau · abs(Cauchy · Normal), for a bandwidth (an *inverse* lengthscale).

    Its pole at 0 freezes an input, and its tail leaves another as rough as the data ask.

    Parameters
    ----------
    tau : float, default 1
    n, inputs : int, optional
        In place of `tau`, the numbers of rows and of inputs, for the theory's 1 / (n · inputs²).

    References
    ----------
    Castillo and Randrianarisoa (2025), *Deep horseshoe Gaussian processes*.

    Examples
    --------
    >>> sparse = bnp.SqExp(select=bnp.HalfHorseshoe.dist(n=200, inputs=50))
    """

    rv_type = HalfHorseshoeRV
    rv_op = HalfHorseshoeRV.rv_op

    @classmethod
    def dist(
        cls, tau: Numeric = None, *, n: int | None = None, inputs: int | None = None, **kwargs: Any
    ) -> Tensor:
        if n is None and inputs is None:
            return super().dist([1.0 if tau is None else tau], **kwargs)
        if tau is not None or not (n and inputs):
            raise ValueError("Give HalfHorseshoe either tau, or both n and inputs.")
        return super().dist([1 / (n * inputs**2)], **kwargs)

    def support_point(rv: Tensor, size: Any, tau: Tensor) -> Tensor:
        return pt.full_like(rv, tau)

    def logp(value: Tensor, tau: Tensor) -> Tensor:
        log_z = 2 * (pt.log(value) - pt.log(tau)) - np.log(2)
        density = np.log(2 / np.pi**3) / 2 - pt.log(tau) + _log_scaled_integral(log_z)
        return if_positive(pt.switch(value > 0, density, -np.inf), tau=tau)


def _log_scaled_integral(log_z: Tensor) -> Tensor:
    """Return log(exp(z) E₁(z)). Each branch sees a safe argument, so that gradients are finite."""
    is_small = log_z < np.log(_SWITCH)
    low, high = pt.switch(is_small, log_z, 0.0), pt.switch(is_small, np.log(_SWITCH), log_z)
    series = (pt.exp(low[..., None] * _ORDERS) * _SERIES).sum(-1) - np.euler_gamma - low
    quadrature = (_WEIGHTS / (1 + pt.exp(-high)[..., None] * _NODES)).sum(-1)
    return pt.switch(is_small, pt.exp(low) + pt.log(series), pt.log(quadrature) - high)
