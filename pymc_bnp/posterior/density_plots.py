"""The plot of an unknown density."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.drawing import draw_legend, draw_line, draw_maps
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.manifold_plots import manifold_view
from pymc_bnp.posterior.plots import read_band
from pymc_bnp.posterior.views import box_view, grid_over, sample_rows
from pymc_bnp.storage.records import DensityRecord

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_PLOTTED_DRAWS = 1_000


def plot_density(
    idata: xr.DataTree,
    name: str,
    x: Any = None,
    *,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    band: bool = False,
    blowup: float = 1.0,
    ax: Any = None,
    model: Any = None,
) -> PlotCollection:
    """Plot a `LogisticGP`'s mean density and pointwise interval over a histogram of the sample.

    A density of two columns, or of one given another, is shown as maps of its mean and sd. The
    arguments are those of `plot_function`.

    Examples
    --------
    >>> bnp.plot_density(idata, "wait").savefig("wait.png")
    """
    draws = Draws(idata, name, model).thinned(_PLOTTED_DRAWS)
    if not isinstance(draws.record, DensityRecord):
        raise ValueError(f"{name!r} is not a density: use plot_function.")
    on_manifold = manifold_view(draws, None, ax, is_density=True)
    view = on_manifold or box_view(draws, None)
    widening = read_band(view, band, blowup)
    space, grid = draws.record.space, view.grid
    if not on_manifold:
        ends = np.array([draws.inputs.min(axis=0), draws.inputs.max(axis=0)])
        for column, margin in zip(ends.T[-space.width :], space.margins, strict=True):
            padding = 0.1 * np.ptp(column) + margin.resolution
            column[:] = (column + padding * np.array([-1, 1])).clip(margin.low, margin.high)
        grid = grid_over(ends)
    points = grid if x is None else draws.field.schema.encode(x)
    values = posterior_of(draws).predict(points)
    if view.is_map:
        title = f"{name} given {view.labels[0]}" if space.is_conditional else name
        fitted = draws.inputs[sample_rows(len(draws.inputs))]
        return draw_maps(view, values, points, fitted, f"density of {title}")
    collection, ax = draw_line(
        view, values, points, f"density of {name}", ci_prob, ci_kind, widening, ax
    )
    sample = view.wrapped(draws.inputs)[:, 0]
    heights, edges = np.histogram(sample, _bins(sample, space.margins[0]), density=True)
    bars = {"step": "post", "color": "0.85", "linewidth": 0, "zorder": 1}
    ax.fill_between(view.along(edges), np.r_[heights, 0], label="sample", **bars)
    ax.set_ylim(bottom=0)
    draw_legend(ax)
    return collection


def _bins(values: Array, margin: Any) -> Array:
    """Return bin edges that hold whole rounding cells, so that rounding does not show as a comb."""
    width = np.ptp(values) / np.clip(3 * np.sqrt(len(values)), 5, 100)
    if margin.resolution:
        width = margin.resolution * max(round(width / margin.resolution), 1)
    start = values.min() - margin.resolution / 2
    edges = start + width * np.arange(int((values.max() - start) / width) + 2)
    return np.unique(edges.clip(margin.low, margin.high))
