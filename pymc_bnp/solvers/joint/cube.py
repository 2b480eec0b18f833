"""A squared-exponential process on a unit cube of up to three dimensions, and its normaliser.

The covariance is a product over the axes, so its eigenfunctions are products of those on the unit
interval. They need far fewer features than fixed frequencies would, but change with the bandwidth.
So f is held as a flattened *table* of coefficients of Legendre polynomials, which do not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import legendre_p_all, roots_sh_legendre

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.bases import Legendre
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import ORDER, Panels
from pymc_bnp.solvers.density.space import DensitySpace

_LOG_BANDWIDTHS = np.linspace(np.log(0.02), np.log(80), 180)  # beyond which the ends serve
_JITTER = 1e-11
_CHUNK = 5_000  # rows
_UNIT = Margin(0.0, 1.0, None, 0.0, 0.5)


def contract(table: Array, matrices: Sequence[Array]) -> Array:
    """Multiply each axis of a flattened table by its own matrix."""
    for matrix in matrices:
        table = table.reshape(matrix.shape[1], -1).T @ matrix.T
    return table.ravel()


def polynomials(count: int, levels: Array) -> Array:
    """Return what `Legendre` does, by a compiled recurrence, which a sampler's steps need."""
    norms = np.sqrt(2 * np.arange(count) + 1)
    return norms[:, None] * legendre_p_all(count - 1, 2 * levels - 1)[0]


@cache
def _eigenpairs(degree: int, count: int) -> CubicSpline:
    """Tabulate the interval's eigenvectors, above a row of half their log eigenvalues."""
    nodes, weights = roots_sh_legendre(2 * degree + 100)
    weighted, squares = polynomials(degree, nodes) * weights, np.subtract.outer(nodes, nodes) ** 2
    # Eigenvalues that rounding would swamp then stay apart, and their vectors smooth.
    jitter = np.diag(np.linspace(2 * _JITTER, _JITTER, degree))
    found, last = [], np.eye(degree, count)
    for bandwidth in np.exp(_LOG_BANDWIDTHS):
        covariance = weighted @ np.exp(-np.minimum(bandwidth**2 * squares, 100)) @ weighted.T
        values, vectors = (
            one[..., : -count - 1 : -1] for one in np.linalg.eigh(covariance + jitter)
        )
        last = vectors * np.where((vectors * last).sum(axis=0) < 0, -1, 1)
        found.append(np.vstack([last, np.log(values) / 2]))
    return CubicSpline(_LOG_BANDWIDTHS, found)


@dataclass(frozen=True, eq=False)
class Cube(Storable):
    """The eigenfunctions whose orders lie within `radius`, and `panels` panels along each axis."""

    ndim: int
    radius: int
    panels: int

    @classmethod
    def of(cls, ndim: int, radius: int) -> Cube:
        """Return one with two nodes for each polynomial."""
        return cls(ndim, radius, -(-2 * cls(ndim, radius, 1).degree // ORDER))

    @property
    def degree(self) -> int:
        """The number of polynomials along each axis."""
        return 2 + 3 * self.radius // 2

    @cached_property
    def _orders(self) -> tuple[Array, Array]:
        every = np.array([*np.ndindex((self.radius,) * self.ndim)], dtype=int)
        squares = (every**2).sum(axis=1)
        kept = np.argsort(squares, kind="stable")[: np.sum(squares < self.radius**2)]
        return every[kept], kept

    @property
    def orders(self) -> Array:
        """Each feature's eigenfunction along each axis, with the smoothest features first."""
        return self._orders[0]

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.orders)

    def scatter(self, weights: Array) -> Array:
        """Return the features' weights among all the products of eigenfunctions."""
        table = np.zeros(self.radius**self.ndim)
        table[self._orders[1]] = weights
        return table

    def gather(self, table: Array) -> Array:
        """Invert `scatter`."""
        return table[self._orders[1]]

    @cached_property
    def side(self) -> Panels:
        """The quadrature along each axis."""
        return Panels(np.linspace(0, 1, self.panels + 1))

    @cached_property
    def at_nodes(self) -> Array:
        """The polynomials, with a row for each node of a side."""
        return polynomials(self.degree, self.side.nodes).T

    @cached_property
    def _weights(self) -> Array:
        return contract(np.ones(1), [self.side.weights[:, None]] * self.ndim)

    def refined(self) -> Cube:
        """Return it with twice the nodes along each axis."""
        return self.evolve(panels=2 * self.panels)

    def on_grid(self, table: Array) -> Array:
        """Return f at the nodes."""
        return contract(table, [self.at_nodes] * self.ndim)

    def normalise(self, table: Array) -> tuple[float, Array]:
        """Return log ∫ exp(f), and the probability that each node stands for."""
        f = self.on_grid(table)
        masses = np.exp(f - (top := f.max())) * self._weights
        return top + np.log(total := masses.sum()), masses / total

    def grid_moments(self, masses: Array) -> Array:
        """Return the table of the polynomials' weighted sums over the nodes."""
        return contract(masses, [self.at_nodes.T] * self.ndim)

    def _products(self, levels: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield chunks of rows, with the products over all axes but the last, and the last's."""
        for start in range(0, len(levels), _CHUNK):
            part = slice(start, start + _CHUNK)
            leading = last = np.ones((1, count := len(levels[part])))
            for column in levels[part].T:
                leading = (leading[:, None] * last).reshape(-1, count)
                last = polynomials(self.degree, column)
            yield part, leading, last

    def moments(self, levels: Array, counts: Array) -> Array:
        """Return the table of the polynomials' weighted sums over rows of levels."""
        parts = self._products(levels)
        return np.ravel(sum(leading @ (last * counts[part]).T for part, leading, last in parts))

    def values(self, tables: Array, levels: Array) -> Array:
        """Return f at rows of levels, for one table or for each of several."""
        found = np.empty((*tables.shape[:-1], len(levels)))
        for part, leading, last in self._products(levels):
            by_last = tables.reshape(*tables.shape[:-1], -1, len(last))
            found[..., part] = (by_last @ last * leading).sum(axis=-2)
        return found

    @cached_property
    def _derivative(self) -> Array:
        nodes, weights = roots_sh_legendre(self.degree)
        return polynomials(self.degree, nodes) * weights @ Legendre(self.degree)(nodes, 1).T

    def slopes(self, table: Array, levels: Array) -> Array:
        """Return f's derivatives at rows of levels, with a row for each axis."""
        same, axes = np.eye(self.degree), range(self.ndim)
        each = [[self._derivative if a == b else same for b in axes] for a in axes]
        return self.values(np.array([contract(table, one) for one in each]), levels)

    def marginal(self, table: Array, sides: dict[int, Array]) -> Array:
        """Return the density of some axes, in their order, on the grid of their levels."""
        axes = range(self.ndim)
        at = [polynomials(self.degree, sides[a]).T if a in sides else self.at_nodes for a in axes]
        density = np.exp(contract(table, at) - self.normalise(table)[0])
        sums = [np.eye(len(sides[a])) if a in sides else self.side.weights[None] for a in axes]
        return contract(density, sums).reshape([len(sides[a]) for a in sorted(sides)])

    def draw(self, table: Array, uniforms: Array) -> Array:
        """Draw levels from exp(f), as `DensityGrid.draw` does."""
        if not self.ndim:
            return uniforms[:, 1:]
        grid = DensitySpace([_UNIT] * self.ndim, [self.side] * self.ndim, [1] * self.ndim, False)
        return grid.draw(self.on_grid(table), uniforms)

    def extended(self, table: Array, source: Cube, axes: Sequence[int]) -> Array:
        """Return the table of a function of these `axes` alone, from its table on `source`."""
        shared = slice(min(self.degree, source.degree))
        found = np.zeros((self.degree,) * self.ndim)
        where = tuple(shared if axis in axes else 0 for axis in range(self.ndim))
        found[where] = table.reshape((source.degree,) * source.ndim)[(shared,) * source.ndim]
        return found.ravel()


class Eigenfunctions:
    """A cube's features at one bandwidth. `log_scales` are their prior sds at unit scale."""

    def __init__(self, cube: Cube, bandwidth: float) -> None:
        self.cube, self._spline = cube, _eigenpairs(cube.degree, cube.radius)
        self._at = np.clip(np.log(bandwidth), *_LOG_BANDWIDTHS[[0, -1]])
        found = self._spline(self._at)
        self.vectors, self.log_scales = found[:-1], found[-1][cube.orders].sum(axis=1)

    def table(self, weights: Array) -> Array:
        """Return the table of the features' weighted sum."""
        return contract(self.cube.scatter(weights), [self.vectors] * self.cube.ndim)

    def adjoint(self, table: Array) -> Array:
        """Multiply by the transpose of that map, which also projects on the features."""
        return self.cube.gather(contract(table, [self.vectors.T] * self.cube.ndim))

    def bandwidth_slope(self, d_log_scales: Array, *pairs: tuple[Array, Array]) -> float:
        """Differentiate in the log bandwidth: `log_scales`, and each cotangent · table(weights)."""
        if not _LOG_BANDWIDTHS[0] < self._at < _LOG_BANDWIDTHS[-1]:
            return 0.0
        slopes, axes = self._spline(self._at, 1), range(self.cube.ndim)
        each = [[slopes[:-1] if a == b else self.vectors for b in axes] for a in axes]
        return d_log_scales @ slopes[-1][self.cube.orders].sum(axis=1) + sum(
            cotangent @ contract(self.cube.scatter(weights), matrices)
            for cotangent, weights in pairs
            for matrices in each
        )

    def covariance(self, masses: Array, features: Array | slice) -> Array:
        """Return the covariance of some features, where the nodes have these probabilities."""
        cube, orders = self.cube, self.cube.orders[features]
        count = orders.max(initial=0) + 1
        values = (cube.at_nodes @ self.vectors[:, :count]).T
        pairs = (values[:, None] * values).reshape(count**2, -1)
        places = orders @ count ** (2 * np.arange(cube.ndim)[::-1])
        means = self.adjoint(cube.grid_moments(masses))[features]
        products = contract(masses, [pairs] * cube.ndim)[count * places[:, None] + places]
        return products - np.outer(means, means)
