"""Which inputs a plot shows, at which points, and on what axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import PLAIN
from pymc_bnp.processes.composite import leaves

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
        labels = list(self.draws.field.schema.coordinates(self.draws.inputs[:1]))
        return [labels[axis] for axis in self.axes]

    def wrapped(self, points: Array) -> Array:
        """Move inputs into the period that the grid covers, if there is one."""
        return points

    def line_axes(self, ax: Any) -> Any:
        """Return the axes for a line, or `None` for plain new ones, given the user's."""
        return ax

    def along(self, values: Array) -> Any:
        """Return where encoded values stand on a line's axis."""
        return self.columns[0].decode(values)

    def label_line(self, ax: Any) -> None:
        """Label the axis of a line's input."""
        _label_axis(ax.xaxis, self.columns[0], self.labels[0])

    def paint(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        """Show values at points as a map, and return what a colour bar takes."""
        from matplotlib.dates import date2num

        def on_axes(rows: Array) -> list[Array]:
            pairs = zip(self.columns, rows.T[self.axes], strict=True)
            return [date2num(c.decode(v)) if c.kind == "dates" else v for c, v in pairs]

        shown = ax.tricontourf(*on_axes(points), values, levels=20, **style)
        ax.scatter(*on_axes(self.wrapped(fitted)), s=3, color="white", alpha=0.5, linewidths=0)
        for each in zip((ax.xaxis, ax.yaxis), self.columns, self.labels, strict=True):
            _label_axis(*each)
        return shown


def box_view(draws: Draws, terms: Sequence[int] | None) -> View:
    """Return a view of the inputs that the terms vary along, over their fitted range."""
    schema = draws.field.schema
    inputs, axes = draws.inputs[:, : len(schema.columns)], list(range(len(schema.columns)))
    if chosen := [draws.field.process.terms[i] for i in terms or []]:
        simple = [leaf for one in chosen for leaf in leaves(one).values()]
        axes = sorted({axis for leaf in simple for axis in leaf.domain.axes}) or axes
    if len(axes) > 2 or any(schema.columns[axis].kind == "text" for axis in axes):
        raise ValueError(
            f"{draws.name!r} has {len(axes)} inputs, and a plot shows one or two, neither of them "
            "text. Use term=, or bnp.predict along a line of your choice."
        )
    ends = np.array([inputs.min(axis=0), inputs.max(axis=0)])[:, axes]
    if len(chosen) == 1 and chosen[0].domain is not None:
        ends = chosen[0].domain.plot_range(ends)
    nodes = grid_over(ends)
    grid = np.tile(inputs[0], (len(nodes), 1))
    grid[:, axes] = nodes
    return View(draws, axes, grid)


def grid_over(inputs: Array) -> Array:
    """Return an even grid over the range of one or two columns."""
    side = _LINE_POINTS if inputs.shape[1] == 1 else _MAP_SIDE
    return grid_of(np.linspace(inputs.min(axis=0), inputs.max(axis=0), side).T)


def sample_rows(count: int) -> Array:
    """Return as many of the rows as a plot can show, the same ones each time."""
    return np.random.default_rng(0).permutation(count)[:_PLOTTED_ROWS]


def _label_axis(axis: Any, column: Column, label: str) -> None:
    """Dates are marked briefly, in the column's zone."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axis.set_label_text(label, **PLAIN)
    if column.kind == "dates":
        zone = column.decode(np.zeros(1)).tz if column.zone else None
        axis.axis_date(zone)
        axis.set_major_locator(locator := AutoDateLocator(zone))
        axis.set_major_formatter(ConciseDateFormatter(locator, zone))
