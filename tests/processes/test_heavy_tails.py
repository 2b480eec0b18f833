"""Wavelets and Student t coefficients, against quadrature and brute force."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from support import assert_mean, sample

import pymc_bnp as bnp
from pymc_bnp.domains.wavelets import Wavelets


@pytest.mark.parametrize("name", ["haar", "sym8"])
def test_wavelets_are_orthonormal(name):
    values = Wavelets(name, 256)((np.arange(4096) + 0.5) / 4096)
    np.testing.assert_allclose(values @ values.T / 4096, np.eye(256), atol=1e-9)


def test_haar_covariance_weights_each_level_alike():
    found = bnp.Series(1, 2, "haar", domain=(0, 1)).covariance([0.1, 0.2, 0.7])
    levels = 2.0 ** (-2 * np.arange(11))  # 2^l · 2^(-l (1 + 2 alpha))
    expected = 4 * np.array([1 + levels.sum(), 1 + levels[:2].sum() - levels[2], 1 - levels[0]])
    np.testing.assert_allclose(found[0], expected, atol=1e-9)


def test_prior_draws_have_student_coefficients():
    x = (np.arange(8) + 0.5) / 8
    draws = bnp.Series(3, 1, "haar", tails=3, domain=(0, 1)).draw(x, 400, random_seed=0)
    assert_mean([abs(draws.mean("point")) > stats.t(3).ppf(0.95)], 0.1)
    gaussian = bnp.Series(1, 1).covariance(x)
    np.testing.assert_allclose(bnp.Series(1, 1, tails=3).covariance(x), 3 * gaussian)


def coefficients(idata, scales):
    posterior = idata.posterior
    return (posterior["y_coef"].values * np.sqrt(posterior["y_mixing"].values) * scales)[..., :12]


@pytest.mark.slow
def test_sequence_model_crosses_between_spike_and_bump():
    """The last coordinate's modes have a valley of 10 nats between them."""
    ranks = np.arange(1.0, 257)
    scales = np.exp(-(np.log(ranks) ** 2))
    y = np.r_[0.8, -0.5, 0.1, 0.3, 0.0, -0.3, 0.4, 0.1, 0.5, -0.55, 0.58, 0.58]
    with pm.Model() as model:
        bnp.SequenceModel("y", bnp.Series("oversmoothed", 1, tails=3), observed=y, n=100)
    found = coefficients(sample(model, 1500, tune=200), scales)
    grid = np.linspace(-2, 2, 80_001)[:, None]
    logs = stats.t(3).logpdf(grid / scales[:12]) - 50 * (grid - y) ** 2
    masses = special.softmax(logs, axis=0)
    in_bump = (masses * (grid > 0.2)).sum(0)[-1]
    assert 0.2 < in_bump < 0.8
    assert_mean(found, (masses * grid).sum(0))
    assert_mean(1.0 * (found[..., -1] > 0.2), in_bump)
    assert np.mean(np.diff(found[..., -1] > 0.2)) > 0.1


@pytest.mark.long
@pytest.mark.parametrize("likelihood", ["regression", "poisson"])
def test_correlated_features_match_importance_sampling(likelihood):
    rng, ranks = np.random.default_rng(0), np.arange(1.0, 6)
    x = rng.uniform(0, 0.7, 12)
    features = np.where(ranks > 1, np.sqrt(2), 1) * np.cos(np.pi * np.outer(x, ranks - 1))
    y = rng.poisson(np.exp(1 + 0.8 * features[:, 3]))
    scale = rng.uniform(0.3, 1, 2_000_000)
    theta = scale[:, None] * ranks**-2 * rng.standard_t(2, (len(scale), 5))
    f = theta @ features.T
    process = bnp.Series(1.5, pm.Uniform.dist(0.3, 1), tails=2, domain=(0, 1))
    solver = bnp.solvers.Basis(size=5)
    with pm.Model() as model:
        if likelihood == "poisson":
            logs = ((1 + f) * y - np.exp((1 + f).clip(None, 30))).sum(1)
            rate = pm.math.exp(1 + bnp.Latent("y", process, x, solver=solver))
            pm.Poisson("counts", rate, observed=y)
        else:
            logs = -((y - 3 - f) ** 2).sum(1) / 8
            bnp.Regression("y", process, x, observed=y, mean=3, sigma=2, solver=solver)
    idata, masses = sample(model, 2500, tune=400), special.softmax(logs)
    found = coefficients(idata, idata.posterior["y_scale"].values[..., None] * ranks**-2)
    error = np.sqrt(masses**2 @ (theta - masses @ theta) ** 2)
    assert_mean(found, masses @ theta, error)
    assert_mean(idata.posterior["y_scale"], masses @ scale, 0.2 * np.linalg.norm(masses))


@pytest.mark.parametrize(
    ("process", "options", "message"),
    [
        (lambda: bnp.Series(tails=0), {}, "tails must be"),
        (lambda: bnp.Series("oversmoothed"), {}, "needs heavy tails"),
        (lambda: bnp.Series(basis="bior1.3"), {}, "orthogonal wavelet"),
        (lambda: bnp.Series(tails=3), {"solver": "exact"}, "not Gaussian"),
        (lambda: bnp.Series(tails=3), {"by": [0, 1] * 5}, "take by="),
    ],
)
def test_bad_tails_are_refused(process, options, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        bnp.Latent("f", process(), np.arange(10), **options)


@pytest.mark.parametrize(
    "process", [bnp.Series(basis="haar"), bnp.Linear() + bnp.Series(basis="db4")]
)
@pytest.mark.parametrize("domain", [(0, 1), bnp.Circle(1)])
def test_a_density_refuses_wavelets(process, domain):
    with pm.Model(), pytest.raises(ValueError, match="wavelets do not allow"):
        bnp.LogisticGP("y", process, observed=np.linspace(0.1, 0.9, 20) ** 2, domain=domain)
