"""A plot with a panel for each term of a sum."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import PLAIN, collection_on, new_grid, read_axes
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.panels import (
    LABELLED_GROUPS,
    MEAN_DRAWS,
    Panel,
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

_PANEL_SIZE = 3.9, 3.2
_MAPPED_GROUPS = 6
_TITLE_WIDTH = 44  # characters


def plot_terms(
    idata: xr.DataTree,
    name: str,
    terms: str | Sequence[str | Sequence[str]] | None = None,
    *,
    transform: Callable[[Array], Array] | None = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    residuals: bool = True,
    ax: Any = None,
    progressbar: bool = True,
    model: Any = None,
) -> PlotCollection:
    """Plot each term of a formula or a `Sum` in a panel of its own.

    A smooth or a slope is a curve with its pointwise interval, and two inputs give a map of the
    mean. `z:s(x)` is the coefficient of z, together with a slope `z` if there is one. Factors and
    group effects are points with intervals. A term of three inputs is skipped, with a warning.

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
    ax : matplotlib Axes, or an array of them, optional
        One for each panel.

    Examples
    --------
    >>> bnp.plot_terms(additive, "pay").savefig("terms.png")
    """
    draws, (ci_prob, ci_kind) = function_draws(idata, name, model), read_interval(ci_prob, ci_kind)
    style: dict[str, Any] = {"transform": transform, "ci_prob": ci_prob, "ci_kind": ci_kind}
    panels: dict[str, Panel] = {}
    for section in _sections(posterior_of(draws).terms, terms):
        heading = " + ".join(section.labels or [name])
        if reason := _obstacle(section):
            warnings.warn(f"{heading} is not drawn, since {reason}.", stacklevel=2)
            continue
        panel = _panel(section, style)
        if panel.view and panel.view.is_map and section.factors:
            panels |= {f"{heading}: {one.groups[0].name}": one for one in panel.for_each_group()}
        else:
            panels[heading] = panel
    if not panels:
        raise ValueError(f"{name!r} has no term that can be drawn. Use bnp.predict.")
    if ax is not None:
        axes = read_axes(ax, {len(panels)}, f"one Axes for each of the panels {[*panels]}")
    else:
        inches = _PANEL_SIZE if len(panels) > 1 else (6.5, 4)
        axes = new_grid(len(panels), _columns(len(panels)), inches)
    with progress_bars(progressbar):
        errors = _residuals(draws) if residuals else None
        for (heading, panel), own in zip(panels.items(), axes, strict=True):
            _with_partial_residuals(panel, errors).draw(own)
            size = "large" if len(heading) < 36 else "small"
            own.set_title(fill(heading, _TITLE_WIDTH, break_long_words=False), size=size, **PLAIN)
    return collection_on([*panels], axes)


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
    if not (section.manifold or is_drawable(section.draws, section.inputs)):
        inputs = [section.name_of(axis) for axis in section.inputs]
        return f"a panel shows one or two numeric inputs, and it has {inputs}. Use bnp.predict"
    view = view_of(section)
    if view and view.is_map and (count := len(section.groups())) > _MAPPED_GROUPS:
        return f"it has a map for each of {count} groups. Use bnp.plot_function with by="
    return None


def _panel(section: Section, style: dict[str, Any]) -> Panel:
    draws, posterior = section.draws, posterior_of(section.draws)
    title = draws.name if section.labels is None else f"effect on {draws.name}"
    if section.weights:
        title = f"coefficient of {':'.join(map(section.name_of, section.weights))}"
    is_slope = section.is_parametric and bool(section.inputs)
    return Panel(
        section,
        view_of(section),
        section.groups(),
        transformed_title(title, style["transform"]),
        options={"center": not is_slope and posterior.is_plotted_centred(section, None)},
        has_rug=True,
        is_anchored=is_slope,
        **style,
    )


def _columns(count: int) -> int:
    return count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4


def _residuals(draws: Draws) -> Array | None:
    """Return the response less the posterior mean at some rows, and NaN at the others."""
    posterior = posterior_of(draws.thinned(MEAN_DRAWS))
    if (response := posterior.response) is None or draws.record.mean is None:
        return None
    rows, found = sample_rows(len(response)), np.full(len(response), np.nan)
    fitted = posterior.predict_rows(draws.inputs[rows], joint=False, random_seed=0)
    found[rows] = response[rows] - fitted.mean(("chain", "draw")).to_numpy()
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
    dots[rows] += own.mean(("chain", "draw")).to_numpy()
    return replace(panel, dots=dots)
