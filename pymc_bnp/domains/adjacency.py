"""Read a graph's adjacency matrix and labels, from a matrix, an edge list or another library."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.frames import as_frame, as_pandas, row_index
from pymc_bnp.domains.inputs import read_by_row
from pymc_bnp.domains.labels import check_distinct, match_labels


def read_graph(given: Any, nodes: Any) -> tuple[sparse.csr_array, list[Any]]:
    """Return the symmetric matrix without its diagonal, and a label for each row.

    Where `nodes` are the graph's own labels, they set the order. Otherwise they rename its nodes.
    """
    nodes, kind = as_pandas(nodes), type(given)
    if hasattr(kind, "is_multigraph"):
        own, remedy = list(given), "its .to_undirected()"
        matrix = _of_networkx(given)
    elif hasattr(kind, "id_order") or hasattr(kind, "unique_ids"):  # libpysal's W and Graph
        own = list(given.id_order if hasattr(kind, "id_order") else given.unique_ids)
        matrix, remedy = given.sparse, "symmetric weights that are not standardised by row"
    else:
        own, matrix, remedy = None, as_pandas(given), "adjacency + adjacency.T"
    if isinstance(matrix, pd.DataFrame):
        # A table from polars or Arrow names only its columns.
        own = (matrix.columns if row_index(given) is None else matrix.index).tolist()
        nodes = own if nodes is None else nodes
        matrix = matrix.iloc[_order(own, nodes), _order(matrix.columns.tolist(), nodes, own)]
    elif own is not None and nodes is not None:
        order = _order(own, nodes)
        matrix = sparse.csr_array(matrix)[order][:, order]
    nodes = own if nodes is None else nodes
    matrix = _checked(matrix, remedy)
    labels = pd.Index(np.arange(matrix.shape[0]) if nodes is None else list(nodes))
    labels = labels if labels.dtype.kind in "iuf" else pd.Index([*map(str, labels)])
    if len(labels) != matrix.shape[0] or labels.has_duplicates:
        raise ValueError(f"nodes must be {matrix.shape[0]} different labels, one for each row.")
    return matrix, labels.tolist()


def read_edges(edges: Any, nodes: Any, weights: Any) -> tuple[sparse.coo_array, list[Any]]:
    """Return the symmetric matrix of a list of pairs, and a label for each row."""
    frame = as_frame(list(edges) if isinstance(edges, Set | Iterator) else edges, "edges")
    if frame.shape[1] != 2:
        raise ValueError(
            f"edges must have two columns, with a row for each pair of nodes; it has "
            f"{frame.shape[1]}. Give any weights as weights=."
        )
    values = 1.0 if weights is None else read_by_row(weights, "weights", edges)
    if np.shape(values) not in ((), (len(frame),)):
        raise ValueError(f"weights must have one value for each of the {len(frame)} edges.")
    if nodes is None:
        found = pd.concat([frame.iloc[:, 0], frame.iloc[:, 1]])
        nodes = pd.Categorical(found).remove_unused_categories().categories
        check_distinct(nodes.tolist(), "edges")
    nodes = pd.Series(list(as_pandas(nodes))).tolist()
    ends = np.sort([_places(nodes, frame.iloc[:, i]) for i in range(2)], axis=0)
    pairs = pd.DataFrame({"low": ends[0], "high": ends[1], "weight": values}).drop_duplicates()
    if len(twice := pairs.loc[pairs.duplicated(["low", "high"]), ["low", "high"]]):
        first, second = (nodes[i] for i in twice.iloc[0])
        raise ValueError(f"edges joins {first!r} and {second!r} twice, with different weights.")
    upper = sparse.coo_array((pairs["weight"], (pairs["low"], pairs["high"])), (len(nodes),) * 2)
    return upper + upper.T, nodes


def _places(nodes: list[Any], column: pd.Series) -> Array:
    places, new = match_labels(nodes, column, "edges")
    if new:
        raise ValueError(f"edges holds {new[0]}, which is not among nodes. They begin {nodes[:3]}.")
    return places


def _of_networkx(graph: Any) -> sparse.coo_array:
    """As in networkx itself, an edge has its "weight" or else 1, and parallel edges add up."""
    place = {node: i for i, node in enumerate(graph)}
    edges = [(place[a], place[b], one) for a, b, one in graph.edges(data="weight", default=1)]
    rows, columns, weights = np.array(edges, dtype=float).reshape(-1, 3).T
    matrix = sparse.coo_array((weights, (rows.astype(int), columns.astype(int))), (len(place),) * 2)
    return matrix if graph.is_directed() else matrix + matrix.T


def _order(labels: list[Any], *candidates: Any) -> Array:
    """Return the places in `labels` of the first candidate that has the same ones, or keep them."""
    for wanted in candidates:
        places, _ = match_labels(labels, pd.Series(wanted), "nodes")
        if np.array_equal(np.sort(places), np.arange(len(labels))):
            return places
    return np.arange(len(labels))


def _checked(adjacency: Any, remedy: str) -> sparse.csr_array:
    try:
        given = adjacency if sparse.issparse(adjacency) else np.asarray(adjacency, dtype=float)
        matrix = sparse.csr_array(given, dtype=float, copy=True)
    except TypeError, ValueError:
        raise ValueError(
            "adjacency must be a square matrix of numbers, a networkx graph or libpysal weights. "
            "For pairs of nodes, use Graph.from_edges."
        ) from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"adjacency must be a square matrix; its shape is {matrix.shape}. For pairs of nodes, "
            "use Graph.from_edges."
        )
    if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
        raise ValueError("adjacency must be finite and not negative, with 0 where no edge is.")
    gaps = abs(matrix - matrix.T)
    if gaps.nnz and gaps.max() > 1e-9 * matrix.max():
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise ValueError(
            f"adjacency must be symmetric, but [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is "
            f"{matrix[j, i]:g}. To ignore directions, pass {remedy}."
        )
    upper = sparse.triu(matrix, 1, format="csr")
    upper.eliminate_zeros()
    if not upper.nnz:
        raise ValueError("adjacency has no edge. For independent nodes, use pm.Normal.")
    return upper + upper.T
