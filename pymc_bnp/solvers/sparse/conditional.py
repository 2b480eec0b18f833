"""The pilot's conditional, which eliminates the nodes and solves for their mean at each point."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.solvers.conditional import Centre, Conditional, State
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.sparse.elimination import Rows
from pymc_bnp.solvers.sparse.posterior import UNSTABLE, Curvature, Posterior, message_pattern
from pymc_bnp.solvers.sparse.prior import SparsePrior
from pymc_bnp.solvers.sparse.sweeps import centred, conditional_sds, reverse_conditional_sds
from pymc_bnp.solvers.sparse.transport import SparseTransport
from pymc_bnp.solvers.sparse.vague import EliminatingTransport

# A node starts with this many for each margin and as many again, up to the most.
_MESSAGES, _MOST_MESSAGES = 8, 32
_MAX_WORK = 3e8  # of one elimination, in pairs of messages
_LEAST_SHIFT = 0.01  # of a node's mean, in its standard deviations, by an entry that is kept
_VAGUE = 0.45  # the posterior sd of a log hyperparameter
_FEW_INFORMED = 80  # nodes, with which the posterior has tails that its curvature does not show
_MAX_ELIMINATED = 1_000_000  # pairs of a parent and a message, in each gradient
_TOLERATED = 0.01  # a `Posterior.error`


class _Mode(Stepped):
    """u at the mean, and the log Jacobian, from `(factor, conditioning)`."""

    results, ranks = 2, (1, 0, 1)

    def __init__(self, conditional: SparseConditional) -> None:
        self.conditional = conditional
        self.forget()

    def forget(self) -> None:
        """Drop its last results. It keeps them while a search moves another function."""
        self._forward, self._reverse = Memo(), Memo()

    def forward(self, *inputs: Array) -> list:
        return [*map(np.copy, self._forward.get(inputs, lambda: self._mode(*inputs)))]

    def reverse(self, *arguments: Array) -> list[Array]:
        return [*map(np.copy, self._reverse.get(arguments, lambda: self._pullback(*arguments)))]

    def _mode(self, *inputs: Array) -> list:
        posterior, w = self.conditional.mode(*inputs)
        u = posterior.innovations(w) / posterior.sd
        u[posterior.prior.sets.levels] = 0
        return [u, posterior.log_jacobian, w]

    def _pullback(self, *arguments: Array) -> list[Array]:
        factor, conditioning, u, _, w, d_u, d_log_det = arguments
        posterior = self.conditional.posterior(factor, conditioning)
        prior, sd, quadratic = posterior.prior, posterior.sd, self.conditional.quadratic
        is_free = np.isin(np.arange(len(u)), prior.sets.levels, invert=True)
        d_u = d_u * is_free
        # The mean solves a linear system, and `adjoint` solves it for the mean's cotangent.
        adjoint = posterior.mean(posterior.reverse_innovations(d_u / sd))
        whitened = is_free * posterior.innovations(adjoint) / sd
        d_entries, d_log_sd, d_multiple = (
            d_log_det * one for one in posterior.reverse_log_jacobian()
        )
        d_entries += posterior.outer((whitened - d_u) / sd, w) + posterior.outer(u / sd, adjoint)
        d_log_sd += u * (2 * whitened - d_u)
        d_weights = prior.reverse_matrix(posterior.weights, d_entries)
        reverse_conditional_sds(prior.nodes, d_weights, d_log_sd)
        d_factor = prior.reverse_weights(factor, d_weights)
        by_row = quadratic.linear @ adjoint
        d_multiple += by_row @ np.r_[1, conditioning] - adjoint @ (posterior.curvature.hessian @ w)
        return [
            d_factor,
            posterior.multiple * (by_row[1:] + d_multiple * quadratic.log_precision[1:]),
        ]


class SparseConditional(Conditional):
    """It serves only the pilot, which asks for the mean alone: `unwhiten` does not read z."""

    def __init__(self, prior: SparsePrior, quadratic: Quadratic, centre: Centre) -> None:
        self.prior, self._op = prior, _Mode(self)
        self._last: Array | None = None  # mean, from which the next solve starts
        margins = sum(len(grid.margins) for grid in prior.grids)
        first = min(_MESSAGES * (1 + margins), _MOST_MESSAGES)
        limit = min(np.sqrt(_MAX_WORK / prior.size), 2 * prior.size)
        self._widths = [first, *(first * 2**k for k in range(1, 7) if first * 2**k <= limit)]
        self._patterns = {first: self._usual_pattern(sparse.csr_array(quadratic.hessian), first)}
        self._given: Any = None
        self.update(quadratic, centre)

    def _usual_pattern(self, hessian: sparse.csr_array, width: int) -> Rows:
        """Choose it where the data and the prior say as much, so that it depends on no search."""
        prior, factor = self.prior, np.zeros(self.prior.factor_size)
        for grid, arguments in zip(prior.grids, prior.arguments, strict=True):
            for margin, own in zip(grid.margins, arguments, strict=True):
                factor[own] = margin.reference
        log_sd = np.log(conditional_sds(prior.nodes, prior.weights(factor)))
        sd = np.empty(prior.size)
        for scale, columns in zip(prior.scales, prior.columns, strict=True):
            sd[columns] = (hessian.diagonal()[columns].mean() or 1.0) ** -0.5
            factor[scale] = np.log(sd[columns.start]) - np.quantile(log_sd[columns], 0.9)
        return message_pattern(prior, factor, hessian, sd, width, 0.0)

    def update(self, quadratic: Quadratic, centre: Centre) -> None:
        if quadratic.hessian is not self._given:
            self._given, self._hessian = quadratic.hessian, sparse.csr_array(quadratic.hessian)
            self._posteriors, self._curvatures = Memo(2), Memo(len(self._widths))
        self.quadratic, self.centre = quadratic, centre
        self._op.forget()

    def posterior(self, factor: Array, conditioning: Array) -> Posterior:
        """Return the Gaussian of the nodes."""
        return self._at(factor, self.quadratic.precision(conditioning))

    def _at(self, factor: Array, multiple: float) -> Posterior:
        return self._posteriors.get(
            (factor, multiple), lambda: _first_good(self._finer(factor, multiple))
        )

    def _finer(self, factor: Array, multiple: float) -> Iterator[Posterior]:
        """Yield it under ever wider patterns. A smooth or strong prior needs more messages."""
        for width in self._widths:
            if width not in self._patterns:
                self._patterns[width] = self._pattern_at(factor, multiple, width, 0.0)
            read = partial(Curvature.on, self._patterns[width], self._hessian)
            yield Posterior(self.prior, factor, self._curvatures.get((width,), read), multiple)

    def _pattern_at(
        self, factor: Array, multiple: float, width: int, least: float, sd: Any = None
    ) -> Rows:
        if sd is None:
            sd = np.repeat(
                np.exp(factor[self.prior.scales]), [one.size for one in self.prior.grids]
            )
        return message_pattern(self.prior, factor, multiple * self._hessian, sd, width, least)

    def mode(self, factor: Array, conditioning: Array) -> tuple[Posterior, Array]:
        """Return it with its mean."""
        posterior = self.posterior(factor, conditioning)
        linear = posterior.multiple * (np.r_[1, conditioning] @ self.quadratic.linear)
        mean = posterior.mean(linear, self._last)
        self._last = mean if np.isfinite(mean.sum()) else None
        return posterior, mean

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        u, log_det, _ = self._op(factor, conditioning[0])
        return pt.specify_shape(u, self.prior.size), log_det

    def responses(self, factor: Array, multiple: float, linear: Array) -> Array:
        return np.array([*map(self._at(factor, multiple).mean, linear)])

    @property
    def hessian(self) -> sparse.sparray:
        return self._hessian

    def information(self, conditioning: list[Array], columns: Array) -> float:
        ones = np.isin(np.arange(self.prior.size), columns) * 1.0
        return self.quadratic.precision(conditioning[0]) * ones @ (self._hessian @ ones)

    def deviations(self, factor: Array, conditioning: Array) -> Array:
        found = self.posterior(factor, conditioning).deviations
        return np.column_stack([centred(self.prior.sets, one.copy()) for one in found.T])

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        first, root = self.posterior(*mode), self.centre.root()
        steps = [self.centre.factor_at(mode[1] + one) - mode[0] for one in root.T]
        is_vague = np.linalg.norm([0 * mode[0], *steps], axis=0).max() > _VAGUE
        is_vague |= np.sum(first.diagonal / first.precision) < _FEW_INFORMED
        curvatures = (
            Curvature.on(one, self._hessian) for one in self._leaner(first, mode[0], is_vague)
        )
        candidates = (Posterior(self.prior, mode[0], one, first.multiple) for one in curvatures)
        lean = _first_good(chain(candidates, [first]))
        if not lean.error < UNSTABLE:
            raise NotImplementedError("an incomplete factor for so smooth a process")
        pairs = lean.matrix.nnz * (1 + len(lean.cross.values) / self.prior.size)
        if is_vague and pairs < _MAX_ELIMINATED and not len(self.prior.sets.levels):
            return EliminatingTransport.fit(lean, self.quadratic, mode)
        return SparseTransport.fit(lean, self.quadratic, self.centre.factor_at, root, mode)

    def _leaner(self, first: Posterior, factor: Array, is_vague: bool) -> Iterator[Rows]:
        """Yield patterns for the sampler, whose gradient reads every message, the leanest first."""
        if is_vague:  # what is negligible at the mode may then matter elsewhere
            yield self._usual_pattern(self._hessian, self._widths[0] // 2)
            return
        sd = np.sqrt(np.mean(first.deviations**2, axis=1))
        for k, width in enumerate([self._widths[0], *self._widths]):
            yield self._pattern_at(factor, first.multiple, width, _LEAST_SHIFT / 4**k, sd)


def _first_good(candidates: Iterator[Posterior]) -> Posterior:
    """Return the first whose error is tolerated, or else the best."""
    best = next(candidates)
    while best.error > _TOLERATED and (other := next(candidates, None)):
        best = min(best, other, key=lambda one: one.error)
    return best
