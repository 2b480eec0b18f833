"""Each term of a sum has its own solver, and together they give the process that was named."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.traversal import applys_between
from support import MIXED, assert_mean, at_centre, condition, sqexp, transported_draws

import pymc_bnp as bnp
from pymc_bnp.bridge.fused import Fused
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.processes.sum import sum_of
from pymc_bnp.solvers.auto import read_solver
from pymc_bnp.solvers.costs import MARGINALIZED, WITH_COEFFICIENTS
from pymc_bnp.solvers.mixed import MixedExpansion

_rng = np.random.default_rng(0)
X = np.sort(_rng.uniform(0, 10, 80)).round(1)  # with ties
Y = np.sin(X) + 0.4 * np.sin(7 * X) + _rng.normal(0, 0.2, 80)
NEW = np.array([-0.3, 2.55, 7.07, 11.0])
PROCESS = bnp.Sum(smooth=bnp.SqExp(ls=2, scale=1), rough=bnp.Matern(0.5, ls=0.7, scale=0.4))
KERNELS = {
    "smooth": lambda a, b: sqexp(a, b, 2),
    "rough": lambda a, b: 0.16 * np.exp(-np.abs(np.subtract.outer(a, b)) / 0.7),
}


def kernel(a, b):
    return sum(one(a, b) for one in KERNELS.values())


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        bnp.Regression("y", PROCESS, X, observed=Y, sigma=0.2, mean=0, solver=MIXED)
    return model


def test_its_transport_gives_the_posterior_of_the_sum(model):
    points = np.r_[X[::16], NEW]
    mean, covariance = condition(kernel, X, Y, 0.04, points)
    gaps = bnp.predict(transported_draws(model, 300), "y", points).values - mean
    assert_mean(gaps, 0)
    assert_mean(gaps**2, covariance.diagonal())


@pytest.mark.parametrize("term", KERNELS)
def test_each_term_has_its_share(model, term):
    solved = np.linalg.solve(kernel(X, X) + 0.04 * np.eye(len(X)), Y)
    draws = bnp.predict(transported_draws(model, 200), "y", X[::10], term=term).values
    assert_mean(draws, KERNELS[term](X[::10], X) @ solved)


def test_its_centre_is_the_conditional_mean(model):
    mean, _ = condition(kernel, X, Y, 0.04, X)
    np.testing.assert_allclose(bnp.predict(at_centre(model), "y").values.ravel(), mean, atol=2e-3)


@pytest.mark.long
@pytest.mark.parametrize("solver", ["markov", "sparse", "exact"])
def test_sites_that_follow_only_the_informed_weights_keep_the_posterior(solver):
    with pm.Model() as model:
        bnp.Regression("y", PROCESS, X, observed=Y, sigma=0.2, mean=0, solver=_Generous(solver))
    assert len(fit_of(model).blocks["y_coef"].conditional.followed) < 30
    mean, covariance = condition(kernel, X, Y, 0.04, X[::16])
    gaps = bnp.predict(transported_draws(model, 300), "y", X[::16]).values - mean
    assert_mean(gaps, 0)
    assert_mean(gaps**2, covariance.diagonal())


@dataclass(frozen=True)
class _Generous(bnp.solvers.Solver):
    """It gives the smooth term far more features than the data inform."""

    rest: str

    def expand(self, process, points, response):
        smooth, rough = (sum_of(process.terms, [i]) for i in range(2))
        basis = bnp.solvers.Basis(max_bandwidth=50).expand(smooth, points, None)
        return MixedExpansion(basis, read_solver(self.rest).expand(rough, points, None), [0], [1])


@pytest.mark.slow
def test_a_refined_basis_beside_a_markov_term_is_differentiated_once():
    t = np.arange(200.0)
    y = 1e-3 * t**2 + np.sin(np.pi * t / 6) + np.random.default_rng(0).normal(0, 0.3, 200)
    formula = "s(t, process=Brownian(1)) + s(t, period=12) + s(t, process=Matern(0.5))"
    with pm.Model() as model:
        bnp.Regression("y", formula, {"t": t}, observed=y)
    ops = [node.op for node in applys_between([], [rewrite_pregrad(model.logp())])]
    assert model["y_coef"].owner.op.finer
    assert max(Counter(op for op in ops if isinstance(op, Fused)).values()) == 1


def solvers_of(process, rows, inputs=1, piece=bnp.Latent):
    x = np.random.default_rng(0).uniform(size=(rows, inputs))
    observed = {"observed": np.cos(37 * x[:, 0] ** 2)} if piece is bnp.Regression else {}
    with pm.Model() as model:
        piece("f", process, x, **observed)
    field = model["f_coef"].owner.op.field
    return field.expansion.term_solvers(len(field.process.terms))


SEASON, FIELD = bnp.SqExp(domain=bnp.Circle(0.1)), bnp.Matern(1.5, active_dims=[0, 1])


@pytest.mark.parametrize(
    ("process", "rows", "inputs", "expected"),
    [
        (bnp.Matern(1.5) + SEASON, 100, 1, ["markov", "basis"]),
        (bnp.Matern(1.2) + SEASON, 100, 1, ["exact", "exact"]),
        (bnp.Matern(1.5) + SEASON, 6000, 1, ["markov", "basis"]),
        (bnp.Series() + bnp.Brownian(), 6000, 1, ["basis", "markov"]),
        (FIELD + bnp.Series(active_dims=[2]), 6000, 3, ["sparse", "basis"]),
        (FIELD + bnp.Linear(active_dims=[2]), 1000, 3, ["sparse", "basis"]),
        (FIELD, 1000, 2, ["sparse"]),
        (
            bnp.Matern(1.5, active_dims=[0, 1, 2, 3]) + bnp.Linear(active_dims=[4]),
            1000,
            5,
            ["vecchia", "basis"],
        ),
    ],
)
def test_auto_gives_each_term_a_solver(process, rows, inputs, expected):
    assert solvers_of(process, rows, inputs) == expected


@settings(derandomize=True)
@given(st.integers(20, 50_000), st.booleans(), st.sampled_from([MARGINALIZED, WITH_COEFFICIENTS]))
def test_one_more_row_never_changes_the_cost_by_much(rows, is_smooth, costs):
    def seconds(n):
        k = costs.neighbors(n, is_smooth)
        return costs.exact * n**3 if k is None else costs.vecchia * n * (k / 20) ** 2

    assert 0.9 < seconds(rows + 1) / seconds(rows) < 1.2 or costs.neighbors(rows, is_smooth) is None


@pytest.mark.parametrize("costs", [MARGINALIZED, WITH_COEFFICIENTS])
@pytest.mark.parametrize("is_smooth", [False, True])
def test_the_last_exact_size_costs_about_as_much_as_the_next(costs, is_smooth):
    rows = next(n for n in range(20, 5000) if costs.neighbors(n, is_smooth))
    after = costs.vecchia * rows * (costs.neighbors(rows, is_smooth) / 20) ** 2
    assert 1 / 3 < after / (costs.exact * (rows - 1) ** 3) < 1.1
