"""The Markov solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.inputs import find_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.solvers.base import (
    Expansion,
    Marginal,
    Observations,
    Readout,
    Response,
    Solver,
    Target,
)
from pymc_bnp.solvers.conditional import (
    Centre,
    Conditional,
    FittedLikelihood,
    GaussianNoise,
)
from pymc_bnp.solvers.markov.conditional import MarkovConditional
from pymc_bnp.solvers.markov.filtering import Filter
from pymc_bnp.solvers.markov.innovations import MarkovPath, MarkovPathAtRows
from pymc_bnp.solvers.markov.paths import continue_sum
from pymc_bnp.solvers.markov.system import ObservationTimes, System, hold_outputs, obstacle
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.sites import SiteDesign, check_at_sites


@dataclass(frozen=True)
class Markov(Solver):
    """A Kalman filter along one input. It is exact, and a gradient costs n.

    It serves `Brownian`, `Matern` with `nu` fixed at ½, 3/2, 5/2, …, and sums of those.

    Examples
    --------
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.Matern(1.5), x, observed=y, solver="markov")
    """

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        if reason := obstacle(process):
            raise ValueError(reason)
        system = System(process)
        return MarkovExpansion(np.unique(points[:, system.axis]), system.loading)


@dataclass(frozen=True, eq=False)
class MarkovExpansion(Expansion):
    """The coefficients are the innovations of f along the sorted `sites`."""

    sites: Array
    loading: Array  # f from the states

    @property
    def size(self) -> int:
        return len(self.sites)

    @property
    def marginal(self) -> Marginal:
        return MarkovMarginal()

    def outputs(self, index: Array | None = None) -> Held:
        """Return what reads f from the states at the sites `index`, or else at all."""
        return hold_outputs(self.loading[None], np.zeros(self.size, int), index)

    def factor(self, process: Process) -> Tensor:
        system = System(process)
        prior = ObservationTimes.of_sum(system, self.sites).prior()
        return prior(system.dynamics, 0.0, system.jitter)[1]

    def weights(self, u: Array, factor: Array) -> Array:
        return MarkovPath(self.outputs()).run(u, factor)[0]

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return self.size, len(self.loading) + 1, len(self.loading)

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        return MarkovConditional(self, FittedLikelihood(quadratic))

    def gaussian_conditional(self, noise: GaussianNoise) -> Conditional | None:
        return MarkovConditional(self, noise)

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        index = find_rows(self.sites[:, None], points[:, [System(process).axis]])
        check_at_sites("markov", index, derivative)
        return MarkovPathAtRows(SiteDesign(index, self.size, self.outputs(index)))

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        found = np.empty((len(draws), len(target.points)))
        for row, system, u in zip(found, map(System, draws), coefficients, strict=True):
            jitters = np.full(self.size, system.jitter)
            values = ObservationTimes.of_sum(system, self.sites).path(u, system.dynamics, jitters)
            row[:] = continue_sum(system, self.sites, values, target, rng)
        return found


@dataclass(frozen=True, eq=False)
class _Sorted:
    ranks: Array  # the rows, in order of time
    times: Array
    y: Array
    noise_weights: Array
    firsts: Array  # of each run of ties


@lru_cache(maxsize=2)
def _sort(data: Observations, axis: int) -> _Sorted:
    ranks = np.argsort(data.points[:, axis], kind="stable")
    times = data.points[ranks, axis]
    firsts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    return _Sorted(ranks, times, data.y[ranks], data.noise_weights[ranks], firsts)


@dataclass(frozen=True)
class MarkovMarginal(Marginal):
    """The Kalman filter gives the marginal likelihood, and its reverse pass the smoother."""

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        system = System(process)
        rows = _sort(data, system.axis)
        system.check_start(rows.times[0])
        chain = ObservationTimes.of_sum(system, rows.times).chain(rows.y, rows.noise_weights)
        return Filter(chain)(system.dynamics, mean, noise)[0]

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        system = System(process)
        rows, found = _sort(data, system.axis), np.empty((2, len(data.y)))
        y, variances = rows.y - mean, noise * rows.noise_weights
        solved, diagonal = ObservationTimes.of_sum(system, rows.times).slopes(y, variances)
        found[:, rows.ranks] = y - solved / diagonal, (1 / diagonal - variances).clip(0)
        return found[0], found[1]

    def path(
        self,
        process: Process,
        data: Observations,
        mean: float,
        noise: float | None,
        rngs: tuple[np.random.Generator, np.random.Generator],
        target: Target,
    ) -> Array:
        system = System(process)
        rows, normals = _sort(data, system.axis), rngs[0].standard_normal((2, len(data.y)))
        chain = ObservationTimes.of_sum(system, rows.times)
        jitters = np.full(len(data.y), system.jitter)
        values = chain.path(normals[0], system.dynamics, jitters)
        if noise is not None:
            variances = noise * rows.noise_weights
            gaps = rows.y - mean - values - np.sqrt(variances) * normals[1]
            values += gaps - variances * chain.slopes(gaps, variances)[0]
        return continue_sum(system, rows.times[rows.firsts], values[rows.firsts], target, rngs[1])
