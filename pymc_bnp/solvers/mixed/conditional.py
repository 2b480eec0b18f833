"""The conditional of a mixed sum: the basis's weights first, and then the sites given them.

The second part is its own solver's, with the weights among its conditioning parameters. The first
has the sites eliminated, by a Schur complement. That costs a solve for each feature, so it is
found where the pilot fitted the quadratic, and follows the other variables to first order.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import pinvh

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.solvers.basis.conditional import BasisConditional
from pymc_bnp.solvers.conditional import Centre, Conditional, State, quadratic_about
from pymc_bnp.solvers.mixed.design import BorderedHessian
from pymc_bnp.solvers.quadratic import Quadratic

# The data's precision on a feature, over the prior's, from which its effect on the sites is solved.
_INFORMED, _MOST_SOLVED = 0.1, 200
_FEW_SAVED = 50  # weights, which do not repay another conditional for the sites
_PROBES, _STEP = 4, 0.01
_ROUNDING = 1e-10


class MixedConditional(Conditional):
    """Its two parts make a triangular map, so the approximation costs only speed."""

    def __init__(self, expansion: Any, quadratic: Quadratic, centre: Centre) -> None:
        self.expansion, self._responses = expansion, Memo()
        self.followed: Any = slice(None)  # the basis's weights that the sites' mean follows
        self._trends: tuple[Array, Array] | None = None  # of the slope and the log precision
        self.rest = expansion.rest.conditional(*self._given_basis(quadratic, centre))
        self.basis: Conditional = BasisConditional(self._without_sites())

    def update(self, quadratic: Quadratic, centre: Centre) -> None:
        self.rest.update(*self._given_basis(quadratic, centre))
        self.basis.update(self._without_sites(), centre)

    def _given_basis(self, quadratic: Quadratic, centre: Centre) -> tuple[Quadratic, Centre]:
        """Keep the joint quadratic, and return that of the sites, given the weights too."""
        size = self.expansion.basis.size
        self._joint, self._centre = quadratic, centre
        self._hessian = hessian = BorderedHessian.of(quadratic.hessian, size)
        weights, at_sites = self.expansion.split(centre.weights)
        count = len(weights := weights[self.followed])
        linear = np.vstack([quadratic.linear[:, size:], -hessian.upper[self.followed]])
        own = Quadratic(hessian.sites, linear, np.r_[quadratic.log_precision, np.zeros(count)])
        return own, Centre(
            at_sites,
            np.r_[centre.conditioning, weights],
            np.r_[centre.steps, np.ones(count)],
            lambda at: self.expansion.split_factor(centre.factor_at(at[:-count]))[1],
            lambda: np.pad(centre.root(), [(0, count), (0, 0)]),
        )

    def _means(self, factor: Array, conditioning: Array, linear: Array) -> Array:
        multiple = self._joint.precision(conditioning)
        return self.rest.responses(factor, multiple, multiple * linear)

    def _slopes(self, conditioning: Array, weights: Array) -> Array:
        """Return the likelihood's slope at each row of weights, with the sites at their mean."""
        hessian, factor = self._hessian, self._centre.factor_at(conditioning)
        own, at_sites = self.expansion.split(np.r_[1, conditioning] @ self._joint.linear)
        factor = self.expansion.split_factor(factor)[1]
        means = self._means(factor, conditioning, at_sites - weights @ hessian.upper)
        slopes = own - weights @ hessian.features - means @ hessian.lower
        return self._joint.precision(conditioning) * slopes

    def _schur_complement(self, log_weights: Array, factor: Array) -> Array:
        """The sites move only within their responses to the informed features.

        That keeps it positive, and lets Newton's steps at one point share those solves.
        """
        conditioning, hessian = self._centre.conditioning, self._hessian
        multiple = self._joint.precision(conditioning)
        features, cross = multiple * hessian.features, multiple * hessian.upper
        precision = multiple * self.rest.hessian

        def responses() -> tuple[Array, Array]:
            information = np.exp(2 * log_weights) * features.diagonal()
            order = np.argsort(-information)[:_MOST_SOLVED]
            informed = order[: max(np.sum(information > _INFORMED), 1)]
            moves = self._means(factor, conditioning, hessian.upper[informed])
            return moves, (cross[informed] - moves @ precision) @ moves.T

        moves, of_prior = self._responses.get((log_weights, factor), responses)
        curvature = (of_prior + of_prior.T) / 2 + (moves @ precision) @ moves.T
        coupling = cross @ moves.T
        found = features - coupling @ pinvh(curvature, rtol=_ROUNDING) @ coupling.T
        values, vectors = np.linalg.eigh(found)
        return (vectors * values.clip(0)) @ vectors.T

    def _without_sites(self) -> Quadratic:
        centre, count = self._centre, len(self._centre.conditioning)
        at, weights = centre.conditioning, self.expansion.split(centre.weights)[0]
        log_weights, factor = self.expansion.split_factor(centre.factor_at(at))
        hessian = self._schur_complement(log_weights, factor)
        alone = Quadratic(hessian, np.zeros((1, len(weights))), np.zeros(1))
        probes = alone.deviations(log_weights, at[:0])[:, : min(_PROBES, len(weights))].T

        def slope_and_curvature(conditioning: Array) -> tuple[Array, float]:
            slope, *beside = self._slopes(conditioning, np.vstack([weights, weights + probes]))
            return slope, np.sum((slope - beside) * probes)

        (slope, curvature), steps = slope_and_curvature(at), _STEP * centre.steps
        if self._trends is None or not centre.is_passing:
            cross, log_precision = np.zeros((count, len(weights))), np.zeros(count)
            for i, step in enumerate(steps):
                there, other = slope_and_curvature(at + step * (np.arange(count) == i))
                cross[i], log_precision[i] = (
                    (there - slope) / step,
                    np.log(other / curvature) / step,
                )
            self._trends = cross, np.nan_to_num(log_precision, posinf=0, neginf=0)
        return quadratic_about(weights, at, slope, self._trends[0], hessian, self._trends[1])

    def _with_weights(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> list[Tensor]:
        return [pt.concatenate([conditioning[0], (pt.exp(factor) * u)[self.followed]])]

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        (first, second), (own, other) = self.expansion.split(z), self.expansion.split_factor(factor)
        u, log_det = self.basis.unwhiten(first, own, conditioning)
        rest, more = self.rest.unwhiten(second, other, self._with_weights(u, own, conditioning))
        return pt.concatenate([u, rest]), log_det + more

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        (first, second), (own, other) = self.expansion.split(u), self.expansion.split_factor(factor)
        rest = self.rest.whiten(second, other, self._with_weights(first, own, conditioning))
        return pt.concatenate([self.basis.whiten(first, own, conditioning), rest])

    def information(self, conditioning: list[Array], columns: Array) -> float:
        if (size := self.expansion.basis.size) > columns.min():
            return self.basis.information(conditioning, columns)
        return self.rest.information([np.r_[conditioning[0], np.zeros(size)]], columns - size)

    def _rest_state(self, factor: Array, conditioning: Array) -> State:
        weights = self.expansion.split(self._centre.weights)[0][self.followed]
        return self.expansion.split_factor(factor)[1], np.r_[conditioning, weights]

    def deviations(self, factor: Array, conditioning: Array) -> Array:
        state = self._rest_state(factor, conditioning)
        at_sites = self.rest.deviations(*state)
        weights = self.basis.deviations(self.expansion.split_factor(factor)[0], conditioning)
        weights = weights[:, : at_sites.shape[1]]
        offsets = self._means(state[0], conditioning, weights.T @ self._hessian.upper)
        return np.vstack([weights, at_sites - offsets.T])

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        own = [(self.expansion.split_factor(factor)[0], at) for factor, at in (mode, *states())]
        final = copy(self)
        final.basis = self.basis.final(lambda: own[1:], own[0])
        # Each weight that the sites follow costs a gradient two passes over them.
        squares = [self._joint.precision(at) * np.exp(2 * logs) for logs, at in own]
        information = np.nan_to_num(squares).max(axis=0) * self._hessian.features.diagonal()
        followed = np.flatnonzero(information >= min(_INFORMED, information.max()))
        if len(followed) < len(information) - _FEW_SAVED:
            final.followed = followed
            given = final._given_basis(self._joint, self._centre)
            final.rest = self.expansion.rest.conditional(*given)
        final.rest = final.rest.final(list, final._rest_state(*mode))
        # They hold the pilot, which a sampler's graphs must not carry to other processes.
        del final._joint, final._centre, final._hessian, final._responses
        return final
