"""Draws of a function, shown as a line with intervals, as maps, or as points with intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.figures import PLAIN, collection_on, new_collection, read_axes
from pymc_bnp.posterior.sets import credible_band, pointwise_interval, read_interval
from pymc_bnp.posterior.views import View

NAMED_LEVELS = 40  # at most, along an axis
# Matplotlib leaves a label that begins with an underscore out of a legend.
_GUARD = "\N{ZERO WIDTH SPACE}"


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
) -> tuple[Any, Any]:
    """Draw the mean, its interval and, unless `blowup` is `None`, a band. Return plot and axes."""
    prob, kind = read_interval(ci_prob, ci_kind)
    order = np.argsort(points[:, view.axes[0]])
    values = values.isel(point=order)
    bounds = pointwise_interval(values, prob, kind)
    band = None if blowup is None else credible_band(values, prob, blowup)
    collection, [ax] = new_collection(["function"], (8, 4), view.line_axes(ax))
    along = view.along(points[order, view.axes[0]])
    label = _GUARD * group.startswith("_") + group if group else "posterior mean"
    [line] = ax.plot(along, values.mean(("chain", "draw")), label=label, zorder=3)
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


def draw_maps(
    view: View, values: xr.DataArray, points: Array, fitted: Array, title: str, ax: Any = None
) -> Any:
    """Show the posterior mean and sd side by side, or the mean alone on a single `ax`."""
    summaries = {"mean": values.mean(("chain", "draw")), "sd": values.std(("chain", "draw"))}
    if ax is None:
        collection, axes = new_collection(list(summaries), view.figure_size)
    else:
        axes = read_axes(ax, {1, 2}, "one Axes for the mean, or two for the mean and the sd")
        collection = collection_on(list(summaries)[: len(axes)], axes)
    for own, (statistic, summary) in zip(axes, summaries.items(), strict=False):
        style = {"cmap": "viridis" if statistic == "mean" else "magma"}
        shown = view.paint(own, summary.to_numpy(), points, fitted, style)
        own.figure.colorbar(shown, ax=own, shrink=view.colorbar_height)
        own.set_title(f"{title}: posterior {statistic}", **PLAIN)
    return collection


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
