"""A plot with a panel for each term of a sum."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.domains.coordinates import east_and_north
from pymc_bnp.domains.graph import NodeColumn
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.maps import FEW_TIMES, Maps, map_axes
from pymc_bnp.posterior.outputs import by_output
from pymc_bnp.posterior.panels import (
    LABELLED_GROUPS,
    MEAN_DRAWS,
    Panel,
    draw_side_by_side,
    transformed_title,
    view_of,
)
from pymc_bnp.posterior.plots import function_draws
from pymc_bnp.posterior.sections import Section
from pymc_bnp.posterior.sets import read_interval
from pymc_bnp.posterior.terms import Terms
from pymc_bnp.posterior.views import is_drawable, sample_rows

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def plot_terms(
    idata: xr.DataTree,
    name: str,
    terms: str | Sequence[str | Sequence[str]] | None = None,
    *,
    transform: Callable[[Array], Array] | None = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    residuals: bool = True,
    output: Any = None,
    polygons: Any = None,
    ax: Any = None,
    progressbar: bool = True,
    model: Any = None,
) -> PlotCollection:
    """Plot each term of a formula or a `Sum` in a panel of its own.

    A smooth or a slope is a curve with its pointwise interval, and two inputs give a map of the
    mean. `z:s(x)` is the coefficient of z, together with a slope `z` if there is one. Factors and
    group effects are points with intervals. A field that changes in time has a map for each time.
    Any other term of three inputs is skipped, with a warning.

    Parameters
    ----------
    idata, name, transform, progressbar, model
        As for `predict`.
    terms : str or list, optional
        By default all but the intercept and offsets. An inner list is added up in one panel.
    ci_prob, ci_kind : optional
        As for `plot_function`.
    residuals : bool
        Show a `Regression`'s partial residuals, which are the term plus each row's residual.
        Otherwise a rug shows the fitted inputs.
    output : label or list of them, optional
        For a model with `outputs=`, those to show; by default all.
    polygons : optional
        As for `plot_function`, for the terms on a graph or in coordinates such as x and y.
    ax : matplotlib Axes, or an array of them, optional
        One for each panel.

    Returns
    -------
    PlotCollection
        Its `show` and `savefig` display and save the figure.

    Examples
    --------
    >>> bnp.plot_terms(additive, "pay").savefig("terms.png")
    """
    draws, (ci_prob, ci_kind) = function_draws(idata, name, model), read_interval(ci_prob, ci_kind)
    style: dict[str, Any] = {"transform": transform, "ci_prob": ci_prob, "ci_kind": ci_kind}
    panels: list[tuple[Panel, str]] = []
    with progress_bars(progressbar):
        for own in by_output(draws, output, is_joint=transform is not None):
            errors = _residuals(own) if residuals else None
            for section in _sections(posterior_of(own).terms, terms):
                heading = " + ".join(section.labels or [name])
                if reason := _obstacle(section):
                    warnings.warn(f"{heading} is not drawn, since {reason}.", stacklevel=2)
                    continue
                if own is not draws:
                    heading = f"{own.subject}: {heading}" if section.labels else own.subject
                panel = _with_partial_residuals(_panel(section, polygons, style), errors)
                panels.append((panel, heading))
        if not panels:
            raise ValueError(f"{name!r} has no term that can be drawn. Use bnp.predict.")
        return draw_side_by_side(panels, ax)


def _sections(terms: Terms, given: Any) -> Iterator[Section]:
    if given is not None:
        for labels in [given] if isinstance(given, str) else given:
            yield Section.of(terms, terms.read(labels), with_offsets=True)
        return
    if not terms.summands:
        yield Section.of(terms, None)
    each = {label: Section.of(terms, [label]) for label in terms.summands}
    for slope, alone in [*each.items()]:
        # Beside its one varying coefficient, a slope is only that coefficient's constant part.
        varying = [
            label for label, one in each.items() if one.inputs and one.weights == alone.inputs
        ]
        if alone.is_parametric and not alone.factors and len(varying) == 1:
            each[varying[0]] = Section.of(terms, [slope, *varying])
            del each[slope]
    yield from each.values()


def _obstacle(section: Section) -> str | None:
    """Say why a section cannot be drawn."""
    if not (section.inputs or section.factors):
        return "it is a constant. bnp.summary reports it"
    axes = map_axes(section)
    if (
        axes.covariates
        if axes
        else not (section.manifold or is_drawable(section.draws, section.inputs))
    ):
        inputs = [section.name_of(axis) for axis in section.inputs]
        return f"a panel shows one or two numeric inputs, and it has {inputs}. Use bnp.predict"
    if axes and (count := len(section.groups())) > FEW_TIMES:
        return f"it has a map for each of {count} groups. Use bnp.plot_function with by="
    return None


def _panel(section: Section, polygons: Any, style: dict[str, Any]) -> Panel:
    draws, posterior = section.draws, posterior_of(section.draws)
    title = draws.name if section.labels is None else f"effect on {draws.name}"
    if section.weights:
        title = f"coefficient of {':'.join(map(section.name_of, section.weights))}"
    is_slope = section.is_parametric and bool(section.inputs)
    maps = None
    if axes := map_axes(section):
        columns = draws.field.schema.only(axes.place).columns
        is_place = isinstance(columns[0], NodeColumn) or east_and_north(columns)
        maps = Maps.of(section, axes, polygons=polygons if is_place else None)
    shown: Any = style | {"transform": posterior.on_own_scale(style["transform"])}
    return Panel(
        section,
        maps.view if maps else view_of(section),
        maps.groups if maps else section.groups(),
        transformed_title(title, style["transform"]),
        options={"center": not is_slope and posterior.is_plotted_centred(section, None)},
        has_rug=True,
        is_anchored=is_slope,
        maps=maps,
        **shown,
    )


def _residuals(draws: Draws) -> Array | None:
    """Return the response less the posterior mean at some rows, and NaN at the others."""
    posterior = posterior_of(draws.thinned(MEAN_DRAWS))
    if (response := posterior.response) is None or draws.record.mean is None:
        return None
    rows, found = sample_rows(len(response)), np.full(len(response), np.nan)
    fitted = posterior.predict_rows(draws.inputs[rows], joint=False, random_seed=0)
    found[rows] = response[rows] - draws.own_part(fitted).mean(("chain", "draw")).to_numpy()
    return found


def _with_partial_residuals(panel: Panel, residuals: Array | None) -> Panel:
    section, view = panel.section, panel.view
    if view is None:
        has_room = section.is_parametric
    else:
        has_room = not view.is_map and len(panel.groups) <= LABELLED_GROUPS
    if residuals is None or section.weights or not has_room:
        return panel
    rows, dots = ~np.isnan(residuals), residuals.copy()
    own = panel.values(section.draws.inputs[rows], MEAN_DRAWS)
    dots[rows] += section.draws.own_part(own).mean(("chain", "draw")).to_numpy()
    return replace(panel, dots=dots)
