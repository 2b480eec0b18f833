"""The window in which events were recorded: a box or a polygon, flat or on a sphere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.polygons import Region

_ROUNDING = 1e-9  # of a side
_BOUNDARY = 1e-7  # of a side: a point this near to a polygon lies on its edge


@dataclass(frozen=True, eq=False)
class Window(Storable):
    """The box from `low` to `high`, or the part of it within a polygon's `rings`.

    A side that `wraps` is one period. With a `radius`, the sides are longitude and latitude.
    """

    low: Array
    high: Array
    wraps: Sequence[bool]
    rings: Sequence[Array] = ()
    radius: float = 0.0

    @property
    def spans(self) -> Array:
        """The lengths of the box's sides."""
        return self.high - self.low

    @property
    def region(self) -> Region | None:
        """The polygon, if there is one."""
        return Region(list(self.rings)) if self.rings else None

    def wrapped(self, points: Array) -> Array:
        """Move points into the period of each side that wraps."""
        return np.where(self.wraps, self.low + (points - self.low) % self.spans, points)

    def contains(self, points: Array) -> Array:
        """Return which points lie inside or on the boundary."""
        points = self.wrapped(points)
        inside = (np.abs((points - self.low) / self.spans - 0.5) <= 0.5 + _ROUNDING).all(axis=1)
        if self.rings:
            own, reach = points[inside], _BOUNDARY * self.spans
            inside[inside] = self.shares(own - reach, own + reach) > 0
        return inside

    def shares(self, low: Array, high: Array) -> Array:
        """Return the share of each box, between rows of corners, that lies within the window."""
        if region := self.region:
            return region.shares(low, high)
        overlaps = np.minimum(high, self.high) - np.maximum(low, self.low)
        return (overlaps.clip(0) / (high - low)).prod(axis=1)

    def measure(self, low: Array, high: Array) -> Array:
        """Return the length, area or volume of each whole box."""
        if not self.radius:
            return (high - low).prod(axis=1)
        heights = np.sin(np.radians(high[:, 1])) - np.sin(np.radians(low[:, 1]))
        return self.radius**2 * np.radians(high[:, 0] - low[:, 0]) * heights

    def draw(self, low: Array, high: Array, rng: np.random.Generator) -> Array:
        """Return a uniform point in the part of each box that lies within the window."""
        points, left, tries = np.empty(low.shape), np.arange(len(low)), 1
        while len(left):
            rows = left.repeat(tries)
            trials = rng.uniform(low[rows], high[rows])
            if self.radius:
                heights = np.sin(np.radians([low[rows, 1], high[rows, 1]]))
                trials[:, 1] = np.degrees(np.arcsin(rng.uniform(*heights)))
            inside = self.contains(trials)
            points[rows[inside]] = trials[inside]
            left = np.setdiff1d(left, rows[inside])
            tries = min(2 * tries, 1 + 100_000 // max(len(left), 1))  # for slivers of a polygon
        return points
