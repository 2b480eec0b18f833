"""The prior on a diffusion time that makes the heat kernel adapt to any smoothness."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import Interval, _default_transform
from pymc.pytensorf import floatX, normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from pymc_bnp.common.arrays import Numeric, Tensor, double
from pymc_bnp.hyperpriors.checks import if_positive

# Cells in log(1/T), finest near T = 1, where the paper's prior has all its mass.
_EDGES = 60 * np.linspace(0, 1, 4001) ** 2
_CENTRES = (_EDGES[1:] + _EDGES[:-1]) / 2
_USUAL_DEPTH = np.log(60)  # the likeliest log(1/T) by default


def _default_c(d: Numeric) -> Numeric:
    return 16.0**-d / 4


def c_on_patch(d: int, occupied: float) -> float:
    """Return the c that makes the likeliest lengthscale `occupied` times the default's.

    A smaller `scale` would do so too, but would rule out paths that are smooth across the patch.
    """

    def slope(depth: float) -> float:  # of what c multiplies in `_log_density`
        return (np.exp(depth) * depth) ** (d / 2) * (1 + d / 2 * (1 + depth))

    return _default_c(d) * (slope(_USUAL_DEPTH) / slope(_USUAL_DEPTH - 2 * np.log(occupied)))


def _log_density(depth: Tensor, d: Tensor, a: Tensor, c: Tensor) -> Tensor:
    """Of log(1/T), up to a constant."""
    return (a - 1) * depth - c * pt.exp(d / 2 * depth) * depth ** (1 + d / 2)


def _log_masses(*shape: Tensor) -> Tensor:
    return _log_density(double(_CENTRES), *shape) + np.log(np.diff(_EDGES))


def _cumulative(*shape: Tensor) -> Tensor:
    """P(log(1/T) < each edge)."""
    return pt.concatenate([np.zeros(1), pt.special.softmax(_log_masses(*shape), axis=0).cumsum()])


def _quantile(probability: Tensor, d: Tensor, a: Tensor, c: Tensor, scale: Tensor) -> Tensor:
    return scale * pt.exp(-pt.interp(1 - probability, _cumulative(d, a, c), _EDGES))


class HeatTimeRV(SymbolicRandomVariable):
    """Draws `HeatTime` by the inverse of its tabulated CDF."""

    name = "heat_time"
    extended_signature = "[rng],[size],(),(),(),()->[rng],()"
    _print_name = ("HeatTime", "\\operatorname{HeatTime}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        own = [pt.dscalar() for _ in parameters]
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        next_rng, probability = pt.random.uniform(size=size, rng=rng, return_next_rng=True)
        op = cls([rng, size, *own], [next_rng, floatX(_quantile(probability, *own))])
        return op(rng, size, *(double(parameter).squeeze() for parameter in parameters))


class HeatTime(Continuous):
    """The law of a diffusion time, scale · T.

    On (0, 1], p(T) ∝ T**-a · exp(-c · T**(-d/2) · log(1/T)**(1 + d/2)).

    Parameters
    ----------
    d : int, default 1
        The manifold's dimension.
    a : float, default 2
        The theory needs it above 1.
    c : float, optional
        The default, 16**-d / 4, makes log T likeliest near T = 1/60. Castillo, Kerkyacharian and
        Picard (2014) have 1, which all but rules out T < 0.15.
    scale : float, default 1
        The longest time. `Heat` takes about (diameter / π)².

    References
    ----------
    Castillo, Kerkyacharian and Picard (2014), *Thomas Bayes' walk on manifolds*.

    Examples
    --------
    >>> published = bnp.Heat(time=bnp.HeatTime.dist(d=2, c=1), domain=bnp.Sphere())
    """

    rv_type = HeatTimeRV
    rv_op = HeatTimeRV.rv_op

    @classmethod
    def dist(
        cls, d: Numeric = 1, a: Numeric = 2, c: Numeric = None, scale: Numeric = 1, **kwargs: Any
    ) -> Tensor:
        parameters = [*map(double, (d, a, _default_c(double(d)) if c is None else c, scale))]
        if any(parameter.ndim for parameter in parameters):
            raise ValueError("d, a, c and scale must each be a single value.")
        return super().dist(parameters, **kwargs)

    def support_point(rv: Tensor, size: Any, *parameters: Tensor) -> Tensor:
        median = _quantile(double(0.5), *parameters)
        return median if rv_size_is_none(size) else pt.full(size, median)

    def logp(value: Tensor, d: Tensor, a: Tensor, c: Tensor, scale: Tensor) -> Tensor:
        density = _log_density(pt.log(scale / value), d, a, c) - pt.log(value)
        density -= pt.logsumexp(_log_masses(d, a, c))
        density = pt.switch((value > 0) & (value <= scale), density, -np.inf)
        return if_positive(density, d=d, c=c, scale=scale)

    def logcdf(value: Tensor, d: Tensor, a: Tensor, c: Tensor, scale: Tensor) -> Tensor:
        depth = pt.log(scale / pt.maximum(value, 1e-300))
        above = pt.interp(depth, _EDGES, _cumulative(d, a, c))
        return if_positive(pt.log1p(-pt.minimum(above, 1)), d=d, c=c, scale=scale)


_default_transform.register(
    HeatTimeRV, lambda op, rv: Interval(bounds_fn=lambda *inputs: (0, inputs[-1]))
)
