"""The base, the rounding and the basis that `LogisticGP` takes from an awkward sample."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats
from support import REWRITTEN, at_centre, logp_and_gradient, sample, transported_draws
from test_densities import density_model, log_likelihood

import pymc_bnp as bnp
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.rounding import Rounding
from pymc_bnp.models.density.bases import with_best_base
from pymc_bnp.posterior.draws import Draws

pytestmark = pytest.mark.slow

LINE = Margin(-np.inf, np.inf, None, 0.0, 0.0)
seeds = st.integers(0, 10_000)


def rounded(values, steps):
    return np.where(steps > 0, steps * np.round(values / np.where(steps > 0, steps, 1)), values)


def heaped(rng, count, steps, shares):
    return rounded(rng.normal(70, 10, count), rng.choice(steps, count, p=shares))


def space_of(idata):
    return Draws(idata, "y", None).record.space


def total_variation(idata, points, density):
    """The points are draws from the true density."""
    return np.mean(1 - np.minimum(bnp.predict(idata, "y", points).values.ravel() / density, 1))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(seeds, st.floats(0.3, 3), st.sampled_from([1e-8, -1.0, 1e9]), st.booleans())
def test_a_mixture_base_is_a_distribution_in_any_units(seed, sigma, unit, graded):
    values = unit * np.random.default_rng(seed).lognormal(0, sigma, 200)
    margin, levels = LINE.following(values, graded), np.linspace(0.01, 0.99, 9)
    at = margin.value(levels)
    np.testing.assert_allclose(margin.level(at), levels, atol=1e-12)
    np.testing.assert_allclose(margin.levels, [0, 1], atol=1e-12)
    grid = margin.value(np.linspace(0.2, 0.7, 2001))
    assert integrate.simpson(np.exp(margin.log_base(grid)), x=grid) == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("law", [stats.norm(), stats.t(5), stats.gamma(4), stats.logistic()])
def test_an_ordinary_sample_keeps_the_plain_base(law):
    values = law.rvs(400, random_state=0)
    low, high = np.quantile(values, [0.01, 0.99])
    plain = LINE.evolve(base=["t", [3, (low + high) / 2, (high - low) / 2.5], {}])
    assert with_best_base(plain, values, is_alone=True) is plain


@pytest.mark.parametrize(
    ("law", "sign", "domain"),
    [(stats.lognorm(3), -1, None), (stats.pareto(0.5), 1, None), (stats.beta(0.2, 2), 1, (0, 1))],
)
def test_skewed_samples_are_followed(law, sign, domain):
    values, new = law.rvs((2, 1000), random_state=0)
    idata = at_centre(density_model(sign * values, domain=domain))
    assert total_variation(idata, sign * new, law.pdf(new)) < 0.13
    quartiles = sign * bnp.quantile(idata, "y", [0.25, 0.5, 0.75]).values.ravel()[::sign]
    np.testing.assert_allclose(law.cdf(quartiles), [0.25, 0.5, 0.75], atol=4 * 0.5 / 1000**0.5)


@pytest.mark.long
def test_a_fitted_base_leaves_a_clusters_mass_its_binomial_uncertainty():
    rng = np.random.default_rng(0)
    idata = sample(density_model(np.r_[rng.normal(size=240), rng.normal(1e4, 3, 60)]), 500)
    assert space_of(idata).margins[0].has_mixture
    mass, expected = bnp.integral(idata, "y", domain=(5e3, None)), stats.beta(60, 240)
    assert float(mass.mean()) == pytest.approx(expected.mean(), abs=expected.std())
    assert float(mass.std()) == pytest.approx(expected.std(), rel=0.2)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(seeds, st.sampled_from([(0.1, 5), (0, 2), (1, 5, 10)]), st.sampled_from([1, 0.4536, 1e4]))
def test_heaps_and_their_shares_are_found(seed, steps, unit):
    shares = np.full(len(steps), 1 / len(steps))
    found = Rounding.infer(unit * heaped(np.random.default_rng(seed), 4000, steps, shares))
    np.testing.assert_allclose(found.steps, unit * np.array(steps))
    np.testing.assert_allclose(found.shares, shares, atol=0.07)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(seeds, st.sampled_from([30, 1000, 20_000]))
def test_modes_and_repeats_are_not_taken_for_heaps(seed, count):
    rng = np.random.default_rng(seed)
    normal, teeth = rng.normal(size=count), rng.integers(8, size=count)
    for values in (
        normal.round(1),
        np.exp(normal).round(2),
        rng.poisson(4, count) * (teeth > 2),
        (teeth + 0.12 * normal).round(1) if count > 30 else teeth,
    ):
        assert Rounding.infer(values.astype(float)).is_uniform


def test_values_converted_from_other_units_keep_their_spacing():
    celsius = (np.random.default_rng(0).normal(30, 12, 1000).round() / 1.8).round(1)
    assert Rounding.infer(celsius).grain == pytest.approx(1 / 1.8, abs=0.1)
    [margin] = space_of(at_centre(density_model(celsius))).margins
    assert not margin.has_mixture


def test_significant_digits_set_each_cell():
    values = np.array([float(f"{v:.2g}") for v in stats.lognorm(2, 0, 1e3).rvs(300, 0)])
    widths, _ = Rounding.infer(values).cells(np.array([870.0, 1300.0, 24_000.0]))
    np.testing.assert_allclose(widths.ravel(), [10, 100, 1000])


@pytest.mark.parametrize("finest", [0, 1])
def test_a_heaped_values_likelihood_mixes_its_cells(finest):
    values = heaped(np.random.default_rng(0), 600, (finest, 5), (0.5, 0.5))
    model = density_model(values)
    idata = transported_draws(model, 2)
    odds = np.array([finest, 5]) * space_of(idata).margins[0].rounding.shares
    nodes, weights = special.roots_sh_legendre(30)
    narrow, wide = (
        bnp.predict(idata, "y", 70 + width * (nodes - 0.5)).values @ weights
        for width in (finest, 5)
    )
    np.testing.assert_allclose(
        np.exp(log_likelihood(idata, model)[..., np.argmax(values == 70)]),
        (odds[0] * narrow + odds[1] * wide) / odds.sum(),
        rtol=1e-4,
    )
    new = pm.sample_posterior_predictive(
        idata, model, random_seed=0, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    on_heaps = float((new.posterior_predictive["y"] % 5 == 0).mean())
    assert on_heaps == pytest.approx(np.mean(values % 5 == 0), abs=4 * 0.5 / 400**0.5)


def test_exact_zeros_keep_their_share_and_the_sum_matches_its_terms():
    values = np.r_[np.random.default_rng(0).lognormal(size=300), np.zeros(200)]
    model = density_model(values, domain=(0, None))
    idata = at_centre(model)
    assert bnp.integral(idata, "y", domain=(0, 0.02)).item() == pytest.approx(0.4, abs=0.03)
    plain, point = logp_and_gradient(model)
    summed, _ = logp_and_gradient(model, REWRITTEN["mode"])
    for one, other in zip(plain(point + 0.1), summed(point + 0.1), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-6)


def test_the_basis_grows_to_a_comb():
    rng = np.random.default_rng(0)
    values = (rng.integers(40, size=600) + rng.vonmises(0, 2, 600) / (2 * np.pi) + 0.5) / 40
    idata = at_centre(density_model(values, domain=(0, 1)))
    density = 2 * np.pi * stats.vonmises.pdf(2 * np.pi * (40 * values - 0.5), 2)
    assert total_variation(idata, values, density) < 0.2  # a flat density's is 0.37


def test_the_basis_grows_to_narrow_peaks_on_a_circle():
    rng = np.random.default_rng(0)
    hours = (rng.integers(48, size=600) + rng.vonmises(0, 2, 600) / (2 * np.pi) + 0.5) / 2
    idata = at_centre(density_model(hours, domain=bnp.Circle(24)))
    density = 2 * np.pi / 24 * stats.vonmises.pdf(2 * np.pi * (2 * hours - 0.5), 2)
    assert total_variation(idata, hours, density) < 0.2
