"""RKHS norms, small balls and rates, against closed forms and plain simulation."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import pymc_bnp as bnp
from pymc_bnp import theory
from pymc_bnp.theory.l2_ball import l2_exponent
from pymc_bnp.theory.spectrum import CovarianceSpectrum
from pymc_bnp.theory.sup_ball import OVERSHOOT

pytestmark = pytest.mark.xdist_group("theory")
PINNED, RELEASED = bnp.Brownian(released=False, scale=1), bnp.Brownian(scale=1)


def brownian_sup_exponent(eps):
    odd = 2 * np.arange(30) + 1
    terms = (-1) ** (odd // 2) * np.exp(-(odd**2 - 1) * np.pi**2 / (8 * eps**2)) / odd
    return np.pi**2 / (8 * eps**2) - np.log(4 / np.pi * terms.sum())


def assert_probability(exponent, hits, simulated=0.0):
    error = np.hypot(np.sqrt((1 - hits.mean()) / hits.sum()), simulated)
    assert exponent == pytest.approx(-np.log(hits.mean()), abs=4.5 * error)


@pytest.mark.parametrize(
    ("process", "h", "square"),
    [
        (PINNED, np.sin, 0.5 + np.sin(2) / 4),
        (PINNED, lambda t: t**0.75, 9 / 8),
        (PINNED, np.cos, np.inf),
        (PINNED, np.sqrt, np.inf),
        (RELEASED, np.cos, 1.5 - np.sin(2) / 4),
        (RELEASED, lambda t: 0, 0),
        (bnp.Brownian(1, scale=2), np.exp, (2 + (np.e**2 - 1) / 2) / 4),
        (bnp.SqExp(3, 1), lambda t: np.exp(-9 * (t - 0.3) ** 2), 1),
        (bnp.SqExp(3, 1), lambda t: np.abs(t - 0.5), np.inf),
        (bnp.SqExp(2, 1, domain=[(0, 1), (0, 2)]), lambda s, t: np.exp(-4 * s**2 - t**2), 1),
        (bnp.Series(1, 1), [1, 0, 2], 1 + 4 * 27),
        (bnp.Series(1, 1, domain=(0, 3)), lambda t: np.cos(np.pi * t), 64 / 2),
        (bnp.Series(1, 1), lambda t: t, np.inf),
        (bnp.Series(1, 1, domain=bnp.Circle(2)), lambda t: np.sin(np.pi * t), 8 / 2),
        (bnp.Series(1, 1, "legendre"), lambda t: t, 1 / 4 + 8 / 12),
        (bnp.Series(0.25, 1, "haar"), lambda t: t, 1 / 4 + 1 / 16 / (1 - 2**-0.5)),
        (bnp.Linear(2), lambda t: t - 0.5, 1 / 4),
        (bnp.Series(0.5, 1), lambda t: t, 1 / 3 + np.pi**-2 + 14 * special.zeta(3) / np.pi**4),
        (bnp.Series(1, 1), theory.PowerLaw(1.5), np.inf),
        (bnp.Series(0.5, 1), theory.PowerLaw(1.5), (np.pi - 1) / 2),
    ],
)
def test_rkhs_norms(process, h, square):
    assert theory.rkhs_norm(process, h) ** 2 == pytest.approx(square, rel=1e-3)


def test_rkhs_norm_takes_dates_and_sums():
    start, day = np.datetime64("2020-01-01"), np.timedelta64(1, "D")
    dated = bnp.Brownian(scale=1, domain=(pd.Timestamp(start), pd.Timestamp(start + 10 * day)))
    assert theory.rkhs_norm(dated, lambda t: (t - start) / day) == pytest.approx(10)
    assert theory.rkhs_norm(RELEASED + RELEASED, lambda t: t) == pytest.approx(0.5**0.5)


def test_brownian_small_balls_in_l2():
    assert np.exp(-theory.small_ball(PINNED, 0.5)) == pytest.approx(0.448744, abs=1e-6)
    eps = np.array([1e-2, 1e-4, 1e-8])
    # Cameron and Martin: P ~ 4ε / √π · exp(−1 / (8ε²)).
    expected = 1 / (8 * eps**2) - np.log(4 * eps / np.sqrt(np.pi))
    np.testing.assert_allclose(theory.small_ball(PINNED, eps), expected, rtol=1e-6)


@pytest.mark.slow
def test_brownian_small_balls_in_the_sup_norm():
    """At 0.02 the probability is exp(-3084), and the grid is too coarse to simulate it."""
    assert np.exp(-brownian_sup_exponent(1)) == pytest.approx(0.370777, abs=1e-6)
    eps = np.array([1, 0.3, 0.12, 0.02])
    expected = list(map(brownian_sup_exponent, eps))
    np.testing.assert_allclose(theory.small_ball(PINNED, eps, "sup"), expected, 0.025, 0.05)


def test_an_ornstein_uhlenbeck_process_has_the_brownian_constant():
    """Locally it is Brownian motion with variance 2 / ls."""
    found = 1e-8 * theory.small_ball(bnp.Matern(0.5, ls=0.1, scale=1), 1e-4)
    assert found == pytest.approx(20 / 8, rel=2e-3)


@pytest.mark.parametrize("alpha", [0.25, 1, 3])
def test_series_small_ball_constant(alpha):
    angle, eps = np.pi / (2 * alpha + 1), 1e-6**alpha
    constant = alpha * (angle / np.sin(angle)) ** (1 + 1 / (2 * alpha))
    found = eps ** (1 / alpha) * theory.small_ball(bnp.Series(alpha, 1), eps)
    assert found == pytest.approx(constant, rel=1e-4)


@given(st.integers(1, 5000), st.floats(0.05, 3))
def test_inversion_gives_chi_squared_probabilities(count, ratio):
    spectrum = CovarianceSpectrum(np.ones(1), np.full(1, count), floor=1e-200)
    half, x = count / 2, ratio * count / 2
    terms = half * np.log(x) - x + np.arange(20_000) * np.log(x)
    expected = -special.logsumexp(terms - special.gammaln(half + 1 + np.arange(20_000)))
    found = l2_exponent(spectrum, np.sqrt(ratio * count))
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("process", [bnp.SqExp(4, 1), bnp.Brownian(1, scale=1)])
def test_small_balls_and_the_concentration_inequality_match_plain_simulation(process):
    t = np.linspace(0, 1, 101)
    paths, f0 = process.draw(t, 60_000, random_seed=0).to_numpy(), lambda t: np.sin(3 * t)
    norms = {"l2": lambda f: np.sqrt(np.trapezoid(f**2, t)), "sup": lambda f: np.abs(f).max(1)}
    for (name, norm), eps, error in zip(norms.items(), (0.3, 0.5), (0, 0.015), strict=True):
        assert_probability(theory.small_ball(process, eps, name), norm(paths) < eps, error)
        low, high = theory.concentration(process, f0, [eps, eps / 2], name)
        assert low < -np.log(np.mean(norm(paths - f0(t)) < eps)) < high


@pytest.mark.slow
@pytest.mark.parametrize("smoothness", OVERSHOOT)
def test_a_grid_misses_peaks_by_the_tabulated_height(smoothness):
    rng, size, step, power = np.random.default_rng(0), 2**14, 128, 2 * min(smoothness, 3) + 1
    k = np.arange(1, size // 2 + 1) / size
    sds = np.sqrt(np.r_[0, special.zeta(power, k) + special.zeta(power, 1 - k)])
    paths = np.fft.irfft(sds * (rng.normal(size=(600, len(sds), 2)) @ [1, 1j]))
    missed = paths.max(axis=1).mean() - paths.reshape(600, -1, step).max(axis=1).mean()
    wiggle = np.diff(paths[:, ::step], 2).std() / 2
    found = missed / wiggle / (1 - float(step) ** -smoothness)
    assert found == pytest.approx(OVERSHOOT[smoothness], rel=0.1 if smoothness < 2 else 0.3)


def test_concentration_adds_the_cheapest_approximation():
    process, f0, sds = bnp.Series(1, 1), np.array([1, -0.5, 0.4]), np.arange(1, 4) ** -1.5
    near = optimize.NonlinearConstraint(lambda h: np.sum((h - f0) ** 2), 0, 0.2**2)
    best = optimize.minimize(lambda h: np.sum((h / sds) ** 2) / 2, f0, constraints=near, tol=1e-12)
    added = theory.concentration(process, f0, [0.2, 2]) - theory.small_ball(process, [0.2, 2])
    np.testing.assert_allclose(added, [best.fun, 0], rtol=1e-6)

    # From 0, the cheapest path that ends within ε of 3 is a line.
    added = theory.concentration(PINNED, lambda t: 3 * t, 0.5, "sup")
    assert added - theory.small_ball(PINNED, 0.5, "sup") == pytest.approx(2.5**2 / 2)
    assert theory.concentration(PINNED, np.cos, 0.5, "sup") == np.inf
    # An eigenfunction, of norm π/2, is shrunk by ε.
    added = theory.concentration(PINNED, lambda t: np.sqrt(2) * np.sin(np.pi * t / 2), 0.25)
    assert added - theory.small_ball(PINNED, 0.25) == pytest.approx((0.75 * np.pi) ** 2 / 8, 1e-5)


@pytest.mark.parametrize(
    ("process", "f0", "exponent"),
    [
        (bnp.Series(1, 1), theory.PowerLaw(0.5), 0.5 / 3),
        (bnp.Series(1, 1), theory.PowerLaw(2), 1 / 3),
        (bnp.Series(2, 1, domain=[(0, 1)] * 2), theory.PowerLaw(2), 1 / 3),
        (RELEASED, np.cos, 1 / 4),
    ],
)
def test_rate_solves_its_equation_with_the_known_exponent(process, f0, exponent):
    n = np.array([1e7, 1e9])
    eps = theory.rate(process, f0, n)
    np.testing.assert_allclose(theory.concentration(process, f0, eps), n * eps**2, rtol=1e-6)
    assert np.log(eps[0] / eps[1]) / np.log(100) == pytest.approx(exponent, abs=0.003)


@pytest.mark.long
def test_rate_in_the_sup_norm():
    expected = optimize.brentq(lambda eps: brownian_sup_exponent(eps) - 20 * eps**2, 0.1, 1)
    assert theory.rate(PINNED, lambda t: 0, 20, "sup") == pytest.approx(expected, rel=0.02)


@given(st.floats(0.2, 4), st.floats(-6, 6), st.floats(-3, 0.5))
def test_small_balls_follow_the_scale_and_ignore_the_units_of_x(alpha, power, log_eps):
    unit, eps = 10.0**power, 10.0**log_eps * np.array([1, 1.1])
    plain = theory.small_ball(bnp.Series(alpha, 1), eps)
    scaled = theory.small_ball(bnp.Series(alpha, unit, domain=(5, 5 + unit)), unit * eps)
    np.testing.assert_allclose(scaled, plain, rtol=1e-5)
    assert plain[0] > plain[1] > 0


def test_minimax_rates():
    np.testing.assert_allclose(theory.minimax_rate([1e3, 1e6], 1), [0.1, 0.01])
    assert theory.minimax_exponent(2, 3) == pytest.approx(2 / 7)
    assert theory.minimax_exponent(2, ill_posedness=1) == pytest.approx(2 / 7)
    # A rough outer layer halves the inner one's smoothness, and a smooth one leaves it.
    assert theory.minimax_exponent([2, 0.5], [5, 1]) == pytest.approx(1 / 7)
    assert theory.minimax_exponent([2, 9], [5, 1]) == pytest.approx(2 / 9)
    assert theory.minimax_exponent([2, 0.5, 0.5], [1, 1, 1]) == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.small_ball(bnp.Series(1), 0.1), r"a number for \['scale'\]"),
        (lambda: theory.rkhs_norm(bnp.SqExp(pm.Gamma.dist(2, 1), 1), np.sin), "bandwidth"),
        (lambda: theory.small_ball(bnp.Series(1, 1, tails=3), 0.1), "must be Gaussian"),
        (lambda: theory.small_ball(PINNED, 0), "eps must"),
        (lambda: theory.small_ball(PINNED, 1, "max"), "norm must"),
        (lambda: theory.small_ball(bnp.SqExp(3, 1), 1e-12), "finer detail"),
        (lambda: theory.small_ball(bnp.SqExp(3, 1), 1e-12, "sup"), "too small"),
        (lambda: theory.small_ball(bnp.SqExp(3, 1, domain=[(0, 1)] * 2), 1, "sup"), "one input"),
        (lambda: theory.concentration(bnp.SqExp(3, 1), np.sqrt, 1e-4), "finer detail of f0"),
        (lambda: theory.rate(bnp.SqExp(3, 1), np.sqrt, 1e30), "Lower n"),
        (lambda: theory.rate(PINNED, np.sin, [10, np.nan]), "n must"),
        (lambda: theory.rkhs_norm(PINNED, 3), "h must be a function"),
        (lambda: theory.rkhs_norm(PINNED, lambda t: t[:2]), "h must take an array"),
        (lambda: theory.minimax_exponent([1, 2], [1, 2, 3]), "each layer"),
        (lambda: theory.PowerLaw(-1), "beta must"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
