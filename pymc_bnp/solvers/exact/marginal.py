"""Regression with f integrated out, from the dense covariance."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.inputs import find_rows
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Marginal, Observations, Target
from pymc_bnp.solvers.conditioning import jittered
from pymc_bnp.solvers.exact.covariance import covariance_graph, read_path, read_sites
from pymc_bnp.solvers.exact.ops import Evidence
from pymc_bnp.solvers.sites import Ties


@lru_cache(maxsize=2)
def _merged(data: Observations) -> tuple[Array, Ties]:
    sites, index = read_sites(data.points)
    return sites, Ties(index, data.noise_weights, data.y[None])


@dataclass(frozen=True, eq=False)
class _Factors:
    """The Cholesky factors of the sites' covariance, without and with the noise."""

    covariance: Array
    noises: Array

    @cached_property
    def prior(self) -> Array:
        return cholesky(self.covariance, lower=True, check_finite=False)

    @cached_property
    def noisy(self) -> Array:
        return cholesky(self.covariance + np.diag(self.noises), lower=True, check_finite=False)

    def solve(self, y: Array) -> Array:
        return cho_solve((self.noisy, True), y, check_finite=False)


@dataclass(frozen=True, eq=False)
class ExactMarginal(Marginal):
    """Tied rows are merged, and each site's variance is raised by a share `jitter`."""

    jitter: float

    has_dense_paths = True

    @cached_property
    def _memos(self) -> tuple[Memo, Memo]:
        return Memo(), Memo()

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        sites, ties = _merged(data)
        covariance = covariance_graph(process, sites, self.jitter)
        total = Evidence()(covariance, noise * ties.noise_weights, ties.columns[0] - mean)
        return total + ties.log_normaliser(noise) - ties.within[0, 0] / (2 * noise)

    def _factors(self, process: Process, data: Observations, noise: float) -> _Factors:
        sites, ties = _merged(data)
        return self._memos[0].get(
            (data, noise, *process.hyperparameters.values()),
            lambda: _Factors(jittered(process, sites, self.jitter), noise * ties.noise_weights),
        )

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        ties, factors = _merged(data)[1], self._factors(process, data, noise)
        inverse, _ = dtrtri(factors.noisy, lower=True)
        solved = factors.solve(ties.columns[0] - mean)
        [solved], diagonal = ties.by_row(solved[None], (inverse**2).sum(axis=0), noise)
        return data.y - mean - solved / diagonal, (1 / diagonal - noise * data.noise_weights).clip(
            0
        )

    def path(
        self,
        process: Process,
        data: Observations,
        mean: float,
        noise: float | None,
        rngs: tuple[np.random.Generator, np.random.Generator],
        target: Target,
    ) -> Array:
        (sites, ties), factors = _merged(data), self._factors(process, data, noise or 0.0)
        u, errors = rngs[0].standard_normal((2, len(sites)))
        if noise is not None:
            # A draw from the prior, corrected by the gap between its noisy values and the data.
            gaps = ties.columns[0] - mean - factors.prior @ u - np.sqrt(factors.noises) * errors
            u += factors.solve(gaps) @ factors.prior
        index = self._memos[1].get((data, target.points), lambda: find_rows(sites, target.points))
        return read_path(process, sites, factors.prior, u, index, target, rngs[1])
