"""Some terms of a function on a plot's axes, in the form that suits their inputs and groups."""

from collections.abc import Callable
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.frames import as_pandas
from pymc_bnp.posterior.drawing import (
    NAMED_LEVELS,
    MapValues,
    draw_legend,
    draw_levels,
    draw_line,
    draw_maps,
    draw_rug,
)
from pymc_bnp.posterior.figures import PLAIN, collection_on, new_grid, read_axes
from pymc_bnp.posterior.functions import transformed
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.manifold_plots import manifold_view
from pymc_bnp.posterior.maps import Maps
from pymc_bnp.posterior.sections import Group, Section
from pymc_bnp.posterior.sets import pointwise_interval, read_interval
from pymc_bnp.posterior.views import SeasonView, View, box_view, grid_over, sample_rows

LABELLED_GROUPS = 8  # at most, on one axis
_SMALL_PANELS, _THIN_LINES = 36, 100
# How many draws show an interval, an interval in a small panel, and a mean.
_PLOTTED_DRAWS, _FEWER_DRAWS, MEAN_DRAWS = 1_000, 400, 200
_FEWER_POINTS, _JOINT_POINTS = 100, 200
_PANEL_SIZE = 3.9, 3.2
_TITLE_WIDTH = 44  # characters


def view_of(section: Section, ax: Any = None, may_be_polar: bool = False) -> View | None:
    """Return the view along a section's inputs, or `None` if it has only labels."""
    if not section.inputs:
        return None
    if (space := section.manifold) is None:
        return box_view(section.draws, section.inputs)
    found = None
    if may_be_polar or not (isinstance(space, Ring) and space.ndim == 1):
        found = manifold_view(section.draws, section.positions, np.ravel(ax)[0], space=space)
    return found or SeasonView.over(section.draws, space)


@dataclass(frozen=True)
class Panel:
    """A section's `groups` in a view. `options` are for `predict`, and `title` names the values.

    `nodes` are the user's values of the inputs. `dots` has a value, or NaN, for each fitted row.
    """

    section: Section
    view: View | None
    groups: list[Group]
    title: str
    transform: Callable[[Array], Array] | None = None
    ci_prob: float | None = None
    ci_kind: str | None = None
    blowup: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    nodes: Array | None = None
    dots: Array | None = None
    has_rug: bool = False
    is_anchored: bool = False  # at zero where its inputs have their means, as suits a slope
    maps: Maps | None = None  # whose view and groups are the panel's

    def values(self, points: Array, draws: int = _PLOTTED_DRAWS) -> xr.DataArray:
        """Return about this many draws at whole encoded rows, before the transform."""
        section, band = self.section, self.blowup is not None
        posterior = posterior_of(section.draws.thinned(draws) if self._thins else section.draws)
        # Independent points would make a forecast's lines jagged, and short paths cost little.
        joint = band or (self.nodes is not None and not self.maps and len(points) <= _JOINT_POINTS)
        options: Any = self.options | {"term": section.labels, "joint": joint, "random_seed": 0}
        if not band and options.get("noise", False) is not False:
            options["shares_noise"] = True
        found = posterior.predict_rows(points, **options)
        if self.is_anchored:
            origin = points.copy()
            origin[:, section.inputs] = section.draws.inputs[:, section.inputs].mean(axis=0)
            found -= posterior.predict_rows(origin, **options).to_numpy()
        return found

    def draw(self, ax: Any = None) -> Any:
        """Draw it on the user's axes or on new ones, and return the `PlotCollection`."""
        if self.maps:
            return self._draw_maps(self.maps, ax)
        if ax is not None:
            [ax] = read_axes(ax, {1}, "one Axes")
        if self.view is None:
            return self._draw_levels(ax or new_grid(1, 1, (7.5, 4))[0])
        is_many = len(self.groups) > LABELLED_GROUPS
        if is_many and ax is None:
            return self._draw_small_panels(self.view)
        if is_many and self._thins and self.blowup is None:
            return self._draw_thin_lines(self.view, ax)
        for group in self.groups:
            collection, ax = self._draw_curve(self.view, group, ax)
        self._draw_zero(ax)
        if self.section.factors or not self.has_rug:
            draw_legend(ax, self.section.grouping or None)
        return collection

    @property
    def _thins(self) -> bool:
        """Values that the user gave for each point may be paired with the draws."""
        noise = as_pandas(self.options.get("noise", False))
        return self.options.get("mean") is None and np.ndim(noise) == 0

    def _shown(self, points: Array, draws: int = _PLOTTED_DRAWS) -> xr.DataArray:
        return self.section.draws.own_part(transformed(self.values(points, draws), self.transform))

    def _points(self, view: View, group: Group, count: int | None = None) -> Array:
        """A group is drawn over its own range, at about `count` points."""
        section = self.section
        if self.nodes is not None:
            return section.points(self.nodes, group)
        nodes, own = view.grid[:, section.inputs], section.draws.inputs[group.rows]
        own = own[:, section.inputs]
        if type(view) is View and section.factors and len(own) and np.ptp(own, axis=0).all():
            nodes = grid_over(own)
        if count:
            nodes = nodes[np.linspace(0, len(nodes) - 1, count).round().astype(int)]
        return section.points(nodes, group)

    def _rows(self, group: Group) -> Array:
        """Return as many of a group's observed rows as a plot can show."""
        rows = posterior_of(self.section.draws).observed_among(group.rows)
        if self.dots is not None:
            rows = rows[~np.isnan(self.dots[rows])]
        return rows[sample_rows(len(rows))]

    def _draw_dots(self, ax: Any, places: Any, rows: Array, is_alone: bool, **style: Any) -> None:
        assert self.dots is not None
        heights = transformed(xr.DataArray(self.dots[rows]), self.transform).to_numpy()
        count = len(rows) if is_alone else sum(len(group.rows) for group in self.groups)
        size, alpha = (8, 0.6) if count <= 300 else (5, 0.4) if count <= 1500 else (3, 0.25)
        ax.scatter(places, heights, s=size, alpha=alpha, linewidths=0, zorder=1, **style)

    def _draw_zero(self, ax: Any) -> None:
        """Mark no effect, for a coefficient and for levels that are measured from zero."""
        section = self.section
        if section.weights or not (self.view or section.terms.has_mean(section.labels)):
            with np.errstate(all="ignore"):
                [level] = transformed(xr.DataArray([0.0]), self.transform).to_numpy()
            if np.isfinite(level):
                ax.axhline(level, color="0.3", linewidth=0.8, linestyle="--", zorder=1.5)

    def _draw_curve(
        self, view: View, group: Group, ax: Any, is_small: bool = False
    ) -> tuple[Any, Any]:
        points = self._points(view, group, 2 * _FEWER_POINTS if is_small else None)
        values = self._shown(points, _FEWER_DRAWS if is_small else _PLOTTED_DRAWS)
        interval = self.ci_prob, self.ci_kind, self.blowup
        name = None if is_small else group.name
        may_be_median = self.transform is not None and len(self.groups) == 1
        collection, ax = draw_line(
            view, values, points, self.title, *interval, ax, name, may_be_median
        )
        rows, color = self._rows(group), ax.lines[-1].get_color() if name else "0.25"
        places = view.along(view.wrapped(self.section.draws.inputs[rows])[:, view.axes[0]])
        if self.dots is not None:
            self._draw_dots(
                ax, places, rows, not name, color=color, label=None if name else "observed"
            )
        elif self.has_rug:
            draw_rug(ax, places, color)
        return collection, ax

    def _draw_small_panels(self, view: View) -> Any:
        groups, space = _spread(self.groups, _SMALL_PANELS), self.section.manifold
        if space:  # a polar plot is too large
            view = SeasonView.over(self.section.draws, space)
        columns = int(np.ceil(np.sqrt(len(groups))))
        axes = new_grid(len(groups), columns, (max(1.9, 9 / columns), 1.6), is_shared=True)
        for group, ax in zip(groups, axes, strict=True):
            self._draw_curve(view, group, ax, is_small=True)
            self._draw_zero(ax)
            view.label_line(ax, ticks=3)
            ax.set(xlabel="", ylabel="")
            ax.set_title(group.name, size="medium", pad=3, **PLAIN)
            ax.tick_params(labelsize="small")
        figure, heading = axes[0].figure, f"{len(self.groups):,} levels of {self.section.grouping}"
        if len(groups) < len(self.groups):
            heading = f"{len(groups)} of {heading} (choose others with by=)"
        figure.suptitle(heading, **PLAIN)
        figure.supxlabel(view.labels[0], **PLAIN)
        figure.supylabel(self.title, **PLAIN)
        return collection_on([f"{self.section.grouping} {group.name}" for group in groups], axes)

    def _draw_thin_lines(self, view: View, ax: Any) -> Any:
        groups, ax = _spread(self.groups, _THIN_LINES), view.line_axes(ax)
        each = [self._points(view, group, _FEWER_POINTS) for group in groups]
        means = self._shown(np.concatenate(each), MEAN_DRAWS).mean(("chain", "draw")).to_numpy()
        some = f"{len(groups)} of " * (len(groups) < len(self.groups))
        label = f"means for {some}{len(self.groups):,} levels of {self.section.grouping}"
        style = {"color": "C0", "linewidth": 0.7, "alpha": 0.7 if len(groups) < 40 else 0.45}
        for points, mean in zip(each, np.split(means, len(each)), strict=True):
            order = np.argsort(along := points[:, view.axes[0]])
            own = label if points is each[0] else None
            ax.plot(view.along(along[order]), mean[order], label=own, **style)
        if self.has_rug:
            inputs = self.section.draws.inputs
            fitted = view.wrapped(inputs[sample_rows(len(inputs))])
            draw_rug(ax, view.along(fitted[:, view.axes[0]]), "0.25")
        view.label_line(ax)
        ax.set_ylabel(self.title, **PLAIN)
        self._draw_zero(ax)
        draw_legend(ax)
        return collection_on(["function"], [ax])

    def _draw_maps(self, maps: Maps, ax: Any) -> Any:
        draws = _PLOTTED_DRAWS if len(maps.groups) == 1 else _FEWER_DRAWS
        each = [
            MapValues.of(group.name, self._shown(points, draws), points, observed)
            for group, points, observed in zip(maps.groups, maps.points, maps.observed, strict=True)
        ]
        title = self.title + (f" for {each[0].name}" if len(each) == 1 and each[0].name else "")
        return draw_maps(maps.view, each, title, ax, may_be_log=self.transform is not None)

    def _draw_levels(self, ax: Any) -> Any:
        """Group effects are sorted, and a factor's levels keep their order."""
        section, groups = self.section, self.groups
        points = section.points(np.zeros((len(groups), 0)))
        points[:, section.factors] = [group.codes for group in groups]
        values = self._shown(points)
        means = values.mean(("chain", "draw")).to_numpy()
        bounds = pointwise_interval(values, *read_interval(self.ci_prob, self.ci_kind))
        columns = section.draws.field.schema.columns
        is_sorted = any(axis < 0 or columns[axis].variant == "groups" for axis in section.factors)
        is_sorted |= len(groups) > NAMED_LEVELS
        order = np.argsort(means) if is_sorted else np.arange(len(groups))
        draw_levels(ax, [str(groups[i].name) for i in order], means[order], bounds[:, order])
        if self.dots is not None and not is_sorted:
            rows = [self._rows(group) for group in groups]
            levels = np.repeat(order, [len(own) for own in rows])
            places = levels + np.random.default_rng(0).uniform(-0.25, 0.25, len(levels))
            self._draw_dots(ax, places, np.concatenate(rows), False, color="0.45")
        self._draw_zero(ax)
        ranked = f"rank among {len(groups):,} levels of " * (len(groups) > NAMED_LEVELS)
        ax.set_xlabel(ranked + self.section.grouping, **PLAIN)
        ax.set_ylabel(self.title, **PLAIN)
        return collection_on(["function"], [ax])


def draw_side_by_side(panels: list[tuple[Panel, str]], ax: Any) -> Any:
    """Draw panels under their headings, on the user's axes or on a new grid.

    A panel with a map for each time or group takes one Axes for each.
    """
    each = [
        [f"{heading}: {group.name}" for group in panel.groups]
        if panel.maps and panel.maps.grouping
        else [heading]
        for panel, heading in panels
    ]
    count = len(headings := [heading for own in each for heading in own])
    if ax is not None:
        axes = read_axes(ax, {count}, f"one Axes for each of the panels {headings}")
    else:
        columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
        axes = new_grid(count, columns, _PANEL_SIZE if count > 1 else (6.5, 4))
    supply = iter(axes)
    for (panel, _), own in zip(panels, each, strict=True):
        panel.draw([next(supply) for _ in own])
    for heading, own_ax in zip(headings, axes, strict=True):
        size = "large" if len(heading) < 36 else "small"
        own_ax.set_title(fill(heading, _TITLE_WIDTH, break_long_words=False), size=size, **PLAIN)
    return collection_on(headings, axes)


def transformed_title(title: str, transform: Callable | None) -> str:
    """Return what to call values after a transform."""
    if transform is None:
        return title
    name = getattr(transform, "__name__", "")
    return f"{name}({title})" if name.isidentifier() else f"{title}, transformed"


def _spread(groups: list[Group], limit: int) -> list[Group]:
    """Return at most `limit` groups, evenly spaced among them all."""
    places = np.linspace(0, len(groups) - 1, min(limit, len(groups)))
    return [groups[i] for i in places.round().astype(int)]
