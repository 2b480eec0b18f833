"""The conditionals of a basis's coefficients, whose factor is a vector of log weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.basis.functionals import DiagonalDesign
from pymc_bnp.solvers.basis.transform import BasisTransform
from pymc_bnp.solvers.conditional import Centre, Conditional, State, scaled_linear_term
from pymc_bnp.solvers.quadratic import Quadratic, Split

# The data's precision on a feature, over the prior's, from which the dense part of the transport
# takes it. Past `_LARGE_HEAD` features it takes the most coupled, and any that the data dominate.
INFORMED, _DOMINATED, _COUPLED, _LARGE_HEAD = 0.3, 10.0, 0.02, 200
_ROUNDING = 1e-10  # in a correlation between features


def most_coupled(information: Array, squares: Any, labels: Array, count: int) -> Array:
    """Choose `count` features with each label, and any others that a diagonal map cannot serve.

    `squares` are those of the features' correlations in the Hessian.
    """
    # What a diagonal map would leave in each feature's row of the precision.
    shares = information / (1 + information)
    left = shares * (squares @ shares - shares)
    ranks = pd.Series(left).groupby(labels).rank(ascending=False, method="min").to_numpy()
    return (ranks <= count) | ((information >= _DOMINATED) & (left > _COUPLED))


class BasisConditional(Conditional):
    """Its precision is dense on the features that the data inform, and diagonal on the rest."""

    def __init__(self, quadratic: Quadratic, split: Split | None = None) -> None:
        self.quadratic = quadratic
        self.op = BasisTransform(Held(partial(Split, *(split or quadratic.whole()))))

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return self.op(z, factor, *conditioning)[:2]

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        return self.op.inverse(u, factor, *conditioning)

    def update(self, quadratic: Quadratic, centre: Centre) -> None:
        self.quadratic = quadratic
        self.op.held.rebuild(quadratic.whole)

    def reach(self, states: Sequence[State]) -> Array:
        """Return the most that the data's precision on each feature is, over the prior's."""
        return np.nan_to_num([self.quadratic.information(*at) for at in states]).max(axis=0)

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        information = self.reach([mode, *states()])
        head = np.flatnonzero(information >= min(INFORMED, information.max()))
        if len(head) > _LARGE_HEAD:
            head = np.flatnonzero(self._large_head(information, mode))
        head = self.quadratic.coupled(head)
        return BasisConditional(self.quadratic, self.quadratic.restricted(head, *mode))

    def _most_coupled(self, information: Array, count: int) -> Array:
        squares, labels = self.quadratic.correlations**2, np.zeros(len(information), int)
        return most_coupled(information, squares, labels, count)

    def _large_head(self, information: Array, mode: State) -> Array:
        return self._most_coupled(information, _LARGE_HEAD)

    def information(self, conditioning: list[Array], columns: Array) -> float:
        # The finest features count: a blur or a derivative changes how much the data see of them.
        diagonal = self.quadratic.diagonal[columns]
        finest = diagonal[-max(len(diagonal) // 10, 1) :]
        return self.quadratic.precision(conditioning[0]) * float(finest.mean())

    def deviations(self, factor: Array, conditioning: Array) -> Array:
        return self.quadratic.deviations(factor, conditioning)

    def likelihood(
        self, conditioning: list[Tensor]
    ) -> tuple[sparse.csr_array, tuple[Tensor, Tensor]]:
        quadratic = self.quadratic
        is_kept = sparse.issparse(quadratic.hessian) or quadratic.correlations > _ROUNDING
        hessian = sparse.csr_array(quadratic.hessian * is_kept)
        return hessian, scaled_linear_term(quadratic.linear, quadratic.log_precision, conditioning)


class DiagonalConditional(Conditional):
    """Each weight is observed alone, with Gaussian noise. It is given y − mean and sigma."""

    def __init__(self, design: DiagonalDesign, rho: float) -> None:
        self.design, self.rho = design, rho

    def likelihood(
        self, conditioning: list[Tensor]
    ) -> tuple[sparse.csr_array, tuple[Tensor, Tensor]]:
        (residual, sigma), design = conditioning, self.design
        gains, precision = design.adjoint(np.ones(design.rows)), self.rho / sigma**2
        observed = pt.zeros(design.size, dtype="float64")[design.index].set(residual)
        return sparse.diags_array(gains**2, format="csr"), (precision, precision * gains * observed)

    def _moments(self, factor: Tensor, conditioning: list[Tensor]) -> tuple[Tensor, Tensor]:
        hessian, (multiple, linear) = self.likelihood(conditioning)
        precision = 1 + multiple * hessian.diagonal() * pt.exp(2 * factor)
        return linear * pt.exp(factor) / precision, pt.sqrt(precision)

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        mean, root = self._moments(factor, conditioning)
        return mean + z / root, -pt.log(root).sum()

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        mean, root = self._moments(factor, conditioning)
        return (u - mean) * root
