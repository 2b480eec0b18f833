"""Regression: the approximation is to the law of the radial terms plus the noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_bnp.bridge.stepped import ValueAndGradient
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Marginal, Observations, Target
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.radial.weights import Weights
from pymc_bnp.solvers.sites import Ties
from pymc_bnp.solvers.vecchia import triangular
from pymc_bnp.solvers.vecchia.conditionals import by_point, conditionals, pullback_conditionals
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.ordering import nearby_order
from pymc_bnp.solvers.vecchia.paths import Continuation


class VecchiaEvidence(ValueAndGradient):
    """The log marginal likelihood, from `(*the kernel's parameters, log_scales, mean, noise)`.

    Under a deep term, the sites' positions end the kernel's parameters.
    """

    default_output = 0

    def __init__(self, rule: Rule, terms: Terms, data: Observations) -> None:
        self.ranks = (0, 1, 1, 1, *[2] * terms.is_warped, 1, 0, 0)
        coordinates = terms.coordinates(data.points)
        graph = rule.graph(coordinates)
        graph = graph.renumbered(nearby_order(coordinates[graph.rows] * rule.metric))
        self.members, self.rows, self.centre = graph.members, graph.rows, data.y.mean()
        self.coordinates, self.layout = coordinates[graph.rows], terms.layout(data.points)
        self.ties = Ties(graph.site_of_row, data.noise_weights, terms.columns(data))

    def whiten(self, kernel: Kernel, noise: float, *moving: Array) -> tuple[Array, Array, Array]:
        """Return U, the whitened columns, and their Gram matrix."""
        positions = moving[0] if moving else self.coordinates
        factor = conditionals(kernel, positions, noise * self.ties.noise_weights, self.members)
        white = np.array([triangular.times(self.members, factor, one) for one in self.ties.columns])
        return factor, white, white @ white.T + self.ties.within / noise

    def forward(self, *inputs: Array) -> list:
        parameters, moving, (log_scales, mean, noise) = inputs[:3], inputs[3:-3], inputs[-3:]
        kernel, ties = self.layout.kernel(*parameters), self.ties
        factor, white, gram = self.whiten(kernel, float(noise), *moving)
        weights = Weights(gram, np.exp(log_scales), float(mean) - self.centre)
        total, d_gram, d_log_scales, d_mean = weights.evidence()
        pivots = factor[:, -1].copy()
        total += np.log(pivots / np.sqrt(2 * np.pi)).sum() + ties.log_normaliser(noise)

        d_factor = factor
        d_factor[:], d_factor[:, -1] = 0, 1 / pivots
        for d_white, column in zip(2 * d_gram @ white, ties.columns, strict=True):
            triangular.add_outer(self.members, d_factor, d_white, column)
        given = moving[0] if moving else self.coordinates, noise * ties.noise_weights, self.members
        d_parameters, d_nugget = pullback_conditionals(kernel, *given, d_factor, bool(moving))
        d_noise = (
            d_nugget @ ties.noise_weights
            - (np.sum(d_gram * ties.within) / noise + ties.count / 2) / noise
        )
        return [total, *d_parameters, d_log_scales, d_mean, d_noise]


@dataclass(frozen=True, eq=False)
class VecchiaMarginal(Marginal):
    """Finite terms are integrated out exactly, and the rest are conditioned on neighbours."""

    rule: Rule

    @cached_property
    def _memos(self) -> tuple[Memo, Memo, Memo]:
        return Memo(2), Memo(2), Memo()

    def op(self, terms: Terms, data: Observations) -> VecchiaEvidence:
        """Return the likelihood of these data, whose neighbours are found once."""
        return self._memos[0].get((data,), lambda: VecchiaEvidence(self.rule, terms, data))

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        terms = Terms(process)
        # The Op of a model's graph must know which shapes are learnt, so it is not shared.
        op = VecchiaEvidence(self.rule, terms, data)
        return op(
            *terms.parameters, *terms.moving(data.points[op.rows]), terms.log_scales, mean, noise
        )

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        op = self.op(terms := Terms(process), data)
        factor, white, gram = op.whiten(
            terms.kernel(data.points), noise, *terms.moving(data.points[op.rows])
        )
        weights, variances = (
            Weights(gram, terms.scales, mean - op.centre),
            noise * data.noise_weights,
        )
        solved = np.array([triangular.transposed_times(op.members, factor, one) for one in white])
        solved, diagonal = op.ties.by_row(
            solved, by_point(op.members, factor**2, len(factor)), noise
        )
        diagonal -= weights.variances(solved[:-2])
        gaps = weights.residual @ solved / diagonal
        return data.y - mean - gaps, (1 / diagonal - variances).clip(0)

    def path(
        self,
        process: Process,
        data: Observations,
        mean: float,
        noise: float | None,
        rngs: tuple[np.random.Generator, np.random.Generator],
        target: Target,
    ) -> Array:
        terms, rows = Terms(process), np.zeros(0, dtype=int)
        kernel, values, nugget = terms.kernel(data.points), np.zeros(0), np.zeros(0)
        if noise is None:
            slopes = terms.scales * rngs[0].standard_normal(len(terms.scales))
        else:
            op = self.op(terms, data)
            moving = terms.moving(data.points[op.rows])
            key = data, *kernel, noise, *moving
            gram = self._memos[2].get(key, lambda: op.whiten(kernel, noise, *moving)[2])
            slopes = Weights(gram, terms.scales, mean - op.centre).draw(rngs[0])
            values = np.r_[-slopes, op.centre - mean, 1] @ op.ties.columns
            rows, nugget = op.rows, noise * op.ties.noise_weights
        continuation = self._memos[1].get(
            (data, noise is None), lambda: Continuation(self.rule, terms, data.points[rows])
        )
        rest = continuation.draw(terms, kernel, values, nugget, target, rngs[1])
        return rest + slopes @ terms.features(target.points, target.derivative, target.terms)
