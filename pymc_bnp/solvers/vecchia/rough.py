"""A rough fit of the hyperparameters, from which a solver and its neighbours are chosen.

It maximises a Vecchia likelihood, which holds at any roughness. A quick cycle lies beyond a valley
that no climb crosses, so each rate is also scanned, up to the finest spacing of the design.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Response
from pymc_bnp.solvers.radial.detail import has_fine_detail
from pymc_bnp.solvers.radial.knobs import Knobs, learnt_roughnesses
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.vecchia.sampled import SampledLikelihood, Sites

_ROWS = 10_000
# The conditionals in each octave, and the neighbours of each.
_CLIMB, _SCAN = (1_500, 20), (300, 12)
_START, _FROZEN = 4.0, 0.02  # lengthscales across the inputs
_GRID_STEP = 1.0  # in the log of a rate
_STALE = 0.5  # a change in the log of the metric's proportions that calls for new neighbours
_WHITE = 2.0  # lengthscales between neighbours
_NOISE_KEPT = (0.7, 0.15)  # by a trial, which gives the rest to the quicker term
_PROMISING = 0.1  # nats for each row that a climb may yet gain
_SIGNIFICANT = 2.5  # standard errors
_MAX_LEAPS, _MAX_RESTARTS, _BUDGET = 8, 4, 30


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
        """The points that are fitted, and y there less its least squares level and slopes."""
        rows = slice(None) if len(self.points) <= _ROWS or self.has_fine_detail else self.rows
        points, y = self.points[rows], self.response.residuals[rows]
        features = self.terms.features(points).T
        return points, y - features @ np.linalg.lstsq(features, y)[0]

    @cached_property
    def knobs(self) -> Knobs:
        """What is learnt."""
        points, y = self._sample
        return Knobs(self.terms, points, self.response, float(np.mean(y**2)) or 1.0)

    @cached_property
    def logs(self) -> Array:
        """The fitted positions of the knobs."""
        if not len(self.knobs.bounds):
            return np.zeros(0)
        points, y = self._sample
        return _Search(self.knobs, Sites.shuffled(self.terms.coordinates(points), y)).run()

    @property
    def metric(self) -> Array:
        """The weights of the coordinates in a search for neighbours."""
        return self.knobs.metric(self.logs)

    @property
    def versions(self) -> list[tuple[Process, Process]]:
        """Each term that learns its roughness, and the term at the fitted one."""
        rates = self.knobs.unpack(self.logs)[0]
        return [(one.term, one.version(rates)) for one in self.roughnesses]


class _Search:
    def __init__(self, knobs: Knobs, sites: Sites) -> None:
        self.knobs, self.sites, self.bounds = knobs, sites, knobs.bounds.copy()
        # From far below this, a climb could not bring an input back.
        self.bounds[knobs.is_rate] = self.bounds[knobs.is_rate].clip(np.log(_FROZEN))
        self.rows, self.owners = len(sites.ties.index), np.array(knobs.owners, dtype=int)
        self._built: dict[tuple[int, int], list[tuple[Array, SampledLikelihood]]] = {}
        # Terms that share an input repeat its coordinate.
        self._input = np.unique(sites.coordinates[:64], axis=1, return_inverse=True)[1].ravel()

    def likelihood(self, logs: Array, size: tuple[int, int], stale: float) -> SampledLikelihood:
        """Return one whose neighbours suit these rates. Searching for them is the main cost."""
        metric, built = self.knobs.metric(logs), self._built.setdefault(size, [])
        shape = np.log(np.bincount(self._input, metric**2)) / 2
        for known, likelihood in built[::-1]:
            if np.ptp(shape - known) <= stale:
                return likelihood
        built[:] = [*built[-3:], (shape, SampledLikelihood(self.sites, metric, *size))]
        return built[-1][1]

    def run(self) -> Array:
        # The terms of a sum start apart, or they would stay alike.
        start, widths = np.zeros(len(self.knobs.bounds)), np.diff(self.knobs.layout.edges)
        start[: len(self.owners)] = self.owners + np.log(_START / np.sqrt(widths[self.owners]))
        logs = self.climb(start.clip(*self.bounds.T))
        for _ in range(_MAX_LEAPS):
            trials = (self.climb(peak) for peak in self.peaks(logs)[:2])
            better = next((one for one in trials if self.is_better(one, logs)), None)
            if better is None:
                break
            logs = better
        return logs

    def height(self, logs: Array) -> float:
        return self.likelihood(logs, _SCAN, 1.5 * _GRID_STEP).height(*self.knobs.model(logs))

    def climb(self, logs: Array) -> Array:
        """Return the nearest mode, choosing the neighbours anew as the rates part."""
        knobs, likelihood = self.knobs, None
        for _ in range(_MAX_RESTARTS):
            before, likelihood = likelihood, self.likelihood(logs, _CLIMB, _STALE)
            if likelihood is before:
                break
            height = partial(self._unweighted, likelihood)
            logs = knobs.climb(height, logs, self.bounds, len(likelihood.weights), _BUDGET)
        return logs

    def _unweighted(self, likelihood: SampledLikelihood, logs: Array) -> tuple[float, Array]:
        return likelihood.unweighted(*self.knobs.model(logs))

    def peaks(self, logs: Array) -> list[Array]:
        """Return the promising peaks towards quicker rates, the highest first.

        Each rate is scanned alone, and those of one term together.
        """
        directions = [np.array([knob]) for knob in range(len(self.owners))]
        shared = (np.flatnonzero(self.owners == owner) for owner in np.unique(self.owners))
        directions += [own for own in shared if len(own) > 1]
        base, found = self.height(logs), []
        for direction in directions:
            rungs = [(base, logs), *self.scan(logs, direction)]
            rises = [one for last, one in pairwise(rungs) if one[0] > last[0]]
            found += sorted(rises, key=lambda rung: rung[0])[-1:]
        found.sort(key=lambda rung: -rung[0])
        return [at for height, at in found if height > base - _PROMISING * self.rows]

    def scan(self, logs: Array, direction: Array) -> Iterator[tuple[float, Array]]:
        """Yield the height and the point at each rung, until the term is white noise."""
        knobs, owner = self.knobs, self.owners[direction[0]]
        _, variances, noise = knobs.unpack(logs)
        top, at = knobs.bounds[direction, 1].max(), logs.copy()
        for rung in np.arange(max(logs[direction].min(), 0.5) + _GRID_STEP, top, _GRID_STEP):
            at[direction], trials = np.maximum(logs[direction], rung), []
            for kept in _NOISE_KEPT:
                values = knobs.scaled(at)
                # A smooth fit's variance can be far above the data's.
                own = min(variances[owner], knobs.spread) + (1 - kept) * noise
                values[[owner - knobs.count - 1, -1]] = own, kept * noise
                trials.append(knobs.nearest(values))
            yield max(((self.height(one), one) for one in trials), key=lambda trial: trial[0])
            likelihood = self.likelihood(trials[-1], _SCAN, 1.5 * _GRID_STEP)
            own_axes = np.repeat(np.arange(knobs.count), np.diff(knobs.layout.edges)) == owner
            if likelihood.nearest_distance(knobs.unpack(at)[0] * own_axes) > _WHITE:
                break

    def is_better(self, logs: Array, other: Array) -> bool:
        """Whether the gain is beyond what the choice of conditionals could give by chance."""
        heights, terms = [], []
        for one in (logs, other):
            likelihood = self.likelihood(one, _CLIMB, _STALE)
            heights.append(likelihood.height(*self.knobs.model(one)))
            terms.append(likelihood.terms(*self.knobs.model(one)))
        error = np.std(terms[0] - terms[1]) * np.sqrt(len(terms[0]))
        return bool(heights[0] - heights[1] > 1 + _SIGNIFICANT * error)
