"""Posteriors against closed forms, quadrature, a Stan reference and plain PyMC."""

import json
from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytest
from pieces import COUNTS, COVARIATE
from pieces import X as COUNT_X
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from support import (
    KEPT,
    X,
    Y,
    assert_mean,
    assert_same_mean,
    at_centre,
    central_differences,
    condition,
    data_file,
    on_flat_values,
    read_data,
    sample,
    sqexp,
    transported_draws,
)

import pymc_bnp as bnp

NEW = np.array([0.0, 2.3, 7.7, 10.3])


def series_kernel(alpha, terms):
    def features(x):
        k = np.arange(terms)
        return (
            np.where(k, np.sqrt(2), 1)
            * np.cos(np.pi * k * (x[:, None] + 1) / 12)
            * (k + 1.0) ** (-0.5 - alpha)
        )

    return lambda a, b: features(a) @ features(b).T


@pytest.mark.parametrize("solver", ["basis", KEPT], ids=["basis", "exact"])
@pytest.mark.parametrize(
    ("process", "kernel"),
    [
        (bnp.SqExp(ls=1.2, scale=1), partial(sqexp, ls=1.2)),
        (bnp.Series(alpha=2, scale=1), series_kernel(2, 2048)),
    ],
    ids=["sqexp", "series"],
)
def test_conjugate_posterior(process, kernel, solver):
    with pm.Model() as model:
        bnp.Regression("y", process, X, observed=Y + 5, sigma=0.2, mean=5, solver=solver)
    mean, covariance = condition(kernel, X, Y, 0.04, NEW)
    deviations = bnp.predict(transported_draws(model, 1500), "y", NEW).values - 5 - mean
    assert_mean(deviations, 0)
    assert_mean(deviations**2, np.diag(covariance))
    fitted = bnp.predict(at_centre(model), "y").values.ravel()
    np.testing.assert_allclose(fitted - 5, condition(kernel, X, Y, 0.04, X)[0], atol=2e-3)


@pytest.mark.parametrize("solver", ["basis", KEPT], ids=["basis", "exact"])
def test_noise_and_mean_by_row(solver):
    sigma, trend = np.linspace(0.05, 0.5, 40), 3 * X
    with pm.Model() as model:
        bnp.Regression(
            "y",
            bnp.SqExp(ls=1.2, scale=1),
            X,
            observed=Y + trend,
            sigma=sigma,
            mean=trend,
            solver=solver,
        )
    idata = at_centre(model)
    expected = condition(partial(sqexp, ls=1.2), X, Y, sigma**2, X)[0] + trend
    np.testing.assert_allclose(
        bnp.predict(idata, "y", X, mean=trend).values.ravel(), expected, atol=2e-3
    )
    with pytest.raises(ValueError, match="Pass mean="):
        bnp.predict(idata, "y", NEW)
    with pytest.raises(ValueError, match="Pass noise="):
        bnp.predict(idata, "y", NEW, mean=0, noise=True)


def quadrature(grid, kernels, log_prior):
    """Return the posterior means of the hyperparameter, its square, and f at `NEW`."""
    logs = [stats.multivariate_normal(cov=k(X, X) + 0.04 * np.eye(40)).logpdf(Y) for k in kernels]
    weights = np.exp(logs + log_prior - np.max(logs + log_prior))
    weights /= weights.sum()
    curves = np.array([condition(kernel, X, Y, 0.04, NEW)[0] for kernel in kernels])
    return weights @ grid, weights @ grid**2, weights @ curves


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["basis", "exact"])
def test_bandwidth_posterior_matches_quadrature(solver):
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(scale=1), X, observed=Y, sigma=0.2, mean=0, solver=solver)
    idata, grid = sample(model), np.linspace(0.5, 20, 400)
    kernels = [partial(sqexp, ls=10 / (np.sqrt(2) * a)) for a in grid]
    first, second, curve = quadrature(grid, kernels, np.log(grid) - 0.2 * grid)
    bandwidth = idata.posterior["y_bandwidth"]
    assert_mean(bandwidth, first)
    assert_mean(bandwidth**2, second)
    assert_mean(bnp.predict(idata, "y", NEW), curve)
    np.testing.assert_allclose(idata.posterior["y_ls"], 10 / (np.sqrt(2) * bandwidth))


def test_smoothness_posterior_matches_quadrature():
    with pm.Model() as model:
        bnp.Regression("y", bnp.Series(scale=1), X, observed=Y, sigma=0.2, mean=0)
    idata, grid = sample(model), np.linspace(0.005, 3, 300)
    kernels = [series_kernel(alpha, idata.posterior.sizes["y_feature"]) for alpha in grid]
    first, second, curve = quadrature(grid, kernels, -grid)
    assert_mean(idata.posterior["y_alpha"], first)
    assert_mean(idata.posterior["y_alpha"] ** 2, second)
    assert_mean(bnp.predict(idata, "y", NEW), curve)


@pytest.mark.parametrize("solver", ["basis", "exact"])
def test_stan_reference_posterior(solver):
    data = read_data("gp_regr")
    reference = json.loads(data_file("gp_regr_reference.json").read_text())["parameters"]
    with pm.Model() as model:
        process = bnp.SqExp(ls=pm.Gamma.dist(25, 4), scale=pm.HalfNormal("alpha", 2))
        noise = pm.math.sqrt(pm.HalfNormal("sigma", 1))
        bnp.Regression(
            "y", process, data["x"], observed=data["y"], sigma=noise, mean=0, solver=solver
        )
    posterior = sample(model, 3000).posterior
    for ours, theirs in {"y_ls": "rho", "alpha": "alpha", "sigma": "sigma"}.items():
        stan, draws = reference[theirs], posterior[ours]
        assert_mean(draws, stan["mean"], stan["mcse_mean"])
        error = np.hypot(float(az.mcse(draws, method="sd")), stan["mcse_sd"])
        assert abs(draws.std() - stan["sd"]) < 4.5 * error


def counts_model(function):
    with pm.Model() as model:
        f = function(pm.LogNormal("ls", 0.3, 0.3), pm.LogNormal("scale", 0, 0.4))
        log_rate = pm.Normal("intercept", 1, 1) + pm.Normal("slope", 0, 1) * COVARIATE + f
        pm.Poisson("y", pm.math.exp(pm.Deterministic("log_rate", log_rate)), observed=COUNTS)
    return model


@pytest.fixture(scope="module")
def plain_counts():
    def function(ls, scale):
        gp = pm.gp.Latent(cov_func=scale**2 * pm.gp.cov.ExpQuad(1, ls=ls))
        return gp.prior("f", COUNT_X[:, None])

    return sample(counts_model(function), 1500, target_accept=0.95).posterior


@pytest.mark.slow
@pytest.mark.xdist_group("plain-counts")
@pytest.mark.parametrize("route", ["basis", "exact", "no transport"])
def test_latent_matches_plain_pymc(plain_counts, route):
    solver = "exact" if route == "exact" else "basis"
    model = counts_model(
        lambda ls, scale: bnp.RescaledSqExp("f", COUNT_X, ls=ls, scale=scale, solver=solver)
    )
    if route == "no transport":
        model = remove_value_transforms(model, vars=["f_coef"])
    posterior = sample(model, 1500, target_accept=0.9).posterior
    for name in ("ls", "scale", "intercept", "slope", "log_rate"):
        assert_same_mean(posterior[name], plain_counts[name])
        assert_same_mean(posterior[name] ** 2, plain_counts[name] ** 2)


def two_functions():
    other = np.random.default_rng(0).uniform(0, 3, 40)
    small = bnp.solvers.Basis(size=12)
    with pm.Model() as model:
        f = bnp.SeriesGP("f", X, alpha=2, scale=pm.LogNormal.dist(1, 0.3), solver=small)
        g = bnp.SeriesGP("g", other, alpha=2, scale=2, solver=small)
        pm.Normal("y", f + g, 0.5, observed=Y + other)
    return model


def test_two_functions_share_a_triangular_transport():
    model = two_functions()
    transform, start = on_flat_values(
        model, [v.ravel() for v in model.replace_rvs_by_values(model.free_RVs)]
    )
    claimed, _ = on_flat_values(model, model.logp() - model.logp(jacobian=False))
    jacobian = central_differences(lambda at: np.concatenate(transform(at)), start + 0.3)
    assert claimed(start + 0.3) == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)
    assert sample(model, 300).sample_stats["n_steps"].mean() < 10


def test_a_likelihood_that_couples_the_rows_is_transported():
    blur = sqexp(X, X, 0.8) / 8
    with pm.Model() as model:
        pm.Normal("y", blur @ bnp.RescaledSqExp("f", X, ls=1, scale=1), 0.01, observed=blur @ Y)
    prior = sqexp(X, X, 1)
    expected = prior @ blur.T @ np.linalg.solve(blur @ prior @ blur.T + 1e-4 * np.eye(40), blur @ Y)
    np.testing.assert_allclose(
        bnp.predict(at_centre(model), "f").values.ravel(), expected, atol=5e-3
    )


@pytest.mark.parametrize("through_latent", [False, True])
def test_chains_start_at_the_cycle_not_the_smooth_mode(through_latent):
    x = np.linspace(0, 1, 400)
    y = 3 * x + np.sin(2 * np.pi * 25 * x) + 0.2 * np.random.default_rng(0).normal(size=400)
    with pm.Model() as model:
        if through_latent:
            pm.Normal("y", bnp.RescaledSqExp("f", x), pm.HalfNormal("sigma", 2), observed=y)
        else:
            bnp.Regression("f", bnp.SqExp(), x, observed=y)
    assert 40 < at_centre(model).posterior["f_bandwidth"].item() < 80


@pytest.mark.long
def test_regression_grows_its_basis_to_reach_a_fast_cycle():
    x = np.linspace(0, 1, 4000)
    signal = np.sin(2 * np.pi * 200 * x)
    with pm.Model() as model:
        bnp.Regression(
            "y", bnp.SqExp(), x, observed=signal + 0.3 * np.random.default_rng(0).normal(size=4000)
        )
    assert np.std(bnp.predict(at_centre(model), "y").values - signal) < 0.15


def test_pilot_stops_when_the_basis_is_too_small():
    with pm.Model() as model:
        f = bnp.RescaledSqExp("f", X, solver=bnp.solvers.Basis(max_bandwidth=1))
        pm.Normal("y", f, 0.1, observed=Y)
    with pytest.raises(ValueError, match=r"Basis\(max_bandwidth="):
        sample(model)
    with pytest.raises(ValueError, match=r"Basis\(max_bandwidth="):
        model.logp()  # and not a density without its transforms


@pytest.mark.slow
def test_a_learnt_mean_for_each_row():
    y = Y + 2 * COVARIATE
    with pm.Model() as model:
        mean = pm.Normal("slope", 0, 3) * COVARIATE
        bnp.Regression("y", bnp.SqExp(ls=1.2, scale=1), X, observed=y, sigma=0.2, mean=mean)
    idata = sample(model)
    solved = np.linalg.solve(sqexp(X, X, 1.2) + 0.04 * np.eye(40), COVARIATE)
    precision = 1 / 9 + solved @ COVARIATE
    assert_mean(idata.posterior["slope"], solved @ y / precision)
    assert_mean((idata.posterior["slope"] - solved @ y / precision) ** 2, 1 / precision)
    assert idata.sample_stats["n_steps"].mean() < 20


def test_many_rows_reveal_a_cycle_too_faint_for_a_sample_of_them():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=200_000)
    signal = 0.1 * np.sin(2 * np.pi * 60 * x)
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), x, observed=signal + rng.normal(size=len(x)))
    assert np.std(bnp.predict(at_centre(model), "y", x[:500]).values - signal[:500]) < 0.04
