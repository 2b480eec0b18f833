"""Regression on a deep process, with its last layer integrated out."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Marginal, Observations, Target
from pymc_bnp.solvers.conditioning import continue_path
from pymc_bnp.solvers.deep.bound import BoundData, PivotedBound, factorise
from pymc_bnp.solvers.exact.ops import Evidence
from pymc_bnp.solvers.radial.weights import Weights

_GAP = 1e-5  # a draw is factorised once, so it can afford more points than a gradient
_PRIOR_NOISE = 1e-4  # as a share of the variance: it decides where a prior path is pinned


def _parts(process: Process) -> tuple[float, Any]:
    """Return the intercept's variance and the deep term."""
    *intercepts, deep = process.terms
    return float(sum(one.variance(np.zeros((1, 0)))[0] for one in intercepts)), deep


@dataclass(frozen=True, eq=False)
class PivotedMarginal(Marginal):
    """The variational posterior on the pivots of each draw's Cholesky factorisation."""

    size: int  # the most inducing points
    is_dense: bool  # whether the sampler takes the marginal likelihood itself

    has_dense_paths = adapts_inducing_points = True

    @property
    def inducing_count(self) -> int:
        return self.size

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        intercept, deep = _parts(process)
        if self.is_dense:
            covariance = deep.kernel(data.points, data.points) + intercept
            return Evidence()(covariance, noise * data.noise_weights, data.y - mean)
        most = np.array([min(self.size, len(data.y))])
        arrays = data.y.copy(), data.noise_weights.copy(), np.array([intercept]), most
        op = PivotedBound(Held(partial(BoundData, *arrays)))
        return op(deep.warp(data.points), deep.scale, mean, noise)

    def _factorise(self, process: Process, data: Observations, noise: float) -> tuple:
        intercept, deep = _parts(process)
        w, precisions = (
            np.ascontiguousarray(deep.warp(data.points)),
            1 / (noise * data.noise_weights),
        )
        most = min(self.size, len(data.y))
        return factorise(w, float(deep.scale) ** 2, intercept, precisions, most, _GAP)

    def gap(self, process: Process, data: Observations, noise: float) -> float:
        """Return tr(K − Q) / σ², for the points from which a path is drawn."""
        return self._factorise(process, data, noise)[2]

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        factor, noises = self._factorise(process, data, noise)[0], noise * data.noise_weights
        columns = _columns(factor, data.y - mean)
        residuals, variances = _condition(columns, noises).leave_one_out(columns, noises)
        return data.y - mean - residuals, variances

    def path(
        self,
        process: Process,
        data: Observations,
        mean: float,
        noise: float | None,
        rngs: tuple[np.random.Generator, np.random.Generator],
        target: Target,
    ) -> Array:
        pinning = noise or _PRIOR_NOISE * _parts(process)[1].scale ** 2 / data.noise_weights.mean()
        factor, pivots, _ = self._factorise(process, data, pinning)
        noises = (noise or np.inf) * data.noise_weights
        whitened = _condition(_columns(factor, data.y - mean), noises).draw(rngs[0])
        given = data.points[pivots], factor[:, pivots].T, whitened
        return continue_path(process, *given, target, rngs[1])


def _columns(factor: Array, residuals: Array) -> Array:
    return np.vstack([factor, np.ones(len(residuals)), residuals])


def _condition(columns: Array, noises: Array) -> Weights:
    """Return the posterior of the whitened inducing values."""
    scaled = columns / np.sqrt(noises)
    return Weights(scaled @ scaled.T, np.ones(len(columns) - 2), 0.0)
