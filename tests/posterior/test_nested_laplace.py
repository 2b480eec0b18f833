"""`bnp.laplace` against quadrature, dense importance sampling and NUTS."""

import warnings
from functools import cache

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pieces import PIECES
from scipy import special, stats
from support import PYTHON, X, Y, assert_mean, assert_same_mean, sample

import pymc_bnp as bnp
from pymc_bnp.inference import nested

SITES = np.linspace(0, 10, 12)
COUNTS = np.array([0, 1, 4, 3, 0, 0, 0, 1, 6, 3, 1, 0])
MEASURED = np.sin(SITES) + 0.4 * np.random.default_rng(0).normal(size=12)
LOG_SCALES = np.linspace(-4, 3, 36)
long = pytest.mark.long


def laplace(model, draws=1000):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Laplace approximation")
        return bnp.laplace(model, draws, random_seed=0)


def matern(scale):
    u = np.sqrt(3) * np.abs(np.subtract.outer(SITES, SITES)) / 2
    return scale**2 * (1 + u) * np.exp(-u)


def process():
    return bnp.Matern(1.5, ls=2.0, scale=pm.LogNormal.dist(0, 0.7))


def moments(*arrays):
    """Join draws of several quantities, and their squares."""
    joined = np.concatenate([np.atleast_3d(one) for one in arrays], axis=-1)
    return np.concatenate([joined, joined**2], axis=-1)


@pytest.mark.parametrize(
    ("solver", "rho"),
    [
        ("basis", 0.5),
        ("markov", 1),
        *(pytest.param(s, 0.5, marks=long) for s in ("exact", "vecchia")),
    ],
)
def test_regression_matches_quadrature(solver, rho):
    with pm.Model() as model:
        options = {"sigma": pm.LogNormal.dist(-1, 0.5), "mean": 0, "solver": solver, "rho": rho}
        bnp.Regression("y", process(), SITES, observed=MEASURED, **options)
    idata = laplace(model)

    logs, found = [], []
    for a in LOG_SCALES:
        for b in np.linspace(-3.5, 1.5, 36):
            prior = matern(np.exp(a))
            total = prior + np.exp(2 * b) / rho * np.eye(12)
            gain = np.linalg.solve(total, prior).T
            logs.append(stats.multivariate_normal(cov=total).logpdf(MEASURED) + 12 * (1 - rho) * b)
            logs[-1] -= (a / 0.7) ** 2 / 2 + ((b + 1) / 0.5) ** 2 / 2
            means = np.r_[a, b, gain @ MEASURED]
            found.append(np.r_[means, means**2 + np.r_[0, 0, np.diag(prior - gain @ prior)]])
    drawn = [np.log(idata.posterior[name]) for name in ("y_scale", "y_sigma")]
    assert_mean(moments(*drawn, bnp.predict(idata, "y", SITES)), special.softmax(logs) @ found)


@cache
def counts_oracle(rho):
    """Return moments of the log scale, the rates and their logs, and their standard errors."""
    rng, logs, found = np.random.default_rng(0), [], []
    for a in LOG_SCALES:
        prior, eta = matern(np.exp(a)) + 4, np.zeros(12)
        for _ in range(30):
            covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag(rho * np.exp(eta)))
            eta = covariance @ (rho * (np.exp(eta) * (eta - 1) + COUNTS))
        proposal = stats.multivariate_t(eta, (covariance + covariance.T) / 2, 8)
        draws = proposal.rvs(5_000, rng)
        own = stats.multivariate_normal(cov=prior).logpdf(draws) - proposal.logpdf(draws)
        logs.append(own + rho * (draws @ COUNTS - np.exp(draws).sum(1)) - (a / 0.7) ** 2 / 2)
        found.append(moments(np.full((1, 5_000), a), np.exp(draws[None]), draws[None])[0])
    weights, found = special.softmax(np.concatenate(logs)), np.concatenate(found)
    return weights @ found, np.sqrt(weights**2 @ (found - weights @ found) ** 2)


@cache
def counts(solver, rho):
    with pm.Model() as model:
        f = bnp.Latent("f", process(), SITES, solver=solver, dims="site")
        rate = pm.Deterministic("rate", pm.math.exp(pm.Normal("intercept", 0, 2) + f), dims="site")
        bnp.temper(pm.Poisson("y", rate, observed=COUNTS), rho)
    return model


@cache
def fitted_counts(solver, rho):
    return laplace(counts(solver, rho))


def assert_matches_counts_oracle(idata, rho):
    log_rates = bnp.predict(idata, "f", SITES) + idata.posterior["intercept"]
    np.testing.assert_allclose(np.log(idata.posterior["rate"]), log_rates, atol=1e-4)
    expected, errors = (one.reshape(2, -1) for one in counts_oracle(rho))
    drawn = moments(np.log(idata.posterior["f_scale"]), idata.posterior["rate"])
    assert_mean(drawn, expected[:, :13].ravel(), errors[:, :13].ravel())
    # At a zero the log rate has a long tail, which weights understate by more than their MCSE.
    means, over = expected[0, 13:], ("chain", "draw")
    spreads = np.sqrt(expected[1, 13:] - means**2)
    for gaps in (log_rates.mean(over) - means, log_rates.std(over) - spreads):
        assert np.sqrt(np.mean((gaps / spreads) ** 2)) < 0.1


@pytest.mark.parametrize(
    ("solver", "rho"),
    [
        ("basis", 1),
        ("exact", 0.6),
        *(pytest.param(s, 1, marks=long) for s in ("markov", "vecchia")),
    ],
)
def test_counts_match_dense_importance_sampling(solver, rho):
    idata = fitted_counts(solver, rho)
    assert idata.sample_stats.attrs["corrected"] and idata.sample_stats.attrs["pareto_k"] < 0.7
    assert_matches_counts_oracle(idata, rho)


@pytest.mark.slow
def test_a_markov_chain_serves_where_no_proposal_does(monkeypatch):
    monkeypatch.setattr(nested, "_MOST_PROPOSED", 0)
    assert_matches_counts_oracle(laplace(counts("basis", 1), 500), 1)


@long
@pytest.mark.parametrize("count", [6, 60])
def test_own_slopes_match_the_closed_form(count):
    """They are all but collinear, and the more of them are too many to propose."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(12, count)) + 100
    with pm.Model() as model:
        slopes = pm.Normal("slopes", shape=count)
        options = {"sigma": 0.4, "mean": design @ slopes, "solver": "exact"}
        bnp.Regression("y", bnp.Matern(1.5, ls=2.0, scale=1.0), SITES, observed=MEASURED, **options)
    gain = np.linalg.solve(design @ design.T + matern(1) + 0.16 * np.eye(12), design).T
    means, variances = gain @ MEASURED, 1 - np.diag(gain @ design)
    assert_mean(moments(laplace(model).posterior["slopes"]), np.r_[means, means**2 + variances])


def test_the_tree_serves_the_usual_calls():
    model, idata = counts("basis", 1), fitted_counts("basis", 1).copy()
    assert bnp.diagnose(idata, show=False) == []
    assert az.summary(idata, var_names=["f_scale"])["ess_bulk"].item() > 400
    assert len(bnp.summary(idata, "f"))
    thinned = idata.isel(draw=slice(0, None, 10))
    assert bnp.plot_function(thinned, "f").viz["figure"].item().axes
    options = {"progressbar": False, "compile_kwargs": PYTHON}
    new = pm.sample_posterior_predictive(thinned, model, random_seed=0, **options)
    assert_mean(new.posterior_predictive["y"].values - thinned.posterior["rate"].values, 0)
    pm.compute_log_likelihood(thinned, model=model, **options)
    terms = stats.poisson.logpmf(COUNTS, thinned.posterior["rate"])
    np.testing.assert_allclose(thinned.log_likelihood["y"], terms, atol=1e-3)
    with warnings.catch_warnings(action="ignore"):  # twelve rows are each influential
        assert np.isfinite(bnp.loo(thinned).elpd)


def test_a_seed_fixes_the_draws_and_an_unread_function_keeps_its_prior():
    with pm.Model() as model:
        bnp.Latent("f", bnp.Matern(1.5, ls=2.0, scale=3.0), SITES, solver="exact")
    first, second = (laplace(model, 300) for _ in range(2))
    xr.testing.assert_equal(first.posterior, second.posterior)
    assert_mean(moments(bnp.predict(first, "f", SITES)), np.repeat([0, 9], 12))


def separated():
    x = np.linspace(0, 1, 60)
    f = pm.Normal("intercept", 0, 5) + bnp.Latent("f", bnp.SqExp(), x)
    pm.Bernoulli("y", logit_p=f, observed=x > 0.5)


def few_outcomes_and_a_large_scale():
    rng = np.random.default_rng(0)
    x = rng.random(30)
    y = rng.random(30) < special.expit(6 * np.sin(8 * x))
    pm.Bernoulli("y", logit_p=bnp.Latent("f", bnp.SqExp(scale=10), x), observed=y)


@pytest.mark.parametrize("add", [separated, few_outcomes_and_a_large_scale])
def test_a_poor_approximation_warns_and_diagnose_repeats_it(add, tmp_path):
    with pm.Model(), pytest.warns(UserWarning, match="Pareto k.*pm.sample") as caught:
        add()
        bnp.laplace(draws=50, random_seed=0).to_netcdf(tmp_path / "draws.nc")
    saved = az.from_netcdf(tmp_path / "draws.nc")
    assert not saved.sample_stats.attrs["corrected"]
    assert caught[-1].filename == __file__
    assert str(caught[-1].message) in bnp.diagnose(saved, show=False)


def regression_on(process, x=X):
    return lambda: bnp.Regression("y", process, x, observed=Y)


def nested_functions():
    scale = pm.math.exp(bnp.Latent("g", bnp.SqExp(2.0, 1.0), X).mean())
    pm.Normal("y", bnp.Latent("f", bnp.SqExp(2.0, scale), X), observed=Y)


REFUSED = {
    "hidden layers": regression_on(bnp.Deep()),
    "select=": regression_on(bnp.SqExp(select="horseshoe"), np.c_[X, Y]),
    "heavy tails": regression_on(bnp.Series(tails=3)),
    "discrete": lambda: (pm.Poisson("k", 1), bnp.Latent("f", bnp.SqExp(), X)),
    "no pymc_bnp function": lambda: pm.Normal("a"),
    "depends on another function": nested_functions,
    "finite density": lambda: pm.Gamma("y", 2, bnp.Latent("f", bnp.SqExp(), X), observed=X + 1),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_name_the_sampler(reason):
    with pm.Model(), pytest.raises(ValueError, match=f"{reason}.*Use pm.sample"):
        REFUSED[reason]()
        bnp.laplace()


def test_draws_must_be_positive():
    with pytest.raises(ValueError, match="draws must be a positive integer"):
        bnp.laplace(counts("basis", 1), 0)


@long
@pytest.mark.parametrize("key", PIECES)
def test_every_piece_matches_nuts_or_warns(key):
    piece, model = PIECES[key], PIECES[key].build()
    if {"deep", "horseshoe", "joint"} & {*key.split("-")}:
        with pytest.raises(ValueError, match=r"cannot .* Use pm\.sample"):
            bnp.laplace(model)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        idata = bnp.laplace(model, random_seed=0)
    values = piece.function(idata)
    assert np.isfinite(values).all()
    if not any("Use pm.sample" in str(one.message) for one in caught):
        assert_same_mean(moments(values), moments(piece.function(sample(model))))
