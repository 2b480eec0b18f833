"""Trace a hyperparameter's marginal posterior, and how others move along it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.objective import Objective, is_peak, until_below
from pymc_bnp.inference.placement import ROUNDING, Z_SCORES, along, curve

_DEPTH = 7.0  # nats below the top, where the trace stops
# Nats by which a valley between two modes slows a sampler much, and by which it does a little.
_DEEP, _SHALLOW = 1.0, 0.3
_FINE_KNOTS, _FINE_ROUNDING = 25, 0.3
_MAX_STEPS, _MIN_STRIDE, _MAX_STRIDE = 12, 1e-7, 0.7


@dataclass(frozen=True)
class Profile:
    """Points in order of the coordinate `leader`, the others at their best."""

    leader: int
    points: Array
    log_sizes: Array  # the followers' conditional deviations
    log_densities: Array
    mode: int

    @classmethod
    def trace(
        cls,
        objective: Objective,
        start: Array,
        sizes: Array,
        leader: int,
        free: Array,
        followers: list[int],
        fineness: int = 1,
    ) -> Profile:
        """Walk the leader both ways from a mode, with the `followers` integrated out."""
        longest, steps = _MAX_STRIDE / fineness, _MAX_STEPS * fineness

        def record(point: Array, log_density: float) -> tuple[Array, float, Array]:
            log_sizes = np.log(objective.step_sizes(point, followers))
            return point, log_density + log_sizes[followers].sum(), log_sizes

        def walk(sign: int) -> Iterator[tuple[Array, float, Array]]:
            """Extrapolate the others along the ridge, and lengthen the stride where it is flat."""
            (point, log_density, log_sizes), heading = first, sign * np.eye(len(start))[leader]
            stride = np.clip(1.5 * sizes[leader], _MIN_STRIDE, longest)
            while True:
                local = sizes * np.exp(log_sizes - first[2])
                reached = objective.maximize(point + stride * heading, local, free, 5)
                heading, before = (reached[0] - point) / stride, log_density
                point, log_density, log_sizes = record(*reached)
                yield point, log_density, log_sizes
                stride = min(stride * (1.6 if log_density > before - 1 else 1), longest)

        first = record(start, objective.evaluate(start)[0])
        left, right = ([*until_below(walk(sign), first[1], _DEPTH, steps)] for sign in (-1, 1))
        points, log_densities, log_sizes = map(
            np.array, zip(*left[::-1], first, *right, strict=True)
        )
        return cls(leader, points, log_sizes, log_densities, len(left))

    @property
    def likely(self) -> Array:
        """The points that the sampler will visit."""
        return self.points[self.log_densities > self.log_densities.max() - _DEPTH]

    def other_modes(self, depth: float = _DEEP) -> Array:
        """Return the likely peaks that a valley of this depth parts from the start."""
        logs, start = self.log_densities, self.mode
        peaks = np.flatnonzero(is_peak(logs) & (logs > logs.max() - _DEPTH / 2))
        valleys = [logs[min(i, start) : max(i, start) + 1].min() for i in map(int, peaks)]
        return self.points[peaks[np.minimum(logs[peaks], logs[start]) > np.add(valleys, depth)]]

    def _knots(self) -> tuple[Array, Array]:
        """Return z-scores, and the leader's quantiles there."""
        values = self.points[:, self.leader]
        grid = np.linspace(values[0], values[-1], 400)
        density = np.exp(
            PchipInterpolator(values, self.log_densities - self.log_densities.max())(grid)
        )
        cumulative = (np.cumsum(density) - density / 2) / density.sum()
        scores, quantiles = Z_SCORES, np.interp(ndtr(Z_SCORES), cumulative, grid)
        if len(self.other_modes(_SHALLOW)):
            # A valley holds little mass, so even steps in z would pass over it.
            quantiles = np.linspace(quantiles[0], quantiles[-1], _FINE_KNOTS)
            scores = ndtri(np.interp(quantiles, grid, cumulative))
        return scores, quantiles + 1e-6 * np.ptp(values) * scores

    def own_curve(self, centre: float) -> Array:
        """Map a standard normal to the leader's marginal, less `centre`."""
        scores, quantiles = self._knots()
        rounding = _FINE_ROUNDING if len(scores) == _FINE_KNOTS else ROUNDING
        return curve(scores, quantiles - centre, rounding=rounding)

    def follow_curves(
        self, follower: int, offset: float, known: dict[int, tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """Return the follower's shift from its mode plus `offset`, and its log spread.

        Its `known` curves in other coordinates that move along this profile are not counted twice.
        """
        columns = np.array([self.points[:, follower], self.log_sizes[:, follower]])
        for other, tables in known.items():
            columns -= [[along(table, at)[0] for at in self.points[:, other]] for table in tables]
        values, knots = self.points[:, self.leader], self._knots()[1]
        shift, spread = (PchipInterpolator(values, c - c[self.mode])(knots) for c in columns)
        return curve(knots, shift + offset), curve(knots, spread, level_ends=True)
