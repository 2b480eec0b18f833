"""The sampler's conditional, whose messages are fitted over the hyperparameters' posterior."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import undefined_grad
from scipy.stats import norm, qmc

from pymc_bnp.bridge.linking import Held
from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.conditional import Conditional, State
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.sparse.elimination import Rows
from pymc_bnp.solvers.sparse.posterior import Posterior
from pymc_bnp.solvers.sparse.prior import PriorWeights, SparsePrior
from pymc_bnp.solvers.sparse.readout import NodeValues
from pymc_bnp.solvers.sparse.sweeps import Messages, add_by_set, conditional_sds
from pymc_bnp.solvers.sparse.transform import (
    Polynomial,
    Slopes,
    SparseTransform,
    features_at,
    messages_at,
    straightened,
)

_SPREAD = 1.3  # of the points that the polynomials are fitted at, in posterior standard deviations
_MOST_CROSSED = 6  # directions whose products are features
_WEAK = 1e-3  # a message's precision, as a share of the prior's, below which it hardly matters


@dataclass(frozen=True, eq=False)
class SparseTransport(Conditional):
    """It holds what `SparseTransform` reads."""

    prior: SparsePrior
    messages: Messages
    polynomial: Polynomial
    slopes: Slopes

    @classmethod
    def fit(
        cls,
        first: Posterior,
        quadratic: Quadratic,
        factor_at: Callable[[Array], Array],
        root: Array,
        mode: State,
    ) -> SparseTransport:
        """Match the exact means, and the eliminated precisions, at points about the mode.

        `root` is one of the conditioning parameters' posterior covariance.
        """
        prior, curvature = first.prior, first.curvature
        cross = first.cross.values.astype(np.float32)
        messages = Messages(first.cross.starts, first.cross.columns, cross, first.diagonal)
        matrix = first.cross._replace(values=cross.astype(float)).matrix

        def slopes_of(own: Posterior, mean: Array) -> Array:
            """The parts of a linear term that hold a mean against the prior and the message."""
            return np.array([own.q * own.innovations(mean), first.diagonal * mean + matrix @ mean])

        ends = [(own.start, own.stop) for own in prior.columns]
        grids = np.c_[prior.scales, ends].copy()
        others = _on_ridge(prior, grids, factor_at, root, mode)
        start = first.mean(first.multiple * (np.r_[1, mode[1]] @ quadratic.linear))
        points, strengths, linear, floor = [], [], [], _WEAK * first.q
        for factor, conditioning in [mode, *others]:
            own = Posterior(prior, factor, curvature, quadratic.precision(conditioning))
            mean = own.mean(own.multiple * (np.r_[1, conditioning] @ quadratic.linear), start)
            if np.isfinite(mean.sum()):
                ratios = (own.diagonal + floor) / (first.diagonal + floor)
                points.append(straightened(grids, np.r_[factor, conditioning], own.sd))
                strengths.append(np.log(np.r_[ratios, own.level_sd]))
                linear.append(slopes_of(own, mean))

        steps = np.array(points) - points[0]
        polynomial = _polynomial(points[0], steps, quadratic.log_precision[1:], grids)
        features = np.array([features_at(polynomial, one) for one in points])
        first_order = features[:, : 1 + len(polynomial.whitener)]
        by_strength = np.linalg.pinv(first_order) @ np.array(strengths)
        moving = np.flatnonzero(np.abs(quadratic.linear[1:]).sum(axis=1))
        moves = (first.mean(first.multiple * quadratic.linear[1 + k]) for k in moving)
        shifts = np.reshape([slopes_of(first, one).sum(axis=0) for one in moves], (-1, prior.size))
        moving += prior.factor_size
        of_prior, of_data = np.transpose(linear, (1, 0, 2))
        wanted = of_prior * np.exp(-first_order @ by_strength[:, : prior.size]) + of_data
        by_feature = np.linalg.pinv(features) @ (wanted - steps[:, moving] @ shifts)
        tables = (one.astype(np.float32, order="C") for one in (by_strength, by_feature, shifts))
        return cls(prior, messages, polynomial, Slopes(next(tables), next(tables), moving, *tables))

    @cached_property
    def _op(self) -> SparseTransform:
        return SparseTransform(self.prior, Held(self._arrays))

    def _arrays(self) -> tuple[Array, ...]:
        return *self.prior.held.arrays, *self.messages, *self.polynomial, *self.slopes

    def _given(self, factor: Tensor, conditioning: list[Tensor]) -> tuple[Tensor, Tensor]:
        return PriorWeights(self.prior)(factor), pt.concatenate([factor, conditioning[0]])

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        u, log_det = self._op(z, *self._given(factor, conditioning))[:2]
        return u, log_det

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        z = _Inverse(self)(u, *self._given(factor, conditioning))
        return undefined_grad(pt.specify_shape(z, self.prior.size))


def _polynomial(centre: Array, steps: Array, log_precision: Array, grids: Array) -> Polynomial:
    """Whiten the factor and the log precision, in the directions in which the steps move them."""
    size = len(centre) - len(log_precision)
    read = np.vstack([np.eye(size, len(centre)), np.r_[np.zeros(size), log_precision]])
    _, sizes, axes = np.linalg.svd(steps @ read.T / np.sqrt(len(steps)), full_matrices=False)
    varies = sizes > 1e-6
    left, right = np.triu_indices(1 + varies.sum())
    is_kept = (left == 0) | (left == right) | (right <= _MOST_CROSSED)
    whitener = _SPREAD * (axes[varies] / sizes[varies, None]) @ read
    return Polynomial(centre, whitener, left[is_kept], right[is_kept], grids)


def _on_ridge(
    prior: SparsePrior, grids: Array, factor_at: Callable[[Array], Array], root: Array, mode: State
) -> Iterator[State]:
    """Yield opposite points about the mode, with their scales moved back onto the curved ridge."""

    def straight(factor: Array) -> Array:
        return straightened(grids, factor, conditional_sds(prior.nodes, prior.weights(factor)))

    middle = straight(mode[0])
    for step in _steps(root):
        pair = [(factor_at(one), one) for one in (mode[1] + step, mode[1] - step)]
        bend = np.mean([straight(factor) for factor, _ in pair], axis=0) - middle
        yield from ((factor - bend, one) for factor, one in pair)


def _steps(root: Array) -> Array:
    """Return steps that, with their opposites, spread evenly over a normal with this root."""
    if not (size := root.shape[1]):
        return np.zeros((0, len(root)))
    crossed = min(size, _MOST_CROSSED)
    count = size + crossed * (crossed + 1) // 2 + 2
    normals = norm.ppf(qmc.Halton(size, rng=0).random(count).clip(0.02, 0.98))
    left, _, right = np.linalg.svd(normals, full_matrices=False)
    return _SPREAD * np.sqrt(count) * left @ right @ root.T


class _Inverse(Stepped):
    """z from `(u, weights, point)`."""

    ranks = (1,)

    def __init__(self, transport: SparseTransport) -> None:
        self.transport = transport

    def forward(self, *inputs: Array) -> list[Array]:
        (u, weights, point), own = inputs, self.transport
        prior, messages, sd = own.prior, own.messages, conditional_sds(own.prior.nodes, weights)
        given = own.polynomial, own.slopes, point, sd, messages.diagonal
        linear, gain, left, level_sd = messages_at(*given)
        w = NodeValues(prior).run(u, weights)[0]
        regressed = prior.matrix(weights) @ add_by_set(
            prior.sets, w, level_sd * u[prior.sets.levels]
        )
        slopes = linear - Rows(*messages[:3]).matrix @ w - messages.diagonal * regressed
        return [((w - regressed) / sd - gain * slopes) / left]
