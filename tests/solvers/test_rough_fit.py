"""The rough fit that chooses a solver for large data, its neighbours and its inducing points."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from large_support import kernel_of, method_of, regression
from scipy import stats
from support import central_differences

import pymc_bnp as bnp
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.inducing.marginal import InducingMarginal
from pymc_bnp.solvers.radial.detail import has_fine_detail
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.vecchia.marginal import VecchiaMarginal
from pymc_bnp.solvers.vecchia.sampled import SampledLikelihood, ShuffledSites

pytestmark = pytest.mark.slow

HOURS = np.arange(12_000.0)


def by_input(count):
    return bnp.SqExp(ls=pm.LogNormal.dist(0, 2, shape=count))


def noisy(f, sigma=0.3):
    return np.random.default_rng(1).normal(f, sigma)


def sampled(process, x, y, count, neighbors):
    terms = Terms(process.place(Schema.read(x), x))
    sites = ShuffledSites.shuffled(terms.coordinates(x), y)
    return SampledLikelihood(sites, np.ones(x.shape[1]), count, neighbors), terms.kernel(x)


def test_with_every_conditional_it_is_the_dense_likelihood_and_has_its_gradient():
    x = np.random.default_rng(0).uniform(size=(20, 2))[np.r_[:20, 0, 0, 7]]
    process, y = bnp.Matern(1.5, ls=[0.3, 0.8], scale=1.2), noisy(x[:, 0])
    likelihood, kernel = sampled(process, x, y, 20, 19)
    law = stats.multivariate_normal(0 * y, kernel_of(process, x)(x, x) + 0.1 * np.eye(len(y)))
    assert likelihood.log_likelihood(kernel, 0.1) == pytest.approx(law.logpdf(y), abs=1e-4)

    def evaluate(at):
        return likelihood.unweighted(kernel._replace(rates=at[:2], variances=at[2:3]), at[3])

    at = np.r_[kernel.rates, kernel.variances, 0.1]
    expected = central_differences(lambda one: evaluate(one)[0], at)
    np.testing.assert_allclose(evaluate(at)[1], expected, rtol=1e-4)


def test_a_sample_of_conditionals_estimates_the_likelihood_at_the_finest_spacing():
    # This Matérn is an autoregression, whose likelihood is in closed form.
    phi, shocks = np.exp(-1 / 3), np.random.default_rng(0).normal(size=len(HOURS))
    y = np.convolve(shocks, np.sqrt(1 - phi**2) * phi ** np.arange(60))[: len(HOURS)]
    likelihood, kernel = sampled(bnp.Matern(0.5, ls=3.0, scale=1), HOURS[:, None], y, 500, 10)
    expected = stats.norm.logpdf(y[1:], phi * y[:-1], np.sqrt(1 - phi**2)).sum()
    error = np.sqrt((likelihood.weights**2).sum() / 2)
    assert abs(likelihood.log_likelihood(kernel, 1e-8) - expected) < 4 * error
    assert stats.norm.logpdf(y).sum() < expected - 8 * error  # what distant rows would show


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(3, 60), st.integers(1, 3), st.floats(1e-6, 1e6), st.integers(0, 99))
def test_a_cycle_along_any_input_is_fine_detail_and_a_trend_is_not(period, inputs, unit, seed):
    x = (rng := np.random.default_rng(seed)).uniform(size=(8000, inputs))
    x[:, seed % inputs] = along = rng.permutation(8000) / 8000
    groups = np.zeros(8000, dtype=int)
    y = unit * rng.normal(np.sin(5 * x).sum(axis=1), 0.3)
    assert not has_fine_detail(x, groups, y)
    assert has_fine_detail(x, groups, y + unit * np.sin(2 * np.pi * along * 8000 / period))


@pytest.mark.parametrize(
    ("period", "trend", "is_far", "groups"), [(24, 1, False, 2), (12, 1, True, 1), (4, 0, False, 1)]
)
def test_auto_resolves_a_quick_cycle(period, trend, is_far, groups):
    x = np.tile(HOURS, groups)
    y = noisy(trend * np.sin(x / 1000) + np.sin(2 * np.pi * x / period + 0.4))
    x[0] = -1e8 * is_far
    by = np.repeat(["a", "b"], len(HOURS)) if groups > 1 else None
    assert isinstance(method_of(regression(bnp.SqExp(), "auto", x, y, by=by)), VecchiaMarginal)


def test_a_bound_on_the_bandwidth_makes_a_cycle_noise():
    y = noisy(np.sin(HOURS / 1000) + np.sin(2 * np.pi * HOURS / 24))
    model = regression(bnp.SqExp(pm.Uniform.dist(0, 50)), "auto", HOURS, y)
    assert isinstance(model["y_coef"].owner.op.field.expansion, BasisExpansion)


def test_neighbours_follow_a_quick_input():
    x = np.random.default_rng(0).uniform(size=(1500, 4))
    y = noisy(np.sin(120 * x[:, 2]) + x[:, 0])
    metric = method_of(regression(by_input(4), "vecchia", x, y)).rule.metric
    assert metric[2] > 20 * np.delete(metric, 2).max()


def test_the_bound_finds_that_few_points_are_enough():
    x = np.random.default_rng(0).uniform(size=(5001, 5))
    y = noisy(np.sin(25 * x[:, 0]) + np.sin(6 * x[:, 1]) + x[:, 2])
    assert isinstance(method := method_of(regression(by_input(5), "auto", x, y)), InducingMarginal)
    assert method.size <= 300


def test_close_points_of_a_smooth_joint_path_keep_their_variance():
    x, process = np.arange(1500.0), bnp.SqExp(ls=7.3, scale=1.3)
    model = regression(process, "vecchia", x, noisy(np.sin(x / 3.82)), sigma=0.3, mean=0)
    drawn = bnp.predict(bnp.empirical_bayes(model, draws=250, random_seed=1), "y", x[:300])
    covariance = process.covariance(x[:400])
    explained = covariance @ np.linalg.solve(covariance + 0.09 * np.eye(400), covariance)
    ratios = drawn.std(("chain", "draw")) / np.sqrt(np.diag(covariance - explained)[:300])
    assert np.abs(ratios - 1).max() < 5 / np.sqrt(2 * 500)
