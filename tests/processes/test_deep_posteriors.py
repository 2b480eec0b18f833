"""Deep posteriors under `pm.sample`, against importance sampling from the prior."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from support import assert_mean, at_centre, sample

import pymc_bnp as bnp
from pymc_bnp.posterior.draws import Draws

pytestmark = pytest.mark.long

X = np.array([0, 0.3, 0.45, 0.55, 1])
Y, COUNTS = np.array([-1.1, -0.9, -1, 1, 1.1]), np.array([0, 0, 1, 4, 3])
DRAWS = 200_000


def gram(values, bandwidth):
    return np.exp(-np.square(bandwidth[:, None, None] * (values[..., None] - values[..., None, :])))


def gaussian(covariance, rng):
    root = np.linalg.cholesky(covariance + 1e-8 * np.eye(len(X)))
    return (root @ rng.normal(size=(DRAWS, len(X), 1)))[..., 0]


def prior_paths(inner, direct, coupling, rng):
    """Two layers at `X`, in plain NumPy."""
    hidden = gaussian(gram(X, inner), rng).clip(-1, 1)
    return gaussian(gram(X, direct) * gram(hidden, coupling), rng)


def assert_weighted(found, values, log_weights):
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    mean = weights @ values
    assert_mean(found, mean, np.sqrt(weights**2 @ (values - mean) ** 2))


def summaries(idata, name, *others):
    f = bnp.predict(idata, name, X).to_numpy()
    return np.dstack([f, f**2, *(np.asarray(one, dtype=float) for one in others)])


def test_tempered_regression():
    rng = np.random.default_rng(0)
    inner, direct = np.abs(rng.standard_cauchy((2, DRAWS)) * rng.normal(size=(2, DRAWS)))
    f = prior_paths(inner, direct, coupling := rng.gamma(2, 0.5, DRAWS), rng)
    with pm.Model() as model:
        bnp.Regression("y", bnp.Deep(scale=1), X, observed=Y, mean=0, sigma=0.3, rho=0.5)
    idata = sample(model, 3000, target_accept=0.9)
    assert "retries" in idata.sample_stats
    bandwidths = idata.posterior["y_bandwidth"].squeeze("y_input")
    found = summaries(idata, "y", bandwidths > 1, idata.posterior["y_coupling"])
    values = np.c_[f, f**2, inner > 1, direct > 1, coupling]
    assert_weighted(found, values, 0.5 * stats.norm.logpdf(Y, f, 0.3).sum(1))


def test_empirical_bayes_maximises_the_marginal_likelihood():
    """The prior on sigma lies well above the maximum, so a posterior mean would fail."""
    rng, sigmas = np.random.default_rng(0), np.geomspace(0.1, 2, 40)
    x, y = np.repeat(X, 2), np.repeat(Y, 2) + np.tile([0.2, -0.2], 5)
    f = prior_paths(*np.full((3, DRAWS), 2.0), rng)
    squares = np.square(np.repeat(f, 2, axis=1) - y).sum(1)

    def log_likelihoods(sigma):
        return -squares / (2 * sigma**2) - len(y) * np.log(sigma)

    with pm.Model() as model:
        process, sigma = bnp.Deep(bandwidth=2, coupling=2, scale=1), pm.LogNormal.dist(0, 0.5)
        bnp.Regression("y", process, x, observed=y, mean=0, sigma=sigma)
    idata = bnp.empirical_bayes(model, 500, random_seed=0)
    [estimate] = np.unique(idata.posterior["y_sigma"])
    profile = np.array([logsumexp(log_likelihoods(one)) for one in sigmas])
    posterior = softmax(profile + stats.norm.logpdf(np.log(sigmas), 0, 0.5))
    best, centre = np.log(sigmas[profile.argmax()]), posterior @ np.log(sigmas)
    assert abs(np.log(estimate) - best) < abs(centre - best) / 2
    assert_weighted(summaries(idata, "y"), np.c_[f, f**2], log_likelihoods(estimate))


def test_empirical_bayes_serves_a_latent_and_a_single_layer():
    with pm.Model() as model:
        latent = bnp.Latent("f", bnp.Deep(), X)
        pm.Poisson("y", pm.math.exp(pm.Normal("level") + latent), observed=COUNTS)
    spreads = bnp.empirical_bayes(model, 20, random_seed=0).posterior.std(("chain", "draw"))
    assert max(spreads[f"f_{name}"].max() for name in ("bandwidth", "coupling", "scale")) < 1e-9
    assert min(spreads[name].min() for name in ("f_hidden", "level", "f_coef")) > 1e-3

    found = []
    for process in (bnp.Deep(1), bnp.SqExp(select="horseshoe")):
        with pm.Model():
            bnp.Regression("y", process, X, observed=Y, sigma=0.3)
            found.append(bnp.empirical_bayes(draws=2).posterior["y_bandwidth"].mean().item())
    assert found[0] == pytest.approx(found[1], rel=0.02)


def test_chains_start_in_different_modes():
    """A hidden unit follows a jump either up or down, and chains never cross between the two."""
    x = np.linspace(0, 1, 40)
    y = np.sign(x - 0.5) + 0.1 * np.random.default_rng(0).normal(size=40)
    with pm.Model() as model:
        bnp.Regression("y", bnp.Deep(knots=8), x, observed=y)
    idata = sample(model, 1, tune=5, chains=8)
    ends = [one.terms[-1].warp(x[[19, 20], None])[0] for one in Draws(idata, "y").processes]
    assert set(np.sign(np.diff(ends)).ravel()) == {-1, 1}


def test_walkers_show_in_the_network_plot_and_the_diagnosis():
    with pm.Model() as model:
        bnp.Regression("y", bnp.Deep(), X, observed=Y)
    idata = sample(model, 20, tune=20).isel(draw=slice(0, None, 2))
    assert len(np.unique(idata.sample_stats["walker"])) > 1
    bnp.plot_connections(idata, "y", chain=1)
    assert any("Raise tune=" in one for one in bnp.diagnose(idata, show=False))


def test_sampler_heeds_units_processes_initvals_and_requests_for_nuts():
    with pm.Model() as model:
        level = pm.Normal("level", 0, 1e4)
        bnp.Regression("y", bnp.Deep(), X, observed=1e4 * Y, mean=level)
    options = {"tune": 20, "discard_tuned_samples": False}
    serial, parallel = (sample(model, 5, cores=cores, **options) for cores in (1, 2))
    np.testing.assert_allclose(
        *(one.posterior["y_hidden"] for one in (serial, parallel)), atol=1e-3
    )
    assert serial.posterior["level"].std() > 100

    given = sample(model, 1, initvals={"y_hidden": np.full((1, 5), 50.0)}, **options)
    assert given.warmup_posterior["y_hidden"].isel(draw=0).mean() > 10
    assert "tree_depth" in sample(model, 5, tune=5, nuts_sampler="pymc").sample_stats
    assert "depth" in sample(model, 5, tune=5, nuts={"max_treedepth": 3}).sample_stats


def test_latent_with_counts():
    rng = np.random.default_rng(0)
    f = prior_paths(*np.full((3, DRAWS), 2.0), rng)
    with pm.Model() as model:
        latent = bnp.Latent("f", bnp.Deep(bandwidth=2, coupling=2, scale=1), X)
        pm.Poisson("y", pm.math.exp(latent), observed=COUNTS)
    found = summaries(sample(model, 2000, target_accept=0.9), "f")
    assert_weighted(found, np.c_[f, f**2], stats.poisson.logpmf(COUNTS, np.exp(f)).sum(1))


def test_pattern_probabilities():
    rng = np.random.default_rng(0)
    pattern = rng.random((3, DRAWS)) < 1 / 4
    f = prior_paths(*(pattern * [[3], [3], [2]]), rng)
    with pm.Model() as model:
        process = bnp.Deep(bandwidth=3, coupling=2, scale=1, select="pattern")
        bnp.Regression("y", process, X, observed=Y, mean=0, sigma=0.4)
    idata = sample(model, 2000, tune=300)
    posterior = idata.posterior
    found = summaries(idata, "y", posterior["y_pattern"], posterior["y_depth"])
    values = np.c_[f, f**2, pattern.T, 1 + (pattern[0] & pattern[2])]
    assert_weighted(found, values, stats.norm.logpdf(Y, f, 0.4).sum(1))


def test_a_composition_is_learnt_and_its_idle_inputs_freeze():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 5))
    f = np.tanh(8 * (np.sin(np.pi * x[:, 0] * x[:, 1]) - 0.5))
    y, errors = f[:100] + 0.05 * rng.normal(size=100), []
    for process in (bnp.SqExp(select="horseshoe"), bnp.Deep()):
        with pm.Model() as model:
            bnp.Regression("y", process, x[:100], observed=y)
        idata = sample(model, 100, tune=100, nuts={"max_treedepth": 5})
        errors.append(np.std(bnp.predict(idata, "y", x[100:]).mean(("chain", "draw")) - f[100:]))
    assert errors[1] < errors[0]
    np.testing.assert_allclose(bnp.inclusion(idata, "y", 1.5), [1, 1, 0, 0, 0], atol=0.3)
    # Chains this short can hold an idle input just above five standard errors.
    by_effect = bnp.inclusion(idata, "y")
    assert by_effect[:2].min() > 0.95 and by_effect[2:].mean() < 0.5


def test_pilot_of_a_pattern_drops_most_connections_on_ample_data():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 6))
    y = np.tanh(8 * (np.sin(np.pi * x[:, 0] * x[:, 1]) - 0.5)) + 0.1 * rng.normal(size=300)
    with pm.Model() as model:
        bnp.Regression("y", bnp.Deep(2, 2, select="pattern", knots=16), x, observed=y)
    start = at_centre(model)
    assert 0.07 < start.posterior["y_sigma"].item() < 0.13
    assert bnp.inclusion(start, "y")[:2].all()
    assert start.posterior["y_pattern"].sum() <= 13  # of 20
