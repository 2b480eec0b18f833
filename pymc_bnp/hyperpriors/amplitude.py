"""The default prior on a standard deviation."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pymc.pytensorf import floatX, normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from pymc_bnp.common.arrays import Numeric, Tensor, double


class AmplitudeRV(SymbolicRandomVariable):
    """Draws `Amplitude` by the inverse of its CDF."""

    name = "amplitude"
    extended_signature = "[rng],[size],(),()->[rng],()"
    _print_name = ("Amplitude", "\\operatorname{Amplitude}")

    @classmethod
    def rv_op(cls, width: Tensor, floor: Tensor, *, size: Any = None, rng: Any = None) -> Tensor:
        width, floor = double(width), double(floor)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        next_rng, probability = pt.random.uniform(size=size, rng=rng, return_next_rng=True)
        draws = floor + width * pt.tan(np.pi / 2 * probability)
        return cls([rng, size, width, floor], [next_rng, floatX(draws)])(rng, size, width, floor)


class Amplitude(Continuous):
    """`floor` plus a half-Cauchy variable of scale `width`.

    The tail lets data in any units overrule the width. The floor keeps noise-free data from
    driving a noise sd down into rounding error.
    """

    rv_type = AmplitudeRV
    rv_op = AmplitudeRV.rv_op

    @classmethod
    def dist(cls, width: Numeric, floor: float = 0.0, **kwargs: Any) -> Tensor:
        return super().dist([width, floor], **kwargs)

    def support_point(rv: Tensor, size: Any, width: Tensor, floor: Tensor) -> Tensor:
        return pt.full_like(rv, floor + width)

    def logp(value: Tensor, width: Tensor, floor: Tensor) -> Tensor:
        density = pt.log(2 / (np.pi * width)) - pt.log1p(((value - floor) / width) ** 2)
        return pt.switch(value >= floor, density, -np.inf)


class _LogAboveFloor(Transform):
    name = "log"
    ndim_supp = 0

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(value - inputs[-1]).astype(value.dtype)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return inputs[-1] + pt.exp(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value


_default_transform.register(AmplitudeRV, lambda op, rv: _LogAboveFloor())
