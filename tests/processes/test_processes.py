"""Covariances, bases and hyperpriors against closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support import PYTHON, X, assert_mean, sqexp

import pymc_bnp as bnp
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.hyperpriors.amplitude import Amplitude
from pymc_bnp.processes.forms import BasisRequest


def placed(process, x):
    schema = Schema.read(x, process.selections)
    points = schema.encode(x)
    return process.place(schema, points), points


def basis_covariance(process, basis, points):
    scaled = np.exp(process.log_weights(basis))[:, None] * process.features(basis, points)
    return scaled.T @ scaled


def test_bandwidth_is_an_inverse_lengthscale_on_the_unit_cube():
    expected = 4 * np.exp(-(3**2) * (np.subtract.outer(X, X) / 10) ** 2)
    np.testing.assert_allclose(bnp.SqExp(bandwidth=3, scale=2).covariance(X), expected)


@pytest.mark.parametrize("ls", [0.7, [0.5, 30.0]])
def test_ls_is_pymcs(ls):
    x, new = np.random.default_rng(0).uniform(size=(2, 15, 2)) * [1, 100]
    expected = pm.gp.cov.ExpQuad(2, ls=ls)(x, new).eval(**PYTHON)
    np.testing.assert_allclose(bnp.SqExp(ls=ls, scale=1).covariance(x, new), expected, atol=1e-10)


def test_isotropic_keeps_proportions_and_active_dims_select():
    frame = pd.DataFrame({"label": list("abc"), "u": [0, 1, 4], "v": [0, 2, 1]})
    process = bnp.SqExp(2, 1, isotropic=True, active_dims=["u", "v"])
    assert process.covariance(frame)[0, 1] == pytest.approx(np.exp(-4 * 5 / 16))
    assert bnp.SqExp(2, 1, active_dims=-1).covariance(frame)[0, 1] == pytest.approx(np.exp(-4))


@given(st.floats(np.log(0.02), np.log(200)))
def test_one_basis_serves_every_bandwidth(log_bandwidth):
    process, points = placed(bnp.SqExp(pm.Exponential.dist(1), 1), np.linspace(0, 1, 150))
    basis, version = (
        process.generous_basis(BasisRequest(1000)),
        process.evolve(bandwidth=np.exp(log_bandwidth)),
    )
    expected = sqexp(points[:, 0], points[:, 0], ls=1 / (np.sqrt(2) * version.bandwidth))
    assert np.abs(basis_covariance(version, basis, points) - expected).max() < 1e-3


@given(st.floats(0.25, 13), st.floats(0.25, 13))
def test_basis_in_two_inputs_serves_unequal_bandwidths(first, second):
    x = np.r_[np.random.default_rng(0).uniform(size=(60, 2)), [[0, 0], [1, 1]]]
    process, points = placed(bnp.SqExp(pm.Exponential.dist(1), 1), x)
    basis, version = (
        process.generous_basis(BasisRequest(1000)),
        process.evolve(bandwidth=np.array([first, second])),
    )
    expected = np.exp(-((((x[:, None] - x) * [first, second]) ** 2).sum(-1)))
    assert np.abs(basis_covariance(version, basis, points) - expected).max() < 2e-3


@pytest.mark.parametrize("basis", ["cosine", "fourier", "legendre"])
@pytest.mark.parametrize("ndim", [1, 2])
def test_series_basis_is_orthonormal_and_ranked(basis, ndim):
    nodes, weights = special.roots_sh_legendre(80)
    x = np.stack(np.meshgrid(*[nodes] * ndim), axis=-1).reshape(-1, ndim)
    weights = np.prod(np.meshgrid(*[weights] * ndim), axis=0).ravel()
    process, points = placed(bnp.Series(1.5, 2, basis, domain=(0, 1)), x)
    first = process.generous_basis(BasisRequest(len(x), size=25))
    features = process.features(first, points)
    np.testing.assert_allclose((features * weights) @ features.T, np.eye(25), atol=1e-10)
    assert (np.diff((first.frequencies**2).sum(axis=1)) > -1e-6).all()
    np.testing.assert_allclose(
        np.exp(process.log_weights(first)), 2 * np.arange(1, 26) ** (-0.5 - 1.5 / ndim)
    )


def test_series_variance_is_a_zeta_value():
    covariance = bnp.Series(alpha=1, scale=1, domain=(0, 1)).covariance([0.0])
    assert covariance.item() == pytest.approx(2 * special.zeta(3) - 1, abs=1e-6)


def test_draws_have_the_covariance():
    process = bnp.SqExp(ls=2, scale=1.5)
    paths = process.draw(X[:8], draws=2000, random_seed=0).to_numpy()
    assert_mean((paths * paths[:, :1])[None], process.covariance(X[:8])[0])


def test_draws_mix_over_the_hyperprior():
    """In two inputs, a Gamma(a, b) on A² gives the covariance (1 + ‖h‖²/b)^−a."""
    process = bnp.SqExp(bnp.GammaBandwidth.dist(2, alpha=2, beta=0.5), scale=1, domain=(0, 1))
    paths = process.draw([[0, 0], [0.3, 0.4]], draws=3000, random_seed=0).to_numpy()
    assert_mean(paths.prod(axis=1)[None], (1 + 0.25 / 0.5) ** -2)


@given(st.integers(1, 6), st.floats(0.3, 4), st.floats(0.01, 3))
def test_gamma_bandwidth_is_a_generalised_gamma(d, alpha, beta):
    oracle, dist = (
        stats.gengamma(alpha, d, scale=beta ** (-1 / d)),
        bnp.GammaBandwidth.dist(d, alpha, beta),
    )
    values = oracle.ppf([0.05, 0.5, 0.95])
    np.testing.assert_allclose(
        pm.logp(dist, values).eval(**PYTHON), oracle.logpdf(values), atol=1e-8
    )
    np.testing.assert_allclose(
        pm.logcdf(dist, values).eval(**PYTHON), oracle.logcdf(values), atol=1e-8
    )


def test_gamma_bandwidth_stands_alone_in_a_model():
    oracle = stats.gengamma(4 / 3, 3, scale=500 ** (1 / 3))
    with pm.Model() as model:
        bandwidth = bnp.GammaBandwidth("a", d=3, shape=500)
    np.testing.assert_allclose(np.exp(model.initial_point()["a_log__"]), oracle.mean())
    assert stats.kstest(pm.draw(bandwidth, random_seed=0, **PYTHON), oracle.cdf).pvalue > 0.001


def test_amplitude_is_a_shifted_half_cauchy():
    dist, oracle = Amplitude.dist(2.0, floor=0.1, size=500), stats.halfcauchy(0.1, 2)
    values = pm.draw(dist, random_seed=0, **PYTHON)
    assert stats.kstest(values, oracle.cdf).pvalue > 0.001
    np.testing.assert_allclose(pm.logp(dist, values).eval(**PYTHON), oracle.logpdf(values))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bnp.SqExp(bandwidth=1, ls=1), "not both"),
        (lambda: bnp.SqExp(bandwidth=-1), "bandwidth must be positive"),
        (lambda: bnp.SqExp(scale=np.nan), "scale must be positive"),
        (lambda: bnp.SqExp(scale=[1, 2]), "scale must be a single"),
        (lambda: bnp.SqExp(ls=pm.Gamma), "ls must be a number"),
        (lambda: bnp.Series(basis="spline"), "basis must be one of"),
        (lambda: bnp.Series(active_dims=[0, 0]), "active_dims"),
        (lambda: bnp.SqExp(ls=1).covariance(X), "value for scale"),
        (lambda: bnp.SqExp([1, 2], 1).covariance(X), "one for each of the 1"),
        (lambda: bnp.SqExp(1, 1, active_dims="t").covariance(X), "active_dims names 't'"),
        (lambda: bnp.Series(1, 1, domain=(3, 1)).covariance(X), "low < high"),
        (lambda: bnp.Series(1, 1, domain=(0, 5)).covariance(X), "wider domain="),
        (
            lambda: bnp.SqExp(ls=2, scale=1).covariance(pd.date_range("2020", periods=3)),
            "Timedelta",
        ),
        (lambda: bnp.SqExp(1, 1).draw(np.arange(6000)), "limit is 5,000"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
