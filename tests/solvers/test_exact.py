"""A `Regression` under the exact solver, whose f is integrated out, against dense algebra."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from large_support import NEW, PROCESSES, X, Y, kernel_of, learnt, marginal, regression
from scipy import stats
from support import KEPT, PYTHON, assert_mean, condition, leave_one_out, transported_draws

import pymc_bnp as bnp

SIGMA, TREND = np.linspace(0.1, 0.5, len(X)), 0.3 * X[:, 0]


@pytest.mark.parametrize("kind", PROCESSES)
def test_likelihood_and_gradient_are_those_with_coefficients(kind):
    at = [0.2, 0.5, -1.0, -0.4]
    found, expected = (marginal(learnt(kind, solver), at) for solver in ("exact", KEPT))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@given(st.floats(0.05, 50), st.lists(st.integers(0, 6), max_size=12))
def test_likelihood_is_the_dense_one_with_any_ties(ls, inputs):
    x, process = np.array([0.0, *inputs, 6]), bnp.SqExp(ls=ls, scale=1.5)
    sigma, y = np.linspace(0.1, 0.5, len(x)), np.cos(np.arange(len(x)))
    law = stats.multivariate_normal(x, process.covariance(x) + np.diag(sigma**2))
    found = marginal(regression(process, "exact", x, y, sigma=sigma, mean=x))
    assert found[0] == pytest.approx(law.logpdf(y), rel=1e-6)


@pytest.mark.parametrize("rho", [1, 0.5])
def test_paths_have_the_conditional_law_and_agree_between_calls(rho):
    process = PROCESSES["sum"](1.0, 2.0)
    idata = transported_draws(regression(process, "exact", sigma=SIGMA, mean=TREND, rho=rho), 1500)
    mean, covariance = condition(kernel_of(process), X, Y - TREND, SIGMA**2 / rho, NEW)
    gaps = bnp.predict(idata, "y", NEW, mean=0).values - mean
    assert_mean(gaps, 0)
    assert_mean(gaps**2, np.diag(covariance))
    assert_mean(gaps[..., 2] * gaps[..., 3], covariance[2, 3])
    few = idata.isel(draw=slice(5))
    whole, part = (bnp.predict(few, "y", x, mean=0) for x in (X, np.r_[X[[7, 3]], NEW]))
    np.testing.assert_allclose(part[..., :2], whole[..., [7, 3]])


def test_terms_leave_one_row_out_among_ties():
    process = PROCESSES["sum"](1.0, 2.0)
    model = regression(process, "exact", sigma=SIGMA, mean=TREND)
    options = {"model": model, "progressbar": False, "compile_kwargs": PYTHON}
    terms = pm.compute_log_likelihood(transported_draws(model, 1), **options).log_likelihood["y"]
    expected = leave_one_out(kernel_of(process)(X, X) + np.diag(SIGMA**2), Y - TREND)
    np.testing.assert_allclose(terms[0, 0], expected, atol=1e-6)


def test_what_needs_f_in_the_model_is_refused_at_once():
    with pm.Model():
        y = bnp.Regression("y", bnp.SqExp(), X, observed=Y)
        with pytest.raises(ValueError, match="passing rho="):
            bnp.temper(y, 0.5)
        with pytest.raises(ValueError, match="integrated out"):
            bnp.evaluate(y, X)
