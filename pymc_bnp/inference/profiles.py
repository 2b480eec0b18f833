"""Trace a hyperparameter's marginal posterior, and how others move along it."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.objective import Objective
from pymc_bnp.inference.placement import Z_SCORES, along, curve

_DEPTH = 7.0  # nats below the top, where the trace stops
_MAX_STEPS, _MAX_STRIDE = 12, 0.7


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
    ) -> Profile:
        def record(point: Array, log_density: float) -> tuple[Array, Array, float]:
            log_sizes = np.log(objective.step_sizes(point, followers))
            return point, log_sizes, log_density + log_sizes[followers].sum()

        first = record(start, objective.evaluate(start)[0])
        sides: list[list] = [[], []]
        for sign, side in zip((-1, 1), sides, strict=True):
            (point, log_sizes, log_density), top = first, first[2]
            stride, heading = (
                min(1.5 * sizes[leader], _MAX_STRIDE),
                sign * np.eye(len(start))[leader],
            )
            for _ in range(_MAX_STEPS):
                local = sizes * np.exp(log_sizes - first[1])
                reached = objective.maximize(point + stride * heading, local, free, 5)
                if not np.isfinite(reached[1]):
                    break
                heading, before = (reached[0] - point) / stride, log_density
                side.append(record(*reached))
                point, log_sizes, log_density = side[-1]
                top = max(top, log_density)
                if log_density < top - _DEPTH:
                    break
                stride = min(stride * (1.6 if log_density > before - 1 else 1), _MAX_STRIDE)
        points, log_sizes, log_densities = map(
            np.array, zip(*sides[0][::-1], first, *sides[1], strict=True)
        )
        return cls(leader, points, log_sizes, log_densities, len(sides[0]))

    @property
    def likely(self) -> Array:
        """The points that the sampler will visit."""
        return self.points[self.log_densities > self.log_densities.max() - _DEPTH]

    def _quantiles(self) -> Array:
        values = self.points[:, self.leader]
        grid = np.linspace(values[0], values[-1], 400)
        density = np.exp(
            PchipInterpolator(values, self.log_densities - self.log_densities.max())(grid)
        )
        cumulative = np.cumsum(density) - density / 2
        return (
            np.interp(ndtr(Z_SCORES), cumulative / density.sum(), grid)
            + 1e-6 * np.ptp(values) * Z_SCORES
        )

    def own_curve(self, centre: float) -> Array:
        """Map a standard normal to the leader's marginal, less `centre`."""
        return curve(Z_SCORES, self._quantiles() - centre)

    def follow_curves(
        self, follower: int, offset: float, known: dict[int, tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """Return the follower's shift from its mode plus `offset`, and its log spread.

        Its `known` curves in other coordinates that move along this profile are not counted twice.
        """
        columns = np.array([self.points[:, follower], self.log_sizes[:, follower]])
        for other, tables in known.items():
            columns -= [[along(table, at)[0] for at in self.points[:, other]] for table in tables]
        values, knots = self.points[:, self.leader], self._quantiles()
        shift, spread = (PchipInterpolator(values, c - c[self.mode])(knots) for c in columns)
        return curve(knots, shift + offset), curve(knots, spread, level_ends=True)
