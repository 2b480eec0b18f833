"""Plots of an unknown function or density."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from arviz_base import rcParams

from pymc_bnp.backend.arrays import Array
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import Column
from pymc_bnp.models.density.piece import DensityRecord
from pymc_bnp.models.record import RegressionRecord
from pymc_bnp.models.sequence import SequenceRecord
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import PLAIN, new_collection
from pymc_bnp.posterior.manifold_plots import Scene
from pymc_bnp.posterior.prediction import chosen_terms, predict_at, read_points
from pymc_bnp.posterior.sets import credible_band
from pymc_bnp.processes.composite import leaves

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
    term: Any = None,
    by: Any = None,
    mean: Any = None,
    ax: Any = None,
    model: Any = None,
) -> "PlotCollection":
    """Plot the posterior mean and pointwise interval; with two inputs, maps of the mean and sd.

    Parameters
    ----------
    idata, name, noise, derivative, mean, model
        As for `predict`.
    term : str or list of them, optional
        Plot only these terms of a sum, along their own inputs; a season, over one period.
    by : label or list of them, optional
        The groups to show; by default all.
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
    schema, is_regression = draws.field.schema, isinstance(draws.record, RegressionRecord)
    if isinstance(draws.record, DensityRecord):
        raise ValueError(f"{name!r} is a density: use plot_density.")
    view, grid = _view(draws, term, ax)
    widening = _read_band(view, band, blowup)
    points = grid if x is None else read_points(draws, x, by)[:, : len(schema.columns)]
    if mean is None and np.ndim(noise) == 0:
        draws = draws.thinned(_PLOTTED_DRAWS)
    if center is None:
        lacks_level = not is_regression or (draws.record.mean is None and mean is None)
        lacks_level |= term is not None and "mean" not in np.ravel(term)
        center = lacks_level and not isinstance(draws.record, SequenceRecord)
    options = {"noise": noise, "derivative": derivative, "center": center, "mean": mean}
    is_derivative = np.any(
        list(derivative.values()) if isinstance(derivative, dict) else derivative
    )
    title = name if term is None else f"{name}: {' + '.join(np.ravel(term))}"
    title = f"derivative of {title}" if is_derivative else f"{title}, centred" if center else title
    shows_data = is_regression and not (center or is_derivative or term) and name in draws.constants

    groups = [by] if np.ndim(by) == 0 else list(by)
    if by is None and isinstance(schema, GroupedSchema):
        groups = schema.labels
    if len(view.columns) == 2 and len(groups) > 1:
        raise ValueError(f"A map shows one group. Give by= one of {groups}.")
    for group in groups:
        rows, own = sample_rows(len(draws.inputs)), points
        if group is not None and isinstance(schema, GroupedSchema):
            rows = rows[draws.inputs[rows, -1] == schema.number(group, 1)]
            if x is term is view.scene is None and len(rows) > 1:  # each over its own range
                own = grid_over(draws.inputs[rows, :-1])
        values = predict_at(draws, own, joint=band, term=term, by=group, random_seed=0, **options)
        if len(view.columns) == 2:
            is_observed = not isinstance(draws.record, SequenceRecord)
            return draw_maps(view, values, own, draws.inputs[rows if is_observed else []], title)
        label = None if group is None else str(group)
        collection, ax = draw_line(view, values, own, title, ci_prob, ci_kind, widening, ax, label)
        if shows_data:
            observed = (
                view.columns[0].decode(draws.inputs[rows, 0]),
                draws.constants[name].ravel()[rows],
            )
            style = (
                {"color": ax.lines[-1].get_color()}
                if label
                else {"color": "0.25", "label": "observed"}
            )
            ax.scatter(*observed, s=8, alpha=0.6, linewidths=0, zorder=1, **style)
    _legend(ax)
    return collection


@dataclass(frozen=True)
class View:
    """The inputs that a plot shows, and where they stand in an encoded array."""

    axes: list[int]
    columns: list[Column]
    labels: list[str]
    scene: Scene | None = None  # on a manifold


def _view(draws: Draws, term: Any, ax: Any) -> tuple[View, Array]:
    """Return the inputs that the terms vary along, and a grid over them."""
    if scene := Scene.of(draws, term, ax):
        return View(*scene.shown, scene), scene.grid
    schema, terms = draws.field.schema, draws.field.process.terms
    inputs, positions = draws.inputs[:, : len(schema.columns)], chosen_terms(draws, term)
    axes = list(range(len(schema.columns)))
    if chosen := [terms[i] for i in positions or []]:
        simple = [leaf for one in chosen for leaf in leaves(one).values()]
        axes = sorted({axis for leaf in simple for axis in leaf.domain.axes}) or axes
    if len(axes) > 2 or any(schema.columns[axis].kind == "text" for axis in axes):
        raise ValueError(
            f"{draws.name!r} has {len(axes)} inputs, and a plot shows one or two, neither of them "
            "text. Use term=, or bnp.predict along a line of your choice."
        )
    ends = np.array([inputs.min(axis=0), inputs.max(axis=0)])[:, axes]
    if len(chosen) == 1 and isinstance(chosen[0].domain, Ring):
        ends[1] = ends[0] + chosen[0].domain.span
    grid = np.tile(inputs[0], (len(grid_over(ends)), 1))
    grid[:, axes] = grid_over(ends)
    labels = list(schema.coordinates(inputs[:1]))
    return View(axes, [schema.columns[i] for i in axes], [labels[i] for i in axes]), grid


def _legend(ax: Any) -> None:
    for text in ax.legend(fontsize="small").get_texts():
        text.set(**PLAIN)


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
    view, grid = _view(draws, None, ax)
    widening = _read_band(view, band, blowup)
    space, columns = draws.record.space, view.columns
    if not view.scene:
        ends = np.array([draws.inputs.min(axis=0), draws.inputs.max(axis=0)])
        for column, margin in zip(ends.T[-space.width :], space.margins, strict=True):
            padding = 0.1 * np.ptp(column) + margin.resolution
            column[:] = (column + padding * np.array([-1, 1])).clip(margin.low, margin.high)
        grid = grid_over(ends)
    points = grid if x is None else draws.field.schema.encode(x)
    values = predict_at(draws, points)
    if len(columns) == 2:
        title = f"{name} given {view.labels[0]}" if space.is_conditional else name
        return draw_maps(
            view,
            values,
            points,
            draws.inputs[sample_rows(len(draws.inputs))],
            f"density of {title}",
        )
    collection, ax = draw_line(
        view, values, points, f"density of {name}", ci_prob, ci_kind, widening, ax
    )
    sample = (view.scene.wrapped(draws.inputs) if view.scene else draws.inputs)[:, 0]
    heights, edges = np.histogram(sample, _bins(sample, space.margins[0]), density=True)
    bars = {"step": "post", "color": "0.85", "linewidth": 0, "zorder": 1}
    ax.fill_between(columns[0].decode(edges), np.r_[heights, 0], label="sample", **bars)
    ax.set_ylim(bottom=0)
    _legend(ax)
    return collection


def _bins(values: Array, margin: Any) -> Array:
    """Return bin edges that hold whole rounding cells, so that rounding does not show as a comb."""
    width = np.ptp(values) / np.clip(3 * np.sqrt(len(values)), 5, 100)
    if margin.resolution:
        width = margin.resolution * max(round(width / margin.resolution), 1)
    start = values.min() - margin.resolution / 2
    edges = start + width * np.arange(int((values.max() - start) / width) + 2)
    return np.unique(edges.clip(margin.low, margin.high))


def _read_band(view: View, band: bool, blowup: float) -> float | None:
    """Return the band's blow-up factor, or `None` for no band."""
    if band not in (True, False):
        raise ValueError(f"band must be True or False, and ci_prob= sets its level; got {band!r}.")
    if blowup != 1 and not band:
        raise ValueError("blowup widens the band, so it needs band=True.")
    if band and len(view.columns) > 1:
        raise ValueError("band=True needs one input. For more, use bnp.credible_band.")
    return blowup if band else None


def grid_over(inputs: Array) -> Array:
    side = _LINE_POINTS if inputs.shape[1] == 1 else _MAP_SIDE
    axes = np.linspace(inputs.min(axis=0), inputs.max(axis=0), side).T
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, inputs.shape[1])


def sample_rows(count: int) -> Array:
    return np.random.default_rng(0).permutation(count)[:_PLOTTED_ROWS]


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
