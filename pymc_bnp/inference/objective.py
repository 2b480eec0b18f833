"""Find the best mode of a smooth function of a few variables in unknown units."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.optimize import minimize

from pymc_bnp.common.arrays import Array

type LogDensity = Callable[[Array], tuple[float, Array]]  # the value and its gradient
type Trial = tuple[Array, float]  # a point and its log density

_MAX_LOG_MOVE, _WIDEST_LOG = 3.0, 1.0
_MAX_SEPARATE = 24
# In the search for peaks: the steps each way, and the nats to descend going down and going up.
_MAX_STEPS, _DEEPEST_VALLEYS = 19, {-1: 10.0, 1: 40.0}
_PROFILE_TOLERANCE = 0.3  # standard deviations


def log_density_of(trial: Trial) -> float:
    """Return the key by which to rank trials."""
    return trial[1]


def until_below[T: tuple](trials: Iterable[T], top: float, depth: float, limit: int) -> Iterator[T]:
    """Yield up to `limit` finite trials, ending with the first that is `depth` below the best.

    Each has its log density second, and the best so far is `top`.
    """
    for trial in islice(trials, limit):
        if not np.isfinite(trial[1]):
            return
        yield trial
        if trial[1] < (top := max(top, trial[1])) - depth:
            return


def is_peak(log_densities: Sequence[float] | Array) -> Array:
    """Return which values are local maxima. The ends count, and a plateau counts once."""
    padded = np.r_[-np.inf, log_densities, -np.inf]
    return (padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:])


@dataclass(frozen=True)
class Objective:
    """An objective, the coordinates of each variable to move, and which are logarithms."""

    evaluate: LogDensity
    groups: Sequence[Array]
    is_logarithmic: Array

    @property
    def is_movable(self) -> Array:
        """Which coordinates have a gradient. The others are discrete, or variances of a mixture."""
        return np.arange(len(self.is_logarithmic)) < sum(map(len, self.groups))

    def plus(self, extra: LogDensity) -> Objective:
        """Return the objective with another term."""

        def evaluate(point: Array) -> tuple[float, Array]:
            log_density, slope = self.evaluate(point)
            more, more_slope = extra(point) if np.isfinite(log_density) else (0.0, 0 * slope)
            return log_density + more, slope + more_slope

        return replace(self, evaluate=evaluate)

    def step_sizes(self, point: Array, only: Sequence[int] | None = None) -> Array:
        """Return each coordinate's conditional standard deviation, roughly."""
        if only is None and self.is_movable.sum() <= _MAX_SEPARATE:
            only = np.flatnonzero(self.is_movable).tolist()
        groups = self.groups if only is None else [np.array([i]) for i in only]
        sizes, slope = np.ones(len(point)), self.evaluate(point)[1]
        for group in groups:
            signs = np.where(np.arange(len(group)) % 2, -1.0, 1.0)
            nudge = np.zeros(len(point))
            nudge[group] = signs * (0.05 if self.is_logarithmic[group[0]] else 1e-3)
            curvature = np.abs((self.evaluate(point + nudge)[1] - slope) @ nudge / (nudge @ nudge))
            if np.isfinite(curvature) and curvature > 0:
                sizes[group] = curvature**-0.5
        return np.where(self.is_logarithmic, np.minimum(sizes, 1), sizes)

    def covariance_root(self, point: Array, where: Array, sizes: Array) -> Array:
        """Return a root of the inverse curvature in some coordinates, with the widest axis first.

        No axis is wider than a logarithm's usual prior.
        """
        sizes = sizes[where]
        steps = np.eye(len(point))[where] * sizes[:, None] / 2
        changes = [self.evaluate(point - one)[1] - self.evaluate(point + one)[1] for one in steps]
        hessian = np.reshape(changes, (len(where), len(point)))[:, where] / sizes[:, None]
        units = np.where(self.is_logarithmic[where], _WIDEST_LOG, 10 * sizes)
        precisions, axes = np.linalg.eigh((hessian + hessian.T) / 2 * units * units[:, None])
        return units[:, None] * axes / np.sqrt(precisions.clip(1))

    def maximize(
        self, start: Array, sizes: Array, free: Array, budget: int, tolerance: float = 0.1
    ) -> Trial:
        """Return the best point of about `budget` evaluations, moving the `free` coordinates."""
        free = free & self.is_movable
        (base, first_slope), scale = self.evaluate(start), sizes[free]
        visited = [(start, base)]
        if not free.any() or not np.isfinite(base):
            return start, base

        def loss(steps: Array) -> tuple[float, Array]:
            point = start.copy()
            point[free] += scale * steps
            log_density, slope = self.evaluate(point) if steps.any() else (base, first_slope)
            if not np.isfinite(log_density):
                return 1e3, np.zeros(len(steps))
            visited.append((point, log_density))
            # Flattening the losses lets the line search recover from a wild step.
            drop = max(base - log_density, 0)
            return np.log1p(drop) if drop else base - log_density, -scale * slope[free] / (1 + drop)

        # With every coordinate bounded, the first step is a Newton step in these units.
        reach = np.where(self.is_logarithmic[free], _MAX_LOG_MOVE / scale, 1e6)
        options = {"maxfun": budget, "gtol": tolerance, "ftol": tolerance**2 / 100, "maxls": 12}
        bounds = np.column_stack([-reach, reach])
        minimize(loss, 0 * scale, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return max(visited, key=log_density_of)

    def walk(self, point: Array, step: Array, sizes: Array, free: Array) -> Iterator[Trial]:
        """Yield the profile of the log density: after each `step`, maximise over the `free`."""
        while True:
            point, log_density = self.maximize(point + step, sizes, free, 6, _PROFILE_TOLERANCE)
            yield point, log_density

    def peaks(self, start: Array, direction: Array, step: float) -> list[Array]:
        """Return the last few local maxima on a coarse line, in order along it."""
        line, nothing = [(start, self.evaluate(start)[0])], np.zeros(len(start), dtype=bool)
        for sign, depth in _DEEPEST_VALLEYS.items():
            walk = self.walk(start, sign * step * direction, np.ones(len(start)), nothing)
            top = max(map(log_density_of, line))
            line = [*line[::-1], *until_below(walk, top, depth, _MAX_STEPS)]
        peaks = np.flatnonzero(is_peak([*map(log_density_of, line)]))
        return [line[i][0] for i in peaks[-3:]] or [start]
