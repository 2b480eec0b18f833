"""Hamiltonian Monte Carlo for a density whose curvature differs from one mode to the next.

A trajectory is short, and the momentum persists from one to the next (Horowitz 1991). One that is
unstable is tried again with a smaller step, by delayed rejection.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.objective import LogDensity

LEAPFROGS = 16
_PERSISTENCE = 0.85  # the momentum's correlation between trajectories
_JITTER = 0.6, 1.2  # of the step, so that no trajectory is periodic
_UNSTABLE = 10.0  # the range of the energy along a trajectory
_SHRINKAGE, _ATTEMPTS = 3.0, 4
_FIRST_STEP, _KEPT_EVERY = 0.05, 4
_FEWEST_POINTS = 20  # from which to estimate scales


class State(NamedTuple):
    """A point, its log density and gradient, and a momentum in units of the `scales`."""

    point: Array
    log_density: float
    slope: Array
    momentum: Array

    def reversed(self) -> State:
        """Return the state that retraces this one's path."""
        return self._replace(momentum=-self.momentum)

    def energy(self) -> float:
        """Return the Hamiltonian."""
        return self.momentum @ self.momentum / 2 - self.log_density


class Move(NamedTuple):
    """What one transition did. It diverged if even the smallest step was unstable."""

    acceptance: float  # of the first attempt
    retries: int
    diverged: bool
    gradients: int


@dataclass
class Walker:
    """One Markov chain, with a step and a diagonal mass matrix that suit the mode it is in."""

    state: State
    scales: Array
    step: float = _FIRST_STEP
    seen: list[State] = field(default_factory=list)  # since the scales were last set
    tunings: int = 0  # of the step, since then
    heights: list[float] = field(default_factory=list)  # log densities, in the warm-up

    @classmethod
    def at(cls, density: LogDensity, point: Array, scales: Array) -> Walker:
        """Start at rest."""
        return cls(State(point, *density(point), np.zeros(len(point))), scales)

    def move(
        self, density: LogDensity, rng: np.random.Generator, target_accept: float | None = None
    ) -> Move:
        """Make one transition. With a target, also tune."""
        noise = np.sqrt(1 - _PERSISTENCE**2) * rng.standard_normal(len(self.scales))
        start = self.state._replace(momentum=_PERSISTENCE * self.state.momentum + noise)
        step, gradients = self.step * rng.uniform(*_JITTER), 0

        def stable_path(state: State, attempt: int) -> list[State]:
            nonlocal gradients
            path, is_stable = _leapfrog(density, state, step / _SHRINKAGE**attempt * self.scales)
            gradients += len(path)
            return path if is_stable else []

        for retries in range(_ATTEMPTS):
            if path := stable_path(start, retries):
                break
        acceptance = np.exp(min(start.energy() - path[-1].energy(), 0)) if path else 0.0
        # The way back must need the same step, or the move would not be reversible.
        is_accepted = rng.random() < acceptance and not any(
            stable_path(path[-1].reversed(), attempt) for attempt in range(retries)
        )
        self.state = path[-1] if is_accepted else start.reversed()
        move = Move(0.0 if retries else acceptance, retries, not path, gradients)
        if target_accept is not None:
            self.seen += path[_KEPT_EVERY - 1 :: _KEPT_EVERY] if is_accepted else []
            self.heights.append(self.state.log_density)
            self.tunings += 1
            self.step *= np.exp(1.5 * (move.acceptance - target_accept) / (self.tunings + 3) ** 0.6)
        return move

    def rescale(self) -> None:
        """Set the scales from the points and gradients seen, as nutpie does."""
        if len(self.seen) >= _FEWEST_POINTS:
            points = np.var([one.point for one in self.seen], axis=0) / self.scales**2
            slopes = np.var([one.slope for one in self.seen], axis=0) * self.scales**2
            self.scales = self.scales * ((points + 0.01) / (slopes + 0.01)) ** 0.25
            self.seen, self.tunings = [], 0

    def log_mass(self) -> float:
        """Return a rough log mass of the mode, but for a constant.

        The highest modes are narrow ones that fit the noise, so volume must count beside height.
        """
        late = self.heights[2 * len(self.heights) // 3 :]
        return np.mean(late or self.state.log_density) + np.log(self.scales).sum()


def _leapfrog(density: LogDensity, state: State, steps: Array) -> tuple[list[State], bool]:
    """Return the states reached and whether they are stable, which is the same in reverse."""
    path, kick = [], steps / 2
    low = high = state.energy()
    for _ in range(LEAPFROGS):
        momentum = state.momentum + kick * state.slope
        log_density, slope = density(point := state.point + steps * momentum)
        path.append(state := State(point, log_density, slope, momentum + kick * slope))
        energy = state.energy()
        low, high = min(energy, low), max(energy, high)
        if not high - low < _UNSTABLE:  # or the energy is not a number
            return path, False
    return path, True
