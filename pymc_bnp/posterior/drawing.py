"""Draws of a function, shown as a line with intervals or as maps."""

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
    """Draw the mean, its interval and, unless `blowup` is `None`, a band. Return plot and axes."""
    from arviz_stats import eti, hdi

    prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    kind = ci_kind or rcParams["stats.ci_kind"]
    if kind not in ("eti", "hdi") or not 0 < prob < 1:
        raise ValueError("ci_kind must be 'eti' or 'hdi', and ci_prob between 0 and 1.")
    order = np.argsort(points[:, view.axes[0]])
    values = values.isel(point=order)
    bounds = (eti if kind == "eti" else hdi)(values, prob=prob).transpose("ci_bound", "point")
    band = None if blowup is None else credible_band(values, prob, blowup)
    collection, [ax] = new_collection(["function"], (8, 4), view.line_axes(ax))
    along = view.along(points[order, view.axes[0]])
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
    view.label_line(ax)
    ax.set_ylabel(title, **PLAIN)
    return collection, ax


def draw_maps(view: View, values: xr.DataArray, points: Array, fitted: Array, title: str) -> Any:
    """Show the posterior mean and sd side by side."""
    summaries = {"mean": values.mean(("chain", "draw")), "sd": values.std(("chain", "draw"))}
    collection, axes = new_collection(list(summaries), view.figure_size)
    for ax, (statistic, summary) in zip(axes, summaries.items(), strict=True):
        style = {"cmap": "viridis" if statistic == "mean" else "magma"}
        shown = view.paint(ax, summary.to_numpy(), points, fitted, style)
        ax.figure.colorbar(shown, ax=ax, shrink=view.colorbar_height)
        ax.set_title(f"{title}: posterior {statistic}", **PLAIN)
    return collection


def draw_legend(ax: Any) -> None:
    """Add a legend whose labels are plain text."""
    for text in ax.legend(fontsize="small").get_texts():
        text.set(**PLAIN)
