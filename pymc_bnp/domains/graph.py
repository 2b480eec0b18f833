"""The nodes of a weighted graph."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import eigsh

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.numbers import read_count
from pymc_bnp.domains.adjacency import read_edges, read_graph
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.finite import (
    Finite,
    by_component,
    components_of,
    largest_component,
    solved_once,
    tied,
    wavelengths,
)
from pymc_bnp.domains.frames import column_names, positions_of
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.layout import planar_layout
from pymc_bnp.domains.manifold import Keys, Manifold, Orders, Space
from pymc_bnp.numerics.autoregression import Autoregression, row_order

_DENSE = 3_000  # nodes
_SPARSE_PAIRS = 500
_MAX_DIMENSION = 3
# A graph with few steps across is treated as this many times smoother at its slowest than at its
# fastest. Otherwise the default priors would favour white noise.
_LEAST_RANGE = 100


@dataclass(frozen=True, eq=False)
class Graph(Manifold):
    """The domain of a function on nodes, whose Laplacian is diag(W·1) − W. x holds nodes.

    Parameters
    ----------
    adjacency : symmetric matrix W, networkx graph, or libpysal weights
        A matrix is an array, a SciPy sparse matrix or a DataFrame; for a list of edges, see
        `from_edges`. No weight is negative, and a length of 1 is an edge of weight 1. It need not
        be connected: components are independent, and each has the same mean variance.
    nodes : sequence of numbers or strings, optional
        By default the graph's own labels or a DataFrame's index, or else 0, 1, ….
    dimension : int, optional
        The d in the priors' exponents. By default it is estimated from the eigenvalues.
    eigenpairs : int, optional
        How many define the process. By default all, up to 3,000 nodes, and beyond that 500,
        with one more for each further component. `Besag` and `BYM2` use none.

    Examples
    --------
    >>> path = bnp.Graph([[0, 1, 0], [1, 0, 1], [0, 1, 0]], nodes=["a", "b", "c"])
    >>> bnp.Heat(time=1, scale=1, domain=path).covariance(["a", "c"]).shape
    (2, 2)
    """

    adjacency: Any
    nodes: Any = None
    dimension: int | None = None
    eigenpairs: int | None = None

    def __post_init__(self) -> None:
        for name, least in (("dimension", 1), ("eigenpairs", 2)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, read_count(name, value, least))
        matrix, nodes = read_graph(self.adjacency, self.nodes)
        object.__setattr__(self, "adjacency", matrix)
        object.__setattr__(self, "nodes", nodes)

    @classmethod
    def from_edges(cls, edges: Any, nodes: Any = None, weights: Any = None, **options: Any) -> Self:
        """Return the graph that joins these pairs of nodes.

        Parameters
        ----------
        edges : a list of pairs, or a table with two columns
            The labels of two neighbours in each row. A pair may be listed in both directions.
        nodes : sequence of numbers or strings, optional
            Every node, which is needed if some are islands. By default those in `edges`, sorted.
        weights : one number for each edge, optional
        **options
            `dimension` and `eigenpairs`.

        Examples
        --------
        >>> bnp.Graph.from_edges([("b", "a"), ("b", "c")]).nodes
        ['a', 'b', 'c']
        """
        return cls(*read_edges(edges, nodes, weights), **options)

    def selection(self, keys: Keys) -> Any:
        return partial(self._read, keys)

    def _read(self, keys: Keys, frame: pd.DataFrame) -> list[Column]:
        names = column_names(frame)
        if keys is None and "node" in (names or []):
            keys = ["node"]
        positions = positions_of(keys, names, frame.shape[1])
        if len(positions) != 1:
            raise ValueError(
                f"A Graph takes one column of nodes, not {len(positions)}. Name it node, or pick "
                "it by active_dims=."
            )
        [i] = positions
        return [NodeColumn(i, names[i] if names else None, "text", levels=self.nodes)]

    def _axes(self, schema: Schema, keys: Keys) -> list[int]:
        axes = [axis for axis in schema.locate(keys) if schema.columns[axis].levels == self.nodes]
        axes = [axis for axis in axes if isinstance(schema.columns[axis], NodeColumn)]
        if len(axes) > 1:
            axes = [axis for axis in axes if schema.columns[axis].name == "node"]
        if not axes:
            raise ValueError("Two Graphs on one column of x must have the same nodes, in order.")
        return axes

    @property
    def _edges(self) -> tuple[Array, Array]:
        upper = sparse.triu(self.adjacency, 1).tocoo()
        return np.array([upper.row, upper.col], dtype=np.int64), upper.data

    def fit_areas(self, schema: Schema, keys: Keys) -> Areas:
        """Return it as `fit` does, but for a sparse precision, which needs no eigenpairs."""
        axes, count = self._axes(schema, keys), len(self.nodes)
        return Areas(axes, np.zeros(1), np.full(1, count - 1.0), *self._edges, count, self._order)

    @cached_property
    def _order(self) -> Array:
        return row_order(self.adjacency)

    def fit(self, schema: Schema, points: Array, keys: Keys) -> Network:
        axes, edges, count = self._axes(schema, keys), self._edges, len(self.nodes)
        components, degrees = components_of(self.adjacency), self.adjacency.sum(axis=1)
        labels = np.zeros(count, dtype=int) if components is None else components
        usual = count if count <= _DENSE else min(_SPARSE_PAIRS + int(labels.max()), _DENSE)
        wanted = min(self.eigenpairs or usual, count)
        values, vectors = solved_once(_eigenpairs, *edges, count, wanted)
        values = tied(values, 2 * degrees.max())
        if wanted < count:  # the last eigenspace may go on
            values = values[values < values[-1]]
        if not values.any():
            raise ValueError(f"The graph has more components than eigenpairs={wanted}. Raise that.")
        main, own = largest_component(values, vectors, components)
        ndim = self.dimension or _spectral_dimension(own)
        span = wavelengths(own, ndim, 2 * degrees[labels == main].max() / _LEAST_RANGE)
        return Network(
            axes, np.zeros(1), span, values, *edges, count, wanted, components=components
        )

    def example(self) -> Any:
        return {"node": self.nodes}


@dataclass(frozen=True)
class NodeColumn(Column):
    """Nodes become their rows in the adjacency."""

    @property
    def _not_a_level(self) -> str:
        assert self.levels
        return (
            f"which is not a node of the graph. Its {len(self.levels)} nodes begin "
            f"{list(self.levels[:3])}. Give others by Graph(nodes=)."
        )


@dataclass(frozen=True, eq=False)
class Nodes(Space):
    """A fitted `Graph` of `count` nodes. Each column of `ends` holds the two nodes of an edge."""

    ends: Array
    weights: Array
    count: int

    label = "Graph"

    def check(self, points: Array, derivative: Orders = None) -> None:
        super().check(points, derivative)
        if not (is_node := np.isin(points[:, self.axes[0]], np.arange(self.count))).all():
            raise ValueError(f"Row {np.argmin(is_node)} is not a node of the graph.")

    def locate(self, points: Array) -> Array:
        """Return each point's node."""
        return points[:, self.axes[0]].astype(int)

    def quadrature(self, size: int) -> tuple[Array, Array]:
        return np.arange(float(self.count))[:, None], np.ones(self.count)

    @cached_property
    def _layout(self) -> Array:
        return planar_layout(sparse.csr_array((self.weights**-0.5, self.ends), (self.count,) * 2))

    def plot_coordinates(self, points: Array) -> Array:
        return self._layout[self.locate(points)]

    @property
    def plot_edges(self) -> Array:
        return self._layout[self.ends.T]


@dataclass(frozen=True, eq=False)
class Areas(Nodes):
    """A graph for a sparse precision. `order` has the node of each row of its factor."""

    order: Array

    @cached_property
    def autoregression(self) -> Autoregression:
        """The factor, which outlives this object: each `predict` reads the domain afresh."""
        return solved_once(_autoregression, self.ends, self.weights, self.order)


def _autoregression(ends: Array, weights: Array, order: Array) -> Autoregression:
    return Autoregression(_adjacency(ends, weights, len(order)), order)


def _adjacency(ends: Array, weights: Array, count: int) -> sparse.csr_array:
    upper = sparse.csr_array((weights, tuple(ends)), (count, count))
    return upper + upper.T


@dataclass(frozen=True, eq=False)
class Network(Nodes, Finite):
    """A graph with its lowest eigenpairs, of which `wanted` were computed."""

    wanted: int

    def solve(self) -> tuple[Array, Array]:
        return solved_once(_eigenpairs, self.ends, self.weights, self.count, self.wanted)

    def to_unit(self, points: Array) -> Array:
        """Neighbours have no coordinates of their own, so the slowest functions stand in."""
        smooth = self.vectors[np.flatnonzero(self.values)[:5]]
        apart = np.zeros(self.count) if self.components is None else 10.0 * self.components
        return np.column_stack([apart, smooth.T, 1e-8 * np.arange(self.count)])[self.locate(points)]

    def functions(self, size: int, points: Array, derivative: Orders = None) -> Array:
        return self.vectors[:size, self.locate(points)] * (derivative is None)

    def remedy(self, size: float) -> str:
        size = min(size, self.count)
        if size <= self.capacity:
            return super().remedy(size)
        return f"Pass Graph(eigenpairs={size:.0f}) and solver=bnp.solvers.Basis(size={size:.0f})."

    @property
    def unlisted(self) -> int:
        return self.count - len(self.values)


def _eigenpairs(ends: Array, weights: Array, count: int, wanted: int) -> tuple[Array, Array]:
    """Solve each component alone, since Lanczos iteration can miss copies of an eigenvalue."""
    adjacency = _adjacency(ends, weights, count)
    matrix = sparse.csr_array(laplacian(adjacency))

    def solve(rows: Array) -> tuple[Array, Array]:
        block = matrix[rows][:, rows]
        if len(rows) <= max(_DENSE, 4 * wanted):
            return linalg.eigh(block.toarray(), driver="evd")
        start, shift = np.sin(np.arange(len(rows)) ** 2), -1e-6 * block.diagonal().mean()
        return eigsh(block.tocsc(), wanted, sigma=shift, v0=start)

    values, vectors = by_component(solve, components_of(adjacency), count, wanted)
    return values, np.sqrt(count) * vectors


def _spectral_dimension(values: Array) -> int:
    """By Weyl's law the rank grows as the eigenvalue to the power d/2."""
    lowest = values[values > 0][: int(np.clip(len(values) // 4, 8, 100))]
    if len(lowest) < 2:
        return 1
    slope = np.polyfit(np.log(np.arange(len(lowest)) + 1.5), np.log(lowest), 1)[0]
    return int(np.clip(round(2 / max(slope, 0.1)), 1, _MAX_DIMENSION))
