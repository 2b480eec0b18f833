"""The plot of survival curves over the Kaplan–Meier estimate."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.follow_up import FollowUp
from pymc_bnp.domains.groups import one_column
from pymc_bnp.posterior.drawing import draw_legend, draw_line
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import read_axes
from pymc_bnp.posterior.hazards import SurvivalPosterior
from pymc_bnp.posterior.panels import LABELLED_GROUPS
from pymc_bnp.posterior.survival import read_subjects, read_times, survival_at, survival_draws
from pymc_bnp.posterior.views import View

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_PLOTTED_DRAWS, _TIMES = 400, 50
_AVERAGED_ROWS = 2_000


def plot_survival(
    idata: xr.DataTree,
    name: str,
    x: Any = None,
    times: Any = None,
    *,
    by: Any = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    ax: Any = None,
    model: Any = None,
) -> PlotCollection:
    """Plot the fitted subjects' average survival curve, with its interval, over Kaplan–Meier's.

    Parameters
    ----------
    idata, name
        As for `survival_curve`.
    x : table, optional
        Plot the curve of each of these rows instead, over the Kaplan–Meier curve of all subjects.
    times : optional
        As for `survival_curve`. By default they span the follow-up.
    by : the name of a column that the model reads, or a label for each fitted subject, optional
        Plot both curves for each group. By default the groups are the strata, if there are at most
        eight.
    ci_prob, ci_kind, ax, model
        As for `plot_function`.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> bnp.plot_survival(hazards, "t", by="arm").savefig("survival.png")
    """
    draws = survival_draws(idata, name, model).thinned(_PLOTTED_DRAWS)
    follow_up, axis = SurvivalPosterior(draws).follow_up, draws.record.schema.time_axes[0]
    ax = None if ax is None else read_axes(ax, {1}, "one Axes")[0]
    if x is not None and by is not None:
        raise ValueError("by= groups the fitted subjects, so it cannot go with x.")
    heading, curves = (None, _of_rows(draws, x)) if x is not None else _groups(draws, by)
    chosen = None if times is None else np.unique(read_times(draws, times))
    end = np.inf if chosen is None else chosen[-1]

    for label, rows in curves:
        own = follow_up if x is not None else follow_up[rows]
        when = _span(own) if chosen is None else chosen
        if x is None:
            values = _average(draws, draws.inputs[rows], own.entry, when)
        else:
            values = survival_at(draws, rows, when)[:, :, 0]
        points = np.tile(when[:, None], axis + 1)
        view = View(draws, [axis], points)
        found = xr.DataArray(values, dims=("chain", "draw", "point"))
        collection, ax = draw_line(
            view, found, points, f"probability of no {name}", ci_prob, ci_kind, None, ax, label
        )
        if x is None and label is not None:
            _draw_kaplan_meier(ax, own, end, color=ax.lines[-1].get_color())
    if x is None and label is not None:
        ax.plot([], [], color="0.2", linewidth=0.8, label="Kaplan–Meier")
    else:
        _draw_kaplan_meier(ax, follow_up, end, color="0.2", label="Kaplan–Meier")
    ax.set_ylim(0, 1.02)
    draw_legend(ax, heading)
    return collection


def _of_rows(draws: Draws, x: Any) -> list[tuple[Any, Array]]:
    """Return each encoded row, under the values that tell it from the others."""
    points, coords = read_subjects(draws, x)
    if len(points) > LABELLED_GROUPS:
        raise ValueError(
            f"x has {len(points):,} rows, and a plot shows {LABELLED_GROUPS} curves at most. Use "
            "bnp.survival_curve."
        )
    table = pd.DataFrame({key: values for key, (_, values) in coords.items()}, range(len(points)))
    table = table.loc[:, (table.nunique() > 1) | (len(table) == 1)]
    labels = (
        ", ".join(f"{key} = {_text(column.iloc[i])}" for key, column in table.items())
        for i in range(len(points))
    )
    return [(label or f"row {i}", points[[i]]) for i, label in enumerate(labels)]


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _groups(draws: Draws, by: Any) -> tuple[Any, list[tuple[Any, Array]]]:
    """Return the name of the grouping, and each group's label and rows."""
    schema, inputs, strata = draws.record.schema, draws.inputs, draws.record.strata
    if by is None:
        if strata is None or len(np.unique(inputs[:, strata])) > LABELLED_GROUPS:
            return None, [(None, np.arange(len(inputs)))]
        by = schema.columns[strata].label
    if isinstance(by, str):
        axes = {schema.columns[axis].label: axis for axis in schema.covariate_axes}
        if by not in axes:
            raise ValueError(
                f"by must be among {[*axes]}, or a label for each subject; got {by!r}."
            )
        labels = pd.Series(schema.columns[axes[by]].decode(inputs[:, axes[by]]), name=by)
    else:
        labels = one_column(by, len(inputs))
    codes, levels = pd.factorize(labels, sort=True)
    if not 0 < len(levels) <= LABELLED_GROUPS:
        raise ValueError(
            f"by has {len(levels):,} groups, and a plot shows from 1 to {LABELLED_GROUPS}. Give a "
            "coarser label for each subject, as from pd.qcut."
        )
    groups = [(_text(level), np.flatnonzero(codes == i)) for i, level in enumerate(levels)]
    return labels.name if isinstance(labels.name, str) else None, groups


def _span(follow_up: FollowUp) -> Array:
    """Return times that are dense both along the axis and among the exits."""
    even = np.linspace(follow_up.entry.min(), follow_up.exit.max(), _TIMES)
    return np.unique(np.r_[even, np.quantile(follow_up.exit, np.linspace(0, 1, _TIMES))])


def _average(draws: Draws, points: Array, entry: Array, times: Array) -> Array:
    """Return the curve of a group that each subject joins at its entry, as Kaplan–Meier's is.

    Without late entry, that is the mean of their curves.
    """
    if len(points) > _AVERAGED_ROWS:  # evenly spaced in risk, which keeps the mean
        risk = survival_at(draws.thinned(10), points, times[[len(times) // 2]]).mean(axis=(0, 1, 3))
        ranks = (np.arange(_AVERAGED_ROWS) + 0.5) * len(risk) / _AVERAGED_ROWS
        rows = np.argsort(risk)[ranks.astype(int)]
        points, entry = points[rows], entry[rows]
    opening, parts = draws.record.timeline.opening(entry), []
    grid = np.r_[opening.min(), times.clip(opening.min())]
    has_entered = opening[:, None] < grid[1:]
    for own in SurvivalPosterior(draws).hazards(points, len(grid)):
        since_entry = own.cumulative(grid[None]) - own.cumulative(opening)[..., None]
        alive = np.exp(-since_entry.clip(0))
        after, before = (
            np.einsum("dit,it->dt", one, has_entered) for one in (alive[..., 1:], alive[..., :-1])
        )
        ratios = np.divide(after, before, out=np.ones_like(after), where=before > 0)
        parts.append(ratios.cumprod(axis=1).reshape(draws.shape[0], -1, len(times)))
    return np.concatenate(parts, axis=1)


def _draw_kaplan_meier(ax: Any, follow_up: FollowUp, end: float, **style: Any) -> None:
    times, estimate = follow_up.kaplan_meier()
    levels = np.r_[1, estimate[times <= end]]
    steps = np.r_[follow_up.entry.min(), times[times <= end], min(end, follow_up.exit.max())]
    ax.step(steps, np.r_[levels, levels[-1]], where="post", linewidth=0.8, zorder=4, **style)
