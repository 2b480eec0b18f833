"""Draws of a function, shown as a line with intervals or as maps."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams

from pymc_bnp.backend.arrays import Array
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
    ax.set_ylabel(title, **PLAIN)
    return collection, ax


def draw_maps(view: View, values: xr.DataArray, points: Array, fitted: Array, title: str) -> Any:
    from matplotlib.dates import date2num

    if view.scene and not view.scene.is_flat:
        return view.scene.draw(values, points, fitted, title)
    fitted = view.scene.wrapped(fitted) if view.scene else fitted
    summaries = {"mean": values.mean(("chain", "draw")), "sd": values.std(("chain", "draw"))}
    collection, axes = new_collection(list(summaries), (11, 4.2))
    columns, labels = view.columns, view.labels

    def on_axes(rows: Array) -> list[Array]:
        pairs = zip(columns, rows.T[view.axes], strict=True)
        return [date2num(c.decode(v)) if c.kind == "dates" else v for c, v in pairs]

    for ax, (statistic, summary) in zip(axes, summaries.items(), strict=True):
        colours = "viridis" if statistic == "mean" else "magma"
        ax.figure.colorbar(
            ax.tricontourf(*on_axes(points), summary, levels=20, cmap=colours), ax=ax
        )
        ax.scatter(*on_axes(fitted), s=3, color="white", alpha=0.5, linewidths=0)
        ax.set_title(f"{title}: posterior {statistic}", **PLAIN)
        for axis, column, label in zip((ax.xaxis, ax.yaxis), columns, labels, strict=True):
            axis.set_label_text(label, **PLAIN)
            if column.kind == "dates":
                axis.axis_date()
    return collection


def draw_legend(ax: Any) -> None:
    for text in ax.legend(fontsize="small").get_texts():
        text.set(**PLAIN)
