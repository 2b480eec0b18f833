"""The prior on which inputs a function uses."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param
from scipy import stats

from pymc_bnp.common.arrays import Tensor, double
from pymc_bnp.common.numbers import read_count


class SparsityPatternRV(SymbolicRandomVariable):
    """Draws `SparsityPattern` as a count, and then a random subset of that size."""

    name = "sparsity_pattern"
    extended_signature = "[rng],[size],(s)->[rng],(d)"
    _print_name = ("SparsityPattern", "\\operatorname{SparsityPattern}")

    @classmethod
    def rv_op(cls, sizes: Tensor, *, size: Any = None, rng: Any = None) -> Tensor:
        sizes, rng, size = double(sizes), normalize_rng_param(rng), normalize_size_param(size)
        shape = (*(() if rv_size_is_none(size) else size), sizes.type.shape[0] - 1)
        between, count = pt.random.categorical(sizes, size=size, rng=rng, return_next_rng=True)
        next_rng, keys = pt.random.uniform(size=shape, rng=between, return_next_rng=True)
        chosen = pt.specify_shape(keys.argsort(-1) < count[..., None], keys.type.shape)
        return cls([rng, size, sizes], [next_rng, chosen.astype("int64")])(rng, size, sizes)


class SparsityPattern(Discrete):
    """A vector of indicators: first how many are 1, and then which, uniformly.

    `pm.sample` gives it a step method of add, delete and swap moves.

    Parameters
    ----------
    inputs : int
    sizes : vector, optional
        Weights for 0, 1, 2, … indicators being 1. Larger counts are ruled out. By default the
        count is Binomial(inputs, 1 / (inputs + 1)), so about one input is expected.

    References
    ----------
    Jiang and Tokdar (2021), *Variable selection consistency of Gaussian process regression*.

    Examples
    --------
    >>> up_to_three = bnp.SqExp(select=bnp.SparsityPattern.dist(50, sizes=[1, 1, 1, 1]))
    """

    rv_type = SparsityPatternRV
    rv_op = SparsityPatternRV.rv_op

    @classmethod
    def dist(cls, inputs: int, sizes: Any = None, **kwargs: Any) -> Tensor:
        inputs = read_count("inputs", inputs)
        if sizes is None:
            sizes = stats.binom.pmf(np.arange(inputs + 1), inputs, 1 / (inputs + 1))
        sizes = np.asarray(sizes, dtype=float)
        is_valid = sizes.ndim == 1 and (sizes >= 0).all() and 0 < sizes.sum() < np.inf
        if not is_valid or len(sizes) > inputs + 1:
            raise ValueError(f"sizes must be up to {inputs + 1} weights, none of them negative.")
        return super().dist([np.pad(sizes / sizes.sum(), (0, inputs + 1 - len(sizes)))], **kwargs)

    def support_point(rv: Tensor, size: Any, sizes: Tensor) -> Tensor:
        return pt.full_like(rv, pt.arange(rv.shape[-1]) < pt.argmax(sizes > 0))

    def logp(value: Tensor, sizes: Tensor) -> Tensor:
        inputs = sizes.shape[0] - 1
        count = pt.clip(value.sum(-1), 0, inputs).astype("int64")
        ways = pt.gammaln(inputs + 1.0) - pt.gammaln(count + 1.0) - pt.gammaln(inputs - count + 1.0)
        is_binary = pt.all(pt.eq(value, 0) | pt.eq(value, 1), axis=-1)
        return pt.switch(is_binary, pt.log(sizes[count]) - ways, -np.inf)
