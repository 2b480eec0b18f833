"""Fractional posteriors, their leave-one-out estimate, and the Rényi divergence."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from support import (
    PYTHON,
    X,
    Y,
    assert_mean,
    assert_same_mean,
    at_centre,
    central_differences,
    condition,
    draws_at,
    logp_and_gradient,
    on_flat_values,
    sample,
    sqexp,
    transported_draws,
)

import pymc_bnp as bnp

pytestmark = pytest.mark.filterwarnings("ignore:The effect of Potentials")


def test_temper_works_in_a_model_with_nothing_else_of_ours():
    with pm.Model() as model:
        bnp.temper(pm.Normal("y", pm.Normal("f"), 1, observed=1.0), 0.5)
    idata = sample(model, 2000)
    assert_mean(idata.posterior["f"], 1 / 3)
    assert_mean((idata.posterior["f"] - 1 / 3) ** 2, 2 / 3)
    new = pm.sample_posterior_predictive(
        idata, model, random_seed=0, progressbar=False, compile_kwargs=PYTHON
    )
    assert_mean((new.posterior_predictive["y"] - 1 / 3) ** 2, 5 / 3)


def test_temper_takes_a_derived_distribution_and_follows_observe():
    def shifted(mu, size):
        return mu + pm.Exponential.dist(1, size=size)

    with pm.Model() as model:
        bnp.temper(pm.CustomDist("y", pm.Normal("mu"), dist=shifted, observed=[2.0, 3.0]), 0.25)
    for version, total in [(model, 5), (pm.observe(model, {"y": np.array([4.0, 5.0])}), 9)]:
        found = version.compile_logp(**PYTHON)({"mu": 0.5})
        assert found == pytest.approx(stats.norm.logpdf(0.5) - 0.25 * (total - 1))


@pytest.mark.parametrize("rho", [0, -1, 1.5, np.nan, "half"])
def test_bad_rho_is_refused(rho):
    with pm.Model(), pytest.raises(ValueError, match=r"rho must be a number in \(0, 1\]"):
        bnp.Regression("y", bnp.SqExp(), X, observed=Y, rho=rho)


def test_rho_one_is_the_plain_model_and_misuse_is_refused():
    with pm.Model() as model:
        y = pm.Normal("y", mu := pm.Normal("mu"), observed=1.0)
        bnp.temper(y, 1)
        assert not model.potentials
        with pytest.raises(ValueError, match="must be an observed variable"):
            bnp.temper(mu, 0.5)
        bnp.temper(y, 0.5)
        with pytest.raises(ValueError, match="only once"):
            bnp.temper(y, 0.5)


def integrate_out(evaluate, first, size):
    """Integrate a density that is Gaussian in all its values but the first."""
    height, slope = evaluate(np.r_[first, np.zeros(size)])
    precision = -central_differences(
        lambda z: evaluate(np.r_[first, z])[1][1:], np.zeros(size), 0.1
    )
    peak = height + slope[1:] @ np.linalg.solve(precision, slope[1:]) / 2
    return peak - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2


@pytest.mark.parametrize("route", ["basis", "exact", "latent"])
def test_marginal_density_of_sigma_has_the_closed_form(route):
    """log N(y; 0, K + σ²I/ρ) + n(1 − ρ)/2 · log 2πσ² − n/2 · log ρ."""
    rho, process = 0.3, bnp.SqExp(ls=1.5, scale=1)
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        if route == "latent":
            bnp.temper(pm.Normal("y", bnp.Latent("f", process, X), sigma, observed=Y), rho)
        else:
            bnp.Regression("y", process, X, observed=Y, sigma=sigma, mean=0, rho=rho, solver=route)
    evaluate, start = logp_and_gradient(model)
    for value in (0.1, 0.2, 0.5):
        found = integrate_out(evaluate, np.log(value), len(start) - 1) - np.log(value)
        expected = stats.multivariate_normal(
            cov=sqexp(X, X, 1.5) + value**2 / rho * np.eye(40)
        ).logpdf(Y)
        expected += 20 * (1 - rho) * np.log(2 * np.pi * value**2) - 20 * np.log(rho)
        assert found == pytest.approx(expected, abs=2e-3)


def test_a_noise_prior_is_a_tempering():
    rho, process = 0.4, bnp.SqExp(ls=1.5, scale=1)

    def fit(variance, power):
        with pm.Model() as model:
            sigma = pm.math.sqrt(variance())
            bnp.Regression("y", process, X, observed=Y, sigma=sigma, mean=0, rho=power)
        idata = sample(model, 2000)
        return idata.posterior["v"], bnp.predict(idata, "y", X[::8])

    v, f = fit(lambda: pm.Gamma("v", (1 - rho) * 20 + 1, rho), 1)
    tempered_v, tempered_f = fit(lambda: pm.Exponential("v", 1), rho)
    assert_same_mean(rho * v, tempered_v)
    assert_same_mean(f, tempered_f)
    assert_same_mean((f - np.sin(X[::8])) ** 2, (tempered_f - np.sin(X[::8])) ** 2)


def with_log_likelihood(rho, x=X, y=Y, ls=1.5, sigma=0.2):
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(ls=ls, scale=1), x, observed=y, sigma=sigma, mean=0, rho=rho)
    idata = transported_draws(model, 4000)
    return pm.compute_log_likelihood(
        idata, var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_tempered_loo_matches_refits():
    rho, expected = 0.3, []
    for i in range(40):
        rest = np.arange(40) != i
        mean, variance = condition(partial(sqexp, ls=1.5), X[rest], Y[rest], 0.04 / rho, X[[i]])
        expected.append(stats.norm.logpdf(Y[i], mean.item(), np.sqrt(variance.item() + 0.04)))
    idata = with_log_likelihood(rho)
    found = bnp.loo(idata)
    # Each term averages 4,000 draws of a likelihood whose relative spread is under 0.6.
    np.testing.assert_allclose(found.elpd_i, expected, atol=4.5 * 0.6 / np.sqrt(4000))
    assert az.loo(idata).elpd < sum(expected) - 3
    assert (
        az.compare({"tempered": found, "plain": bnp.loo(with_log_likelihood(1))}).index[0]
        == "plain"
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_counts_each_point():
    found = bnp.loo(with_log_likelihood(1, [0, 1, 2], [1, 0, -1], ls=1, sigma=0.5))
    # With so few points the weights are heavy-tailed, so the error is well above 1/√draws.
    np.testing.assert_allclose(found.elpd_i, [-1.256204, -0.753918, -1.256204], atol=0.2)


def test_loo_asks_for_what_it_lacks():
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), X, observed=Y)
    idata = at_centre(model)
    with pytest.raises(ValueError, match="Pass model="):
        bnp.loo(idata)
    pm.compute_log_likelihood(
        idata, var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    )
    with pytest.raises(ValueError, match=r"var_name must be one of \['y'\]"):
        bnp.loo(idata, "z")


@pytest.mark.parametrize("rho", [0.2, 0.5, 1])
def test_renyi_divergence_of_two_normals(rho):
    first, second, grid = stats.norm(0, 2).pdf, stats.norm(1, 2).pdf, np.linspace(-15, 16, 500)
    expected = rho / (2 * 4)
    assert bnp.theory.renyi_divergence(first, second, rho, x=grid) == pytest.approx(expected)
    assert bnp.theory.renyi_divergence(grid, grid + 1, rho, sigma=2) == pytest.approx(expected)
    plane = np.stack(np.meshgrid(grid[::5], grid[::4]), axis=-1).reshape(-1, 2)
    found = bnp.theory.renyi_divergence(
        lambda a, b: first(a) * first(b), lambda a, b: second(a) * second(b), rho, x=plane
    )
    assert found == pytest.approx(2 * expected)


def test_renyi_divergence_of_draws():
    with pm.Model() as model:
        bnp.LogisticGP("y", observed=special.expit(Y), domain=(0, 1))
    idata = draws_at(model, [on_flat_values(model, [])[1]] * 2)
    density = bnp.predict(idata, "y", np.linspace(0, 1, 400))
    found = bnp.theory.renyi_divergence(density, np.ones_like, 0.5)
    assert found.dims == ("chain", "draw")
    np.testing.assert_allclose(
        found, -2 * np.log(np.trapezoid(density**0.5, dx=1 / 399)), rtol=1e-3
    )
    with pytest.raises(ValueError, match="integrate to 1"):
        bnp.theory.renyi_divergence(density[..., :50], np.ones_like, 0.5)
