"""Draws of a function, shown as a line with intervals or as maps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.figures import PLAIN, new_collection
from pymc_bnp.posterior.sets import credible_band
from pymc_bnp.posterior.views import View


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
    from arviz_stats import eti, hdi

    prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    kind = ci_kind or rcParams["stats.ci_kind"]
    if kind not in ("eti", "hdi") or not 0 < prob < 1:
        raise ValueError("ci_kind must be 'eti' or 'hdi', and ci_prob between 0 and 1.")
    order = np.argsort(points[:, view.axes[0]])
    values = values.isel(point=order)
    bounds = (eti if kind == "eti" else hdi)(values, prob=prob).transpose("ci_bound", "point")
    band = None if blowup is None else credible_band(values, prob, blowup)
    ax = view.scene.line_axes(ax) if view.scene else ax
    collection, [ax] = new_collection(["function"], (8, 4), ax)
    along = view.columns[0].decode(points[order, view.axes[0]])
    [line] = ax.plot(
        along, values.mean(("chain", "draw")), label=group or "posterior mean", zorder=3
    )
    shade = {"color": line.get_color(), "linewidth": 0, "zorder": 2}
    # With several groups, the legend names only the groups.
    ax.fill_between(
        along, *bounds, label=None if group else f"{100 * prob:g}% interval", alpha=0.3, **shade
    )
    if band is not None:
        label = f"{100 * prob:g}% simultaneous band" + (f" × {blowup:g}" if blowup != 1 else "")
        ax.fill_between(along, *band, label=None if group else label, alpha=0.15, **shade)
    ax.set_xlabel(view.labels[0], **PLAIN)
    _mark_dates(ax.xaxis, view.columns[0])
    ax.set_ylabel(title, **PLAIN)
    return collection, ax


def draw_maps(view: View, values: xr.DataArray, points: Array, fitted: Array, title: str) -> Any:
    """Show the posterior mean and sd side by side."""
    paint: Callable
    if view.scene and not view.scene.is_flat:
        paint, width, shrink = view.scene.paint, 12, 0.7
    else:
        paint, width, shrink = partial(_paint_flat, view), 11, 1.0
    summaries = {"mean": values.mean(("chain", "draw")), "sd": values.std(("chain", "draw"))}
    collection, axes = new_collection(list(summaries), (width, 4.2))
    for ax, (statistic, summary) in zip(axes, summaries.items(), strict=True):
        style = {"cmap": "viridis" if statistic == "mean" else "magma"}
        shown = paint(ax, summary.to_numpy(), points, fitted, style)
        ax.figure.colorbar(shown, ax=ax, shrink=shrink)
        ax.set_title(f"{title}: posterior {statistic}", **PLAIN)
    return collection


def _paint_flat(
    view: View, ax: Any, values: Array, points: Array, fitted: Array, style: dict
) -> Any:
    from matplotlib.dates import date2num

    def on_axes(rows: Array) -> list[Array]:
        pairs = zip(view.columns, rows.T[view.axes], strict=True)
        return [date2num(c.decode(v)) if c.kind == "dates" else v for c, v in pairs]

    shown = ax.tricontourf(*on_axes(points), values, levels=20, **style)
    fitted = view.scene.wrapped(fitted) if view.scene else fitted
    ax.scatter(*on_axes(fitted), s=3, color="white", alpha=0.5, linewidths=0)
    for axis, column, label in zip((ax.xaxis, ax.yaxis), view.columns, view.labels, strict=True):
        axis.set_label_text(label, **PLAIN)
        _mark_dates(axis, column)
    return shown


def _mark_dates(axis: Any, column: Any) -> None:
    """Label an axis of dates briefly, in the column's zone."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    if getattr(column, "kind", None) == "dates":
        zone = column.decode(np.zeros(1)).tz if column.zone else None
        axis.axis_date(zone)
        axis.set_major_locator(locator := AutoDateLocator(zone))
        axis.set_major_formatter(ConciseDateFormatter(locator, zone))


def draw_legend(ax: Any) -> None:
    for text in ax.legend(fontsize="small").get_texts():
        text.set(**PLAIN)
