"""The pilot's conditional, which eliminates the nodes and solves for their mean at each point."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.solvers.conditional import Centre, Conditional, State
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.sparse.posterior import Curvature, Posterior, message_pattern
from pymc_bnp.solvers.sparse.prior import Prior
from pymc_bnp.solvers.sparse.sweeps import centred, conditional_sds, reverse_conditional_sds
from pymc_bnp.solvers.sparse.transport import SparseTransport

_MESSAGES = 12  # for each node and each margin, and as many again
_MOST_MESSAGES = 48
_LEAST_SHIFT = 0.01  # of a node's mean, in its standard deviations, by an entry that is kept


class _Mode(Stepped):
    """u at the mean, and the log Jacobian, from `(factor, conditioning)`."""

    results, ranks = 2, (1, 0, 1)

    def __init__(self, conditional: SparseConditional) -> None:
        self.conditional = conditional

    def forward(self, *inputs: Array) -> list:
        posterior, w = self.conditional.mode(*inputs)
        u = posterior.innovations(w) / posterior.sd
        u[posterior.prior.sets.levels] = 0
        return [u, posterior.log_jacobian, w]

    def reverse(self, *arguments: Array) -> list[Array]:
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

    def __init__(self, prior: Prior, quadratic: Quadratic, centre: Centre) -> None:
        self.prior, self._op, self._last = prior, _Mode(self), None
        margins = sum(len(grid.margins) for grid in prior.grids)
        self._most = min(_MESSAGES * (1 + margins), _MOST_MESSAGES)
        self._pattern = self._usual_pattern(sparse.csr_array(quadratic.hessian))
        self._hessian: Any = None
        self.update(quadratic, centre)

    def _usual_pattern(self, hessian: sparse.csr_array) -> Any:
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
        return message_pattern(prior, factor, hessian, sd, self._most, 0.0)

    def update(self, quadratic: Quadratic, centre: Centre) -> None:
        if quadratic.hessian is not self._hessian:
            self._hessian, self._posteriors = quadratic.hessian, Memo(2)
            self.curvature = Curvature.on(self._pattern, sparse.csr_array(quadratic.hessian))
        self.quadratic, self.centre = quadratic, centre

    def posterior(self, factor: Array, conditioning: Array) -> Posterior:
        """Return the Gaussian of the nodes."""
        return self._at(factor, self.quadratic.precision(conditioning))

    def _at(self, factor: Array, multiple: float) -> Posterior:
        return self._posteriors.get(
            (factor, multiple), lambda: Posterior(self.prior, factor, self.curvature, multiple)
        )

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
        return self.curvature.hessian

    def information(self, conditioning: list[Array], columns: Array) -> float:
        ones = np.isin(np.arange(self.prior.size), columns) * 1.0
        return self.quadratic.precision(conditioning[0]) * ones @ (self.curvature.hessian @ ones)

    def deviations(self, factor: Array, conditioning: Array) -> Array:
        found = self.posterior(factor, conditioning).deviations
        return np.column_stack([centred(self.prior.sets, one.copy()) for one in found.T])

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        first, hessian = self.posterior(*mode), self.curvature.hessian
        sd = np.sqrt(np.mean(first.deviations**2, axis=1))
        given = mode[0], first.multiple * hessian, sd, self._most, _LEAST_SHIFT
        curvature = Curvature.on(message_pattern(self.prior, *given), hessian)
        return SparseTransport.fit(self.prior, curvature, self.quadratic, self.centre, mode)
