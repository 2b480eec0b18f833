"""A weighted mixture of Markov chains, for a density whose modes no one chain crosses."""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from scipy.special import softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.hamiltonian import Move, Walker
from pymc_bnp.inference.objective import LogDensity

MOVES_PER_TUNING = 4
_WINDOWS = 0.1, 0.24, 0.48, 0.8, 1.0  # where each ends, as a share of the warm-up
_SETTLED = 20  # moves, before which a walker says too little of its mode's mass
# In units of √(dimension), as is the spread of the log density and so the error of a log mass.
_FLATTENING, _HOPELESS = 2.0, 2.5


@dataclass
class Ensemble:
    """The warm-up tunes the walkers in turn, and weighs them. A draw moves one, chosen by weight.

    The weights are then fixed, so where the walkers share a mode the draws are exact.
    """

    walkers: list[Walker]
    tune: int
    target_accept: float
    iteration: int = 0
    current: int = 0  # the walker that moved last
    weights: Array = field(init=False)

    def __post_init__(self) -> None:
        self.weights = softmax(np.zeros(len(self.walkers)))

    @property
    def walker(self) -> Walker:
        """The one that holds the latest draw."""
        return self.walkers[self.current]

    def advance(self, density: LogDensity, rng: np.random.Generator) -> list[Move]:
        """Make one draw, or one step of the warm-up."""
        self.iteration, count, moves = self.iteration + 1, len(self.walkers), []
        if self.iteration > self.tune:
            self.current = int(rng.choice(count, p=self.weights))
            return [self.walker.move(density, rng)]
        for _ in range(min(count, MOVES_PER_TUNING)):
            self.current = (self.current + 1) % count
            moves.append(self.walker.move(density, rng, self.target_accept))
        if self.iteration in np.ceil(np.multiply(_WINDOWS, self.tune)):
            self._end_window()
        return moves

    def _end_window(self) -> None:
        for one in self.walkers if self.iteration < self.tune else ():
            one.rescale()
        log_masses = np.array([one.log_mass() for one in self.walkers])
        deficits = (log_masses.max() - log_masses) / np.sqrt(len(self.walker.scales))
        is_kept = (deficits < _HOPELESS) | (len(self.walker.heights) < _SETTLED)
        # At face value, the masses would give all the weight to whichever had erred upwards.
        self.weights = softmax(-deficits[is_kept] / _FLATTENING)
        self.current = int(is_kept[: self.current + 1].sum()) - 1
        self.walkers = list(compress(self.walkers, is_kept))
