"""A process on inputs whose long gaps are shortened, so that a basis need not span them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.extent import long_gaps
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.moved import MovedInput

# The length that an input's long gaps keep in all, in multiples of the extent that it occupies.
# Across one such gap, 99% of the default prior's bandwidths leave a correlation under 0.01.
_KEPT = 3.0
_MARGIN = 0.25  # the share of a shortened gap, at each end, in which distances stay as they are


@dataclass(frozen=True, eq=False, init=False)
class ShortenedGaps(MovedInput):
    """A process of one input, which passes through a broken line of slope 1 near the data.

    Placed on an input without a long gap, it is the inner process itself.
    """

    knots: Any = None  # a row of inputs, and a row of their images

    def place(self, schema: Schema, points: Array) -> Any:
        plain = self.inner.place(schema, points)
        if not (knots := _knots(points[:, plain.domain.axes[0]])).size:
            return plain
        placed = self.evolve(knots=knots, domain=plain.domain)
        inner = self.inner.place(schema, placed.moved(points))
        occupied = plain.domain.occupied * plain.domain.span / inner.domain.span
        domain = inner.domain.evolve(occupied=occupied)
        return placed.around(inner.evolve(domain=domain)).evolve(domain=domain)

    def moved(self, points: Array, direction: int = 1) -> Array:
        [axis], (start, end), moved = self.domain.axes, self.knots[::direction], 1.0 * points
        x = points[:, axis]
        moved[:, axis] = np.interp(x, start, end) + (x - x.clip(start[0], start[-1]))
        return moved

    def slopes(self, points: Array, derivative: Orders) -> Array:
        [axis], (start, end) = self.domain.axes, self.knots
        slopes = np.r_[1, np.diff(end) / np.diff(start), 1]
        order = derivative[axis] if derivative else 0
        return slopes[np.searchsorted(start, points[:, axis])] ** order


def _knots(values: Array) -> Array:
    """Return both ends of the stretch of each long gap that shrinks, and their images."""
    sites, gaps = np.unique(values), long_gaps(values)
    steps = np.diff(sites)
    is_long = steps >= gaps.min(initial=np.inf)
    if gaps.sum() <= (total := _KEPT * steps[~is_long].sum()):
        return np.zeros((2, 0))
    kept = total / len(gaps)
    after = np.flatnonzero(is_long & (steps > kept))
    images = sites[0] + np.r_[0, np.cumsum(np.where(is_long, steps.clip(max=kept), steps))]
    ends, margins = np.c_[after, after + 1], _MARGIN * kept * np.array([1, -1])
    return np.array([(one[ends] + margins).ravel() for one in (sites, images)])
