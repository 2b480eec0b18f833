"""Which inputs a plot shows, and at which points."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.manifold_plots import Scene
from pymc_bnp.posterior.prediction import chosen_terms
from pymc_bnp.processes.composite import leaves

_PLOTTED_ROWS = 5_000
_LINE_POINTS, _MAP_SIDE = 800, 60


@dataclass(frozen=True)
class View:
    """The inputs that a plot shows, and where they stand in an encoded array."""

    axes: list[int]
    columns: list[Column]
    labels: list[str]
    scene: Scene | None = None  # on a manifold


def view_of(draws: Draws, term: Any, ax: Any) -> tuple[View, Array]:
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


def grid_over(inputs: Array) -> Array:
    side = _LINE_POINTS if inputs.shape[1] == 1 else _MAP_SIDE
    return grid_of(np.linspace(inputs.min(axis=0), inputs.max(axis=0), side).T)


def sample_rows(count: int) -> Array:
    return np.random.default_rng(0).permutation(count)[:_PLOTTED_ROWS]
