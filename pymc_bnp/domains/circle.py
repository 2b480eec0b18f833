"""Inputs that repeat: a season or an angle, or several of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.bases import ProductBasis, Waves, lowest_indices
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.ewald import TIE, Ewald
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Eigenbasis, Keys, Manifold, Orders, Space, Spectrum
from pymc_bnp.domains.times import in_days, is_duration

_TRUNCATED_TERMS = 2048  # for each of up to two dimensions
_LONGEST_CIVIL = 31  # days. In a longer period an hour does not show
_PROBED_DAYS = np.arange(-3_650.0, 36_500, 20)  # from the first row, for a change of the clocks
_PERIOD_POINTS, _TORUS_SIDE = 361, 60  # in a plot


@dataclass(frozen=True)
class Torus(Manifold):
    """The domain of a function of several inputs that each repeat exactly.

    Distances are in the inputs' own units. If those differ, multiply processes on circles.

    Parameters
    ----------
    period : number or Timedelta, or one for each input, default 2π

    Examples
    --------
    >>> daily_and_weekly = bnp.SqExp(ls=3, scale=1, domain=bnp.Torus([24, 7]))
    >>> daily_and_weekly.covariance([[0, 0]], [[24, 7]]).round(2).item()
    1.0
    """

    period: Any = 2 * np.pi

    def __post_init__(self) -> None:
        for one in self._periods or [None]:
            if not 0 < _length(one) < np.inf:
                raise ValueError(
                    f"period must be a positive number or Timedelta; got {self.period!r}."
                )

    @property
    def _periods(self) -> list[Any]:
        return list(self.period) if np.ndim(self.period) else [self.period]

    def _one_each(self, inputs: int) -> list[Any]:
        periods = self._periods if np.ndim(self.period) else self._periods * inputs
        if len(periods) != inputs:
            raise ValueError(
                f"period has {len(periods)} values, and x has {inputs} inputs. Pick them by "
                "active_dims=."
            )
        return periods

    def fit(self, schema: Schema, points: Array, keys: Keys) -> Ring:
        axes = schema.locate(keys)
        periods = self._one_each(len(axes))
        for axis, period in zip(axes, periods, strict=True):
            column = schema.columns[axis]
            if column.kind == "text":
                column.refuse_text(column.decode(points[:, axis]))
            if is_duration(period) == (column.kind == "numbers"):
                wanted = "a number" if column.kind == "numbers" else "a Timedelta"
                raise ValueError(f"period must be {wanted}, as x holds {column.kind}.")
        spans = np.array([*map(_length, periods)])
        clocks = [
            schema.columns[axis] if _follows_clock(schema.columns[axis], span) else None
            for axis, span in zip(axes, spans, strict=True)
        ]
        is_truncated = not Ewald(spans).is_affordable
        ring = Ring(axes, np.zeros(len(axes)), spans, clocks if any(clocks) else [], is_truncated)
        diameter = float(np.linalg.norm(spans)) / np.pi
        return ring.evolve(occupied=self.occupied(ring.ambient(points), diameter, spans.max()))

    def for_sample(self, schema: Schema) -> Schema:
        # Nothing else reads these times, so they can count clock time from the start.
        pairs = zip(schema.columns, map(_length, self._one_each(len(schema.columns))), strict=True)
        return schema.evolve(
            columns=[one.evolve(counts_clock_time=_follows_clock(one, span)) for one, span in pairs]
        )

    def example(self) -> Any:
        periods = self._periods * (1 if np.ndim(self.period) or self.is_wrapped_interval else 2)
        return {i: [k / 100 * one for k in range(100)] for i, one in enumerate(periods)}


@dataclass(frozen=True)
class Circle(Torus):
    """The domain of a function of one input that repeats exactly.

    Parameters
    ----------
    period : number or Timedelta, default 2π
        In the units of x. With dates, a `Timedelta`, such as `pd.Timedelta(days=365.25)`. If they
        have a zone, a period that divides a day, or of up to 31 whole days, follows its clocks.

    Examples
    --------
    >>> season = bnp.SqExp(ls=2, scale=1, domain=bnp.Circle(12))
    >>> season.covariance([0], [6, 12, 24]).round(2).tolist()
    [[0.02, 1.0, 1.0]]
    """

    is_wrapped_interval = True

    def _one_each(self, inputs: int) -> list[Any]:
        if inputs != 1:
            raise ValueError(f"A Circle takes one input, not {inputs}. Pick it by active_dims=.")
        return super()._one_each(inputs)


def _length(period: Any) -> float:
    length = in_days(period)
    return float(length) if isinstance(length, int | float | np.number) else np.nan


def _follows_clock(column: Column, period: float) -> bool:
    """Return whether this is a season of the local day or week, in a zone whose clocks change."""
    cycles = max(period, 1 / period)
    is_civil = 1.5 / 24 < period <= _LONGEST_CIVIL and abs(cycles - round(cycles)) < 1e-9
    if not (is_civil and column.zone) or column.counts_clock_time:
        return False
    if column.has_mixed_zones:
        raise ValueError(
            f"{column.describe()} has several offsets from UTC and no one zone, so a season cannot "
            "follow its clock. Convert it with pd.to_datetime(..., utc=True).dt.tz_convert(zone)."
        )
    return bool(column.clock_shift(_PROBED_DAYS).any())


@dataclass(frozen=True, eq=False)
class Ring(Space):
    """One period of each input, which every value wraps into.

    `clocks` has the column of each input whose phase follows local time. It is empty if none does.
    If `is_truncated`, variance past the first few thousand functions is white noise.
    """

    clocks: Sequence[Column | None] = ()
    is_truncated: bool = False

    label = "Torus"
    is_flat = True

    def to_unit(self, points: Array) -> Array:
        unit = super().to_unit(points)
        for i, clock in enumerate(self.clocks):
            unit[:, i] += clock.clock_shift(points[:, self.axes[i]]) / self.span[i] if clock else 0
        unit %= 1
        return unit - (unit > 1 - 1e-10)  # so that rounding cannot part equal phases

    def representatives(self, points: Array) -> Array:
        own = super().representatives(points)
        return own if self.clocks else own % self.span

    def check(self, points: Array, derivative: Orders = None) -> None:
        pass

    def waves(self, size: int) -> ProductBasis:
        """Return the first eigenfunctions, on the unit cube."""
        index = self._spectrum(size)[0]
        return ProductBasis([Waves.fourier(used + 1) for used in index.max(axis=0)], index)

    def _spectrum(self, count: int) -> tuple[Array, Array]:
        index, squares = _lowest(tuple(self.span / self.span.max()), 1 << int(count).bit_length())
        return index[:count], squares[:count] / self.span.max() ** 2

    def eigenvalues(self, count: int) -> Array:
        return self._spectrum(count)[1]

    def functions(self, size: int, points: Array, derivative: Orders = None) -> Array:
        orders, others = self.split(derivative or [0] * points.shape[1])
        units = 0 if others else np.prod(self.span**-orders)
        return units * self.waves(size)(self.to_unit(points), orders)

    def correlation(
        self, spectrum: Spectrum, a: Array, b: Array, da: Orders = None, db: Orders = None
    ) -> Numeric:
        head, tapers, tail, counts = self._covariance_terms
        logs = spectrum(np.r_[head, tail])
        xp, size = namespace(logs), len(head)
        variances = xp.exp(logs - logs.max())
        low, high = variances[:size] * tapers, variances[size:]
        low = low if xp is np else xp.specify_shape(low, size)
        rest = xp.dot(high, counts)
        total, s, t = low.sum() + rest, self.to_unit(a), self.to_unit(b)
        found = self._sum(low / total, a, b, da, db)
        if self.is_truncated:
            return found if da or db else found + rest / total * (cdist(s, t) < TIE)
        (left, away), (right, further) = (self.split(d or [0] * a.shape[1]) for d in (da, db))
        if away or further:  # along another input
            return found
        return found + self._split.short_range(high / total, s, t, left, right)

    @cached_property
    def _split(self) -> Ewald:
        return Ewald(self.span)

    @cached_property
    def _covariance_terms(self) -> tuple[Array, Array, Array, Array]:
        """Eigenvalues to sum and their tapers, then those that stand for the rest, with counts."""
        if self.is_truncated:
            head = self.first(_TRUNCATED_TERMS * min(self.ndim, 2))
            return head.eigenvalues, np.ones(head.size), *self.tail(head)
        split = self._split
        values = self.eigenvalues(4 * split.size)
        values = values[values < split.top**2]
        return values, split.taper(values), *split.levels

    def separate(self, size: int, rows: Array, nodes: Array) -> tuple[Array, Array, Array, Array]:
        """Return factors along two axes, and which of each makes up each function."""
        waves = self.waves(size)
        leading, last = waves.families
        return leading(rows / self.span[0]), last(nodes / self.span[1]), *waves.index.T

    def bandlimit(self, basis: Eigenbasis) -> float:
        # The phase jumps where the clocks change.
        return np.inf if self.clocks else float(np.sqrt(basis.eigenvalues[-1]))

    def quadrature(self, size: int) -> tuple[Array, Array]:
        counts = 2 + self.waves(size).index.max(axis=0)
        axes = [(np.arange(n) + 0.5) * side / n for n, side in zip(counts, self.span, strict=True)]
        nodes = grid_of(axes)
        return nodes, np.full(len(nodes), self.span.prod() / len(nodes))

    def period_starts(self, inputs: Array) -> Array:
        """Return where each period begins: at 0, or half of it earlier if inputs are negative."""
        return -self.span / 2 * (inputs[:, self.axes].min(axis=0) < 0)

    def plot_range(self, ends: Array) -> Array:
        return np.array([ends[0], ends[0] + self.span])

    def plot_nodes(self, inputs: Array, is_fine: bool) -> Array:
        starts = self.period_starts(inputs)
        count = _PERIOD_POINTS if self.ndim == 1 else _TORUS_SIDE
        return grid_of(np.linspace(starts, starts + self.span, count).T)

    def ambient(self, points: Array) -> Array:
        angles, radii = 2 * np.pi * self.to_unit(points), self.span / (2 * np.pi)
        return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])


@lru_cache(maxsize=64)
def _lowest(sides: Sequence[float], count: int) -> tuple[Array, Array]:
    # A cube of this many waves along the longest side holds the ball of the lowest.
    volume = np.prod(sides) ** (1 / len(sides))
    reach = min(count, int(np.sqrt(len(sides)) * (count ** (1 / len(sides)) + 2) / volume)) + 2
    axes = [Waves.fourier(int(reach * side) + 3).frequency / side for side in sides]
    index = lowest_indices(axes, count)
    squares = np.sum([axis[i] ** 2 for axis, i in zip(axes, index.T, strict=True)], axis=0)
    is_new = np.r_[True, np.diff(squares) > 1e-6 + 1e-12 * squares[1:]]
    return index, squares[is_new][np.cumsum(is_new) - 1]
