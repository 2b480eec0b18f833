"""Plots of an unknown function or density."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.common.progress import progress_bars
from pymc_bnp.domains.frames import as_pandas
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.posterior.drawing import draw_legend, draw_line, draw_maps
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.manifold_plots import manifold_view
from pymc_bnp.posterior.prediction import read_points
from pymc_bnp.posterior.views import View, box_view, grid_over, sample_rows
from pymc_bnp.storage.records import DensityRecord

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


_PLOTTED_DRAWS = 1_000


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
    progressbar: bool = True,
    model: Any = None,
) -> PlotCollection:
    """Plot the posterior mean and pointwise interval; with two inputs, maps of the mean and sd.

    Parameters
    ----------
    idata, name, noise, derivative, mean, progressbar, model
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
        By default a `Latent` is centred, since beside an intercept its average is unidentified.
    ax : matplotlib Axes, optional
        Where to draw a function of one input.

    Examples
    --------
    >>> bnp.plot_function(idata, "y", band=True).savefig("y.png")
    """
    draws = Draws(idata, name, model)
    if isinstance(draws.record, DensityRecord):
        raise ValueError(f"{name!r} is a density: use plot_density.")
    schema, terms = draws.field.schema, posterior_of(draws).chosen_terms(term)
    on_manifold = manifold_view(draws, terms, ax)
    view = on_manifold or box_view(draws, terms)
    widening = read_band(view, band, blowup)
    points = view.grid if x is None else read_points(draws, x, mean=mean, noise=noise)[0]
    if mean is None and np.ndim(as_pandas(noise)) == 0:
        draws = draws.thinned(_PLOTTED_DRAWS)
    posterior = posterior_of(draws)
    if center is None:
        center = posterior.is_plotted_centred(term, mean)
    options = dict(noise=noise, derivative=derivative, center=center, mean=mean, term=term)
    is_derivative = np.any(
        list(derivative.values()) if isinstance(derivative, dict) else derivative
    )
    title = name if term is None else f"{name}: {' + '.join(np.ravel(term))}"
    title = f"derivative of {title}" if is_derivative else f"{title}, centred" if center else title
    inputs = posterior.observed_inputs
    response = None if center or is_derivative or term else posterior.response

    groups = [by] if np.ndim(by := as_pandas(by)) == 0 else list(by)
    if by is None and isinstance(schema, GroupedSchema):
        groups = schema.groups.tolist()
    if view.is_map and len(groups) > 1:
        raise ValueError(f"A map shows one group. Give by= one of {groups}.")
    for group in groups:
        rows, own = sample_rows(len(inputs)), points
        if group is not None and isinstance(schema, GroupedSchema):
            rows = rows[inputs[rows, -1] == schema.number(group, 1)[0]]
            if x is term is on_manifold is None and len(rows) > 1:  # each over its own range
                own = grid_over(inputs[rows, :-1])
        with progress_bars(progressbar):
            values = posterior.predict(own, by=group, joint=band, random_seed=0, **options)
        if view.is_map:
            return draw_maps(view, values, own, inputs[rows], title)
        label = None if group is None else str(group)
        collection, ax = draw_line(view, values, own, title, ci_prob, ci_kind, widening, ax, label)
        if response is not None:
            observed = view.along(inputs[rows, 0]), response[rows]
            style = (
                {"color": ax.lines[-1].get_color()}
                if label
                else {"color": "0.25", "label": "observed"}
            )
            ax.scatter(*observed, s=8, alpha=0.6, linewidths=0, zorder=1, **style)
    draw_legend(ax)
    return collection


def read_band(view: View, band: bool, blowup: float) -> float | None:
    """Return the band's blow-up factor, or `None` for no band."""
    if band not in (True, False):
        raise ValueError(f"band must be True or False, and ci_prob= sets its level; got {band!r}.")
    if blowup != 1 and not band:
        raise ValueError("blowup widens the band, so it needs band=True.")
    if band and view.is_map:
        raise ValueError("band=True needs one input. For more, use bnp.credible_band.")
    return blowup if band else None
