"""The interpreter gives what PyTensor's own Python mode gives."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import ifelse
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.utils import MissingInputError
from pytensor.link.vm import VMLinker
from pytensor.raise_op import Assert
from pytensor.xtensor import as_xtensor

from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.bridge.markers import Marker

x, s, k = pt.dvector("x"), pt.dscalar("s"), pt.bvector("k")
INPUTS, VALUES = [x, s, k], (np.array([0.5, -1.5, 2.0]), 0.7, [1, 100, 3])


def _scan():
    return pytensor.scan(lambda one, last: s * last + one, x, s, return_updates=False)


def _from_graph():
    a, b = pt.dvector(), pt.dscalar()
    return OpFromGraph([a, b], [pt.exp(a) * b, pt.softplus(a).sum()])(x, s)


def _with_gradient(terms):
    return [terms, *pt.grad(terms.sum(), [x, s], disconnected_inputs="ignore")]


GRAPHS = {
    "student": lambda: _with_gradient(pm.logp(pm.StudentT.dist(3 + s, mu=x), [1.0, 2, 3])),
    "counts": lambda: _with_gradient(pm.logp(pm.NegativeBinomial.dist(pt.exp(x), s), k)),
    "binary": lambda: _with_gradient(pm.logp(pm.Bernoulli.dist(logit_p=s * x), [0, 1, 1])),
    "censored": lambda: _with_gradient(pm.logp(pm.Censored.dist(pm.Normal.dist(x, s), 0, 1), 1)),
    "softmax": lambda: _with_gradient(pt.special.log_softmax(s * x) * pt.logsumexp(x)),
    "small integers": lambda: [pt.exp(k / 10), pt.sqrt(k), k * k, k // 2, pt.gammaln(k), k * x],
    "booleans": lambda: [(x > 0) & (k > 1), pt.add(x > 0, k, k), pt.switch(x > 0, k, s)],
    "float32": lambda: [pt.log1p(x.astype("float32") ** 2), pt.softplus(x.astype("float32"))],
    "no ufunc": lambda: [pt.log1mexp(-s), pt.clip(x, 0, 1), pt.second(x, s), pt.second(s, k)],
    "matrices": lambda: _with_gradient(pt.linalg.cholesky(pt.outer(x, x) + s * pt.eye(3))),
    "batch": lambda: [pt.linalg.det(x[:, None, None] * pt.eye(2)), pt.diag(x).T[::-1, 0]],
    "constants": lambda: [x + pt.gammaln(pt.arange(3) + 1.0), 1 / pt.constant([0.0, -0.0])],
    "signed zero": lambda: [s / pt.constant(0.0), s / pt.constant(-0.0)],
    "not finite": lambda: [pt.log(x), x / 0, pt.maximum(pt.log(x), 0)],
    "scan": lambda: _with_gradient(_scan()),
    "from graph": lambda: [*_from_graph(), *_with_gradient(_from_graph()[0])],
    "untaken branch": lambda: [ifelse(s > 0, x, Assert()(x, s < 0))],
    "named axes": lambda: [as_xtensor(x, dims=["row"]).sum("row").values],
    "in place": lambda: [pt.set_subtensor((2 * x)[0], s, inplace=True), pt.exp(x)],
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(one, marks=[pytest.mark.slow] * (one in ("softmax", "matrices")))
        for one in GRAPHS
    ],
)
def test_results_match_python_mode(name):
    outputs = GRAPHS[name]()
    mode = pytensor.compile.Mode(VMLinker(use_cloop=False, c_thunks=False), None)
    options = {"on_unused_input": "ignore", "accept_inplace": True}
    with np.errstate(all="ignore"):
        expected = pytensor.function(INPUTS, outputs, mode=mode, **options)(*VALUES)
    function = interpret(INPUTS, outputs)
    for found in (function(*VALUES), function(*VALUES)):
        for one, wanted in zip(found, expected, strict=True):
            assert isinstance(one, np.ndarray)
            rtol = 1e-6 if wanted.dtype == "float32" else 1e-13
            np.testing.assert_allclose(one, wanted, rtol=rtol, strict=True)


@pytest.mark.parametrize("branches", [False, True])
def test_wide_sums_and_markers(branches):
    total = Marker()(pt.add(*(i * x for i in range(70))), Assert()(s, s < 0))
    [found] = interpret([x, s], [ifelse(s > 0, total, x) if branches else total])(*VALUES[:2])
    np.testing.assert_allclose(found, 70 * 69 / 2 * VALUES[0])


@pytest.mark.parametrize("name", ["counts", "batch", "scan"])
def test_pickles_and_serves_threads(name):
    function = interpret(INPUTS, GRAPHS[name]())
    points = [(VALUES[0] + i / 50, *VALUES[1:]) for i in range(40)]
    expected = [function(*point) for point in points]
    copy = pickle.loads(pickle.dumps(function))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(lambda point: copy(*point), points)), expected)


def test_shared_values_are_read_in_each_call():
    data = pytensor.shared(np.ones(2))
    function = interpret([], [2 * data])
    function()
    data.set_value(np.arange(3.0))
    np.testing.assert_array_equal(function()[0], [0, 2, 4])


def test_other_ops_run_once_in_each_call_even_on_constants():
    class Counter(Op):
        calls = 0

        def make_node(self, value):
            return Apply(self, [value], [pt.dscalar()])

        def perform(self, node, inputs, storage):
            self.calls += 1
            storage[0][0] = np.asarray(float(self.calls))

    op = Counter()
    function = interpret([], [op(pt.exp(pt.constant(1.0))) + op(pt.exp(pt.constant(1.0)))])
    assert [function()[0] for _ in range(3)] == [2, 4, 6]


def test_results_share_no_memory():
    doubled, fixed = 2 * x, pt.exp(pt.constant(np.zeros(3)))
    function = interpret([x], [x, x[::-1], doubled, 2 * x, doubled[::-1], fixed, fixed])
    arrays = [given := np.ones(3), *function(given), *function(given)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_intermediate_arrays_are_freed():
    value = x
    for _ in range(50):
        value = pt.sin(value)
    function, given = interpret([x], [value]), np.ones(100_000)
    tracemalloc.start()
    function(given)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * given.nbytes


def test_errors_are_pytensors():
    with pytest.raises(ParameterValueError, match="sigma > 0"):
        interpret([s], [pm.logp(pm.Normal.dist(0, s), 0.0)])(-1.0)
    with pytest.raises(ValueError, match="Runtime broadcasting"):
        interpret([x, k], [x + k])(np.ones(1), [1, 2])
    with pytest.raises(TypeError, match="dimensions"):
        interpret([x], [x])(1.0)
    with pytest.raises(MissingInputError):
        interpret([x], [x + s])
    out_of_range = interpret([], [pt.constant(np.ones(2))[pt.constant([5])]])
    with pytest.raises(IndexError):
        out_of_range()
