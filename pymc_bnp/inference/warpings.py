"""The pilot's search for a deep process's hidden layers.

Their posterior has many modes, and a chain seldom leaves the one that it starts in. So the search
maximises from many random layers, and gives the more promising ones ever longer.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.objective import Trial, log_density_of
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.selection import search_bandwidths
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.deep.network import input_bandwidths

_ROUNDS = ((12, 40), (4, 80), (2, 160))  # starts, and evaluations for each
STEP = 0.3  # a usual change in a hidden value, or in the logarithm of a bandwidth
_WEAK = (0.05, 0.1, 0.2, 0.3, 0.5)  # bandwidths
_LEAST_RATE = 0.3  # in another start, so that it may take up an input which a mode has dropped


def best_modes(
    maximize: Callable[[Array, int], Trial], points: list[Array], rounds: Iterable[tuple[int, int]]
) -> list[Array]:
    """Maximise from each round's number of the best points, within its budget. Best come first."""
    for count, budget in rounds:
        modes = [maximize(start, budget) for start in points[:count]]
        points = [point for point, _ in sorted(modes, key=log_density_of, reverse=True)]
    return points


@dataclass(frozen=True)
class Warping:
    """Where a deep process's free variables lie in a point. One that is not free has no place."""

    process: Warped
    bandwidth: Array  # logarithms
    coupling: Array  # logarithms
    hidden: Array
    pattern: Array

    @classmethod
    def find(cls, process: Warped, arrays: dict[str, Array], is_logarithmic: Array) -> Warping:
        """Locate the variables of a process that holds their names, given each array's place."""

        def place(name: str) -> Array:
            where = arrays.get(getattr(getattr(process, name), "name", ""), np.zeros(0, int))
            is_usable = name in ("hidden", "pattern") or is_logarithmic[where].all()
            return where if is_usable else where[:0]

        return cls(process, *map(place, ("bandwidth", "coupling", "hidden", "pattern")))

    @property
    def continuous(self) -> Array:
        """The places of all but the pattern."""
        return np.concatenate([self.bandwidth, self.coupling, self.hidden])

    def redrawn(self, point: Array, rng: np.random.Generator) -> Array:
        """Return the point with a random network, keeping only f's pace along each input."""
        network = self.process.network
        rates, couplings = np.ones(network.inputs), np.ones(len(network.links))
        if len(self.bandwidth):
            bandwidths = np.exp(point[self.bandwidth]).reshape(-1, network.inputs)
            couplings = np.exp(point[self.coupling]) if len(self.coupling) else couplings
            rates = input_bandwidths(network.split(bandwidths, couplings))
        return self._random(point, np.log(rates.clip(_LEAST_RATE)), rng)

    def search(self, pilot: Pilot, point: Array) -> Array:
        """Return the point with the best layers found, and the best pattern of connections."""
        if not len(self.pattern):
            return self._layers(pilot, point)
        penalised = pilot.plus(self._shrinkage)
        point = self._layers(penalised, point)
        pilot.sizes = penalised.sizes
        return self._flipped(pilot, self._pruned(pilot, point))

    def _shrinkage(self, point: Array) -> tuple[float, Array]:
        """Stand in for the horseshoe. With every connection on, the mode would fit the noise."""
        excess, slope = point[self.bandwidth] + np.log(self.process.network.inputs), 0 * point
        slope[self.bandwidth] = -2 * expit(excess)
        return -2 * np.logaddexp(0, excess).sum(), slope

    def _layers(self, pilot: Pilot, point: Array) -> Array:
        network, point, rng = self.process.network, point.copy(), np.random.default_rng(0)
        point[self.pattern] = 1
        if not np.isfinite(pilot.objective.evaluate(point)[0]):  # the prior caps the connections
            point[self.pattern] = 0
        rates = np.full(network.inputs, np.log(3 / np.sqrt(network.inputs)))
        if len(self.bandwidth) and network.readers[-1] not in network.hidden:
            # With the hidden units at zero, f is one layer, which shows each input's bandwidth.
            point = search_bandwidths(pilot, point, direct := self.bandwidth[-network.inputs :])
            rates = point[direct]
        if len(self.hidden):
            starts = [self._random(point, rates, rng) for _ in range(_ROUNDS[0][0])]
            point = best_modes(partial(self._maximize, pilot), starts, _ROUNDS)[0]
        return point

    def _random(self, point: Array, rates: Array, rng: np.random.Generator) -> Array:
        """Give each unit a share of the inputs that matter, and let it vary less than f does."""
        network, start = self.process.network, point.copy()
        start[self.hidden], start[self.coupling] = rng.normal(size=len(self.hidden)), np.log(1.5)
        if len(self.bandwidth):
            shape = len(network.readers), network.inputs
            is_left_out = rng.random(shape) < (1 - 1 / network.width) * 0.7
            falls = rng.uniform(0.3, 2.0, (shape[0], 1)) + 3 * is_left_out
            if network.skip:
                falls[-1] = rng.choice([0.5, 3.0])
            start[self.bandwidth] = (rates - falls).ravel()
        return start

    def _maximize(self, pilot: Pilot, point: Array, budget: int, tolerance: float = 0.01) -> Trial:
        """Without a budget, only evaluate the point."""
        sizes = pilot.sizes.copy()
        sizes[self.continuous] = STEP
        free = pilot.everything & (budget > 0)
        return pilot.objective.maximize(point, sizes, free, budget, tolerance)

    def _pruned(self, pilot: Pilot, point: Array) -> Array:
        """Drop the weak connections from the inputs together, since each props up the others."""
        modes, switches = [], self.pattern[: len(self.bandwidth)]
        for weak in _WEAK:
            point, is_weak = point.copy(), point[self.bandwidth] < np.log(weak)
            point[switches[is_weak]], point[self.bandwidth[is_weak]] = 0, 0.0
            modes.append(self._maximize(pilot, point, 100))
            point = modes[-1][0]
        return max(modes, key=log_density_of)[0]

    def _flipped(self, pilot: Pilot, point: Array) -> Array:
        """Flip each connection in turn, and keep the flips that raise the density."""
        for budget in (0, 30):
            log_density = pilot.objective.evaluate(point)[0]
            for at in self.pattern[(point[self.pattern] > 0) | (budget == 0)]:
                trial = point.copy()
                trial[at] = 1 - point[at]
                trial, reached = self._maximize(pilot, trial, budget, tolerance=0.1)
                if reached > log_density:
                    point, log_density = trial, reached
            point, _ = self._maximize(pilot, point, 60)
        return point
