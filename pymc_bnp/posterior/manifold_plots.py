"""Plots that suit a manifold: polar for an angle, an equal-area map for the sphere, and nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.finite import Finite
from pymc_bnp.domains.graph import Network
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.manifold import Space
from pymc_bnp.domains.sphere import Globe
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import PLAIN
from pymc_bnp.posterior.manifolds import manifold_of, on_axes
from pymc_bnp.posterior.prediction import chosen_terms
from pymc_bnp.storage.records import DensityRecord

_PERIOD_POINTS, _TORUS_SIDE = 361, 60
_MAP_STEP = {True: 2.0, False: 4.0}  # degrees, with a basis and without
_DECADES = 5  # of a density, on a map
_MAX_EDGES, _MAX_LABELS, _PIVOTS = 20_000, 40, 100


@dataclass(frozen=True)
class Scene:
    """How to show a function of a manifold."""

    draws: Draws
    space: Space
    is_polar: bool

    @classmethod
    def of(cls, draws: Draws, term: Any, ax: Any) -> Scene | None:
        """Return `None` for other domains, and for a season, which reads best along time."""
        space = manifold_of(draws, chosen_terms(draws, term))
        if not isinstance(space, Ring):
            return None if space is None else cls(draws, space, False)
        is_density = isinstance(draws.record, DensityRecord)
        is_angle = term is None and draws.field.schema.columns[space.axes[0]].kind == "numbers"
        wants_polar = (is_angle or is_density) if ax is None else ax.name == "polar"
        is_polar = space.ndim == 1 and wants_polar
        return cls(draws, space, is_polar) if is_polar or is_density or space.ndim == 2 else None

    @property
    def shown(self) -> tuple[list[int], list[Any], list[str]]:
        """The inputs' places, columns and labels. Nodes take two, since they are drawn as a map."""
        schema = self.draws.field.schema
        axes = list(self.space.axes) if self.is_flat else [self.space.axes[0]] * 2
        columns = [_Angle(self.space.span[0]) if self.is_polar else schema.columns[i] for i in axes]
        labels = list(schema.coordinates(self.draws.inputs[:1]))
        return axes, columns, [labels[i] for i in axes]

    @property
    def is_flat(self) -> bool:
        """Whether a plain line or map serves, along the grid."""
        return isinstance(self.space, Ring)

    @property
    def grid(self) -> Array:
        space = self.space
        if isinstance(space, Finite):
            return on_axes(self.draws, space, space.quadrature(0)[0])
        if isinstance(space, Globe):
            step = _MAP_STEP[hasattr(self.draws.field.expansion, "bases")]
            sides = [np.arange(-end + step / 2, end, step) for end in (180, 90)]
        else:
            count = _PERIOD_POINTS if space.ndim == 1 else _TORUS_SIDE
            sides = list(np.linspace(self._starts, self._starts + space.span, count).T)
        return on_axes(self.draws, space, grid_of(sides))

    @property
    def _starts(self) -> Array:
        is_signed = self.draws.inputs[:, self.space.axes].min(axis=0) < 0
        return -self.space.span / 2 * is_signed

    def wrapped(self, points: Array) -> Array:
        """Move inputs into the period that the grid covers."""
        points = points.copy()
        if self.is_flat:
            own = points[:, self.space.axes] - self._starts
            points[:, self.space.axes] = self._starts + own % self.space.span
        return points

    def line_axes(self, ax: Any) -> Any:
        """Return polar axes whose angles are labelled in the user's units, if they are wanted."""
        import matplotlib.pyplot as plt

        if not self.is_polar:
            return ax
        if ax is None:
            ax = plt.figure(figsize=(6.5, 6), layout="constrained").add_subplot(projection="polar")
        column, period = self.draws.field.schema.columns[self.space.axes[0]], self.space.span[0]
        ticks = self._starts[0] + period * np.arange(4) / 4
        ax.set_xticks(_Angle(period).decode(ticks % period), _tick_labels(column, ticks, period))
        ax.set_rlabel_position(135)
        ax.yaxis.labelpad = 32
        return ax

    def paint(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        """Show values on a map of the sphere or at nodes, and return what a colour bar takes."""
        show = self._on_map if isinstance(self.space, Globe) else self._at_nodes
        return show(ax, values, points, fitted, style)

    def _on_map(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        from matplotlib.colors import LogNorm

        if isinstance(self.draws.record, DensityRecord):
            top = values.max()
            style = style | {"norm": LogNorm(max(values.min(), top / 10**_DECADES), top, clip=True)}
        if np.array_equal(points, self.grid):
            rows = round(np.sqrt(len(points) / 2))
            corners = np.meshgrid(
                np.linspace(-180, 180, 2 * rows + 1), np.linspace(-90, 90, rows + 1)
            )
            shown = ax.pcolormesh(*_hammer(*corners), values.reshape(rows, -1), **style)
        else:
            shown = ax.scatter(*self._projected(points), c=values, s=10, linewidths=0, **style)
        ax.scatter(*self._projected(fitted), s=1.5, color="white", alpha=0.4, linewidths=0)
        along = np.linspace(-1, 1, 91)
        lines = [(0 * along + east, 90 * along) for east in range(-180, 181, 60)]
        for line in lines + [(180 * along, 0 * along + north) for north in range(-60, 61, 30)]:
            ax.plot(*_hammer(*line), color="0.6", linewidth=0.4)
        for north in range(-60, 61, 30):
            ax.text(*_hammer(-180, north), f"{north}°  ", ha="right", va="center", size="x-small")
        for east in range(-120, 121, 60):
            ax.text(*_hammer(east, -30), f"{east}°", color="0.7", va="top", size="x-small")
        ax.set_aspect("equal")
        ax.set_axis_off()
        return shown

    def _projected(self, points: Array) -> tuple[Array, Array]:
        east, north = points[:, self.space.axes].T
        return _hammer((east + 180) % 360 - 180, north)

    def _at_nodes(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        from matplotlib.collections import LineCollection

        space: Any = self.space
        if isinstance(space, Network):
            layout = _layout(
                sparse.csr_array((space.weights**-0.5, space.ends), (space.count,) * 2)
            )
            edges = layout[space.ends.T[:_MAX_EDGES]]
            ax.add_collection(LineCollection(list(edges), colors="0.8", linewidths=0.5, zorder=0))
            labels = self.draws.field.schema.columns[space.axes[0]].levels
            for label, place in zip(
                labels, layout if len(layout) <= _MAX_LABELS else [], strict=False
            ):
                ax.annotate(label, place, (5, 5), textcoords="offset points", size=7, **PLAIN)
        elif space.sites.shape[1] == 2:
            layout = space.sites
        else:  # a projection would fold the manifold onto itself
            tree = KDTree(space.sites)
            layout = _layout(tree.sparse_distance_matrix(tree, 4 * space.epsilon**0.5).tocsr())
        places = layout[space.locate(points)]
        ax.set_aspect("equal", "datalim")  # a path has no height, and its axes must keep theirs
        ax.set_axis_off()
        size = np.clip(6000 / len(values), 6, 80)
        return ax.scatter(*places.T, c=values, s=size, linewidths=0, **style)


@dataclass(frozen=True)
class _Angle:
    """Stands for a column on polar axes."""

    period: float

    def decode(self, values: Array) -> Array:
        return 2 * np.pi / self.period * values


def _tick_labels(column: Column, ticks: Array, period: float) -> list[str]:
    if column.kind == "dates":
        return list(
            pd.to_datetime(column.decode(ticks)).strftime("%d %b" if period > 7 else "%a %H:%M")
        )
    return [f"{tick:.3g}" + " days" * (column.kind == "durations") for tick in ticks]


def _layout(lengths: Any) -> Array:
    """Place nodes in the plane so as to keep the lengths of paths to a few of them."""
    pivots = np.random.default_rng(0).permutation(lengths.shape[0])[:_PIVOTS]
    paths = dijkstra(lengths, directed=False, indices=pivots)
    squares = paths.clip(max=1.5 * paths[np.isfinite(paths)].max()) ** 2
    squares -= squares.mean(axis=0)
    _, sizes, places = np.linalg.svd(squares - squares.mean(axis=1)[:, None], full_matrices=False)
    return (np.sqrt(sizes[:2, None]) * places[:2]).T


def _hammer(longitude: Any, latitude: Any) -> tuple[Array, Array]:
    east, north = np.radians(longitude) / 2, np.radians(latitude)
    shrink = np.sqrt(1 + np.cos(north) * np.cos(east))
    return 2 * np.cos(north) * np.sin(east) / shrink, np.sin(north) / shrink
