"""One coordinate of a density's support, its base distribution and its rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy import stats
from scipy.special import roots_sh_legendre

from pymc_bnp.bridge.graphs import current, is_data
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.box import read_bounds
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.mixture import MIXTURE, MixtureBase
from pymc_bnp.domains.rounding import Rounding, infer_resolution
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
    base: Sequence[Any] | None  # name, arguments and keywords of a SciPy law or a `MixtureBase`
    steps: float | Sequence[Any]  # the resolution or, where it varies, a `Rounding`'s fields
    origin: float

    @classmethod
    def fit(cls, column: Column, values: Array, bounds: Any, base: Any, resolution: Any) -> Margin:
        """Read the user's support, base and resolution, and infer what is `None` from `values`."""
        if column.kind == "text":
            column.refuse_text(column.decode(values), "observed")
        [(low, high)] = read_bounds(bounds, [column], np.array([[-np.inf, np.inf]]))
        if base is not None:
            base = _read_base(base)
            low, high = max(low, base.support()[0]), min(high, base.support()[1])
        rounding = (
            Rounding.infer(values)
            if resolution is None
            else Rounding([_read_resolution(resolution)])
        )
        width = rounding.steps[0]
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
        steps = width if rounding.is_uniform else list(rounding)
        margin = cls(float(low), float(high), stored, steps, float(values[0]))
        margin.check(values, column.describe("observed"))
        return margin

    @property
    def rounding(self) -> Rounding:
        """How the values were rounded."""
        return Rounding(*self.steps) if isinstance(self.steps, Sequence) else Rounding([self.steps])

    @property
    def resolution(self) -> float:
        """The finest step."""
        return self.rounding.steps[0]

    def evenly_rounded(self) -> Margin:
        """Return this margin with the finest step for every cell."""
        return self.evolve(steps=self.resolution)

    def following(self, values: Array, graded: bool) -> Margin:
        """Return this margin with a `MixtureBase` that is fitted to the sample."""
        rng = np.random.default_rng(0)
        low, high = self.cell(values, rng)
        spread = low + (high - low) * rng.random(len(values))
        mixture = MixtureBase.fit(spread, default_base(values, self.resolution), graded)
        return self.evolve(base=[MIXTURE, list(vars(mixture).values()), {}])

    @property
    def has_mixture(self) -> bool:
        """Whether the base is a `MixtureBase`."""
        return self.base is not None and self.base[0] == MIXTURE

    def contains(self, values: Array) -> Array:
        """Return which values lie in the support."""
        return (values >= self.low) & (values <= self.high)

    def check(self, values: Array, subject: str = "observed") -> None:
        """Refuse values outside the support."""
        if not (inside := self.contains(values)).all():
            raise ValueError(
                f"{subject} is {values[np.argmin(inside)]:g} in row {np.argmin(inside)}, outside "
                f"the support [{self.low:g}, {self.high:g}]. Widen domain= or base=."
            )

    def is_rounded_alike(self, values: Array) -> bool:
        """Return whether another sample shows the resolution that was inferred for this one."""
        if not self.resolution:
            return not infer_resolution(values)
        return bool(np.abs(self._nearest(values) - values).max() < 0.05 * self.resolution)

    def _base(self, method: str, values: Array) -> Array:
        assert self.base
        name, arguments, keywords = self.base
        if self.has_mixture:
            return getattr(MixtureBase(*arguments), method)(values)
        return getattr(getattr(stats, name), method)(values, *arguments, **keywords)

    def level(self, values: Array) -> Array:
        """Return the base's CDF at the values, or without a base the values themselves."""
        return self._base("cdf", values) if self.base else values

    def value(self, levels: Array) -> Array:
        """Invert `level`."""
        return (self._base("ppf", levels) if self.base else levels).clip(self.low, self.high)

    def log_base(self, values: Array) -> Array:
        """Return the base's log density, or 0 without a base."""
        return self._base("logpdf", values) if self.base else np.zeros(np.shape(values))

    @property
    def levels(self) -> Array:
        """The two ends of the range of levels."""
        return self.level(np.array([self.low, self.high]))

    def cell(self, values: Array, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        """Return the ends of the interval that each value was rounded from.

        Where it may be one of several, return the widest or, with `rng`, one at random.
        """
        widths, shares = self.rounding.cells(values)
        if rng is None:
            return self._ends(values, widths.max(axis=1))
        chosen = (shares.cumsum(axis=1)[:, :-1] < rng.random((len(values), 1))).sum(axis=1)
        return self._ends(values, widths[np.arange(len(values)), chosen])

    def _ends(self, values: Array, widths: Array) -> tuple[Array, Array]:
        return (values - widths / 2).clip(self.low), (values + widths / 2).clip(None, self.high)

    def cell_rule(self, values: Array, count: int) -> tuple[Array, Array]:
        """Return, for each value, levels and log weights that average g · exp(f) over its cell.

        Each cell that the value may stand for has `count` of them.
        """
        fractions, weights = roots_sh_legendre(count)
        widths, shares = self.rounding.cells(values)
        if count == 1:  # every cell is as good as a point
            widths, shares = widths[:, :1], np.ones((len(values), 1))
        low, high = (end[..., None] for end in self._ends(values[:, None], widths))
        if self.has_mixture and widths.any():
            # It may peak within a cell, so the rule is over levels, where g is flat.
            start, masses = self.level(low), self.level(high) - self.level(low)
            levels, log_base = start + masses * fractions, self.log_base((low + high) / 2)
            is_wide = masses > 1e-9
            log_base[is_wide] = np.log(masses[is_wide] / (high - low)[is_wide])
        else:
            points = low + (high - low) * fractions
            levels, log_base = self.level(points), self.log_base(points)
        log_weights = log_base + np.log(shares.clip(1e-300)[..., None] * weights)
        return levels.reshape(len(values), -1), log_weights.reshape(len(values), -1)

    def cell_levels(self, values: Array) -> Array:
        """Return the width, in levels, of each value's rounding cell."""
        low, high = self.cell(values)
        return self.level(high) - self.level(low)

    def round(self, values: Array) -> Array:
        """Round new draws as the sample was rounded."""
        return self._nearest(self.rounding.heap(values)).clip(self.low, self.high)

    def _nearest(self, values: Array) -> Array:
        if not self.resolution:
            return values
        return self.origin + self.resolution * np.round((values - self.origin) / self.resolution)


class Arc(Margin):
    """An angle, whose ends are one place. Values outside them wrap round."""

    @classmethod
    def around(cls, column: Column, values: Array, resolution: Any, period: float) -> Arc:
        """Centre it on zero if some values are negative, as the user's own convention does."""
        low = -period / 2 if values.min() < 0 else 0.0
        margin = Margin.fit(column, values, None, stats.cauchy(), resolution)
        return cls(low, low + period, None, margin.resolution, margin.origin)

    def contains(self, values: Array) -> Array:
        return np.isfinite(values)

    def level(self, values: Array) -> Array:
        wrapped = self.low + (values - self.low) % (self.high - self.low)
        return np.where(super().contains(values), values, wrapped)

    def _ends(self, values: Array, widths: Array) -> tuple[Array, Array]:
        return values - widths / 2, values + widths / 2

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
