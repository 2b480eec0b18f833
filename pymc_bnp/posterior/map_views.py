"""Views of a field on a plane or a part of the sphere, and of a graph's areas as polygons."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.coordinates import east_and_north, longitude_and_latitude
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.domains.labels import match_labels
from pymc_bnp.domains.polygons import Region, geo_interface
from pymc_bnp.domains.sphere import Globe
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.manifold_plots import SphereView
from pymc_bnp.posterior.views import View, draw_sites
from pymc_bnp.processes.composite import leaves

_NODES, _DENSE_NODES = 10_000, 3_000
_MASK_NODES = 90_000
# By default a map reaches this many typical gaps between places, and this share of its side.
_GAPS, _LEAST_REACH = 3.0, 0.05
_MOST_ELONGATED = 12  # of a map with equal aspect


@dataclass(frozen=True)
class PlaneView(View):
    """A field within the corners `ends`, and within the `mask` if there is one.

    `aspect` is the length of a unit of y over that of x, where they compare.
    """

    ends: Any = None
    aspect: float | None = None
    mask: Any = None
    is_outlined: bool = False
    is_in_degrees: bool = False

    def project(self, nodes: Array) -> Array:
        """Return where values of the two inputs stand on the axes."""
        return np.transpose(self.on_axes(nodes))

    def unproject(self, places: Array) -> Array:
        """Invert `project`, which at most shifts each input."""
        first = self.draws.inputs[:1, self.axes]
        return places + (first - self.project(first))

    @property
    def shape(self) -> float | None:
        width, height = np.ptp(self.ends, axis=0)
        return self.aspect and self.aspect * height / width

    def framed(self, nodes: Array | None, region: Region | None, too_far: float | None) -> Self:
        """Return it with its extent, mask and grid, given any nodes and region of the user's."""
        fitted = self.project(self.draws.inputs[:, self.axes])
        given = None if nodes is None else self.project(nodes)
        rings = [self.project(ring) for ring in region.rings] if region else []
        shown = np.concatenate(rings) if rings else fitted if given is None else given
        view = replace(self, ends=self._extent(shown))
        if not np.ptp(view.ends, axis=0).all():
            raise ValueError(f"A map needs both of {self.labels} to vary.")
        if view.shape and not 1 / _MOST_ELONGATED < view.shape < _MOST_ELONGATED:
            view = replace(view, aspect=None)
        if region:
            near, reach = self.project(region.cells(_MASK_NODES).centres), 0.0
            view = replace(view, mask=_path(rings), is_outlined=True)
        else:
            near = fitted if given is None or too_far else given
            reach = too_far or _default_reach(view._scaled(near))
            has_cells = given is not None and not too_far and _lattice(given)
            view = view if has_cells else replace(view, mask=view._within(near, reach))
        count = _DENSE_NODES if self.draws.field.expansion.has_dense_paths else _NODES
        places, step = view._places(count)
        is_near = view._distances(places, near) <= reach + 2 * step
        grid = np.tile(self.draws.inputs[0], (int(is_near.sum()), 1))
        grid[:, self.axes] = self.unproject(places[is_near])
        return replace(view, grid=grid)

    def _extent(self, places: Array) -> Array:
        return np.array([places.min(axis=0), places.max(axis=0)])

    def _scaled(self, places: Array) -> Array:
        """Return coordinates as they are seen, in which the longer side is 1."""
        sides = np.array([1.0, self.shape or 1.0])
        return (places - self.ends[0]) / np.ptp(self.ends, axis=0) * sides / sides.max()

    def _sides(self, count: int) -> list[Array]:
        counts = np.sqrt(count * (self.shape or 1.0) ** np.array([-1.0, 1.0])).astype(int)
        return [*map(np.linspace, *self.ends, counts, strict=True)]

    def _places(self, count: int) -> tuple[Array, float]:
        """Return a grid of square cells, and their side in scaled coordinates."""
        sides = self._sides(count)
        return grid_of(sides), 1 / max(map(len, sides))

    def _distances(self, places: Array, near: Array) -> Array:
        return KDTree(self._scaled(near)).query(self._scaled(places))[0]

    def _within(self, near: Array, reach: float) -> Any:
        """Return the outline of all that lies within `reach` of these places."""
        from contourpy import contour_generator

        x, y = self._sides(_MASK_NODES)
        distances = self._distances(grid_of([x, y]), near).reshape(len(y), len(x))
        contours: Any = contour_generator(x, y, distances, fill_type="ChunkCombinedOffset")
        [vertices], [starts] = contours.filled(-1.0, min(reach, 2.0))
        if vertices is None:
            raise ValueError("too_far leaves nothing of the map. Raise it.")
        return _path(np.split(vertices, starts[1:-1]))

    def paint(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        from matplotlib.patches import PathPatch
        from matplotlib.tri import Triangulation

        places, style = self.project(points[:, self.axes]), style | {"rasterized": True}
        limits = self.ends
        if self.mask is None and (lattice := _lattice(places)):
            edges, (columns, rows) = lattice
            cells = np.full((len(edges[1]) - 1, len(edges[0]) - 1), np.nan)
            cells[rows, columns] = values
            shown = ax.pcolormesh(*edges, cells, **style)
            limits = np.array([[one[0], one[-1]] for one in edges]).T
        else:
            triangles = Triangulation(*self._scaled(places).T).triangles
            shown = ax.tripcolor(*places.T, values, triangles=triangles, shading="gouraud", **style)
        if self.mask is not None:
            shown.set_clip_path(self.mask, ax.transData)
        if self.is_outlined:
            ax.add_artist(PathPatch(self.mask, fill=False, linewidth=0.5, edgecolor="0.2"))
            limits = limits + np.outer([-0.02, 0.02], np.ptp(limits, axis=0))
        draw_sites(ax, self.project(fitted[:, self.axes]))
        self.label_map(ax)
        ax.set(xlim=limits[:, 0], ylim=limits[:, 1], aspect=self.aspect or "auto")
        return shown

    def label_map(self, ax: Any) -> None:
        super().label_map(ax)
        if self.aspect:
            ax.locator_params(nbins=4)
        if self.is_in_degrees:
            ax.xaxis.set_major_formatter(lambda east, _: _degrees((east + 180) % 360 - 180, "WE"))
            ax.yaxis.set_major_formatter(lambda north, _: _degrees(north, "SN"))


@dataclass(frozen=True)
class PatchView(PlaneView):
    """A part of the sphere in longitude and latitude, which may lie across any meridian."""

    centre: float = 0.0

    def project(self, nodes: Array) -> Array:
        east = (nodes[:, 0] - self.centre + 180) % 360 - 180 + self.centre
        return np.column_stack([east, nodes[:, 1]])

    def unproject(self, places: Array) -> Array:
        return places


@dataclass(frozen=True)
class PolarCapView(PlaneView):
    """Lambert's equal-area map about the north pole, or if `sign` is −1 the south."""

    sign: float = 1.0

    def project(self, nodes: Array) -> Array:
        east, north = np.radians(nodes).T
        radius = 2 * np.sin(np.pi / 4 - self.sign * north / 2)
        return np.column_stack([radius * np.sin(east), -self.sign * radius * np.cos(east)])

    def unproject(self, places: Array) -> Array:
        x, y = places.T
        north = self.sign * (np.pi / 2 - 2 * np.arcsin(np.hypot(x, y).clip(max=2) / 2))
        return np.degrees(np.column_stack([np.arctan2(x, -self.sign * y), north]))

    def _extent(self, places: Array) -> Array:
        return np.outer([-1.1, 1.1], [np.hypot(*places.T).max()] * 2)

    def label_map(self, ax: Any) -> None:
        from matplotlib.ticker import MaxNLocator

        edge = abs(self.unproject(np.array([[self.ends[1, 0], 0.0]]))[0, 1])
        parallels = [one for one in MaxNLocator(4).tick_values(edge, 90) if edge < one < 90]
        line: Any = {"color": "0.5", "linewidth": 0.4}
        text: Any = {"size": "x-small", "ha": "center", "va": "center", "color": "0.15"}
        text["bbox"] = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
        for north in self.sign * np.array(parallels):
            ring = self.project(np.column_stack([np.linspace(0, 360, 121), np.full(121, north)]))
            ax.plot(*ring.T, **line)
            ax.text(*ring[10], _degrees(north, "SN"), **text)
        for east in range(-120, 181, 60):
            meridian = self.project(np.array([[east, self.sign * one] for one in (90, edge)]))
            ax.plot(*meridian.T, **line)
            ax.text(*(0.94 * meridian[1]), _degrees(east, "WE"), **text)
        ax.set_axis_off()


def plane_view(draws: Draws, axes: list[int]) -> PlaneView:
    """Return the view of two inputs, yet to be `framed`."""
    columns = draws.field.schema.only(axes).columns
    order = east_and_north(columns)
    axes = [axes[i] for i in order or (0, 1)]
    north = draws.inputs[:, axes[1]]
    if longitude_and_latitude(columns) and np.abs(north).max() <= 90:
        return PlaneView(draws, axes, draws.inputs, aspect=_stretch(north), is_in_degrees=True)
    is_isotropic = sorted(axes) in _isotropic_axes(draws)
    return PlaneView(draws, axes, draws.inputs, aspect=1.0 if order or is_isotropic else None)


def globe_view(draws: Draws, globe: Globe) -> PlaneView | None:
    """Return the same for inputs that lie in a part of the sphere."""
    axes = list(globe.axes)
    east, north = draws.inputs[:, axes].T
    order = np.argsort(east % 360)
    gaps = np.diff(np.r_[ordered := east[order] % 360, ordered[0] + 360])
    west, width = east[order[(np.argmax(gaps) + 1) % len(east)]], 360 - gaps.max()
    if width > 120 and (north.min() >= 40 or north.max() <= -40):
        return PolarCapView(draws, axes, draws.inputs, aspect=1.0, sign=np.sign(north[0]))
    if width > 180 and np.abs(north).max() > 35:
        return None
    options: Any = {"aspect": _stretch(north), "is_in_degrees": True, "centre": west + width / 2}
    return PatchView(draws, axes, draws.inputs, **options)


def near_data(view: SphereView, too_far: float | None) -> Array:
    """Return the rows of the whole sphere's grid that are near a fitted input."""
    fitted, places = (view.space.to_unit(one) for one in (view.draws.inputs, view.grid))
    # The map's longer side is the equator.
    reach = 2 * np.pi * too_far if too_far else _default_reach(fitted, 2 * _LEAST_REACH)
    return view.grid[KDTree(fitted).query(places)[0] <= reach]


def _default_reach(places: Array, least: float = _LEAST_REACH) -> float:
    """Return a distance within which evenly scattered places leave few holes."""
    distinct = distinct_rows(places)[0]
    return max(least, _GAPS * float(np.median(KDTree(distinct).query(distinct, 2)[0][:, 1])))


@dataclass(frozen=True)
class AreaView(View):
    """A graph's nodes as filled polygons. `nodes` has the node of each outline, or −1."""

    outlines: list[Any]
    nodes: Array
    ends: Array
    aspect: float

    @classmethod
    def over(cls, draws: Draws, axis: int, polygons: Any) -> AreaView:
        """Match the user's polygons with the nodes in an encoded column."""
        column = draws.field.schema.columns[axis]
        labels, geometries = _labelled(polygons, column)
        regions = [
            Region([]) if one is None else Region.read(one, "polygons") for one in geometries
        ]
        nodes = _nodes_of(labels, column)
        kept = [i for i, region in enumerate(regions) if region.rings]
        ends = Region([ring for region in regions for ring in region.rings]).bounds
        crs = getattr(polygons, "crs", None)
        # GeoJSON itself is in degrees.
        is_geojson = geo_interface(polygons) is polygons and (np.abs(ends) <= [360, 90]).all()
        aspect = _stretch(ends[:, 1]) if is_geojson or getattr(crs, "is_geographic", False) else 1.0
        shown = np.setdiff1d(nodes[kept], [-1])
        grid = np.tile(draws.inputs[0], (len(shown), 1))
        grid[:, axis] = shown
        outlines = [_path(regions[i].rings) for i in kept]
        return cls(draws, [axis], grid, outlines, nodes[kept], ends, aspect)

    @property
    def is_map(self) -> bool:
        return True

    @property
    def shape(self) -> float | None:
        width, height = np.ptp(self.ends, axis=0)
        return self.aspect * height / width

    def paint(self, ax: Any, values: Array, points: Array, fitted: Array, style: dict) -> Any:
        from matplotlib import colormaps
        from matplotlib.collections import PathCollection

        by_node = pd.Series(values, points[:, self.axes[0]].astype(int)).groupby(level=0).first()
        width = 0.4 if len(self.nodes) <= 300 else 0.1 if len(self.nodes) <= 3_000 else 0.0
        style = style | {"cmap": colormaps[style["cmap"]].with_extremes(bad="0.85")}
        shown = PathCollection(
            self.outlines,
            array=by_node.reindex(self.nodes).to_numpy(),
            edgecolors="white" if width else "face",
            linewidths=width or 0.1,
            rasterized=not width,
            **style,
        )
        ax.add_collection(shown, autolim=False)
        limits = self.ends + np.outer([-0.01, 0.01], np.ptp(self.ends, axis=0))
        ax.set(xlim=limits[:, 0], ylim=limits[:, 1], aspect=self.aspect)
        ax.set_axis_off()
        return shown


def _labelled(polygons: Any, column: Column) -> tuple[list[Any], list[Any]]:
    """Return each area's label and geometry."""
    collection = geo_interface(polygons)
    if collection is None and isinstance(polygons, Mapping) and polygons:
        return list(polygons), list(polygons.values())
    if not collection or not (features := collection.get("features")):
        raise ValueError(
            "On a Graph, polygons must be a GeoDataFrame, a GeoJSON FeatureCollection, or a "
            "dictionary with a polygon for each node."
        )
    labels = [
        (one.get("properties") or {}).get(column.name or "node", one.get("id")) for one in features
    ]
    return labels, [one["geometry"] for one in features]


def _nodes_of(labels: list[Any], column: Column) -> Array:
    """A map may show only some nodes, or more areas than nodes. Both at once is a mismatch."""
    levels = list(column.levels or ())
    subject = f"The column {column.name or 'node'!r} or the index of polygons"
    nodes, new = match_labels(levels, pd.Series(labels, dtype=object), subject)
    if new and len(missing := np.setdiff1d(np.arange(len(levels)), nodes)):
        raise ValueError(
            f"{subject} holds {new[0]!r}, which is not a node, and lacks the node "
            f"{levels[missing[0]]!r}. Label the polygons as the graph's nodes."
        )
    return np.where(nodes < len(levels), nodes, -1)


def _isotropic_axes(draws: Draws) -> list[list[int]]:
    """Return the inputs of each process that measures them all in one unit."""
    simple = leaves(draws.field.process).values()
    return [sorted(one.input_axes) for one in simple if getattr(one, "isotropic", False)]


def _stretch(latitudes: Array) -> float:
    """Return the length of a degree of latitude over one of longitude, midway."""
    middle = (latitudes.min() + latitudes.max()) / 2
    return 1 / np.cos(np.radians(min(abs(middle), 85)))


def _degrees(angle: float, sides: str) -> str:
    angle = round(angle, 6)
    return f"{abs(angle):.9g}°" + sides[int(angle > 0)] * bool(angle % 180)


def _path(rings: list[Array]) -> Any:
    from matplotlib.path import Path

    return Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))


def _lattice(places: Array) -> tuple[list[Array], list[Array]] | None:
    """If they are the centres of equal cells, return the edges and each place's column and row."""
    edges, indices = [], []
    for values in places.T:
        gaps = np.diff(np.unique(values))
        counts = np.ptp(values) / gaps[gaps > 1e-9 * gaps.sum()].min(initial=np.inf)
        steps = (values - values.min()) * round(counts) / np.ptp(values)
        if counts > len(places) or np.abs(steps - steps.round()).max() > 0.01:
            return None
        side = np.ptp(values) / round(counts)
        edges.append(values.min() + side * (np.arange(round(counts) + 2) - 0.5))
        indices.append(steps.round().astype(int))
    return (edges, indices) if len(edges[0]) * len(edges[1]) <= 20 * len(places) else None
