"""A rough fit of the hyperparameters, from which a solver and its neighbours are chosen.

It maximises a Vecchia likelihood, which holds at any roughness. A quick cycle makes a separate
mode that no local search finds, so each rate is also scanned, up to the design's finest spacing.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Response
from pymc_bnp.solvers.radial.detail import has_fine_detail
from pymc_bnp.solvers.radial.hyperparameters import FreeParameters, learnt_roughnesses
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.vecchia.metric import distortion, input_of, metric_of
from pymc_bnp.solvers.vecchia.sampled import SampledLikelihood, ShuffledSites

_ROWS = 10_000
# The conditionals in each octave, and the neighbours of each.
_FIT, _SCAN = (1_500, 20), (300, 12)
_START, _FROZEN = 4.0, 0.02  # lengthscales across the inputs
_GRID_STEP = 1.0  # in the log of a rate
_STALE = 0.5  # a change in the log of the metric's proportions that calls for new neighbours
_WHITE = 2.0  # lengthscales between neighbours
_NOISE_KEPT = (0.7, 0.15)  # by a trial, which gives the rest to the quicker term
_PROMISING = 0.1  # nats for each row that a local search may yet gain
_SIGNIFICANT = 2.5  # standard errors
_MAX_JUMPS, _MAX_RESTARTS, _BUDGET = 8, 4, 30


class RoughFit:
    """Each part is computed when it is first read. The hyperpriors set only the range."""

    def __init__(self, terms: Terms, points: Array, response: Response) -> None:
        self.terms, self.points, self.response = terms, points, response
        self.roughnesses = learnt_roughnesses(terms, points)

    @cached_property
    def coordinates(self) -> Array:
        """Those of every row."""
        return self.terms.coordinates(self.points)

    @cached_property
    def rows(self) -> Array:
        """A random sample, which is enough for all but fine detail."""
        return np.sort(np.random.default_rng(0).permutation(len(self.points))[:_ROWS])

    @cached_property
    def has_fine_detail(self) -> bool:
        """Whether the response shows any along the inputs of a term that learns its roughness."""
        edges = self.terms.layout(self.points).edges
        for one in self.roughnesses:
            labels = self.coordinates[:, one.axes[-1] + 1 : edges[one.position + 1]].sum(axis=1)
            groups = np.unique(labels, return_inverse=True)[1]
            if has_fine_detail(self.coordinates[:, one.axes], groups, self.response.residuals):
                return True
        return False

    @cached_property
    def _sample(self) -> tuple[Array, Array]:
        """The points that are fitted, and y there less its least squares intercept and slopes."""
        rows = slice(None) if len(self.points) <= _ROWS or self.has_fine_detail else self.rows
        points, y = self.points[rows], self.response.residuals[rows]
        features = self.terms.features(points).T
        return points, y - features @ np.linalg.lstsq(features, y)[0]

    @cached_property
    def free(self) -> FreeParameters:
        """What is learnt."""
        points, y = self._sample
        return FreeParameters(self.terms, points, self.response, float(np.mean(y**2)) or 1.0)

    @cached_property
    def logs(self) -> Array:
        """The fitted logarithms of the free parameters."""
        if not len(self.free.bounds):
            return np.zeros(0)
        points, y = self._sample
        return _Search(self.free, ShuffledSites.shuffled(self.terms.coordinates(points), y)).run()

    @property
    def metric(self) -> Array:
        """The weights of the coordinates in a search for neighbours."""
        return metric_of(self.free.model(self.logs)[0])

    @property
    def versions(self) -> list[tuple[Process, Process]]:
        """Each term that learns its roughness, and the term at the fitted one."""
        rates = self.free.unpack(self.logs)[0]
        return [(one.term, one.version(rates)) for one in self.roughnesses]


class _Search:
    def __init__(self, free: FreeParameters, sites: ShuffledSites) -> None:
        self.free, self.sites, self.bounds = free, sites, free.bounds.copy()
        # From far below this, a local search could not bring an input back.
        self.bounds[free.is_rate] = self.bounds[free.is_rate].clip(np.log(_FROZEN))
        self.rows, self.owners = len(sites.ties.index), np.array(free.owners, dtype=int)
        self._built: dict[tuple[int, int], list[tuple[Array, SampledLikelihood]]] = {}
        self._input = input_of(sites.coordinates)

    def approximation(self, logs: Array, size: tuple[int, int], stale: float) -> SampledLikelihood:
        """Return one whose neighbours suit these rates. Searching for them is the main cost."""
        metric, built = metric_of(self.free.model(logs)[0]), self._built.setdefault(size, [])
        for known, likelihood in built[::-1]:
            if distortion(metric, known, self._input) <= stale:
                return likelihood
        built[:] = [*built[-3:], (metric, SampledLikelihood(self.sites, metric, *size))]
        return built[-1][1]

    def run(self) -> Array:
        # The terms of a sum start apart, or they would stay alike.
        start, widths = np.zeros(len(self.free.bounds)), np.diff(self.free.layout.edges)
        start[: len(self.owners)] = self.owners + np.log(_START / np.sqrt(widths[self.owners]))
        logs = self.maximize(start.clip(*self.bounds.T))
        for _ in range(_MAX_JUMPS):
            trials = (self.maximize(peak) for peak in self.peaks(logs)[:2])
            better = next((one for one in trials if self.is_better(one, logs)), None)
            if better is None:
                break
            logs = better
        return logs

    def log_likelihood(self, logs: Array) -> float:
        approximation = self.approximation(logs, _SCAN, 1.5 * _GRID_STEP)
        return approximation.log_likelihood(*self.free.model(logs))

    def maximize(self, logs: Array) -> Array:
        """Return the nearest mode, choosing the neighbours anew as the rates part."""
        free, likelihood = self.free, None
        for _ in range(_MAX_RESTARTS):
            before, likelihood = likelihood, self.approximation(logs, _FIT, _STALE)
            if likelihood is before:
                break
            objective = partial(self._unweighted, likelihood)
            logs = free.maximize(objective, logs, self.bounds, len(likelihood.weights), _BUDGET)
        return logs

    def _unweighted(self, likelihood: SampledLikelihood, logs: Array) -> tuple[float, Array]:
        return likelihood.unweighted(*self.free.model(logs))

    def peaks(self, logs: Array) -> list[Array]:
        """Return the promising peaks towards quicker rates, the highest first.

        Each rate is scanned alone, and those of one term together.
        """
        directions = [np.array([i]) for i in range(len(self.owners))]
        shared = (np.flatnonzero(self.owners == owner) for owner in np.unique(self.owners))
        directions += [own for own in shared if len(own) > 1]
        base, found = self.log_likelihood(logs), []
        for direction in directions:
            grid = [(base, logs), *self.scan(logs, direction)]
            rises = [one for last, one in pairwise(grid) if one[0] > last[0]]
            found += sorted(rises, key=lambda point: point[0])[-1:]
        found.sort(key=lambda point: -point[0])
        return [at for value, at in found if value > base - _PROMISING * self.rows]

    def scan(self, logs: Array, direction: Array) -> Iterator[tuple[float, Array]]:
        """Yield the log-likelihood and the logarithms along a grid, until the term is white."""
        free, owner = self.free, self.owners[direction[0]]
        _, variances, noise = free.unpack(logs)
        top, at = free.bounds[direction, 1].max(), logs.copy()
        for log_rate in np.arange(max(logs[direction].min(), 0.5) + _GRID_STEP, top, _GRID_STEP):
            at[direction], trials = np.maximum(logs[direction], log_rate), []
            for kept in _NOISE_KEPT:
                values = free.scaled(at)
                # A smooth fit's variance can be far above the data's.
                own = min(variances[owner], free.spread) + (1 - kept) * noise
                values[[owner - free.count - 1, -1]] = own, kept * noise
                trials.append(free.nearest(values))
            scored = [(self.log_likelihood(one), one) for one in trials]
            yield max(scored, key=lambda trial: trial[0])
            likelihood = self.approximation(trials[-1], _SCAN, 1.5 * _GRID_STEP)
            own_axes = np.repeat(np.arange(free.count), np.diff(free.layout.edges)) == owner
            if likelihood.nearest_distance(free.unpack(at)[0] * own_axes) > _WHITE:
                break

    def is_better(self, logs: Array, other: Array) -> bool:
        """Whether the gain is beyond what the choice of conditionals could give by chance."""
        totals, terms = [], []
        for one in (logs, other):
            likelihood = self.approximation(one, _FIT, _STALE)
            totals.append(likelihood.log_likelihood(*self.free.model(one)))
            terms.append(likelihood.terms(*self.free.model(one)))
        error = np.std(terms[0] - terms[1]) * np.sqrt(len(terms[0]))
        return bool(totals[0] - totals[1] > 1 + _SIGNIFICANT * error)
