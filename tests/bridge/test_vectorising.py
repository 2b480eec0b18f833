"""The vectorised exp and log are NumPy's, alone and inside a likelihood."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import X, logp_and_gradient

import pymc_bnp as bnp
from pymc_bnp.bridge.vectorising import Loop
from pymc_bnp.solvers.exact.ops import CholeskyProduct, selection

EDGES = [0.0, 1.0, 5e-324, 1e-310, 1e-17, 0.5**0.5, 2**0.5, 709.7, 709.8, 745, 746, 1e308, np.inf]
EDGES = np.r_[EDGES, -np.array(EDGES), np.nan]
ORACLES = {
    pt.exp: np.exp,
    pt.log: np.log,
    pt.log1p: np.log1p,
    pt.sigmoid: special.expit,
    pt.softplus: lambda x: np.logaddexp(0, x),
}


@pytest.fixture(scope="module")
def check():
    """A readout of the one coefficient 1, so that the values reach the functions unchanged."""
    x, u = pt.dvector(), pt.dvector()
    values = x * CholeskyProduct(selection(np.zeros(1, int), 1))(u, np.ones((1, 1)))
    function = pytensor.function([x, u], [op(values) for op in ORACLES], mode="NUMBA")
    assert sum(isinstance(node.op, Loop) for node in function.maker.fgraph.apply_nodes) == 5

    def compare(numbers):
        with np.errstate(all="ignore"):
            for found, oracle in zip(function(numbers, [1.0]), ORACLES.values(), strict=True):
                np.testing.assert_allclose(found, oracle(numbers), rtol=1e-15, atol=1e-308)

    return compare


def test_edges_and_every_magnitude(check):
    rng = np.random.default_rng(0)
    sizes = np.r_[np.exp(rng.uniform(-700, 700, 20_000)), rng.uniform(0, 40, 20_000)]
    check(np.r_[EDGES, sizes, -sizes, 1 + 1e-9 * rng.normal(size=100)])


@given(st.lists(st.floats(), min_size=1, max_size=40))
def test_any_numbers(check, numbers):
    check(np.array(numbers))


def test_a_matrix_keeps_its_layout():
    x, u = pt.dmatrix(), pt.dvector()
    values = x.T * CholeskyProduct(selection(np.zeros(1, int), 1))(u, np.ones((1, 1)))
    function = pytensor.function([x, u], pt.exp(values), mode="NUMBA")
    assert any(isinstance(node.op, Loop) for node in function.maker.fgraph.apply_nodes)
    matrix = np.random.default_rng(0).normal(size=(3, 40))
    np.testing.assert_allclose(function(matrix, [1.0]), np.exp(matrix.T), rtol=1e-15)


@pytest.mark.parametrize(
    "observe",
    [
        lambda f: pm.Bernoulli("y", logit_p=f, observed=np.sin(X) > 0),
        lambda f: pm.NegativeBinomial("y", mu=pt.exp(f), alpha=3.0, observed=X.round()),
        lambda f: pm.StudentT("y", 4, mu=f, sigma=0.3, observed=np.sin(X)),
    ],
    ids=["bernoulli", "negative binomial", "student"],
)
def test_a_likelihood_keeps_its_density_and_gradient(observe):
    with pm.Model() as model:
        observe(bnp.Latent("f", bnp.SqExp(3.0), X))
    (fast, start), (plain, _) = logp_and_gradient(model, "NUMBA"), logp_and_gradient(model)
    point = start + np.random.default_rng(0).normal(size=len(start))
    for found, expected in zip(fast(point), plain(point), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)
