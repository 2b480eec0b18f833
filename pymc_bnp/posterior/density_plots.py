"""The plot of an unknown density."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.density_groups import chosen_groups
from pymc_bnp.posterior.drawing import MapValues, draw_legend, draw_line, draw_maps
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.joint_plots import marginal_view, padded_range
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.manifold_plots import manifold_view
from pymc_bnp.posterior.plots import read_band
from pymc_bnp.posterior.prediction import read_points
from pymc_bnp.posterior.views import View, box_view, grid_over, sample_rows
from pymc_bnp.storage.records import DensityRecord, JointDensityRecord

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_PLOTTED_DRAWS = 1_000
_MOST_HISTOGRAMS = 4  # more would hide the lines
_FEWEST_BINNED = 10  # rows of a group
_SAMPLE_STYLE = {"color": "0.85", "label": "sample"}


def plot_density(
    idata: xr.DataTree,
    name: str,
    x: Any = None,
    *,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    band: bool = False,
    blowup: float = 1.0,
    by: Any = None,
    columns: Any = None,
    ax: Any = None,
    model: Any = None,
) -> PlotCollection:
    """Plot a `LogisticGP`'s mean density and pointwise interval over a histogram of the sample.

    A density of two columns, or of one given another, is shown as maps of its mean and sd. Groups
    share one axis, with a legend.

    With three columns, or where f selects among them, it shows the marginal density of the one or
    two `columns`. By default those are the most probable. A subspace is shown along its first
    one or two directions.

    Parameters
    ----------
    idata, name, x, ci_prob, ci_kind, band, blowup, by, ax, model
        As for `plot_function`.

    Returns
    -------
    PlotCollection
        Its `show` and `savefig` display and save the figure.

    Examples
    --------
    >>> bnp.plot_density(idata, "wait").savefig("wait.png")
    """
    draws = Draws(idata, name, model).thinned(_PLOTTED_DRAWS)
    if not isinstance(draws.record, DensityRecord):
        raise ValueError(f"{name!r} is not a density: use plot_function.")
    if isinstance(draws.record, JointDensityRecord):
        if x is not None or by is not None:
            raise ValueError(f"x and by= do not apply to {name!r}. Choose its columns= instead.")
        return _plot_marginal(draws, columns, ci_prob, ci_kind, band, blowup, ax)
    if columns is not None:
        raise ValueError(
            "columns= needs a density of three columns, or one that selects among them."
        )
    on_manifold = manifold_view(draws, None, ax, is_density=True)
    view = on_manifold or box_view(draws, None)
    widening = read_band(view, band, blowup)
    space, grid = draws.record.space, view.grid
    if not on_manifold:
        inputs = draws.inputs[:, : len(draws.field.schema.columns)]
        grid = grid_over(padded_range(inputs, space.margins))
    points = grid if x is None else read_points(draws, x)[0]
    groups = chosen_groups(draws, by)
    if view.is_map:
        (label, own), *others = groups
        if others:
            raise ValueError(f"A map shows one group. Give by= one of {[*dict(groups)]}.")
        title = f"{name} given {view.labels[0]}" if space.is_conditional else name
        title = f"density of {title}" + ("" if label is None else f" in {label}")
        fitted = own.inputs[sample_rows(len(own.inputs))]
        values = posterior_of(own).predict(points)
        return draw_maps(view, [MapValues.of(None, values, points, fitted)], title, ax)
    for label, own in groups:
        values = posterior_of(own).predict(points)
        # Matplotlib leaves out of a legend what begins with an underscore.
        text = None if label is None else re.sub("^_", " _", str(label))
        collection, ax = draw_line(
            view, values, points, f"density of {name}", ci_prob, ci_kind, widening, ax, text
        )
        style: dict[str, Any] = _SAMPLE_STYLE
        if label is not None:
            style = {"color": ax.lines[-1].get_color(), "alpha": 0.12}
        if label is None or (len(groups) <= _MOST_HISTOGRAMS and _is_varied(own.inputs)):
            _draw_histogram(
                view, own.inputs, space.margins[0], ax, style, 3 if label is None else 1.5
            )
    ax.set_ylim(bottom=0)
    draw_legend(ax)
    return collection


def _plot_marginal(
    draws: Draws, columns: Any, ci_prob: Any, ci_kind: Any, band: bool, blowup: float, ax: Any
) -> PlotCollection:
    view, title = marginal_view(draws, columns), f"marginal density of {draws.name}"
    widening = read_band(view, band, blowup)
    if view.is_map:
        fitted = view.sample[sample_rows(len(view.sample))]
        return draw_maps(view, [MapValues.of(None, view.values, view.grid, fitted)], title, ax)
    collection, ax = draw_line(view, view.values, view.grid, title, ci_prob, ci_kind, widening, ax)
    _draw_histogram(view, view.sample, view.margins[0], ax, _SAMPLE_STYLE, 3)
    ax.set_ylim(bottom=0)
    draw_legend(ax)
    return collection


def _is_varied(inputs: Array) -> bool:
    return len(inputs) >= _FEWEST_BINNED and bool(np.ptp(inputs))


def _draw_histogram(
    view: View, inputs: Array, margin: Any, ax: Any, style: dict, per_root: float
) -> None:
    sample = view.wrapped(inputs)[:, 0]
    edges = _bins(sample, margin, per_root * np.sqrt(len(sample)))
    heights = np.r_[np.histogram(sample, edges, density=True)[0], 0]
    ax.fill_between(view.along(edges), heights, step="post", linewidth=0, zorder=1, **style)


def _bins(values: Array, margin: Any, count: float) -> Array:
    """Return bin edges that hold whole rounding cells, so that rounding does not show as a comb."""
    width = np.ptp(values) / np.clip(count, 5, 100)
    if margin.resolution:
        width = margin.resolution * max(round(width / margin.resolution), 1)
    start = values.min() - margin.resolution / 2
    edges = start + width * np.arange(int((values.max() - start) / width) + 2)
    return np.unique(edges.clip(margin.low, margin.high))
