"""Regions of the plane, from vertices or `__geo_interface__`, and their cells on a grid."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows

_OVERLAP = 1e-3  # share of the area, which slivers between real boundaries stay under
_SLIVER = 1e-6  # share of a box, below which it is rounding error
_CHECKED_CELLS, _BOXES_AT_ONCE = 10_000, 256
_FORMS = (
    "a shapely Polygon or MultiPolygon, anything with __geo_interface__, or an array with a row "
    "(x, y) for each of three or more vertices"
)


def geo_interface(given: Any) -> Mapping | None:
    """Return the object as GeoJSON, if it is that or offers it."""
    found = getattr(given, "__geo_interface__", given)
    return found if isinstance(found, Mapping) and isinstance(found.get("type"), str) else None


def are_vertices(given: Any) -> bool:
    """Tell a polygon's vertices from the two pairs that bound a rectangle."""
    shape = np.array(given, dtype=object).shape
    return len(shape) == 2 and shape[0] > 2 and shape[1] == 2


class Cells(NamedTuple):
    """The square cells that meet a region: their rows and columns, centres and areas within it."""

    indices: Array
    centres: Array
    areas: Array

    def merged(self, side: int) -> tuple[Array, Array]:
        """Return the centroids in blocks of `side` by `side` cells, and each cell's block."""
        blocks = distinct_rows(self.indices // side)[1]
        moments = [np.bincount(blocks, self.areas * one) for one in self.centres.T]
        return np.transpose(moments / np.bincount(blocks, self.areas)), blocks


@dataclass(frozen=True, eq=False)
class Region:
    """One or more polygons. Each ring is closed, and has the region on its left."""

    rings: list[Array]

    @classmethod
    def read(cls, given: Any, argument: str) -> Region:
        """Take every polygon of a geometry or a collection, or else one from its vertices."""
        if isinstance(given, Region):
            return given
        geometry = geo_interface(given) or {"type": "Polygon", "coordinates": [given]}
        rings = [
            _ring(vertices, is_hole=i > 0, argument=argument)
            for polygon in _polygons(geometry, argument)
            for i, vertices in enumerate(polygon)
        ]
        return cls(rings)

    @property
    def bounds(self) -> Array:
        """The lower left corner and the upper right one."""
        vertices = np.concatenate(self.rings)
        return np.array([vertices.min(axis=0), vertices.max(axis=0)])

    def check(self) -> None:
        """Refuse one that has no area, or that crosses itself."""
        self.cells(_CHECKED_CELLS)

    def shares(self, low: Array, high: Array) -> Array:
        """Return the exact share inside it of boxes of any size, from rows of their corners."""
        ends = np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in self.rings])
        ends = ends[ends[:, 0, 1] != ends[:, 1, 1]]
        bottoms, tops = np.sort(ends[..., 1], axis=1).T
        shares, order = np.zeros(len(low)), np.argsort(low[:, 1], kind="stable")
        for start in range(0, len(low), _BOXES_AT_ONCE):
            rows = order[start : start + _BOXES_AT_ONCE]
            near = ends[(tops > low[rows, 1].min()) & (bottoms < high[rows, 1].max())]
            corners, sides = low[rows, None, None], (high[rows] - low[rows])[:, None, None]
            shares[rows] = _area_left_of((near - corners) / sides).sum(axis=1)
        return np.where(shares < _SLIVER, 0.0, np.where(shares > 1 - _SLIVER, 1.0, shares))

    def cells(self, count: int) -> Cells:
        """Cut it into about `count` cells, whose areas are exact."""
        area = sum(map(_signed_area, self.rings))
        if area <= 0:
            raise ValueError("The polygon has no area. Are its vertices in order along its edge?")
        starts = np.concatenate([ring[:-1] for ring in self.rings])
        steps = np.concatenate([np.diff(ring, axis=0) for ring in self.rings])
        side = max(np.sqrt(area / count), np.hypot(*steps.T).sum() / count)
        corner = self.bounds[0] - side / 2
        indices, shares = _coverage((starts - corner) / side, steps / side)
        if np.abs(shares - shares.clip(0, 1)).sum() > _OVERLAP * shares.sum():
            raise ValueError(
                "The polygon crosses or overlaps itself. List its vertices in order along its "
                "edge, or merge its parts with shapely.union_all."
            )
        indices, shares = indices[shares > 1e-9], shares[shares > 1e-9]
        return Cells(indices, corner + side * (indices[:, ::-1] + 0.5), side**2 * shares)


def _polygons(geometry: Mapping | None, argument: str) -> Iterator[Any]:
    """Yield each polygon's rings, of which the first is its outer one."""
    match geometry:
        case {"type": "Polygon", "coordinates": rings}:
            yield rings
        case {"type": "MultiPolygon", "coordinates": polygons}:
            yield from polygons
        case {"type": "Feature", "geometry": inner}:
            yield from _polygons(inner, argument)
        case {"features": parts} | {"geometries": parts}:
            for part in parts:
                yield from _polygons(part, argument)
        case {"type": kind}:
            raise ValueError(f"{argument} holds a {kind}, and must be {_FORMS}.")


def _ring(vertices: Any, is_hole: bool, argument: str) -> Array:
    try:
        ring = np.asarray(vertices, dtype=float)
    except TypeError, ValueError:
        ring = np.zeros(0)
    if ring.ndim != 2 or len(ring) < 3 or ring.shape[1] < 2 or not np.isfinite(ring[:, :2]).all():
        raise ValueError(f"{argument} must be {_FORMS}, with none missing.")
    ring = np.concatenate([ring, ring[:1]])[:, :2]
    return ring[::-1] if (_signed_area(ring) > 0) == is_hole else ring


def _signed_area(ring: Array) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _area_left_of(edges: Array) -> Array:
    """Return the unit square's area left of edges (..., 2 ends, 2), negative where they fall."""
    (x, other_x), (y, other_y) = np.moveaxis(edges, (-1, -2), (0, 1))
    heights = y.clip(0, 1), other_y.clip(0, 1)
    left, right = np.sort(
        [x + (one - y) * (other_x - x) / (other_y - y) for one in heights], axis=0
    )
    first, last = left.clip(0, 1), right.clip(0, 1)
    integrals = (last - first) * (first + last) / 2 + (right - left.clip(1)).clip(0)
    means = np.divide(integrals, right - left, out=first, where=right > left)
    return (heights[1] - heights[0]) * means


def _ranges(starts: Array, counts: Array) -> Array:
    """Return `counts` consecutive numbers from each start."""
    return np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)


def _coverage(starts: Array, steps: Array) -> tuple[Array, Array]:
    """Return the row and column of each unit cell within these edges, and its share inside them.

    By Green's theorem, a piece of an edge adds the area between it and the left end of its row.
    """
    every = np.arange(len(starts))
    edges, times = [every, every], [np.zeros(len(every)), np.ones(len(every))]
    for start, step in zip(starts.T, steps.T, strict=True):
        first, last = np.floor(np.sort([start, start + step], axis=0)).astype(int)
        edges.append(own := np.repeat(every, last - first))
        times.append((_ranges(first + 1, last - first) - start[own]) / step[own])
    edge, time = np.concatenate(edges), np.concatenate(times).clip(0, 1)
    order = np.lexsort((time, edge))
    cuts = starts[edge[order]] + time[order, None] * steps[edge[order]]
    is_piece = np.diff(edge[order]) == 0
    middles, rises = (cuts[1:] + cuts[:-1])[is_piece] / 2, np.diff(cuts[:, 1])[is_piece]

    crossed, cell = distinct_rows(np.floor(middles[:, ::-1]).astype(int))
    # A row's rises add up to zero, so those to the right of a cell are minus the rest.
    beyond = -np.bincount(cell, rises).cumsum()
    shares = beyond + np.bincount(cell, rises * (middles[:, 0] % 1))
    gaps = np.where(np.abs(beyond[:-1]) > 1e-6, np.diff(crossed[:, 1]) - 1, 0).clip(0)
    inner = np.column_stack([crossed[:-1, 0].repeat(gaps), _ranges(crossed[:-1, 1] + 1, gaps)])
    return np.concatenate([crossed, inner]), np.concatenate([shares, beyond[:-1].repeat(gaps)])
