"""Replica exchange, whose warm-up narrows many walkers down to a few in the best modes."""

from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from pymc_bnp.inference.hamiltonian import Move, Walker
from pymc_bnp.inference.objective import LogDensity

REPLICAS = 4
# Shares of the warm-up at which walkers are compared, and the share of the first that may go on.
_WINDOWS = {0.03: 1, 0.07: 1 / 2, 0.14: 1 / 4, 0.25: 0, 0.45: 0, 0.75: 0}
_HOPELESS = 8.0  # nats below the best walker
_SETTLED = 40  # iterations, before which the scales say too little of a mode's volume
_SPACING = 1.4  # between log powers, times √(dimension): about half of all swaps then succeed


@dataclass
class Replicas:
    """Walkers on the density raised to falling powers. The first is on the density itself.

    A swap exchanges two walkers' powers, so each keeps the step that suits its own mode.
    """

    walkers: list[Walker]
    tune: int
    target_accept: float
    iteration: int = 0
    first_count: int = field(init=False)

    def __post_init__(self) -> None:
        self.first_count = len(self.walkers)

    def advance(self, density: LogDensity, rng: np.random.Generator) -> list[Move]:
        """Move every walker once, and offer alternate neighbours a swap."""
        walkers, size = self.walkers, len(self.walkers[0].scales)
        is_ladder = len(walkers) <= REPLICAS
        powers = np.exp(-_SPACING / np.sqrt(max(size, 30)) * is_ladder * np.arange(len(walkers)))
        target = self.target_accept if self.iteration < self.tune else None
        moves = [
            one.move(density, rng, power, target)
            for one, power in zip(walkers, powers, strict=True)
        ]
        for i in range(self.iteration % 2, len(walkers) - 1, 2) if is_ladder else ():
            gain = walkers[i + 1].state.log_density - walkers[i].state.log_density
            if -rng.exponential() < (powers[i] - powers[i + 1]) * gain:
                walkers[i], walkers[i + 1] = walkers[i + 1], walkers[i]
        self.iteration += 1
        for end, share in _WINDOWS.items():
            if self.iteration == int(np.ceil(end * self.tune)):
                self._narrow(max(int(share * self.first_count), min(REPLICAS, len(walkers))))
        return moves

    def _narrow(self, count: int) -> None:
        """Keep those whose modes hold most mass. Once few are left, copies replace the hopeless."""
        masses = np.array([one.end_window() for one in self.walkers])
        order = np.argsort(-masses)[:count]
        if count <= REPLICAS and self.iteration >= _SETTLED:
            order = np.resize(order[masses[order] >= masses[order[0]] - _HOPELESS], count)
        self.walkers = [deepcopy(self.walkers[i]) for i in order]
