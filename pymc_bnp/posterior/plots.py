"""Plots of an unknown function or density."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from arviz_base import rcParams

from pymc_bnp.backend.arrays import Array
from pymc_bnp.models.density.piece import DensityRecord
from pymc_bnp.models.record import RegressionRecord
from pymc_bnp.models.sequence import SequenceRecord
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import PLAIN, new_collection
from pymc_bnp.posterior.prediction import predict_at
from pymc_bnp.posterior.sets import credible_band

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_PLOTTED_DRAWS, _PLOTTED_ROWS = 1_000, 5_000
_LINE_POINTS, _MAP_SIDE = 800, 60


def plot_function(
    idata: xr.DataTree,
    name: str,
    x: Any = None,
    *,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    band: bool = False,
    blowup: float = 1.0,
    center: bool | None = None,
    noise: Any = False,
    derivative: Any = 0,
    mean: Any = None,
    ax: Any = None,
    model: Any = None,
) -> "PlotCollection":
    """Plot the posterior mean and pointwise interval; with two inputs, maps of the mean and sd.

    Parameters
    ----------
    idata, name, noise, derivative, mean, model
        As for `predict`.
    x : optional
        The inputs to plot at. By default, a grid over those that were fitted.
    ci_prob, ci_kind : optional
        The interval's probability, and "eti" or "hdi". ArviZ's `rcParams` give the defaults.
    band, blowup
        Also draw `credible_band(draws, ci_prob, blowup)`, which holds the whole curve at once.
    center : bool, optional
        By default a `Latent` is centred, since an intercept leaves its level unidentified.
    ax : matplotlib Axes, optional
        Where to draw a function of one input.
    """
    draws = Draws(idata, name, model)
    columns, is_regression = draws.field.schema.columns, isinstance(draws.record, RegressionRecord)
    if isinstance(draws.record, DensityRecord):
        raise ValueError(f"{name!r} is a density: use plot_density.")
    _check_width(draws)
    widening = _read_band(draws, band, blowup)
    points = grid_over(draws.inputs) if x is None else draws.field.schema.encode(x)
    if mean is None and np.ndim(noise) == 0:
        draws = draws.thinned(_PLOTTED_DRAWS)
    if center is None:
        lacks_level = not is_regression or (draws.record.mean is None and mean is None)
        center = lacks_level and not isinstance(draws.record, SequenceRecord)
    values = predict_at(draws, points, noise, derivative, bool(band), center, mean, random_seed=0)
    is_derivative = np.any(
        list(derivative.values()) if isinstance(derivative, dict) else derivative
    )
    title = f"derivative of {name}" if is_derivative else f"{name}, centred" if center else name
    shows_data = is_regression and not (center or is_derivative)
    if len(columns) == 2:
        return draw_maps(draws, values, points, title)
    collection, ax = draw_line(draws, values, points, title, ci_prob, ci_kind, widening, ax)
    if shows_data and name in draws.constants:
        rows = sample_rows(len(draws.inputs))
        observed = columns[0].decode(draws.inputs[rows, 0]), draws.constants[name].ravel()[rows]
        ax.scatter(
            *observed, s=8, color="0.25", alpha=0.6, linewidths=0, label="observed", zorder=1
        )
    ax.legend(fontsize="small")
    return collection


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
) -> "PlotCollection":
    """Plot a `LogisticGP`'s mean density and pointwise interval over a histogram of the sample.

    A density of two columns, or of one given another, is shown as maps of its mean and sd. The
    arguments are those of `plot_function`.
    """
    draws = Draws(idata, name, model).thinned(_PLOTTED_DRAWS)
    if not isinstance(draws.record, DensityRecord):
        raise ValueError(f"{name!r} is not a density: use plot_function.")
    _check_width(draws)
    widening = _read_band(draws, band, blowup)
    margins, columns = draws.record.space.margins, draws.field.schema.columns
    ends = np.array([draws.inputs.min(axis=0), draws.inputs.max(axis=0)])
    for column, margin in zip(ends.T[-len(margins) :], margins, strict=True):
        padding = 0.1 * np.ptp(column) + margin.resolution
        column[:] = (column + padding * np.array([-1, 1])).clip(margin.low, margin.high)
    points = grid_over(ends) if x is None else draws.field.schema.encode(x)
    values = predict_at(draws, points)
    if len(columns) == 2:
        title = f"{name} given {_labels(draws)[0]}" if len(margins) == 1 else name
        return draw_maps(draws, values, points, f"density of {title}")
    collection, ax = draw_line(
        draws, values, points, f"density of {name}", ci_prob, ci_kind, widening, ax
    )
    heights, edges = np.histogram(
        draws.inputs[:, 0], _bins(draws.inputs[:, 0], margins[0]), density=True
    )
    bars = {"step": "post", "color": "0.85", "linewidth": 0, "zorder": 1}
    ax.fill_between(columns[0].decode(edges), np.r_[heights, 0], label="sample", **bars)
    ax.set_ylim(bottom=0)
    ax.legend(fontsize="small")
    return collection


def _bins(values: Array, margin: Any) -> Array:
    """Return bin edges that hold whole rounding cells, so that rounding does not show as a comb."""
    width = np.ptp(values) / np.clip(3 * np.sqrt(len(values)), 5, 100)
    if margin.resolution:
        width = margin.resolution * max(round(width / margin.resolution), 1)
    start = values.min() - margin.resolution / 2
    edges = start + width * np.arange(int((values.max() - start) / width) + 2)
    return np.unique(edges.clip(margin.low, margin.high))


def _check_width(draws: Draws) -> None:
    if (width := len(draws.field.schema.columns)) > 2:
        raise ValueError(
            f"{draws.name!r} has {width} inputs, and a plot shows one or two. Use bnp.predict "
            "along a line of your choice."
        )


def _read_band(draws: Draws, band: bool, blowup: float) -> float | None:
    """Return the band's blow-up factor, or `None` for no band."""
    if band not in (True, False):
        raise ValueError(f"band must be True or False, and ci_prob= sets its level; got {band!r}.")
    if blowup != 1 and not band:
        raise ValueError("blowup widens the band, so it needs band=True.")
    if band and len(draws.field.schema.columns) > 1:
        raise ValueError("band=True needs one input. For more, use bnp.credible_band.")
    return blowup if band else None


def grid_over(inputs: Array) -> Array:
    side = _LINE_POINTS if inputs.shape[1] == 1 else _MAP_SIDE
    axes = np.linspace(inputs.min(axis=0), inputs.max(axis=0), side).T
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, inputs.shape[1])


def sample_rows(count: int) -> Array:
    return np.random.default_rng(0).permutation(count)[:_PLOTTED_ROWS]


def _labels(draws: Draws) -> list[str]:
    return list(draws.field.schema.coordinates(draws.inputs[:1]))


def draw_line(
    draws: Draws,
    values: xr.DataArray,
    points: Array,
    title: str,
    ci_prob: float | None,
    ci_kind: str | None,
    blowup: float | None,
    ax: Any,
) -> tuple[Any, Any]:
    from arviz_stats import eti, hdi

    prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    kind = ci_kind or rcParams["stats.ci_kind"]
    if kind not in ("eti", "hdi") or not 0 < prob < 1:
        raise ValueError("ci_kind must be 'eti' or 'hdi', and ci_prob between 0 and 1.")
    order = np.argsort(points[:, 0])
    values = values.isel(point=order)
    bounds = (eti if kind == "eti" else hdi)(values, prob=prob).transpose("ci_bound", "point")
    band = None if blowup is None else credible_band(values, prob, blowup)
    collection, [ax] = new_collection(["function"], (8, 4), ax)
    along = draws.field.schema.columns[0].decode(points[order, 0])
    [line] = ax.plot(along, values.mean(("chain", "draw")), label="posterior mean", zorder=3)
    shade = {"color": line.get_color(), "linewidth": 0, "zorder": 2}
    ax.fill_between(along, *bounds, label=f"{100 * prob:g}% interval", alpha=0.3, **shade)
    if band is not None:
        label = f"{100 * prob:g}% simultaneous band" + (f" × {blowup:g}" if blowup != 1 else "")
        ax.fill_between(along, *band, label=label, alpha=0.15, **shade)
    ax.set_xlabel(_labels(draws)[0], **PLAIN)
    ax.set_ylabel(title, **PLAIN)
    return collection, ax


def draw_maps(draws: Draws, values: xr.DataArray, points: Array, title: str) -> Any:
    from matplotlib.dates import date2num

    summaries = {"mean": values.mean(("chain", "draw")), "sd": values.std(("chain", "draw"))}
    collection, axes = new_collection(list(summaries), (11, 4.2))
    columns, labels = draws.field.schema.columns, _labels(draws)

    def on_axes(rows: Array) -> list[Array]:
        pairs = zip(columns, rows.T, strict=True)
        return [date2num(c.decode(v)) if c.kind == "dates" else v for c, v in pairs]

    for ax, (statistic, summary) in zip(axes, summaries.items(), strict=True):
        colours = "viridis" if statistic == "mean" else "magma"
        ax.figure.colorbar(
            ax.tricontourf(*on_axes(points), summary, levels=20, cmap=colours), ax=ax
        )
        fitted = on_axes(draws.inputs[sample_rows(len(draws.inputs))])
        if not isinstance(draws.record, SequenceRecord):
            ax.scatter(*fitted, s=3, color="white", alpha=0.5, linewidths=0)
        ax.set_title(f"{title}: posterior {statistic}", **PLAIN)
        for axis, column, label in zip((ax.xaxis, ax.yaxis), columns, labels, strict=True):
            axis.set_label_text(label, **PLAIN)
            if column.kind == "dates":
                axis.axis_date()
    return collection
