"""One coordinate of a density's support, its base distribution and its rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy import stats

from pymc_bnp.backend.arrays import Array
from pymc_bnp.backend.graphs import current, is_data
from pymc_bnp.backend.storable import Storable
from pymc_bnp.domains.box import read_bounds
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.times import in_days

# The default base: a Student t, with the sample's 1% and 99% points this many scales either side.
_DEGREES, _SCALES = 3.0, 1.25

# PyMC's distributions in SciPy's terms.
_SCIPY: dict[str, Callable[..., Any]] = {
    "normal": stats.norm,
    "studentt": stats.t,
    "t": stats.t,
    "cauchy": stats.cauchy,
    "logistic": stats.logistic,
    "laplace": stats.laplace,
    "halfnormal": stats.halfnorm,
    "halfcauchy": lambda scale: stats.halfcauchy(0, scale),
    "beta": stats.beta,
    "exponential": lambda scale: stats.expon(0, scale),
    "gamma": lambda shape, scale: stats.gamma(shape, 0, scale),
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
    "uniform": lambda low, high: stats.uniform(low, high - low),
}


@dataclass(frozen=True, eq=False)
class Margin(Storable):
    """A function of this coordinate takes its *level*: the base's CDF, or without a base, itself.

    Either way a density g · exp(f) integrates as exp(f) does over a bounded range of levels.
    Rounded values are `origin` plus multiples of `resolution`.
    """

    low: float
    high: float
    base: Sequence[Any] | None  # a SciPy distribution's name, arguments and keywords
    resolution: float
    origin: float

    @classmethod
    def fit(
        cls, column: Column, values: Array, bounds: Any, base: Any, resolution: Any
    ) -> "Margin":
        if column.kind == "text":
            column.refuse_text(column.decode(values), "observed")
        [(low, high)] = read_bounds(bounds, [column], np.array([[-np.inf, np.inf]]))
        if base is not None:
            base = _read_base(base)
            low, high = max(low, base.support()[0]), min(high, base.support()[1])
        width = _infer_resolution(values) if resolution is None else _read_resolution(resolution)
        if not np.ptp(values) and not width:
            raise ValueError(
                f"{column.describe('observed')} takes a single value, which has no density. If it "
                "is rounded, give resolution=."
            )
        if base is None and not np.isfinite([low, high]).all():
            base = default_base(values, width)
        stored = base and [
            base.dist.name,
            list(map(float, base.args)),
            {k: float(v) for k, v in base.kwds.items()},
        ]
        margin = cls(float(low), float(high), stored, width, float(values[0]))
        margin.check(values, column.describe("observed"))
        return margin

    def contains(self, values: Array) -> Array:
        return (values >= self.low) & (values <= self.high)

    def check(self, values: Array, subject: str = "observed") -> None:
        if not (inside := self.contains(values)).all():
            raise ValueError(
                f"{subject} is {values[np.argmin(inside)]:g} in row {np.argmin(inside)}, outside "
                f"the support [{self.low:g}, {self.high:g}]. Widen domain= or base=."
            )

    def is_rounded_alike(self, values: Array) -> bool:
        """Return whether another sample shows the resolution that was inferred for this one."""
        if not self.resolution:
            return not _infer_resolution(values)
        return bool(np.abs(self._nearest(values) - values).max() < 0.05 * self.resolution)

    def _base(self, method: str, values: Array) -> Array:
        assert self.base
        name, arguments, keywords = self.base
        return getattr(getattr(stats, name), method)(values, *arguments, **keywords)

    def level(self, values: Array) -> Array:
        return self._base("cdf", values) if self.base else values

    def value(self, levels: Array) -> Array:
        return (self._base("ppf", levels) if self.base else levels).clip(self.low, self.high)

    def log_base(self, values: Array) -> Array:
        return self._base("logpdf", values) if self.base else np.zeros(np.shape(values))

    @property
    def levels(self) -> Array:
        """The two ends of the range of levels."""
        return self.level(np.array([self.low, self.high]))

    def cell(self, values: Array) -> tuple[Array, Array]:
        """Return the ends of the interval that each value was rounded from."""
        half = self.resolution / 2
        return (values - half).clip(self.low), (values + half).clip(None, self.high)

    def cell_levels(self, values: Array) -> Array:
        low, high = self.cell(values)
        return self.level(high) - self.level(low)

    def round(self, values: Array) -> Array:
        return self._nearest(values).clip(self.low, self.high)

    def _nearest(self, values: Array) -> Array:
        if not self.resolution:
            return values
        return self.origin + self.resolution * np.round((values - self.origin) / self.resolution)


class Arc(Margin):
    """An angle, whose ends are one place. Values outside them wrap round."""

    @classmethod
    def around(cls, column: Column, values: Array, resolution: Any, period: float) -> "Arc":
        """Centre it on zero if some values are negative, as the user's own convention does."""
        low = -period / 2 if values.min() < 0 else 0.0
        margin = Margin.fit(column, values, None, stats.cauchy(), resolution)
        return cls(low, low + period, None, margin.resolution, margin.origin)

    def contains(self, values: Array) -> Array:
        return np.isfinite(values)

    def level(self, values: Array) -> Array:
        wrapped = self.low + (values - self.low) % (self.high - self.low)
        return np.where(super().contains(values), values, wrapped)

    def cell(self, values: Array) -> tuple[Array, Array]:
        return values - self.resolution / 2, values + self.resolution / 2

    def cell_levels(self, values: Array) -> Array:
        return np.full(len(values), self.resolution)

    def round(self, values: Array) -> Array:
        return self.level(self._nearest(values))


def default_base(values: Array, resolution: float) -> Any:
    """Return a Student t law that covers the sample."""
    ends = np.quantile(values, [0.01, 0.99])
    spread = (np.ptp(ends) or np.ptp(values)) + resolution
    return stats.t(_DEGREES, ends.mean(), spread / (2 * _SCALES))


def _read_base(base: Any) -> Any:
    if isinstance(base, Variable) and getattr(base.owner and base.owner.op, "name", None) in _SCIPY:
        parameters = base.owner.op.dist_params(base.owner)
        if base.ndim == 0 and all(map(is_data, parameters)):
            return _SCIPY[base.owner.op.name](*(float(current(one)) for one in parameters))
    family = getattr(base, "dist", None)
    if isinstance(family, stats.rv_continuous) and hasattr(stats, str(family.name)):
        return base
    raise ValueError(
        "base must be a frozen continuous distribution from scipy.stats, or a PyMC .dist() with "
        f"fixed parameters from {sorted(set(_SCIPY) - {'t'})}."
    )


def _read_resolution(resolution: Any) -> float:
    width = float(in_days(resolution))
    if not 0 <= width < np.inf:
        raise ValueError(f"resolution must be finite and not negative; got {resolution!r}.")
    return width


def _infer_resolution(values: Array) -> float:
    """Return the widest step that the values are multiples of, if there are ties, or else 0."""
    ordered = np.sort(values)
    gaps = np.diff(ordered)
    # Arithmetic on rounded data leaves ties a few bits apart.
    gaps = gaps[gaps > 1e-9 * np.ptp(ordered)]
    if len(gaps) in (0, len(values) - 1):
        return 0.0
    smallest = np.sort(gaps)[:200]
    for parts in range(1, 21):
        steps = np.round(smallest / (smallest[0] / parts))
        width = smallest.sum() / steps.sum()
        if np.abs(smallest / width - steps).max() < 0.02:
            return float(width)
    return 0.0
