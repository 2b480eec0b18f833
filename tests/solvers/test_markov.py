"""The Markov solver against dense algebra and the exact solver."""

import large_support
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from large_support import marginal
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import applys_between
from scipy import stats
from support import (
    PYTHON,
    assert_mean,
    at_centre,
    central_differences,
    condition,
    converged,
    draws_at,
    logp_and_gradient,
    on_flat_values,
    transported_draws,
)

import pymc_bnp as bnp

_rng = np.random.default_rng(3)
# Unsorted, with ties and a run of near ties.
X = _rng.permutation(np.r_[0, 10, _rng.uniform(0, 10, 30).round(1), 5, 5, 5 + 1e-9, 5 + 2e-9])
Y = np.sin(X) + 0.2 * _rng.normal(size=len(X))
PROCESSES = {
    "brownian": lambda scale, ls: bnp.Brownian(0, False, scale),
    "integrated": lambda scale, ls: bnp.Brownian(2, ls, scale),
    "matern-1/2": lambda scale, ls: bnp.Matern(0.5, ls=ls, scale=scale),
    "matern-3/2": lambda scale, ls: bnp.Matern(1.5, ls=ls, scale=scale),
    "matern-5/2": lambda scale, ls: bnp.Matern(2.5, ls=ls, scale=scale),
    "sum": lambda scale, ls: bnp.Brownian(scale=scale) + bnp.Matern(1.5, ls=ls, scale=0.5),
}


def kernel_of(process):
    return large_support.kernel_of(process, X)


def regression(process, solver="markov", x=X, y=Y, **options):
    return large_support.regression(process, solver, x, y, **options)


@pytest.mark.parametrize("kind", PROCESSES)
def test_likelihood_and_gradient_equal_the_exact_solvers(kind):
    found = []
    for solver in ("markov", "exact"):
        with pm.Model() as model:
            scale, ls, sigma = (pm.LogNormal(name) for name in ("scale", "ls", "sigma"))
            process = PROCESSES[kind](scale, ls)
            bnp.Regression("y", process, X, observed=Y, sigma=sigma, rho=0.6, solver=solver)
        found.append(marginal(model, [0.3, 0.2, -1]))
    np.testing.assert_allclose(*found, rtol=1e-8, atol=1e-8 * abs(found[1][0]))


@given(
    st.sampled_from(list(PROCESSES)),
    st.floats(0.05, 50),
    st.lists(st.floats(0, 10).map(lambda x: round(x, 9)), min_size=1, max_size=12),
)
def test_likelihood_is_the_dense_one_on_any_inputs(kind, ls, inputs):
    x, process = np.r_[10, inputs, 0], PROCESSES[kind](1.5, ls)
    sigma, y = np.linspace(0.1, 0.5, len(x)), np.cos(np.arange(len(x)))
    expected = stats.multivariate_normal(x / 9, process.covariance(x) + np.diag(sigma**2)).logpdf(y)
    found = marginal(regression(process, x=x, y=y, sigma=sigma, mean=x / 9))
    assert found[0] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("kind", ["integrated", "matern-5/2", "sum"])
def test_latent_density_equals_the_exact_solvers(kind):
    """Both fit one quadratic, so at its mode their Laplace approximations agree."""
    found = []
    for solver in ("markov", "exact"):
        with pm.Model() as model:
            process = PROCESSES[kind](pm.LogNormal("scale"), pm.LogNormal("ls"))
            pm.Normal("y", bnp.Latent("f", process, X, solver=solver), 0.5, observed=Y)
        found.append(marginal(model, [0.3, 0.2]))
    np.testing.assert_allclose(*found, rtol=1e-8, atol=1e-8 * abs(found[1][0]))


@pytest.mark.parametrize("kind", ["matern-5/2", "sum"])
def test_latent_gradient_at_near_ties(kind):
    with pm.Model() as model:
        f = bnp.Latent("f", PROCESSES[kind](pm.LogNormal("scale"), pm.LogNormal("ls")), X)
        pm.StudentT("y", nu=4, mu=f + pm.Normal("shift"), sigma=pm.LogNormal("sigma"), observed=Y)
    evaluate, start = logp_and_gradient(model)
    point = start + 0.5 * np.random.default_rng(0).normal(size=len(start))
    numerical = central_differences(lambda at: evaluate(at)[0], point, 1e-4)
    np.testing.assert_allclose(evaluate(point)[1], numerical, rtol=1e-4, atol=1e-4)


def with_random_mean(process):
    """A random vector as the mean keeps the coefficients."""
    with pm.Model() as model:
        mean = pm.Normal("slope", 0, 1e-9) * X
        bnp.Regression("y", process, X, observed=Y, sigma=0.2, mean=mean, rho=0.5)
    return model


def fixed_draws(process, is_integrated, draws=500):
    if is_integrated:
        return transported_draws(regression(process, sigma=0.2, mean=0, rho=0.5), draws)
    model = with_random_mean(process)
    size = len(on_flat_values(model, [])[1])
    return draws_at(
        model, np.random.default_rng(0).normal(size=(draws, size)) * (np.arange(size) > 0)
    )


@pytest.mark.parametrize(
    ("kind", "is_integrated"),
    [("brownian", True), ("integrated", True), ("matern-5/2", True), ("sum", False)],
)
def test_predictions_are_the_conjugate_posterior(kind, is_integrated):
    process = PROCESSES[kind](3.0, 1.5)
    idata, kernel = fixed_draws(process, is_integrated), kernel_of(process)
    assert (idata.posterior["y_coef"].shape[-1] == 1) == is_integrated
    new = np.array([12, 5, -4, -0.5, 2.345, 2.345 + 1e-9, 30])
    mean, covariance = condition(kernel, X, Y, 0.08, new)
    found = bnp.predict(idata, "y", new, mean=0).values - mean
    assert_mean(found, 0)
    assert_mean(found**2, covariance.diagonal())
    assert_mean(found[..., 1:] * found[..., :-1], covariance.diagonal(1))
    if kind in ("integrated", "matern-5/2"):
        gain = np.linalg.solve(kernel(X, X) + 0.08 * np.eye(len(X)), kernel(X, new, None, (1,))).T
        slopes = bnp.predict(idata, "y", new, derivative=1, mean=0).values - gain @ Y
        variances = kernel(new, new, (1,), (1,)) - gain @ kernel(X, new, None, (1,))
        assert_mean(slopes, 0)
        assert_mean(slopes**2, variances.diagonal())


def test_terms_add_up_and_have_their_own_posterior():
    process = PROCESSES["sum"](3.0, 1.5)
    idata, new = fixed_draws(process, True, 300), np.array([-1, 5, 7.77])
    parts = [bnp.predict(idata, "y", new, term=term) for term in ("brownian", "matern")]
    np.testing.assert_allclose(sum(parts), bnp.predict(idata, "y", new), atol=1e-4)
    solved = np.linalg.solve(kernel_of(process)(X, X) + 0.08 * np.eye(len(X)), Y)
    assert_mean(parts[1], kernel_of(process.terms[1])(new, X) @ solved)


def test_a_vast_prior_variance_leaves_the_posterior_right():
    """Twice integrated, a path with ten cycles needs a scale of 30,000."""
    x = np.linspace(0, 1, 2000)
    y = np.sin(60 * x) + 0.05 * np.random.default_rng(0).normal(size=2000)
    model = regression(bnp.Brownian(2, scale=3e4), x=x, y=y, sigma=0.05, mean=0)
    idata = transported_draws(model, 300)
    # Far from the ends the posterior is stationary, with a known spectrum.
    omega = np.linspace(-3000, 3000, 60_001)
    variance = np.sum(0.1 / (omega**6 / 9e8 + 1999 / 0.05**2)) / (2 * np.pi)
    found = bnp.predict(idata, "y", [x[700], 0.5, 0.6123]).values
    assert_mean((found - found.mean(axis=1)) ** 2, variance)


def test_log_likelihood_terms_leave_one_out():
    process = bnp.Matern(1.5, ls=1.5, scale=1)
    model = regression(process, sigma=0.2, mean=0, rho=0.5)
    idata = transported_draws(model, 100)
    pm.compute_log_likelihood(
        idata, var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    )
    expected = []
    for i in range(len(X)):
        mean, variance = condition(
            kernel_of(process), np.delete(X, i), np.delete(Y, i), 0.08, X[[i]]
        )
        expected.append(stats.norm(mean[0], np.sqrt(variance[0, 0] + 0.04)).logpdf(Y[i]))
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 7], expected, atol=1e-8)


@pytest.mark.long
def test_tempered_loo_matches_quadrature():
    x, y, sigmas = X[:12], Y[:12], np.geomspace(0.02, 5, 150)
    kernel = kernel_of(process := bnp.Matern(1.5, ls=1.5, scale=1))
    with pm.Model() as model:
        sigma = pm.LogNormal("sigma", -1, 0.5)
        bnp.Regression("y", process, x, observed=y, sigma=sigma, mean=0, rho=0.3)

    def weights(x, y):
        laws = [
            stats.multivariate_normal(0 * y, kernel(x, x) + s**2 / 0.3 * np.eye(len(y)))
            for s in sigmas
        ]
        logs = [law.logpdf(y) for law in laws] + 0.7 * len(y) * np.log(sigmas)
        found = np.exp(logs) * stats.norm(-1, 0.5).pdf(np.log(sigmas))
        return found / found.sum()

    expected = []
    for i in range(12):
        rest = np.delete(x, i), np.delete(y, i)
        means, variances = np.transpose(
            [[*map(np.squeeze, condition(kernel, *rest, s**2 / 0.3, x[[i]]))] for s in sigmas]
        )
        expected.append(
            np.log(weights(*rest) @ stats.norm(means, np.sqrt(variances + sigmas**2)).pdf(y[i]))
        )
    rng = np.random.default_rng(0)
    chosen = np.searchsorted(weights(x, y).cumsum(), (rng.permutation(1000) + 0.5) / 1000)
    idata = draws_at(model, np.c_[np.log(sigmas[chosen]), rng.normal(size=1000)])
    pm.compute_log_likelihood(
        idata, var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    )
    np.testing.assert_allclose(bnp.loo(idata).elpd_i, expected, atol=2e-3)


def test_the_samplers_graph_is_one_filter():
    logp = rewrite_pregrad(clone_replace(regression(bnp.Matern(1.5), rho=0.5).logp()))
    ops = [str(node.op) for node in applys_between([], [logp])]
    assert ops.count("Filter") == 1
    assert "LeaveOneOut" not in ops


def test_draws_keep_to_the_data_that_they_were_fitted_to(tmp_path):
    process = bnp.Matern(1.5, ls=1.5, scale=1)
    with pm.Model() as model:
        x, y = pm.Data("x", X), pm.Data("measured", Y)
        bnp.Regression("y", process, x, observed=y, sigma=0.2, mean=0)
    first = transported_draws(model, 200)
    pm.set_data({"x": X[:20] + 1, "measured": -Y[:20]}, model)
    second = transported_draws(model, 200)
    second.to_netcdf(tmp_path / "draws.nc")
    new, held_out = np.array([2.0, 6.5]), np.array([0.3, -0.2])
    pm.set_data({"x": new, "measured": held_out}, model)
    options = {"model": model, "progressbar": False, "compile_kwargs": PYTHON}
    for idata, data in (
        (first, (X, Y)),
        (xr.load_datatree(tmp_path / "draws.nc"), (X[:20] + 1, -Y[:20])),
    ):
        mean, _ = condition(kernel_of(process), *data, 0.04, new)
        assert_mean(bnp.predict(idata, "y", new), mean)
        found = pm.sample_posterior_predictive(idata, predictions=True, random_seed=0, **options)
        assert_mean(found.predictions["y"], mean)
    scores = pm.compute_log_likelihood(first, extend_inferencedata=False, **options)["y"]
    assert np.isfinite(scores).all() and scores.shape[-1] == 2

    first["observed_data"]["y"][0] += 1
    with pytest.raises(ValueError, match="fitted to another"):
        bnp.predict(first, "y", new)


def test_dates_units_and_missing_rows_change_nothing():
    dates = pd.Timestamp("2020") + pd.to_timedelta(X.round(1), unit="D")
    messy = pd.Series(np.r_[1000 * Y[:-1], np.nan]).astype("Float64")
    with pytest.warns(UserWarning, match="missing in 1"):
        process = bnp.Matern(1.5, ls=pd.Timedelta(days=2), scale=1000)
        found = marginal(regression(process, x=dates, y=messy, sigma=200))
    clean = regression(
        bnp.Matern(1.5, ls=2, scale=1), x=1.7e3 + X.round(1)[:-1], y=Y[:-1], sigma=0.2
    )
    assert found[0] == pytest.approx(marginal(clean)[0] - (len(X) - 1) * np.log(1000), abs=1e-7)


def test_empirical_bayes_maximises_the_marginal_likelihood():
    idata = bnp.empirical_bayes(regression(bnp.Brownian(1), mean=0), 20, random_seed=0)
    best = np.log([idata.posterior[name][0, 0] for name in ("y_scale", "y_sigma")])

    def log_density(logs):
        covariance = bnp.Brownian(1, scale=np.exp(logs[0])).covariance(X)
        return stats.multivariate_normal(
            0 * Y, covariance + np.exp(2 * logs[1]) * np.eye(len(X))
        ).logpdf(Y)

    np.testing.assert_allclose(central_differences(log_density, best), 0, atol=0.01)
    assert np.abs(bnp.predict(idata, "y").mean(("chain", "draw")) - np.sin(X)).max() < 0.5


def test_what_it_cannot_do_is_refused():
    with pm.Model() as model:
        y = bnp.Regression("y", bnp.Brownian(scale=1), pm.Data("x", X), observed=Y, sigma=1)
    pm.set_data({"x": X - 1}, model)
    with pytest.raises(ValueError, match="before the start"):
        at_centre(model)
    pm.set_data({"x": X}, model)
    with model, pytest.raises(ValueError, match="passing rho="):
        bnp.temper(y, 0.5)
    with pm.Model(), pytest.raises(ValueError, match="only at the x"):
        bnp.evaluate(bnp.Latent("f", bnp.Brownian(), X), [0.123])
    two = bnp.Brownian(active_dims=0) + bnp.Brownian(active_dims=1)
    with pytest.raises(ValueError, match="same input"):
        regression(two, x=np.c_[X, Y])


@pytest.mark.long
def test_many_rows_cost_no_coefficients():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=6000)
    truth = np.abs(np.sin(12 * x))
    model = regression(bnp.Matern(1.5), "auto", x, truth + 0.1 * rng.normal(size=6000))
    idata = converged(model, 500)
    assert idata.posterior.nbytes < 200 * idata.posterior["y_sigma"].size
    assert idata.sample_stats["n_steps"].mean() < 8
    assert abs(idata.posterior["y_sigma"].mean() - 0.1) < 4.5 * 0.1 / np.sqrt(2 * 6000)
    fitted = bnp.predict(idata.isel(draw=slice(50)), "y").mean(("chain", "draw"))
    assert np.sqrt(np.mean((fitted.values - truth) ** 2)) < 0.02
