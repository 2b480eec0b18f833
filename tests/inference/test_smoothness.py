"""`diagnose` says when the data are rougher than a `SqExp` suits, and what to fit instead."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from support import transported_draws

import pymc_bnp as bnp
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.inference.smoothness import matern_gain

X = np.linspace(0, 1, 1000)
WALK = np.random.default_rng(0).normal(size=1000).cumsum() / np.sqrt(1000)
NOISE = np.random.default_rng(1).normal(0, 0.2, 1000)


def gain(x, y, sigma, unit=1.0):
    points = x[:, None]
    leaf = bnp.SqExp(8, unit).place(Schema.read(x), points)
    basis = SpectralBasis.build(0.5, 250, np.ones(1), 0.5)
    features = leaf.features(basis, points) / (unit * sigma)
    return matern_gain(leaf, basis, features @ features.T, features @ y / sigma)


def test_the_gain_is_that_of_the_exact_marginal_likelihoods():
    x, y = X[::12], (np.abs(X - 0.4) * 8 + np.sin(9 * X) + NOISE / 4)[::12]

    def best(covariance, start):
        def loss(logs):
            kernel = covariance(*np.exp(logs)).covariance(x) + 0.05**2 * np.eye(len(x))
            return -multivariate_normal(cov=kernel).logpdf(y)

        bounds = [(-2, 4), (-2, 4), np.log([0.25, 2.5])][: len(start)]
        return -minimize(loss, start, bounds=bounds, tol=1e-6).fun

    smooth = best(lambda a, scale: bnp.SqExp(a, scale), np.log([8, 1]))
    rough = best(lambda a, scale, nu: bnp.Matern(nu, a, scale=scale), np.log([4, 1, 2]))
    assert rough - smooth > 3
    assert gain(x, y, 0.05) == pytest.approx(rough - smooth, abs=0.3)


@settings(derandomize=True, max_examples=3, deadline=None)
@given(st.integers(-6, 6), st.integers(-6, 6))
def test_the_gain_does_not_depend_on_units(x_power, y_power):
    x, y = X[::5], (3 * WALK + NOISE)[::5]
    found = gain(x * 10.0**x_power, y, 0.2, 10.0**y_power)
    assert found == pytest.approx(gain(x, y, 0.2), abs=0.05)


def findings(model):
    return [one for one in bnp.diagnose(transported_draws(model, 8), show=False) if "rough" in one]


def regression(process, x, y):
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y)
    return model


@pytest.mark.slow
def test_a_random_walk_is_reported_with_a_remedy():
    [finding] = findings(regression(bnp.SqExp(), {"depth": X}, WALK + NOISE))
    assert "rougher along" in finding and "'depth'" in finding
    assert finding.endswith("blowup=1.5, and replace the term in the process: bnp.Series().")


@pytest.mark.long
@pytest.mark.parametrize("process", [bnp.SqExp(), bnp.SqExp(ls=0.2, scale=0.05)])
def test_a_smooth_function_is_not_reported_whatever_the_hyperparameters(process):
    assert findings(regression(process, X, np.sin(7 * X) + NOISE)) == []


@pytest.mark.long
def test_only_the_rough_smooth_of_a_count_model_is_named():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.random(1000), "age in years": 80 * X})
    counts = rng.poisson(np.exp(3 + np.sin(5 * frame["dose"]) / 2 + (WALK - WALK.mean()) / 2))

    def model_of(term):
        with pm.Model() as model:
            eta = bnp.Latent("eta", f"s(dose) + {term}", frame)
            pm.Poisson("y", pm.math.exp(eta), observed=counts)
        return model

    [finding] = findings(model_of("s(`age in years`)"))
    assert "rougher along" in finding and "dose" not in finding
    assert findings(model_of(finding.split("formula: ")[1].rstrip("."))) == []


@pytest.mark.long
def test_a_smooth_mean_and_noise_level_are_not_reported():
    with pm.Model() as model:
        mean = pm.Normal("level", 0, 5) + bnp.Latent("f", bnp.SqExp(), X[::5])
        log_sd = pm.Normal("log_sd", 0, 5) + bnp.Latent("g", bnp.SqExp(), X[::5])
        y = np.sin(7 * X) + NOISE * np.exp(2 * np.sin(5 * X))
        pm.Normal("y", mean, pm.math.exp(log_sd), observed=y[::5])
    assert findings(model) == []
