"""Defaults and quantities that the theorems on adaptation need, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from support import PYTHON, X, Y, assert_same_mean, at_centre, sample

import pymc_bnp as bnp
from pymc_bnp import theory

STUDY = {"replicates": 10, "draws": 50, "progressbar": False, "random_seed": 0}


def basis_of(add):
    with pm.Model() as model:
        add()
    return model["f_coef"].owner.op.field.process.basis


def test_only_an_adaptive_series_on_a_given_domain_leaves_the_cosines():
    def latent(**options):
        return basis_of(lambda: bnp.SeriesGP("f", X, **options))

    assert latent(domain=(0, 10)) == "legendre"
    assert latent() == latent(domain=(0, 10), alpha=1) == "cosine"
    assert latent(domain=(0, 10), basis="cosine") == latent(domain=(0, 10), tails=3) == "cosine"
    assert basis_of(lambda: bnp.SequenceModel("f", bnp.Series(), observed=Y, n=10)) == "cosine"


@pytest.mark.long
def test_the_default_series_is_not_held_back_by_a_slope_at_the_ends():
    sizes = 10.0 ** np.arange(3, 9)
    assert theory.contraction_study(bnp.Series(), np.exp, sizes, **STUDY)["exponent"] > 0.44


@pytest.mark.long
def test_a_density_with_sloping_ends_on_the_series_own_domain():
    law = stats.truncexpon(3, scale=1 / 3)
    with pm.Model() as model:
        bnp.LogisticGP("y", bnp.Series(domain=(0, 1)), observed=law.rvs(5_000, random_state=0))
    grid = np.linspace(0, 1, 401)
    # Ten coefficients would cost about √(10 / 4n).
    found = theory.hellinger(bnp.predict(at_centre(model), "y", grid), law.pdf)
    assert found.item() < np.sqrt(10 / 20_000)


@pytest.mark.parametrize("d", [1, 330, 5_000])
def test_gamma_bandwidth_in_any_dimension(d):
    dist, alpha = bnp.GammaBandwidth.dist(d, size=2_000), min(2, 4 / d)
    # On the log scale, (A / 10)**d is a Gamma variable of rate 2.
    oracle, values = stats.loggamma(alpha, loc=-np.log(2)), np.linspace(0.5, 10, 2_000)
    logs = d * np.log(values / 10)
    found = pm.logp(dist, values).eval(**PYTHON)
    np.testing.assert_allclose(found, oracle.logpdf(logs) + np.log(d / values), atol=1e-9)
    found = np.exp(pm.logcdf(dist, values).eval(**PYTHON))
    np.testing.assert_allclose(found, oracle.cdf(logs), rtol=1e-9)
    draws = pm.draw(dist, random_seed=0, **PYTHON)
    assert stats.kstest(d * np.log(draws / 10), oracle.cdf).pvalue > 0.001


def test_the_shared_default_bandwidth_of_many_inputs_is_finite():
    x = np.random.default_rng(0).random((20, 400))
    assert np.isfinite(bnp.SqExp(isotropic=True, scale=1).draw(x, 2, random_seed=0)).all()


@pytest.mark.parametrize("rho", [0.3, 1])
def test_tempering_noise_integrates_to_the_tempered_likelihood(rho):
    n, scale, sigmas = 12, 3.0, np.geomspace(1e-2, 1e2, 4_000)
    prior = np.exp(pm.logp(bnp.TemperingNoise.dist(n, rho, scale), sigmas).eval(**PYTHON))
    exponential = stats.expon(scale=scale**2).pdf(sigmas**2) * 2 * sigmas
    likelihoods = sigmas**-n * np.exp(-np.outer([5, 30, 200], sigmas**-2) / 2)
    plain = integrate.trapezoid(prior * likelihoods, sigmas)
    tempered = integrate.trapezoid(exponential * likelihoods**rho, sigmas)
    np.testing.assert_allclose(plain / plain[0], tempered / tempered[0], rtol=1e-8)


@pytest.mark.long
def test_tempering_noise_gives_the_tempered_posterior():
    fits = []
    for options in (
        {"sigma": bnp.TemperingNoise.dist(len(Y), 0.4, 0.5)},
        {"sigma": pm.Weibull.dist(2, 0.5), "rho": 0.4},
    ):
        with pm.Model() as model:
            bnp.Regression("y", bnp.SqExp(), X, observed=Y, **options)
        fits.append(sample(model))
    first, second = (bnp.predict(one, "y", [1.0, 6.0]) for one in fits)
    assert_same_mean(first, second)
    centre = second.mean(("chain", "draw"))
    assert_same_mean((first - centre) ** 2, (second - centre) ** 2)
    assert_same_mean(fits[0].posterior["y_sigma"] * np.sqrt(0.4), fits[1].posterior["y_sigma"])


@given(st.floats(-3, 3), st.floats(0.3, 2))
def test_hellinger_distance_of_normal_laws(shift, sd):
    grid, first, second = np.linspace(-20, 20, 2_001), stats.norm(), stats.norm(shift, sd)
    affinity = np.sqrt(2 * sd / (1 + sd**2)) * np.exp(-(shift**2) / (4 + 4 * sd**2))
    found = theory.hellinger(first.pdf(grid), second.pdf(grid), x=grid)
    assert found**2 == pytest.approx(2 - 2 * affinity, abs=1e-10)
    expected = theory.hellinger(stats.norm(0, sd).pdf(grid), second.pdf(grid), x=grid) ** 2 / 2
    assert theory.hellinger([0, 0], [shift, 0], sigma=sd) ** 2 == pytest.approx(expected, abs=1e-10)


def test_the_entropy_of_an_ellipsoid():
    for eps in (2, 0.1, 1e-4, 1e-8):
        count = int(eps ** (-1 / 1.5))  # of the semi-axes k**-1.5 that exceed eps
        expected = -1.5 * special.gammaln(count + 1) - count * np.log(eps)
        assert theory.rkhs_entropy(bnp.Series(1, 1), eps) == pytest.approx(expected, rel=0.005)
    with pytest.raises(ValueError, match="finer detail"):
        theory.rkhs_entropy(bnp.Series(1, 1), 1e-150)


def test_an_analytic_truth_has_the_near_parametric_rate():
    assert theory.minimax_exponent(np.inf, 3, ill_posedness=1) == 0.5
    assert theory.minimax_exponent([2, np.inf], [1, 5]) == theory.minimax_exponent(2)
    # The best linear risk over coefficients bounded by exp(-k), which is minimax up to a constant.
    sizes, bounds = np.array([1e6, 1e12, 1e24]), np.exp(-2 * np.arange(200.0))
    risks = (bounds / (1 + np.outer(sizes, bounds))).sum(axis=1)
    np.testing.assert_allclose(theory.minimax_rate(sizes, np.inf) ** 2, 2 * risks, rtol=0.1)
    with pytest.raises(ValueError, match="positive"):
        theory.minimax_rate(10, [np.inf, -1], [1, 1])
