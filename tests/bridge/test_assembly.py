"""Graphs compiled as a list of calls, against PyTensor's Python evaluation of the same graphs."""

import gc
import tracemalloc
import weakref

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.link.numba.dispatch.basic import numba_funcify_ensure_cache
from pytensor.raise_op import CheckAndRaise
from support import PYTHON

from pymc_bnp.solvers.exact.ops import CholeskyProduct, selection

ROOT = np.tril(np.arange(1.0, 10).reshape(3, 3))
U = np.array([0.5, -1.0, 2.0])


def coloured(u, rows=(2, 0, 0, 1)):
    return CholeskyProduct(selection(np.array(rows), 3))(u, np.asfortranarray(ROOT))


def test_outputs_of_every_kind_match_python():
    u, count = pt.dvector(), pytensor.shared(np.int64(0))
    f = coloured(u)
    inner = OpFromGraph([u], [coloured(u, [1, 1])], inline=False)
    outputs = [f, f, f[::-1], u, pt.constant(ROOT), f[np.array([3, 1])].sum() + count, inner(2 * u)]
    compiled = pytensor.function([u], outputs, updates={count: count + 1})
    assert compiled.vm.jit_fn.py_func.__name__ == "run_graph"
    reference = pytensor.function([u], outputs, **PYTHON)
    for argument in (U, np.repeat(-U, 2)[::2], U):
        expected = reference(argument)
        for found, wanted in zip(compiled(argument), expected, strict=True):
            np.testing.assert_allclose(found, wanted)
            found[...] = 0  # which must reach no constant
    assert count.get_value() == 3


def test_ops_that_return_a_list_or_an_array_of_outputs():
    u = pt.dvector()
    f = coloured(u)
    outputs = [*pt.nonzero(pt.outer(f, f) > 0), *pt.unravel_index(pt.arange(f.size), (2, 2))]
    found, expected = (pytensor.function([u], outputs, **mode)(U) for mode in ({}, PYTHON))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


def test_a_wrapper_stores_results_without_numbas_general_assignment(monkeypatch):
    u = pt.dvector()
    f = coloured(u)
    graph = pytensor.function([u], [f.sum(), f, f[:1]]).vm.jit_fn
    graph(U)
    monkeypatch.delattr(numba.np.arrayobj, "fancy_setslice")

    @numba.njit
    def store(u, total, out, filled):
        total[()], out[...], filled[...] = graph(u)

    total, table = np.zeros(()), np.zeros((4, 2))
    store(U, total, table[:, 0], table[:, 1])
    expected = (ROOT @ U)[[2, 0, 0, 1]]
    np.testing.assert_allclose(
        [total, *table.T.flat], [sum(expected), *expected, *expected[[0] * 4]]
    )
    with pytest.raises(ValueError, match="different size"):
        store(U, total, table[:3, 0], table[:, 1])


def test_other_numbers_in_a_formula_need_no_new_code():
    def keys(number):
        u = pt.dvector()
        f = coloured(u)
        compiled = pytensor.function([u], pt.sin(number * f + 1) - f / (1 + number))
        f = (ROOT @ U)[[2, 0, 0, 1]]
        np.testing.assert_allclose(compiled(U), np.sin(number * f + 1) - f / (1 + number))
        nodes = compiled.maker.fgraph.toposort()
        return [numba_funcify_ensure_cache(node.op, node)[1] for node in nodes[1:]]

    assert keys(np.pi) == keys(np.e) != [None]


def test_an_error_in_an_op_reaches_the_caller():
    u = pt.dvector()
    f = coloured(u)
    compiled = pytensor.function([u], CheckAndRaise(ValueError, "negative")(f, f[0] > 0))
    np.testing.assert_allclose(compiled(U), (ROOT @ U)[[2, 0, 0, 1]])
    with pytest.raises(ValueError, match="negative"):
        compiled(-U)


def test_neither_calls_nor_dropped_functions_keep_memory():
    u, rows = pt.dvector(), np.arange(100_000) % 3
    f = coloured(u, rows)
    compiled = pytensor.function([u], [f[::-1], f.max()])
    constant = weakref.ref(f.owner.inputs[1].data)
    compiled(U)
    tracemalloc.start()
    kept = compiled(U)
    for _ in range(20):
        compiled(U)
    growth = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept[0].nbytes <= growth < 3 * kept[0].nbytes
    del f, compiled
    for _ in range(3):  # numba lets go in a finaliser
        gc.collect()
    assert constant() is None
