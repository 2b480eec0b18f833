"""Regression under the variational posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Marginal, Observations, Target
from pymc_bnp.solvers.conditioning import conditional_draw
from pymc_bnp.solvers.inducing.bound import TitsiasBound, Whitening
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.vecchia.ordering import nearby_order

# What the inducing variables leave open is drawn jointly for this many points, or else in tiles.
_WHOLE, _TILE = 2_000, 128


def tiles_of(target: Target, terms: Callable[[], Terms]) -> list[Array]:
    """Return the groups of points within which a path's remainder is drawn jointly."""
    if not target.joint or len(target.points) <= _WHOLE:
        return [np.arange(len(target.points))]
    order = nearby_order(terms().coordinates(target.points))
    return np.array_split(order, len(order) // _TILE)


@dataclass(frozen=True, eq=False)
class InducingMarginal(Marginal):
    """The inducing variables are `mixing`ᵀ times the radial terms at `anchors`, or those values."""

    anchors: Array
    mixing: Array | None

    @property
    def size(self) -> int:
        """The number of inducing variables."""
        return len(self.anchors) if self.mixing is None else self.mixing.shape[1]

    @property
    def inducing_count(self) -> int:
        return self.size

    @cached_property
    def _memos(self) -> tuple[Memo, Memo, Memo]:
        return Memo(2), Memo(), Memo()

    def _fit(self, terms: Terms, data: Observations) -> tuple[TitsiasBound, Whitening, Array]:
        op = self._memos[0].get(
            (data,), lambda: TitsiasBound(self.anchors, self.mixing, terms, data)
        )
        kernel = terms.kernel(data.points)

        def fit() -> tuple[TitsiasBound, Whitening, Array]:
            whitening = Whitening(kernel, op.anchors, self.mixing)
            return op, whitening, op.gram(op.chunks(whitening))

        return self._memos[1].get((data, *kernel), fit)

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        op = TitsiasBound(self.anchors, self.mixing, terms := Terms(process), data)
        return op(*terms.parameters, terms.log_scales, mean, noise)

    def gap(self, process: Process, data: Observations, noise: float) -> float:
        """Return tr(K − Q) / σ², which bounds the expected KL divergence from the posterior."""
        op, whitening, gram = self._fit(Terms(process), data)
        return max(op.trace(whitening, gram), 0.0) / noise

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        op, whitening, gram = self._fit(terms := Terms(process), data)
        weights, found = op.weights(gram, terms.scales, mean, noise), np.empty((2, len(data.y)))
        for rows, chunk in op.chunks(whitening):
            chunk /= op.gains[rows]
            residuals, variances = weights.leave_one_out(chunk, noise * data.noise_weights[rows])
            left = whitening.variance - (chunk[: op.size] ** 2).sum(axis=0)
            found[:, rows] = residuals, variances + left.clip(0)
        return data.y - mean - found[0], found[1]

    def path(
        self,
        process: Process,
        data: Observations,
        mean: float,
        noise: float | None,
        rngs: tuple[np.random.Generator, np.random.Generator],
        target: Target,
    ) -> Array:
        op, whitening, gram = self._fit(terms := Terms(process), data)
        drawn = op.weights(gram, terms.scales, mean, noise or np.inf).draw(rngs[0])
        found = drawn[op.size :] @ terms.features(target.points, target.derivative, target.terms)
        if (part := terms.part(target.terms)) is None:
            return found

        def loadings_at(points: Array) -> Array:
            if not terms.is_tabulated(target):
                return whitening.matrix @ part.kernel(self.anchors, points, None, target.derivative)
            key = points, whitening
            return self._memos[2].get(key, lambda: whitening.loadings(terms.coordinates(points)))

        for rows in tiles_of(target, lambda: terms):
            loadings = loadings_at((tile := target.at(rows)).points)
            found[rows] += conditional_draw(part, loadings, drawn[: op.size], tile, rngs[1])
        return found
