"""Draws of a function, shown as a line with intervals, as maps, or as points with intervals."""

from collections.abc import Sequence
from itertools import batched
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.figures import (
    PLAIN,
    collection_on,
    label_outer,
    new_collection,
    new_maps,
    read_axes,
)
from pymc_bnp.posterior.sets import credible_band, pointwise_interval, read_interval
from pymc_bnp.posterior.views import View

NAMED_LEVELS = 40  # at most, along an axis
# Matplotlib leaves a label that begins with an underscore out of a legend.
_GUARD = "\N{ZERO WIDTH SPACE}"
_COLOURS = {"mean": "viridis", "sd": "magma"}
_DRAWS = "chain", "draw"
_DOMINATED = 0.95  # the quantile that such a mean exceeds
_WIDE = 50  # the ratio of the ends of a colour scale


def draw_line(
    view: View,
    values: xr.DataArray,
    points: Array,
    title: str,
    ci_prob: float | None,
    ci_kind: str | None,
    blowup: float | None,
    ax: Any,
    group: str | None = None,
    may_be_median: bool = False,
) -> tuple[Any, Any]:
    """Draw the mean, its interval and, unless `blowup` is `None`, a band. Return plot and axes.

    If `may_be_median`, the median replaces a mean that a few draws dominate, as under exp.
    """
    prob, kind = read_interval(ci_prob, ci_kind)
    order = np.argsort(points[:, view.axes[0]])
    values = values.isel(point=order)
    bounds = pointwise_interval(values, prob, kind)
    band = None if blowup is None else credible_band(values, prob, blowup)
    collection, [ax] = new_collection(["function"], (8, 4), view.line_axes(ax))
    along = view.along(points[order, view.axes[0]])
    centre, label = values.mean(_DRAWS), "posterior mean"
    if may_be_median and (centre > 1.001 * abs(values.quantile(_DOMINATED, _DRAWS))).any():
        centre, label, title = values.median(_DRAWS), "posterior median", f"{title}, median"
    label = _GUARD * group.startswith("_") + group if group else label
    [line] = ax.plot(along, centre, label=label, zorder=3)
    shade = {"color": line.get_color(), "linewidth": 0, "zorder": 2}
    # With several groups, the legend names only the groups.
    ax.fill_between(
        along, *bounds, label=None if group else f"{100 * prob:g}% interval", alpha=0.3, **shade
    )
    if band is not None:
        label = f"{100 * prob:g}% simultaneous band" + (f" × {blowup:g}" if blowup != 1 else "")
        ax.fill_between(along, *band, label=None if group else label, alpha=0.15, **shade)
    view.label_line(ax)
    ax.set_ylabel(title, **PLAIN)
    return collection, ax


class MapValues(NamedTuple):
    """One map's group, its summaries at encoded `points`, and the `fitted` rows to mark."""

    name: str | None
    summaries: dict[str, Array]
    points: Array
    fitted: Array

    @classmethod
    def of(cls, name: str | None, values: xr.DataArray, points: Array, fitted: Array) -> MapValues:
        """Keep only the mean and the sd of the draws."""
        summaries = {"mean": values.mean(("chain", "draw")), "sd": values.std(("chain", "draw"))}
        return cls(name, {key: one.to_numpy() for key, one in summaries.items()}, points, fitted)


def draw_maps(
    view: View, maps: list[MapValues], title: str, ax: Any = None, may_be_log: bool = False
) -> Any:
    """Show each map's posterior mean and sd, or the means alone if `ax` has no more room.

    The means share a colour scale, as do the sds. If `may_be_log`, a wide one is logarithmic.
    """
    from matplotlib.cm import ScalarMappable

    count = len(maps)
    if ax is None:
        axes = new_maps(count, view.shape, view.figure_size)
    elif count == 1:
        axes = read_axes(ax, {1, 2}, "one Axes for the mean, or two for the mean and the sd")
    else:
        wanted = f"{count} Axes for the means, or {2 * count} for the means and then the sds"
        axes = read_axes(ax, {count, 2 * count}, wanted)
    names, inches = [], axes[0].bbox.width / axes[0].figure.dpi if count == 1 else 3.0
    for (statistic, colours), block in zip(
        _COLOURS.items(), batched(axes, count, strict=True), strict=False
    ):
        norm = _norm(np.concatenate([one.summaries[statistic] for one in maps]), may_be_log)
        heading = _heading(title, statistic, inches)
        for own, one in zip(block, maps, strict=True):
            style = {"cmap": colours, "norm": norm}
            shown = view.paint(own, one.summaries[statistic], one.points, one.fitted, style)
            own.set_title(heading if count == 1 else one.name, **PLAIN)
            names.append(statistic if count == 1 else f"{statistic} {one.name}")
        beside = list(block) if ax is None or _is_rectangle(block) else [own]
        scale = shown if count == 1 else ScalarMappable(norm, colours)
        bar = _draw_colour_bar(scale, beside, 1.0 if view.shape else view.colorbar_height)
        if count > 1:
            bar.set_label(heading, **PLAIN)
    if ax is None and count > 1:
        label_outer(axes)
    return collection_on(names, axes)


def _heading(title: str, statistic: str, inches: float) -> str:
    """Put the statistic on a line of its own, for the mean and the sd alike, if room is short."""
    width = max(int(11 * inches), 24)
    is_long = len(f"{title}: posterior mean") > width
    return (
        fill(title, width, break_long_words=False)
        + (":\n" if is_long else ": ")
        + f"posterior {statistic}"
    )


def _draw_colour_bar(scale: Any, axes: list, shrink: float) -> Any:
    from matplotlib.colors import LogNorm
    from matplotlib.ticker import LogLocator, NullFormatter

    bar = axes[0].figure.colorbar(scale, ax=axes, shrink=shrink, aspect=30 if axes[1:] else 20)
    low, high = scale.get_clim()
    if isinstance(scale.norm, LogNorm) and high < 1e4 * low:
        bar.ax.yaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        bar.ax.yaxis.set_major_formatter("{x:g}")
    return bar


def _norm(values: Array, may_be_log: bool) -> Any:
    from matplotlib.colors import LogNorm, Normalize

    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    is_probability = 0.5 < high <= 1
    is_log = may_be_log and 0 < _WIDE * low < high and not is_probability
    return (LogNorm if is_log else Normalize)(low, high)


def _is_rectangle(axes: Sequence[Any]) -> bool:
    """Return whether they fill a block of one grid, so that a colour bar can stand beside it."""
    cells = [one.get_subplotspec() for one in axes]
    if None in cells or len({id(one.get_gridspec()) for one in cells}) > 1:
        return False
    rows, columns = zip(*((one.rowspan[0], one.colspan[0]) for one in cells), strict=True)
    return bool((np.ptp(rows) + 1) * (np.ptp(columns) + 1) == len(axes))


def draw_levels(ax: Any, names: Sequence[str], means: Array, bounds: Array) -> None:
    """Draw a point and an interval for each level, and name the levels if they are few."""
    places, is_many = np.arange(len(names)), len(names) > NAMED_LEVELS
    size = 5 if len(names) <= 12 else 1.5 if is_many else 3
    ax.plot(places, means, "o", color="C0", markersize=size, zorder=3)
    width = np.clip(100 / len(names), 0.3, 2)
    ax.vlines(places, *bounds, color="C0", linewidth=width, alpha=0.4 if is_many else 1, zorder=2)
    margin = max(0.5, len(names) / 50)
    ax.set_xlim(-margin, len(names) - 1 + margin)
    if is_many:
        return
    names = [name if len(name) <= 24 else f"{name[:23]}…" for name in names]
    style: dict[str, Any] = {}
    if len(names) > 12:
        style = {"rotation": 90, "size": "x-small" if len(names) <= 24 else "xx-small"}
    elif len(names) * (1 + max(map(len, names))) > 36:
        style = {"rotation": 30, "ha": "right", "rotation_mode": "anchor", "size": "small"}
    ax.set_xticks(places, names, **style, **PLAIN)


def draw_rug(ax: Any, places: Any, color: Any) -> None:
    """Mark the fitted inputs along the bottom."""
    style = {"marker": "|", "s": 50, "linewidths": 0.6, "alpha": 0.4, "color": color}
    ax.margins(y=0.1)
    ax.scatter(places, np.full(len(places), 0.02), transform=ax.get_xaxis_transform(), **style)


def draw_legend(ax: Any, title: str | None = None) -> None:
    """Add a legend whose labels are plain text."""
    columns = 1 + (len(ax.get_legend_handles_labels()[1]) > 5)
    legend = ax.legend(fontsize="small", title=title, title_fontsize="small", ncols=columns)
    for text in (*legend.get_texts(), legend.get_title()):
        text.set(text=text.get_text().removeprefix(_GUARD), **PLAIN)
