"""Read a pattern's events, the domain in which they were recorded, and how they were rounded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import read_bounds
from pymc_bnp.domains.cells import NodeCells
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.columns import Column, read_columns
from pymc_bnp.domains.coordinates import east_and_north
from pymc_bnp.domains.frames import as_frame, name_row
from pymc_bnp.domains.graph import Graph
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold, numeric_columns
from pymc_bnp.domains.point_cloud import PointCloud
from pymc_bnp.domains.polygons import Region, are_vertices, geo_interface
from pymc_bnp.domains.rounding import Rounding
from pymc_bnp.domains.sphere import Globe, Sphere
from pymc_bnp.domains.windows import Window
from pymc_bnp.models.density.manifolds import read_sample
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves

_MOST_COORDINATES = 3
_FEWEST_LEVELS = 4  # distinct values: fewer are evenly spaced by chance
# Of its neighbour's count. Above this, an end has a whole step's events and not half a step's.
_WHOLE_STEP = 0.72


def read_coordinates(observed: Any, domain: Any) -> pd.DataFrame:
    """Return the columns of `observed` that place an event in the domain."""
    if domain is None:
        raise ValueError(
            "domain must say where events would have been recorded: (low, high), one such pair "
            "for each coordinate, a polygon or a manifold."
        )
    frame = as_frame(observed, "observed")
    if isinstance(domain, Manifold):
        frame = read_sample(domain, frame)[0]
        wanted = 1 if domain.is_wrapped_interval else frame.shape[1]
    elif _is_polygon(domain, frame):
        wanted = 2
    else:
        shape = np.array(domain, dtype=object).shape
        wanted = shape[0] if len(shape) == 2 else frame.shape[1]
    if wanted == 2 < frame.shape[1] and (pair := east_and_north(read_columns(frame, None))):
        frame = frame.iloc[:, sorted(pair)]
    if frame.shape[1] != wanted or (wanted > _MOST_COORDINATES and type(domain) is not PointCloud):
        raise ValueError(
            f"observed has the {frame.shape[1]} columns {frame.columns.tolist()[:10]}. Give it one "
            f"for each coordinate of the domain and no other, and at most {_MOST_COORDINATES}."
        )
    return frame


def _is_polygon(domain: Any, frame: pd.DataFrame) -> bool:
    """Three pairs are a box if there are three coordinates, and else a triangle."""
    if geo_interface(domain):
        return True
    return are_vertices(domain) and not len(domain) == 3 <= frame.shape[1]


@dataclass(frozen=True)
class Recording:
    """How events are read, and where they were recorded.

    `schema` has longitude before latitude, and east before north. A value that was rounded to one
    of the `steps` stands for an interval of that length, of which the share `before` precedes it.
    """

    schema: Schema
    domain: Window | NodeCells
    steps: Array
    before: Array

    @classmethod
    def read(cls, frame: pd.DataFrame, domain: Any, process: Process, roles: dict) -> Recording:
        """Read it from the coordinates of the events. `roles` are a `Sphere`'s, by position."""
        if isinstance(domain, Manifold):
            schema, place = _on_manifold(frame, domain)
        else:
            schema, place = _in_window(frame, domain, process, roles)
        width = len(schema.columns)
        plain = cls(schema, place, np.zeros(width), np.zeros(width))
        points = plain.encode(frame)
        return plain if isinstance(place, NodeCells) else _rounded(schema, place, points)

    def encode(self, observed: Any) -> Array:
        """Return the events as numbers, or name the first that lies outside the domain."""
        frame = as_frame(observed, "observed")
        points = self.schema.encode(frame, "observed")
        if not (inside := self.domain.contains(points)).all():
            row, labels = np.argmin(inside), [column.label for column in self.schema.columns]
            cells = ", ".join(str(frame.iloc[row, one.position]) for one in self.schema.columns)
            order = f" The domain is read in the order {labels}." * (len(labels) > 1)
            raise ValueError(
                f"The event in {name_row(frame.iloc[:, 0], row)} of observed, at {cells}, lies "
                f"outside the domain. In all, {np.sum(~inside):,} of {len(inside):,} do. Drop "
                f"them, or widen domain=.{order}"
            )
        return points

    def positions(self, observed: Any) -> Array:
        """Return them with rounded values spread at random over the intervals that they stand for.

        A cell would otherwise hold more events for happening to hold more multiples of the step.
        """
        points, window = self.encode(observed), self.domain
        if not (isinstance(window, Window) and self.steps.any()):
            return points
        points = points[np.lexsort(points.T)]  # so that the order of the rows changes nothing
        low = points - self.before * self.steps
        ends = [
            np.where(window.wraps, one, one.clip(window.low, window.high))
            for one in (low, low + self.steps)
        ]
        # Unlike a Generator's, this stream is the same in every release of NumPy.
        moved = np.random.RandomState(0).uniform(*ends)
        return np.where(window.contains(moved)[:, None], moved, points)


def _on_manifold(frame: pd.DataFrame, manifold: Manifold) -> tuple[Schema, Window | NodeCells]:
    if isinstance(manifold, PointCloud) and manifold.points is None:
        raise ValueError(
            "The events cannot show where none fell. Give the domain as PointCloud(points), with "
            "points that cover all of it."
        )
    schema = manifold.for_sample(Schema.read(frame, [manifold.selection(None)]))
    if isinstance(manifold, Graph):
        return schema, NodeCells(manifold.fit_areas(schema, None))
    points = schema.encode(frame, "observed")
    space = manifold.as_whole().fit(schema, points, None)
    if isinstance(space, Ring):
        low = space.period_starts(points)
        return schema, Window(low, low + space.span, [True] * space.ndim)
    if isinstance(space, Globe):
        low = np.array([0.0 if points[:, space.axes[0]].max() > 180 else -180.0, -90.0])
        window = Window(low, low + np.array([360, 180]), [True, False], radius=space.radius)
        return schema.only(space.axes), window
    if np.isinf(space.capacity):
        raise ValueError(f"PointProcess is not available on a {space.label}.")
    return schema, NodeCells(space)


def _in_window(
    frame: pd.DataFrame, domain: Any, process: Process, roles: dict
) -> tuple[Schema, Window]:
    columns = [one.evolve(role=roles.get(one.position)) for one in read_columns(frame, None)]
    for column in (column for column in columns if column.kind == "text"):
        column.refuse_text(frame.iloc[:, column.position], "observed")
    order = (len(columns) == 2 and east_and_north(columns)) or list(range(len(columns)))
    schema, rings = Schema(columns, len(columns)).only(order), []
    if _is_polygon(domain, frame):
        numeric_columns(schema, [0, 1], "polygon")
        region = Region.read(domain, "domain")
        region.check()
        (low, high), rings = region.bounds, region.rings
    else:
        low, high = read_bounds(domain, columns)[order].T
    spheres = [leaf.domain for leaf in leaves(process).values() if isinstance(leaf.domain, Sphere)]
    is_curved = spheres and [one.role for one in schema.columns] == ["longitude", "latitude"]
    radius = float(spheres[0].radius) if is_curved else 0.0
    return schema, Window(low, high, [False] * len(columns), rings, radius)


def _rounded(schema: Schema, window: Window, points: Array) -> Recording:
    steps, before = np.zeros(len(window.low)), np.zeros(len(window.low))
    ends = np.column_stack([window.low, window.high])
    for axis, (column, values) in enumerate(zip(schema.columns, points.T, strict=True)):
        if len(np.unique(values)) >= _FEWEST_LEVELS:
            rounding = Rounding.infer(values)
            steps[axis] = max(rounding.steps[0], rounding.grain)
        before[axis] = 0.5 * (column.kind == "numbers")
        if steps[axis] and not (window.wraps[axis] or window.rings or window.radius):
            before[axis], ends[axis] = _at_ends(column, values, steps[axis], ends[axis])
    return Recording(schema, window.evolve(low=ends[:, 0], high=ends[:, 1]), steps, before)


def _at_ends(column: Column, values: Array, step: float, ends: Array) -> tuple[float, Array]:
    """Return the share of a step that precedes a value, and ends that hold each value's interval.

    A date starts its day. Numbers may start, end or centre theirs, as the counts at the ends tell.
    """

    def count(at: Array) -> Array:
        return np.sum(np.abs(values[:, None] - at) < step / 4, axis=0)

    outward, counts = np.array([-step, step]), count(ends)
    if column.kind != "numbers":
        return 0.0, ends + outward * [0, counts[1] > 0]
    is_whole = counts > _WHOLE_STEP * count(ends - outward)
    is_multiple = abs(np.ptp(ends) / step - round(np.ptp(ends) / step)) < 0.01
    if is_multiple and is_whole.any() and not counts.all():
        return float(is_whole[1]), ends
    return 0.5, ends + outward / 2 * is_whole
