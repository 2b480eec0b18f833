"""Plots that suit a manifold: polar for an angle, an equal-area map for the sphere, and nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.inputs import find_rows
from pymc_bnp.domains.manifold import Space
from pymc_bnp.domains.sphere import Globe, hammer_projection
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import PLAIN
from pymc_bnp.posterior.manifolds import manifold_of, on_axes
from pymc_bnp.posterior.views import View, draw_sites

_DECADES = 5  # of a density, on a map
_MAX_EDGES, _MAX_LABELS = 20_000, 40


@dataclass(frozen=True)
class ManifoldView(View):
    """A view of a whole manifold, at its own `plot_nodes`."""

    space: Any
    is_density: bool

    @classmethod
    def over(cls, draws: Draws, space: Space, is_density: bool) -> Self:
        """Take fewer nodes without a basis, where each costs far more."""
        nodes = space.plot_nodes(draws.inputs, is_fine=bool(draws.field.expansion.bases_by_term))
        return cls(draws, list(space.axes), on_axes(draws, space, nodes), space, is_density)

    @classmethod
    def choose(
        cls, draws: Draws, space: Space, is_density: bool, is_part: bool, ax: Any
    ) -> ManifoldView | None:
        """Return the view that suits the user's axes, of all of f or, if `is_part`, some terms."""
        return cls.over(draws, space, is_density)


class PeriodView(ManifoldView):
    """One period of each input, on plain axes."""

    @classmethod
    def choose(
        cls, draws: Draws, space: Space, is_density: bool, is_part: bool, ax: Any
    ) -> ManifoldView | None:
        """A season has none, since it reads best along time."""
        is_angle = not is_part and draws.field.schema.columns[space.axes[0]].kind == "numbers"
        wants_polar = (is_angle or is_density) if ax is None else ax.name == "polar"
        if space.ndim == 1 and wants_polar:
            return PolarView.over(draws, space, is_density)
        return cls.over(draws, space, is_density) if is_density or space.ndim == 2 else None

    def wrapped(self, points: Array) -> Array:
        points, starts = points.copy(), self.space.period_starts(self.draws.inputs)
        points[:, self.axes] = starts + (points[:, self.axes] - starts) % self.space.span
        return points


class PolarView(PeriodView):
    """One period as an angle, labelled in the user's units."""

    def line_axes(self, ax: Any) -> Any:
        import matplotlib.pyplot as plt

        if ax is None:
            ax = plt.figure(figsize=(6.5, 6), layout="constrained").add_subplot(projection="polar")
        [period], [start] = self.space.span, self.space.period_starts(self.draws.inputs)
        ticks = start + period * np.arange(4) / 4
        ax.set_xticks(self.along(ticks % period), _tick_labels(self.columns[0], ticks, period))
        ax.set_rlabel_position(135)
        ax.yaxis.set_major_locator(plt.MaxNLocator(4))
        ax.tick_params(axis="x", pad=12)
        ax.tick_params(axis="y", labelsize="small")
        ax.yaxis.labelpad = 44
        return ax

    def along(self, values: Array) -> Array:
        return 2 * np.pi / self.space.span[0] * values

    def label_line(self, ax: Any, ticks: int = 5) -> None:
        ax.set_xlabel(self.labels[0], **PLAIN)


class ScatterView(ManifoldView):
    """A dot for each point, at the manifold's `plot_coordinates`."""

    figure_size = 12, 4.2
    colorbar_height = 0.7

    @property
    def is_map(self) -> bool:
        return True

    def paint(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        from matplotlib.collections import LineCollection

        if len(edges := self.space.plot_edges[:_MAX_EDGES]):
            ax.add_collection(LineCollection(list(edges), colors="0.8", linewidths=0.5, zorder=0))
        if self.columns[0].kind == "text" and len(self.grid) <= _MAX_LABELS:
            labels = self.columns[0].decode(self.grid[:, self.axes[0]])
            for label, place in zip(labels, self.space.plot_coordinates(self.grid), strict=True):
                ax.annotate(label, place, (5, 5), textcoords="offset points", size=7, **PLAIN)
        ax.set_aspect("equal", "datalim")  # a path has no height, and its axes must keep theirs
        ax.set_axis_off()
        places, size = self.space.plot_coordinates(points), np.clip(6000 / len(values), 6, 80)
        return ax.scatter(*places.T, c=values, s=size, linewidths=0, **style)


class SphereView(ScatterView):
    """An equal-area map with meridians and parallels. A density is on a log scale."""

    @property
    def shape(self) -> float | None:
        return 0.5

    def paint(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        from matplotlib.colors import LogNorm

        if self.is_density:
            top = values.max()
            style = style | {"norm": LogNorm(max(values.min(), top / 10**_DECADES), top, clip=True)}
        if ((cells := find_rows(self.grid[:, self.axes], points[:, self.axes])) >= 0).all():
            rows, filled = round(np.sqrt(len(self.grid) / 2)), np.full(len(self.grid), np.nan)
            filled[cells] = values
            corners = np.meshgrid(
                np.linspace(-180, 180, 2 * rows + 1), np.linspace(-90, 90, rows + 1)
            )
            shown = ax.pcolormesh(*hammer_projection(*corners), filled.reshape(rows, -1), **style)
            shown.set_rasterized(True)
        else:
            places = self.space.plot_coordinates(points)
            shown = ax.scatter(*places.T, c=values, s=10, linewidths=0, **style)
        draw_sites(ax, self.space.plot_coordinates(fitted))
        _draw_graticule(ax)
        ax.set_aspect("equal")
        ax.set_axis_off()
        return shown


# Any other manifold is drawn from its own coordinates, as a `ScatterView`.
_VIEWS: dict[type[Space], type[ManifoldView]] = {Ring: PeriodView, Globe: SphereView}


def manifold_view(
    draws: Draws,
    terms: Sequence[int] | None,
    ax: Any,
    is_density: bool = False,
    space: Space | None = None,
) -> View | None:
    """Return a view of the manifold that the terms are functions of, if one suits them.

    Give `space` if they have other inputs too.
    """
    if (space := space or manifold_of(draws, terms)) is None:
        return None
    view = _VIEWS.get(type(space), ScatterView)
    return view.choose(draws, space, is_density, terms is not None, ax)


def _draw_graticule(ax: Any) -> None:
    along = np.linspace(-1, 1, 91)
    lines = [(0 * along + east, 90 * along) for east in range(-180, 181, 60)]
    for line in lines + [(180 * along, 0 * along + north) for north in range(-60, 61, 30)]:
        ax.plot(*hammer_projection(*line), color="0.6", linewidth=0.4)
    for north in range(-60, 61, 30):
        place = hammer_projection(-180, north)
        ax.text(*place, f"{north}°  ", ha="right", va="center", size="x-small")
    for east in range(-120, 121, 60):
        ax.text(*hammer_projection(east, -30), f"{east}°", color="0.7", va="top", size="x-small")


def _tick_labels(column: Column, ticks: Array, period: float) -> list[str]:
    if column.kind == "dates":
        return list(
            pd.to_datetime(column.decode(ticks)).strftime("%d %b" if period > 7 else "%a %H:%M")
        )
    return [f"{tick:.3g}" + " days" * (column.kind == "durations") for tick in ticks]
