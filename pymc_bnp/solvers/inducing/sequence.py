"""Inducing variables for an inverse problem in its singular basis: the leading (operator θ)[k]."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.basis.conditional import DiagonalConditional
from pymc_bnp.solvers.basis.functionals import DiagonalDesign
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.conditional import Conditional, GaussianNoise
from pymc_bnp.solvers.inducing.reference import TARGET_GAP
from pymc_bnp.solvers.inducing.solver import Inducing

_TRIALS = 300


@dataclass(frozen=True, eq=False)
class InducedSeries(BasisExpansion):
    """`omitted` is each coefficient's precision from the data, where it is left to its prior."""

    omitted: Array

    @classmethod
    def choose(
        cls, solver: Inducing, whole: BasisExpansion, process: Process, scores: Array, gains: Array
    ) -> InducedSeries:
        """`scores` are `gains` · θ + standard noise. Features are ranked at the likeliest prior."""
        if solver.points is not None or solver.kind == "dpp":
            raise ValueError("A SequenceModel has no points to choose. Give solver only a size=.")
        [basis] = whole.bases
        logs = process.require(HasBasis).log_weights(basis)
        if isinstance(logs, Variable):
            logs = pm.draw(logs, _TRIALS, random_seed=0, mode="FAST_COMPILE")
        signals = gains**2 * np.exp(2 * np.atleast_2d(logs)[:, : len(gains)])
        best = signals[np.argmin((np.log1p(signals) + scores**2 / (1 + signals)).sum(axis=1))]
        ranks = np.argsort(-best, kind="stable")
        size = solver.size or 1 + np.sum(best.sum() - np.cumsum(best[ranks]) > TARGET_GAP)
        omitted = np.zeros(whole.size)
        omitted[ranks[size:]] = gains[ranks[size:]] ** 2
        return cls(whole.bases, whole.sites, omitted)

    def gaps(self, log_weights: Numeric) -> Numeric:
        """Return the diagonal of (K − Q) / σ²."""
        return self.omitted * namespace(log_weights).exp(2 * log_weights)

    def inducing_gap(self, draws: Sequence[Process], coefficients: Array) -> tuple[int, float]:
        logs = (process.require(HasBasis).log_weights(*self.bases) for process in draws)
        gaps = [self.gaps(one).sum() for one in logs]
        return self.sites - int(np.count_nonzero(self.omitted)), float(np.median(gaps))

    def gaussian_conditional(self, noise: GaussianNoise) -> Conditional | None:
        design = noise.design
        gains = np.where(self.omitted[design.index], 0, design.gains)
        return DiagonalConditional(DiagonalDesign(gains, design.index, design.size), noise.rho)
