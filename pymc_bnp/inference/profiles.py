"""Trace a hyperparameter's marginal posterior, and how others move along it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.objective import Objective, until_below
from pymc_bnp.inference.placement import Z_SCORES, along, curve

_DEPTH = 7.0  # nats below the top, where the trace stops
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
    ) -> Profile:
        """Walk the leader both ways from a mode, with the `followers` integrated out."""

        def record(point: Array, log_density: float) -> tuple[Array, float, Array]:
            log_sizes = np.log(objective.step_sizes(point, followers))
            return point, log_density + log_sizes[followers].sum(), log_sizes

        def walk(sign: int) -> Iterator[tuple[Array, float, Array]]:
            """Extrapolate the others along the ridge, and lengthen the stride where it is flat."""
            (point, log_density, log_sizes), heading = first, sign * np.eye(len(start))[leader]
            stride = np.clip(1.5 * sizes[leader], _MIN_STRIDE, _MAX_STRIDE)
            while True:
                local = sizes * np.exp(log_sizes - first[2])
                reached = objective.maximize(point + stride * heading, local, free, 5)
                heading, before = (reached[0] - point) / stride, log_density
                point, log_density, log_sizes = record(*reached)
                yield point, log_density, log_sizes
                stride = min(stride * (1.6 if log_density > before - 1 else 1), _MAX_STRIDE)

        first = record(start, objective.evaluate(start)[0])
        left, right = ([*until_below(walk(sign), first[1], _DEPTH, _MAX_STEPS)] for sign in (-1, 1))
        points, log_densities, log_sizes = map(
            np.array, zip(*left[::-1], first, *right, strict=True)
        )
        return cls(leader, points, log_sizes, log_densities, len(left))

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
