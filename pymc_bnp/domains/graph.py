"""The nodes of a weighted graph."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import eigsh

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.numbers import read_count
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
from pymc_bnp.domains.frames import as_pandas, column_names, positions_of, row_index
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.labels import match_labels
from pymc_bnp.domains.layout import planar_layout
from pymc_bnp.domains.manifold import Keys, Manifold, Orders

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
    adjacency : symmetric matrix W, as an array, a SciPy sparse matrix or a DataFrame
        Weights, none negative. A length of 1 is an edge of weight 1. It need not be connected:
        components are independent, and each has the same mean variance.
    nodes : sequence of numbers or strings, optional
        By default a DataFrame's index, or else 0, 1, ….
    dimension : int, optional
        The d in the priors' exponents. By default it is estimated from the eigenvalues.
    eigenpairs : int, optional
        How many define the process. By default all, up to 3,000 nodes, and beyond that 500,
        with one more for each further component.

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
        matrix, nodes = as_pandas(self.adjacency), as_pandas(self.nodes)
        if isinstance(matrix, pd.DataFrame):
            # A table from polars or Arrow names only its columns.
            own = matrix.columns if row_index(self.adjacency) is None else matrix.index
            nodes = own if nodes is None else nodes
            matrix = matrix.iloc[_order(own, nodes), _order(matrix.columns, nodes, own)]
        matrix = _read_adjacency(matrix)
        labels = pd.Index(np.arange(matrix.shape[0]) if nodes is None else list(nodes))
        labels = labels if labels.dtype.kind in "iuf" else pd.Index([*map(str, labels)])
        if len(labels) != matrix.shape[0] or labels.has_duplicates:
            raise ValueError(f"nodes must be {matrix.shape[0]} different labels, one for each row.")
        object.__setattr__(self, "adjacency", matrix)
        object.__setattr__(self, "nodes", labels.tolist())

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

    def fit(self, schema: Schema, points: Array, keys: Keys) -> Network:
        axes = [axis for axis in schema.locate(keys) if schema.columns[axis].levels == self.nodes]
        axes = [axis for axis in axes if isinstance(schema.columns[axis], NodeColumn)]
        if len(axes) > 1:
            axes = [axis for axis in axes if schema.columns[axis].name == "node"]
        if not axes:
            raise ValueError("Two Graphs on one column of x must have the same nodes, in order.")
        upper, count = sparse.triu(self.adjacency, 1).tocoo(), len(self.nodes)
        edges = np.array([upper.row, upper.col], dtype=np.int64), upper.data
        components, degrees = components_of(upper), self.adjacency.sum(axis=1)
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


def _order(labels: pd.Index, *candidates: Any) -> Array:
    """Return the places in `labels` of the first candidate that has the same ones, or keep them."""
    for wanted in candidates:
        places, _ = match_labels(labels.tolist(), pd.Series(wanted), "nodes")
        if np.array_equal(np.sort(places), np.arange(len(labels))):
            return places
    return np.arange(len(labels))


def _read_adjacency(adjacency: Any) -> sparse.csr_array:
    try:
        given = adjacency if sparse.issparse(adjacency) else np.asarray(adjacency, dtype=float)
        matrix = sparse.csr_array(given, dtype=float, copy=True)
    except TypeError, ValueError:
        raise ValueError("adjacency must be a square matrix of numbers.") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"adjacency must be a square matrix; its shape is {matrix.shape}.")
    if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
        raise ValueError("adjacency must be finite and not negative, with 0 where no edge is.")
    gaps = abs(matrix - matrix.T)
    if gaps.max() > 1e-9 * matrix.max():
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise ValueError(
            f"adjacency must be symmetric, but [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is "
            f"{matrix[j, i]:g}. To ignore directions, pass adjacency + adjacency.T."
        )
    upper = sparse.triu(matrix, 1, format="csr")
    upper.eliminate_zeros()
    if not upper.nnz:
        raise ValueError("adjacency has no edge. For independent nodes, use pm.Normal.")
    return upper + upper.T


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
class Network(Finite):
    """A fitted `Graph` of `count` nodes. Each column of `ends` holds the two nodes of an edge."""

    ends: Array
    weights: Array
    count: int
    wanted: int

    label = "Graph"

    def solve(self) -> tuple[Array, Array]:
        return solved_once(_eigenpairs, self.ends, self.weights, self.count, self.wanted)

    def check(self, points: Array, derivative: Orders = None) -> None:
        super().check(points, derivative)
        if not (is_node := np.isin(points[:, self.axes[0]], np.arange(self.count))).all():
            raise ValueError(f"Row {np.argmin(is_node)} is not a node of the graph.")

    def locate(self, points: Array) -> Array:
        return points[:, self.axes[0]].astype(int)

    def to_unit(self, points: Array) -> Array:
        """Neighbours have no coordinates of their own, so the slowest functions stand in."""
        smooth = self.vectors[np.flatnonzero(self.values)[:5]]
        apart = np.zeros(self.count) if self.components is None else 10.0 * self.components
        return np.column_stack([apart, smooth.T, 1e-8 * np.arange(self.count)])[self.locate(points)]

    def functions(self, size: int, points: Array, derivative: Orders = None) -> Array:
        return self.vectors[:size, self.locate(points)] * (derivative is None)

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
    upper = sparse.csr_array((weights, tuple(ends)), (count, count))
    matrix = sparse.csr_array(laplacian(upper + upper.T))

    def solve(rows: Array) -> tuple[Array, Array]:
        block = matrix[rows][:, rows]
        if len(rows) <= max(_DENSE, 4 * wanted):
            return linalg.eigh(block.toarray(), driver="evd")
        start, shift = np.sin(np.arange(len(rows)) ** 2), -1e-6 * block.diagonal().mean()
        return eigsh(block.tocsc(), wanted, sigma=shift, v0=start)

    values, vectors = by_component(solve, components_of(upper), count, wanted)
    return values, np.sqrt(count) * vectors


def _spectral_dimension(values: Array) -> int:
    """By Weyl's law the rank grows as the eigenvalue to the power d/2."""
    lowest = values[values > 0][: int(np.clip(len(values) // 4, 8, 100))]
    if len(lowest) < 2:
        return 1
    slope = np.polyfit(np.log(np.arange(len(lowest)) + 1.5), np.log(lowest), 1)[0]
    return int(np.clip(round(2 / max(slope, 0.1)), 1, _MAX_DIMENSION))
