"""Which inputs a plot shows, at which points, and on what axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.manifold import Space
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import PLAIN

_PLOTTED_ROWS = 5_000
_LINE_POINTS, _MAP_SIDE = 800, 60


@dataclass(frozen=True)
class View:
    """A line along one encoded column in `axes`, or a map of two, at the points of `grid`."""

    draws: Draws
    axes: list[int]
    grid: Array

    figure_size: ClassVar[tuple[float, float]] = 11, 4.2  # of two maps
    colorbar_height: ClassVar[float] = 1.0

    @property
    def is_map(self) -> bool:
        """Whether values are shown by colour."""
        return len(self.axes) == 2

    @property
    def columns(self) -> list[Column]:
        """The inputs that are shown."""
        return [self.draws.field.schema.columns[axis] for axis in self.axes]

    @property
    def labels(self) -> list[str]:
        """Their names, as `predict` gives them."""
        schema = self.draws.field.schema
        return list(schema.only(self.axes).coordinates(self.draws.inputs[:1, self.axes]))

    def wrapped(self, points: Array) -> Array:
        """Move inputs into the period that the grid covers, if there is one."""
        return points

    def line_axes(self, ax: Any) -> Any:
        """Return the axes for a line, or `None` for plain new ones, given the user's."""
        return ax

    def along(self, values: Array) -> Any:
        """Return where encoded values stand on a line's axis."""
        # Matplotlib has no axis for durations, which stay in days.
        return self.columns[0].decode(values) if self.columns[0].kind == "dates" else values

    def label_line(self, ax: Any, ticks: int = 5) -> None:
        """Label the axis of a line's input. Dates get about this many ticks."""
        _label_axis(ax.xaxis, self.columns[0], self.labels[0], ticks)

    @property
    def shape(self) -> float | None:
        """A map's height over its width, if that is fixed."""
        return None

    def on_axes(self, nodes: Array) -> list[Array]:
        """Return where values of a map's two inputs stand along each axis."""
        from matplotlib.dates import date2num

        pairs = zip(self.columns, nodes.T, strict=True)
        return [date2num(c.decode(v)) if c.kind == "dates" else v for c, v in pairs]

    def label_map(self, ax: Any) -> None:
        """Label the axes of a map's inputs."""
        for each in zip((ax.xaxis, ax.yaxis), self.columns, self.labels, strict=True):
            _label_axis(*each)

    def paint(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        """Show values at points as a map, and return what a colour bar takes."""
        shown = ax.tricontourf(*self.on_axes(points[:, self.axes]), values, levels=20, **style)
        places = self.on_axes(self.wrapped(fitted)[:, self.axes])
        ax.scatter(*places, s=3, color="white", alpha=0.5, linewidths=0)
        self.label_map(ax)
        return shown


@dataclass(frozen=True)
class SeasonView(View):
    """One period of an input, into which the fitted rows are moved."""

    period: float

    @classmethod
    def over(cls, draws: Draws, space: Space) -> SeasonView:
        """Begin at the first fitted input or, for a year of dates, in the next January."""
        inputs, column = draws.inputs[:, space.axes], draws.field.schema.columns[space.axes[0]]
        ends = np.array([inputs.min(axis=0), inputs.max(axis=0)])
        if column.kind == "dates" and 365 <= space.span[0] <= 366:
            first = pd.Timestamp(column.decode(ends[0])[0]).normalize()
            ends[0] = column.encode([pd.offsets.YearBegin().rollforward(first)], "x")
        ends = space.plot_range(ends)
        return cls(draws, list(space.axes), _grid(draws, space.axes, ends), float(space.span[0]))

    def wrapped(self, points: Array) -> Array:
        points, start = points.copy(), self.grid[0, self.axes]
        points[:, self.axes] = start + (points[:, self.axes] - start) % self.period
        return points

    def label_line(self, ax: Any, ticks: int = 5) -> None:
        super().label_line(ax, ticks)
        if self.columns[0].kind == "dates":  # a season belongs to no year
            formatter = ax.xaxis.get_major_formatter()
            formatter.show_offset = False
            formatter.zero_formats[1] = "%b"
            if self.period < 28:
                formatter.formats[2] = formatter.zero_formats[2] = formatter.zero_formats[3] = "%a"


def is_drawable(draws: Draws, axes: Sequence[int]) -> bool:
    """Return whether a line or a map can show these encoded columns."""
    columns = draws.field.schema.columns
    return len(axes) <= 2 and all(columns[axis].kind != "text" for axis in axes)


def box_view(draws: Draws, axes: Sequence[int] | None) -> View:
    """Return a view of some encoded columns, or of all, over their fitted range."""
    axes = list(range(len(draws.field.schema.columns)) if axes is None else axes)
    if not is_drawable(draws, axes):
        raise ValueError(
            f"{draws.name!r} has {len(axes)} inputs, and a plot shows one or two, neither of them "
            "text. Use term= or bnp.plot_terms, or bnp.predict along a line of your choice."
        )
    return View(draws, axes, _grid(draws, axes, draws.inputs[:, axes]))


def _grid(draws: Draws, axes: Sequence[int], values: Array) -> Array:
    nodes = grid_over(values)
    grid = np.tile(draws.inputs[0, : len(draws.field.schema.columns)], (len(nodes), 1))
    grid[:, axes] = nodes
    return grid


def grid_over(inputs: Array) -> Array:
    """Return an even grid over the range of one or two columns."""
    side = _LINE_POINTS if inputs.shape[1] == 1 else _MAP_SIDE
    return grid_of(np.linspace(inputs.min(axis=0), inputs.max(axis=0), side).T)


def sample_rows(count: int) -> Array:
    """Return as many of the rows as a plot can show, the same ones each time."""
    return np.random.default_rng(0).permutation(count)[:_PLOTTED_ROWS]


def draw_sites(ax: Any, places: Array) -> None:
    """Mark the fitted inputs, so that they show on any colour and hide little of it."""
    inches = ax.bbox.width * ax.bbox.height / ax.figure.dpi**2
    size = np.clip(80 * inches / max(len(places), 1), 0.3, 6)
    outline = {"edgecolors": "0.1", "linewidths": 0.3} if size > 2 else {"linewidths": 0}
    ax.scatter(*places.T, s=size, color="white", alpha=0.8, **outline, rasterized=size < 2)


def _label_axis(axis: Any, column: Column, label: str, ticks: int = 5) -> None:
    """Dates are marked briefly, in the column's zone."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axis.set_label_text(label + " (days)" * (column.kind == "durations"), **PLAIN)
    if column.kind == "dates":
        zone = column.decode(np.zeros(1)).tz if column.zone else None
        axis.axis_date(zone)
        axis.set_major_locator(locator := AutoDateLocator(zone, ticks - 2, ticks + 3))
        axis.set_major_formatter(ConciseDateFormatter(locator, zone))
