"""An even grid along one input, fixed before the rows are seen, that skips its long gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.extent import long_gaps
from pymc_bnp.domains.partitions import CHANGED
from pymc_bnp.numerics.interpolation import LEAD, STENCIL, lagrange_weights

_TRIED_DAYS = np.arange(0, 400, 50)


@dataclass(frozen=True, eq=False)
class InputGrid:
    """Nodes a `step` apart on each stretch from `lows` to `highs`, and a few past its ends.

    With a `period`, one stretch serves every cycle, whose phase may follow a local `clock`.
    """

    lows: Array
    highs: Array
    step: float
    period: float | None = None
    clock: Column | None = None

    @classmethod
    def over(cls, values: Array, intervals: int) -> InputGrid:
        """Span values that have the input's range and long gaps."""
        sites = np.unique(values)
        gaps = long_gaps(sites)[-(intervals // STENCIL) :]
        ends = np.flatnonzero(np.diff(sites) >= gaps.min(initial=np.inf))
        lows, highs = sites[np.r_[0, ends + 1]], sites[np.r_[ends, -1]]
        return cls(lows, highs, (np.sum(highs - lows) or 1.0) / intervals)

    @classmethod
    def for_domains(
        cls, domains: Sequence[Box], points: Array, axis: int, intervals: int
    ) -> InputGrid:
        """Span one cycle if functions on all these domains repeat with it, and else the input."""
        cycles = [cycle_of(domain, axis) for domain in domains if axis in domain.axes]
        if (cycle := cycles[0]) and all(one == cycle for one in cycles):
            return cls(np.zeros(1), np.array(cycle[:1]), cycle[0] / intervals, *cycle)
        return cls.over(points[:, axis], intervals)

    @cached_property
    def _starts(self) -> Array:
        """The first node of each stretch, and then the number of nodes."""
        counts = ((self.highs - self.lows) / self.step).astype(int) + STENCIL
        return np.r_[0, np.cumsum(counts)]

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(self._starts[-1])

    @cached_property
    def nodes(self) -> Array:
        """A value of the input at each node."""
        each = zip(self.lows, np.diff(self._starts), strict=True)
        nodes = np.concatenate([low + self.step * (np.arange(n) - LEAD) for low, n in each])
        if not (self.period and self.clock):
            return nodes
        for start in self.period * np.ceil(_TRIED_DAYS / self.period):
            shift = self.clock.clock_shift(np.array([start]))
            if (self.clock.clock_shift(found := nodes + start - shift) == shift).all():
                break  # the clocks do not change in this cycle
        return found

    def locate(self, x: Array) -> tuple[Array, Array]:
        """Return each value's first node, and how far it lies into the step `LEAD` nodes on."""
        if self.period:
            x = (x + self.clock.clock_shift(x) if self.clock else x) % self.period
        stretch = np.searchsorted(self.lows[1:], x, "right") if len(self.lows) > 1 else 0
        if (x < self.lows[stretch]).any() or (x > self.highs[stretch]).any():
            raise RuntimeError(CHANGED)
        position = (x - self.lows[stretch]) / self.step
        whole = position.astype(np.int64)
        return self._starts[stretch] + whole, position - whole

    def interpolation(self, x: Array) -> tuple[Array, Array]:
        """Return each value's first node, and its weights on those from there."""
        start, fraction = self.locate(x)
        return start, lagrange_weights(fraction)


def cycle_of(domain: Box, axis: int) -> tuple[float, Column | None] | None:
    """Return the period along an axis, and any clock that it follows, if the domain repeats."""
    if not isinstance(domain, Ring):
        return None
    place = list(domain.axes).index(axis)
    return float(domain.span[place]), domain.clocks[place] if domain.clocks else None
