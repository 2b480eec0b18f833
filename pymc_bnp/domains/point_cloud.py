"""A manifold that is known only by points on it. A diffusion map learns its Laplacian."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.numbers import read_count, read_number
from pymc_bnp.domains.ambient import intrinsic_dimension
from pymc_bnp.domains.extent import spread_sample
from pymc_bnp.domains.finite import (
    Finite,
    by_component,
    components_of,
    largest_component,
    solved_once,
    tied,
    wavelengths,
)
from pymc_bnp.domains.frames import as_frame
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.layout import planar_layout
from pymc_bnp.domains.manifold import Keys, Manifold, Orders, numeric_columns

_FEWEST_POINTS = 10
# Extending a function to new points divides by what one step of the walk leaves of it.
_LEAST_LEFT = 0.05
_MAX_PAIRS = 1_000
_GAP = 5.0  # times √ε. Hardly any heat crosses a wider gap, so it parts two components
_CHUNK = 4_000_000


@dataclass(frozen=True, eq=False)
class PointCloud(Manifold):
    """The domain of a function on a curve or surface that the inputs trace out.

    The columns must share one unit. Up to 2,000 distinct points are used. Separate pieces are
    independent, and each has the same mean variance.

    Parameters
    ----------
    points : optional
        The points to learn from, in the form of x; they need no responses. By default, x.
    dimension : int, optional
        By default it is estimated.
    epsilon : float, optional
        Points at a distance r are joined with weight exp(−r² / 4ε). By default that reaches about
        ten neighbours.

    Examples
    --------
    >>> ring = np.c_[np.cos(x), np.sin(x)]
    >>> bnp.Heat(time=0.1, scale=1, domain=bnp.PointCloud()).draw(ring, draws=3).shape
    (3, 50)
    """

    points: Any = None
    dimension: int | None = None
    epsilon: float | None = None

    def __post_init__(self) -> None:
        if self.dimension is not None:
            object.__setattr__(self, "dimension", read_count("dimension", self.dimension))
        if self.epsilon is not None:
            read_number("epsilon", self.epsilon)

    def fit(self, schema: Schema, points: Array, keys: Keys) -> Cloud:
        axes = schema.locate(keys)
        columns = numeric_columns(schema, axes, "PointCloud")
        whole = points[:, axes]
        if self.points is not None:
            frame = as_frame(self.points, "points")
            if frame.shape[1] == len(axes):
                columns = [column.evolve(position=i) for i, column in enumerate(columns)]
            width = len(axes) if frame.shape[1] == len(axes) else schema.width
            whole = Schema(columns, width).encode(frame, "points")
        sites = spread_sample(whole)
        if len(sites) < _FEWEST_POINTS:
            raise ValueError(
                f"A PointCloud needs {_FEWEST_POINTS} distinct points, and has {len(sites)}. Give "
                "it more by PointCloud(points), or use SqExp(extrinsic=True)."
            )
        neighbours = min(int(1.5 * np.log(len(sites))) + 1, len(sites) - 1)
        tree = KDTree(sites)
        radii = tree.query(sites, [1 + neighbours])[0]
        epsilon = float(self.epsilon or np.quantile(radii, 0.9) ** 2 / 8)
        squares = cdist(sites, sites, "sqeuclidean")
        components = components_of(squares <= _GAP**2 * epsilon)
        decays, vectors = solved_once(_eigenpairs, sites, epsilon, components)
        decays = tied(decays, 1.0)
        decays = decays[decays < min(-np.log(_LEAST_LEFT), decays[-1])]
        if not decays.any():
            raise ValueError(f"epsilon={epsilon:g} joins all the points or none. Leave it out.")
        ndim = self.dimension or intrinsic_dimension(sites)
        # Among few neighbours the walk often stays put, so a step is worth less time than ε.
        time = np.average(squares, weights=_walk(sites, epsilon, components)[0]) / (2 * ndim)
        values = decays / time
        span = wavelengths(largest_component(values, vectors, components)[1], ndim)
        reach = max(8 * np.sqrt(epsilon), tree.query(whole)[0].max() * 1.001)
        cloud = Cloud(
            axes,
            np.zeros(len(axes)),
            span,
            values,
            sites,
            epsilon,
            time,
            float(reach),
            components=components,
        )
        cloud.check(points)
        return cloud

    def example(self) -> Any:
        if self.points is None:
            raise ValueError("This model has no x to learn from. Pass PointCloud(points).")
        return self.points


@dataclass(frozen=True, eq=False)
class Cloud(Finite):
    """A fitted `PointCloud`, whose eigenfunctions are those of a random walk among `sites`."""

    sites: Array
    epsilon: float
    time: float  # of one step of the walk
    reach: float  # from the nearest site, beyond which a point is off the manifold

    label = "PointCloud"

    def solve(self) -> tuple[Array, Array]:
        return solved_once(_eigenpairs, self.sites, self.epsilon, self.components)

    def ambient(self, points: Array) -> Array:
        return points[:, self.axes]

    def to_unit(self, points: Array) -> Array:
        return (self.ambient(points) - self.sites[0]) / self.span[0]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.sites)

    def locate(self, points: Array) -> Array:
        return self._tree.query(self.ambient(points))[1]

    def contains(self, points: Array, margin: float = 0.0) -> Array:
        return self._tree.query(self.ambient(points))[0] <= self.reach

    def check(self, points: Array, derivative: Orders = None) -> None:
        super().check(points, derivative)
        if not (inside := self.contains(points)).all():
            raise ValueError(
                f"Row {np.argmin(inside)} of x is over {self.reach:.3g} from the point cloud, on "
                "which the process is defined. Include it in PointCloud(points), or use "
                "SqExp(extrinsic=True)."
            )

    @cached_property
    def _crowding(self) -> tuple[Array, Array]:
        return _walk(self.sites, self.epsilon, self.components)[1:]

    def functions(self, size: int, points: Array, derivative: Orders = None) -> Array:
        """One step of the walk from each point, which at a site gives the eigenvector back."""
        restored = self.vectors[:size] * np.exp(self.time * self.values[:size, None])
        values, step = np.zeros((size, len(points))), 1 + _CHUNK // len(self.sites)
        for start in range(0, len(points) if derivative is None else 0, step):
            squares = cdist(self.ambient(points[start : start + step]), self.sites, "sqeuclidean")
            if self.components is not None:  # the walk stays in the nearest site's component
                squares[self.components[squares.argmin(axis=1), None] != self.components] = np.inf
            steps = softmax(-squares / (4 * self.epsilon) - np.log(self._crowding[0]), axis=1)
            values[:, start : start + step] = restored @ steps.T
        return values

    def quadrature(self, size: int) -> tuple[Array, Array]:
        return self.sites, (4 * np.pi * self.epsilon) ** (self.ndim / 2) * self._crowding[1]

    @cached_property
    def _layout(self) -> Array:
        if self.sites.shape[1] == 2:
            return self.sites
        # A projection would fold the manifold onto itself.
        lengths = self._tree.sparse_distance_matrix(self._tree, 4 * self.epsilon**0.5)
        return planar_layout(lengths.tocsr())

    def plot_coordinates(self, points: Array) -> Array:
        return self._layout[self.locate(points)]


def _walk(sites: Array, epsilon: float, components: Array | None) -> tuple[Array, Array, Array]:
    """Return weights freed of the sampling density, that density, and the weights' row sums."""
    weights = np.exp(-(cdist(sites, sites, "sqeuclidean") / (4 * epsilon)).clip(max=200))
    if components is not None:
        weights *= np.equal.outer(components, components)
    density = weights.sum(axis=1)
    weights /= np.outer(density, density)
    return weights, density, weights.sum(axis=1)


def _eigenpairs(sites: Array, epsilon: float, components: Array | None) -> tuple[Array, Array]:
    """Return the logs of what a step divides each function by, and the functions."""
    weights, _, sums = _walk(sites, epsilon, components)
    symmetric = weights / np.sqrt(np.outer(sums, sums))

    def solve(rows: Array) -> tuple[Array, Array]:
        left, vectors = linalg.eigh(symmetric[np.ix_(rows, rows)], driver="evd")
        return -np.log(left[::-1].clip(1e-12)), vectors[:, ::-1]

    decays, vectors = by_component(solve, components, len(sites), _MAX_PAIRS)
    return decays, vectors * np.sqrt(sums.sum() / sums)[:, None]
