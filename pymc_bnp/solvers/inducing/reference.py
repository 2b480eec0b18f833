"""The hyperparameters at which the inducing variables are chosen and counted."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.inducing.bound import Bound
from pymc_bnp.solvers.inducing.choice import greedy
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.marginal import Evidence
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
        """Start from the rough fit, and climb the bound if a few points are not yet enough.

        Neighbours see little of a smooth function in noise, so the rough fit's rates are too high.
        """
        first, knobs, logs = cls._at(fit, fit.logs), fit.knobs, fit.logs
        if first.few is not None or not len(logs):
            return first
        points, y = fit.points[fit.rows], fit.response.residuals[fit.rows]
        data, coordinates = Observations(points, y, np.ones(len(y))), fit.coordinates[fit.rows]
        for _ in range(_ROUNDS):
            kernel, noise = knobs.model(logs)
            taken, left = greedy(kernel, coordinates, FEW, TARGET_GAP * noise / len(y))
            if left > _NEARLY_ENOUGH * noise:
                break
            bound = partial(_height, Bound(points[taken], None, fit.terms, data), fit)
            logs = knobs.climb(bound, logs, knobs.bounds, len(y), _BUDGET)
            if (found := cls._at(fit, logs)).few is not None:
                # The bound also rises by giving up what the points cannot follow.
                local = Evidence(Rule(_NEIGHBORS, fit.metric, None), fit.terms, data)
                return found if bound(logs)[0] > _height(local, fit, fit.logs)[0] else first
        return first

    @classmethod
    def _at(cls, fit: RoughFit, logs: Array) -> Reference:
        kernel, noise = fit.knobs.model(logs + fit.knobs.is_rate * np.log(_MARGIN))
        tolerance = TARGET_GAP * noise / (fit.response.rho * len(fit.points))
        taken, left = greedy(kernel, fit.coordinates[fit.rows], FEW, tolerance)
        return cls(kernel, tolerance, fit.rows, fit.rows[taken] if left <= tolerance else None)


def _height(op: Bound | Evidence, fit: RoughFit, logs: Array) -> tuple[float, Array]:
    """Return it and its gradient in the values, with a wide prior on a level and any slopes."""
    rates, variances, noise = fit.knobs.unpack(logs)
    features = len(fit.terms.features(fit.points[:1]))
    log_scales = np.full(features, np.log(100 * np.mean(fit.response.residuals**2) or 1.0) / 2)
    given = rates, variances, fit.knobs.tables, log_scales, np.array(0.0), np.array(noise)
    height, *slopes = op.forward(*given)
    return height, np.r_[*slopes[:2], slopes[-1]]
