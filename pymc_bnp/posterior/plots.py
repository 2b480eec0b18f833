"""The plot of an unknown function."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.functions import is_derivative
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.maps import Maps, map_axes
from pymc_bnp.posterior.outputs import as_function, by_output
from pymc_bnp.posterior.panels import Panel, draw_side_by_side, transformed_title, view_of
from pymc_bnp.posterior.prediction import read_some_columns
from pymc_bnp.posterior.sections import Section
from pymc_bnp.posterior.views import View
from pymc_bnp.storage.records import DensityRecord

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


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
    exclude: Any = None,
    transform: Callable[[Array], Array] | None = None,
    by: Any = None,
    output: Any = None,
    mean: Any = None,
    polygons: Any = None,
    too_far: float | None = None,
    ax: Any = None,
    progressbar: bool = True,
    model: Any = None,
) -> PlotCollection:
    """Plot the posterior mean and pointwise interval; with two inputs, maps of the mean and sd.

    A few groups, or levels of a factor, share one axis, and many get small panels. A function of
    place has a map for each time or group, on one colour scale. A formula's offsets are held at
    zero.

    Parameters
    ----------
    idata, name, noise, derivative, exclude, transform, mean, progressbar, model
        As for `predict`.
    term : str or list of them, optional
        Plot only these terms of a sum, along their own inputs; a season, over one period; a
        varying coefficient, with its weight at 1.
    by : label, list of them, or a dictionary of those by column, optional
        The groups to show; by default all. A label that was not fitted draws from the prior. For
        maps, also the times: by default all that were fitted or, of more than twelve, six.
    output : label or list of them, optional
        For a model with `outputs=`, those to show. By default each has a panel.
    x : optional
        The inputs to plot at. By default, a grid over those that were fitted. For a map with
        covariates it is a table of places with their values, which a graph's fitted rows give.
    ci_prob, ci_kind : optional
        The interval's probability, and "eti" or "hdi". ArviZ's `rcParams` give the defaults.
    band, blowup
        Also draw `credible_band(draws, ci_prob, blowup)`, which holds the whole curve at once.
    center : bool, optional
        By default a `Latent` is centred, since beside an intercept its average is unidentified.
        One with a formula is not.
    polygons : GeoDataFrame, or anything with `__geo_interface__`, optional
        On a graph, the areas to fill. Their labels are in the column that held the nodes, or else
        in the index; a dictionary of polygons serves too. For coordinates, the region to show.
    too_far : float, optional
        Leave a map blank beyond this distance from the data, as a share of its longer side. The
        default follows the data's spacing, and `np.inf` shows all.
    ax : matplotlib Axes, optional
        Where to draw. Maps take one Axes for each mean, and may take as many more for the sds.

    Returns
    -------
    PlotCollection
        Its `show` and `savefig` display and save the figure.

    Examples
    --------
    >>> bnp.plot_function(idata, "y", band=True).savefig("y.png")
    """
    draws = function_draws(idata, name, model)
    each = by_output(draws, output, is_joint=transform is not None)
    is_alone = len(each) == 1
    if center is None and transform is not None and each[0] is not draws:
        center = False  # a softmax compares the outputs' levels

    def panel_of(draws: Draws, center: bool | None) -> Panel:
        posterior = posterior_of(draws)
        terms = posterior.terms
        section = Section.of(terms, terms.read(term, exclude), with_offsets=term is not None)
        if not section.inputs and section.factors in ([], [-1]):  # a constant
            section = replace(section, inputs=Section.of(terms, None).inputs)
        if term is None:
            given = partial(read_some_columns, draws, x, None)
            section = posterior.whole_section(section, lambda: None if x is None else given()[0])
        maps, nodes = None, posterior.line_nodes(section)
        if axes := map_axes(section):
            maps = Maps.of(section, axes, x, by, polygons, too_far, mean=mean, noise=noise)
        elif polygons is not None or too_far is not None:
            raise ValueError(
                f"polygons= and too_far= are for maps, and {section.title!r} is not one."
            )
        view = maps.view if maps else view_of(section, ax if is_alone else None, is_alone)
        if view is None and (band or x is not None):
            raise ValueError(f"x and band= need a numeric input, and {section.title!r} has none.")
        if x is not None and not maps:
            points = read_some_columns(draws, x, section.inputs, mean=mean, noise=noise)[0]
            nodes = points[:, section.inputs]
        if center is None:
            center = posterior.is_plotted_centred(section, mean)
        title, is_slope = _title(section, term, exclude), is_derivative(derivative)
        title = f"derivative of {title}" if is_slope else f"{title}, centred" if center else title
        is_level = not (center or is_slope or term is not None or section.offsets)
        options = {"noise": noise, "derivative": section.orders(derivative), "mean": mean}
        return Panel(
            section,
            view,
            maps.groups if maps else section.groups(by),
            transformed_title(title, transform),
            posterior.on_own_scale(transform),
            ci_prob,
            ci_kind,
            read_band(view, band, blowup) if view else None,
            options | {"center": center},
            nodes,
            posterior.response if is_level and terms.has_mean(section.labels) else None,
            has_rug=posterior.has_rug,
            maps=maps,
        )

    with progress_bars(progressbar):
        panels = [(panel_of(one, center), one.subject) for one in each]
        return panels[0][0].draw(ax) if is_alone else draw_side_by_side(panels, ax)


def function_draws(idata: xr.DataTree, name: str, model: Any) -> Draws:
    """Return the draws of a piece that is no density."""
    draws = Draws(idata, name, model)
    if isinstance(draws.record, DensityRecord):
        raise ValueError(f"{name!r} is a density: use plot_density.")
    return as_function(draws)


def _title(section: Section, term: Any, exclude: Any) -> str:
    if section.weights:
        weights = ":".join(map(section.name_of, section.weights))
        return f"{section.draws.name}: coefficient of {weights}"
    if term is not None:
        return section.title
    excluded = section.terms.read(exclude) if exclude is not None and np.size(exclude) else None
    left_out = [*(excluded or []), *["its offset"] * bool(section.offsets)]
    return section.draws.subject + f" without {', '.join(left_out)}" * bool(left_out)


def read_band(view: View, band: bool, blowup: float) -> float | None:
    """Return the band's blow-up factor, or `None` for no band."""
    if band not in (True, False):
        raise ValueError(f"band must be True or False, and ci_prob= sets its level; got {band!r}.")
    if blowup != 1 and not band:
        raise ValueError("blowup widens the band, so it needs band=True.")
    if band and view.is_map:
        raise ValueError("band=True needs one input. For more, use bnp.credible_band.")
    return blowup if band else None
