"""The hyperparameters at which the inducing variables are chosen and counted."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.inducing.bound import TitsiasBound
from pymc_bnp.solvers.inducing.choice import greedy
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.marginal import VecchiaEvidence
from pymc_bnp.solvers.vecchia.rough import RoughFit

FEW = 300  # with more points, a gradient costs ten times the Vecchia solver's
TARGET_GAP = 1.0  # in tr(K − Q) / σ²
_MARGIN = 1.15  # on a learnt rate, since the posterior spreads about its estimate
_NEARLY_ENOUGH = 0.25  # the variance that the points leave open, as a share of the noise
_ROUNDS, _BUDGET, _NEIGHBORS = 3, 15, 20


@dataclass(frozen=True)
class Reference:
    """`rows` are a random sample. At `kernel`, a mean variance of `tolerance` may be left open.

    `few` are those of the rows that achieve it, if `FEW` are enough.
    """

    kernel: Kernel
    tolerance: float
    rows: Array
    few: Array | None

    @classmethod
    def near(cls, fit: RoughFit) -> Reference:
        """Start from the rough fit, and maximise the bound if a few points are not yet enough.

        Neighbours see little of a smooth function in noise, so the rough fit's rates are too high.
        """
        first, free, logs = cls._at(fit, fit.logs), fit.free, fit.logs
        if first.few is not None or not len(logs):
            return first
        points, y = fit.points[fit.rows], fit.response.residuals[fit.rows]
        data, coordinates = Observations(points, y, np.ones(len(y))), fit.coordinates[fit.rows]
        for _ in range(_ROUNDS):
            kernel, noise = free.model(logs)
            taken, left = greedy(kernel, coordinates, FEW, TARGET_GAP * noise / len(y))
            if left > _NEARLY_ENOUGH * noise:
                break
            bound = partial(_log_evidence, TitsiasBound(points[taken], None, fit.terms, data), fit)
            logs = free.maximize(bound, logs, free.bounds, len(y), _BUDGET)
            if (found := cls._at(fit, logs)).few is not None:
                # The bound also rises by giving up what the points cannot follow.
                local = VecchiaEvidence(Rule(_NEIGHBORS, fit.metric, None), fit.terms, data)
                return found if bound(logs)[0] > _log_evidence(local, fit, fit.logs)[0] else first
        return first

    @classmethod
    def _at(cls, fit: RoughFit, logs: Array) -> Reference:
        kernel, noise = fit.free.model(logs + fit.free.is_rate * np.log(_MARGIN))
        tolerance = TARGET_GAP * noise / (fit.response.rho * len(fit.points))
        taken, left = greedy(kernel, fit.coordinates[fit.rows], FEW, tolerance)
        return cls(kernel, tolerance, fit.rows, fit.rows[taken] if left <= tolerance else None)


def _log_evidence(
    op: TitsiasBound | VecchiaEvidence, fit: RoughFit, logs: Array
) -> tuple[float, Array]:
    """Return it and its gradient in the values, with a wide prior on an intercept and slopes."""
    rates, variances, noise = fit.free.unpack(logs)
    features = len(fit.terms.features(fit.points[:1]))
    log_scales = np.full(features, np.log(100 * np.mean(fit.response.residuals**2) or 1.0) / 2)
    given = rates, variances, fit.free.tables, log_scales, np.array(0.0), np.array(noise)
    value, *slopes = op.forward(*given)
    return value, np.r_[*slopes[:2], slopes[-1]]
