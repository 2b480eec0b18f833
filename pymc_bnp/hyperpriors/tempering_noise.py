"""The prior on a noise level under which the ordinary posterior of f is a tempered one."""

from typing import Any

from pymc_bnp.common.arrays import Tensor
from pymc_bnp.common.numbers import read_count, read_number
from pymc_bnp.hyperpriors.gamma_bandwidth import GammaBandwidth, GammaBandwidthRV


class TemperingNoise(GammaBandwidth):
    """The law of sigma when (sigma / scale)² ~ Gamma((1 - rho) · n / 2 + 1, rate rho).

    As the `sigma` of an untempered `Regression`, it gives f the posterior that the power `rho`
    gives under (sigma / scale)² ~ Exponential(1). Its sigma estimates the noise's over √rho.

    Parameters
    ----------
    n : int
        The number of fitted rows.
    rho : float in (0, 1]
    scale : float, default 1
        A likely size of the noise, in the units of the response.

    Examples
    --------
    >>> with pm.Model():
    ...     sigma = bnp.TemperingNoise.dist(len(y), rho=0.5, scale=y.std())
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y, sigma=sigma)
    """

    rv_type = GammaBandwidthRV
    rv_op = GammaBandwidthRV.rv_op

    @classmethod
    def dist(cls, n: int, rho: float, scale: float = 1.0, **kwargs: Any) -> Tensor:  # type: ignore[override]
        if read_number("rho", rho) > 1:
            raise ValueError(f"rho must be a number in (0, 1]; got {rho!r}.")
        shape = (1 - rho) * read_count("n", n) / 2 + 1
        return super().dist(2, shape, rho / read_number("scale", scale) ** 2, **kwargs)
