"""Every form of a graph gives the same adjacency and labels."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pymc_bnp as bnp

NODES = ["b", "a", "island", "c"]
MATRIX = np.array([[0, 2, 0, 1], [2, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0.0]])
EDGES = pd.DataFrame({"from": ["a", "b", "b", "c"], "to": ["b", "a", "c", "c"], "w": [2, 2, 1, 5]})
PAIRS = EDGES[["from", "to"]]
NEIGHBOURS = {"b": ["a", "c"], "a": ["b"], "island": [], "c": ["b"]}
WEIGHTS = {"b": [2.0, 1.0], "a": [2.0], "island": [], "c": [1.0]}


def of_networkx(kind="Graph"):
    graph = getattr(pytest.importorskip("networkx"), kind)()
    graph.add_nodes_from(NODES)
    graph.add_edge("b", "c")
    if kind == "MultiGraph":
        graph.add_edges_from([("a", "b"), ("b", "a")])
    else:
        graph.add_edge("a", "b", weight=2)
    return graph


def of_libpysal():
    weights = pytest.importorskip("libpysal").weights
    return weights.W(NEIGHBOURS, WEIGHTS, id_order=NODES, silence_warnings=True)


FORMS = {
    "networkx": of_networkx,
    "directed": lambda: of_networkx().to_directed(),
    "parallel edges": lambda: of_networkx("MultiGraph"),
    "W": of_libpysal,
    "libpysal": lambda: pytest.importorskip("libpysal").graph.Graph.from_dicts(NEIGHBOURS, WEIGHTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_libraries_graphs_keep_their_labels_weights_and_islands(form):
    given = FORMS[form]()
    graph = bnp.Graph(given)
    assert graph.nodes == NODES
    np.testing.assert_array_equal(graph.adjacency.toarray(), MATRIX)
    reordered, renamed = bnp.Graph(given, NODES[::-1]), bnp.Graph(given, [*"wxyz"])
    np.testing.assert_array_equal(reordered.adjacency.toarray(), MATRIX[::-1, ::-1])
    np.testing.assert_array_equal(renamed.adjacency.toarray(), MATRIX)


def test_tuples_as_nodes_are_found_in_x():
    graph = bnp.Graph(pytest.importorskip("networkx").grid_2d_graph(2, 2))
    found = bnp.Besag(1, domain=graph).covariance({"node": [(0, 0), (1, 1)]})
    np.testing.assert_allclose(found, [[1, -0.6], [-0.6, 1]])


def test_one_way_neighbours_are_refused_in_the_librarys_own_terms():
    with pytest.raises(ValueError, match=r"symmetric.*to_undirected"):
        bnp.Graph(of_networkx("DiGraph"))
    standardised = of_libpysal()
    standardised.transform = "r"
    with pytest.raises(ValueError, match="not standardised by row"):
        bnp.Graph(standardised)


@pytest.mark.parametrize("edges", [PAIRS, PAIRS.to_numpy(), [*map(tuple, PAIRS.to_numpy())]])
def test_an_edge_counts_once_in_either_direction(edges):
    graph = bnp.Graph.from_edges(edges, pd.Series(NODES), EDGES["w"])
    assert graph.nodes == NODES
    np.testing.assert_array_equal(graph.adjacency.toarray(), MATRIX)


def test_nodes_are_by_default_those_of_the_edges():
    graph = bnp.Graph.from_edges(zip([10, 2], [2, 7], strict=True), dimension=1)
    assert (graph.nodes, graph.dimension) == ([2, 7, 10], 1)
    np.testing.assert_array_equal(graph.adjacency.toarray(), [[0, 1, 1], [1, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((EDGES,), "two columns"),
        ((PAIRS, ["a", "b"]), "holds c, which is not among nodes"),
        ((PAIRS, [*"abca"]), "different labels"),
        ((PAIRS, None, [2, 3, 1, 1]), "'a' and 'b' twice"),
        ((PAIRS.to_numpy(), None, [1, 1]), "one value for each of the 4 edges"),
        ((PAIRS, None, [1, 1, -1, 1]), "not negative"),
        (([("a", "b"), ("a", None)],), "missing"),
        (([("a", "b"), ("a ", "c")],), "holds both"),
        (([(1, 1)],), "no edge"),
    ],
)
def test_bad_edges_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bnp.Graph.from_edges(*arguments)


def test_an_edge_list_given_as_a_matrix_is_sent_to_from_edges():
    for edges in (PAIRS, [(0, 1), (1, 2), (2, 3)]):
        with pytest.raises(ValueError, match="from_edges"):
            bnp.Graph(edges)


def test_many_labelled_nodes_need_no_dense_matrix():
    names = np.char.add("n", np.arange(50_000).astype(str))
    graph = bnp.Graph.from_edges(np.c_[names[:-1], names[1:]], names)
    path = sparse.eye_array(50_000, k=1)
    assert (graph.adjacency != path + path.T).nnz == 0
