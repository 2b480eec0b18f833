"""The prior on the directions along which a function varies."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param
from scipy import linalg

from pymc_bnp.common.arrays import Numeric, Tensor, namespace


class SubspaceRV(SymbolicRandomVariable):
    """Draws `Subspace` as independent standard normal entries."""

    name = "subspace"
    extended_signature = "[rng],[size]->[rng],()"
    _print_name = ("Subspace", "\\operatorname{Subspace}")

    @classmethod
    def rv_op(cls, *, size: Any = None, rng: Any = None) -> Tensor:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        next_rng, frame = pt.random.normal(size=size, rng=rng, return_next_rng=True)
        return cls([rng, size], [next_rng, frame])(rng, size)


class Subspace(Continuous):
    """A standard normal *frame*: a matrix whose columns span a uniformly random subspace.

    So do its leading columns. Only the span has a meaning: see `Subspace.projection`.

    Parameters
    ----------
    inputs, dimension : int
        The frame's shape.

    References
    ----------
    Tokdar, Zhu and Ghosh (2010), *Bayesian density regression with logistic Gaussian process and
    subspace projection*.

    Examples
    --------
    >>> two_directions = bnp.SqExp(select=bnp.Subspace.dist(10, 2))
    """

    rv_type = SubspaceRV
    rv_op = SubspaceRV.rv_op

    @classmethod
    def dist(cls, inputs: int, dimension: int, **kwargs: Any) -> Tensor:
        if not 1 <= dimension <= inputs:
            raise ValueError(f"dimension must be from 1 to {inputs}; got {dimension!r}.")
        return super().dist([], **(kwargs | {"shape": (inputs, dimension)}))

    @staticmethod
    def projection(frame: Numeric, dimension: Numeric = None) -> Numeric:
        """Return the orthogonal projection on the span of a frame's first `dimension` columns."""
        rows = orthonormal_rows(frame, np.inf if dimension is None else dimension)
        return rows.T @ rows

    def support_point(rv: Tensor, size: Tensor) -> Tensor:
        # Every input counts, so none starts where its gradient vanishes.
        return pt.eye(size[-2], size[-1]) + 1

    def logp(value: Tensor) -> Tensor:
        return -(value**2 + np.log(2 * np.pi)) / 2


def orthonormal_rows(frame: Numeric, dimension: Numeric) -> Numeric:
    """Return a row for each column of the frame: a basis of the leading span, and then zeros."""
    xp = namespace(frame, dimension)
    algebra, is_used = pt.linalg if xp is pt else linalg, xp.arange(frame.shape[1]) < dimension
    used = is_used * frame
    root = algebra.cholesky(used.T @ used + xp.diag(1.0 - is_used), lower=True)
    return algebra.solve_triangular(root, used.T, lower=True)
