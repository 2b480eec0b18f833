"""The white-noise model, `evaluate` and empirical Bayes, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special, stats
from support import X, Y, assert_mean, at_centre, sample, sqexp, transported_draws

import pymc_bnp as bnp

N, K = 1e4, np.arange(1.0, 301)
THETA = np.sin(K) * K**-1.5
NOISE = np.random.default_rng(0).normal(size=300) / np.sqrt(N)
GRID = np.array([0.0, 0.3, 0.75])
COSINES = np.where(K > 1, np.sqrt(2), 1) * np.cos(np.pi * np.outer(GRID, K - 1))


def sequence(process, kappa, **options):
    with pm.Model() as model:
        bnp.SequenceModel("y", process, observed=kappa * THETA + NOISE, n=N, **options)
    return model


def log_evidence(alpha, kappa, rho=1.0):
    signal = rho * N * kappa**2 * K ** (-1 - 2 * alpha)
    return (
        -0.5
        * (np.log1p(signal) - rho * N * (kappa * THETA + NOISE) ** 2 * signal / (1 + signal)).sum()
    )


@pytest.mark.parametrize(
    ("operator", "kappa", "rho"),
    [(None, 1, 1), (1 / K, 1 / K, 0.5), (lambda k: 1 / k, 1 / K, 1), (np.diag(1 / K), 1 / K, 0.5)],
    ids=["direct", "vector", "function", "matrix"],
)
def test_posterior_at_fixed_smoothness(operator, kappa, rho):
    model = sequence(bnp.Series(alpha=1, scale=1), kappa, operator=operator, rho=rho)
    variance = 1 / (K**3 + rho * N * kappa**2)
    mean = COSINES @ (rho * N * kappa * variance * (kappa * THETA + NOISE))
    np.testing.assert_allclose(
        bnp.predict(at_centre(model), "y", GRID).values.ravel(), mean, atol=1e-3
    )
    assert_mean(
        (bnp.predict(transported_draws(model, 1500), "y", GRID) - mean) ** 2, COSINES**2 @ variance
    )


@pytest.mark.slow
def test_smoothness_posterior_matches_quadrature():
    idata, grid = (
        sample(sequence(bnp.Series(scale=1), 1 / K, operator=1 / K)),
        np.linspace(0.01, 6, 600),
    )
    weights = special.softmax([log_evidence(alpha, 1 / K) - alpha for alpha in grid])
    assert_mean(idata.posterior["y_alpha"], weights @ grid)
    assert_mean(idata.posterior["y_alpha"] ** 2, weights @ grid**2)
    assert bnp.diagnose(idata) == []


def test_any_process_is_observed_through_its_cosine_coefficients():
    nodes, weights = special.roots_sh_legendre(200)
    to_theta = (
        np.where(K[:20, None] > 1, np.sqrt(2), 1)
        * np.cos(np.pi * np.outer(K[:20] - 1, nodes))
        * weights
    )
    y = (THETA + NOISE)[:20]
    with pm.Model() as model:
        bnp.SequenceModel("y", bnp.SqExp(ls=0.1, scale=1), observed=y, n=N)
    covariance = to_theta @ sqexp(nodes, nodes, 0.1) @ to_theta.T + np.eye(20) / N
    expected = sqexp(GRID, nodes, 0.1) @ to_theta.T @ np.linalg.solve(covariance, y)
    np.testing.assert_allclose(
        bnp.predict(at_centre(model), "y", GRID).values.ravel(), expected, atol=2e-3
    )


def test_a_missing_coefficient_keeps_its_prior():
    with pm.Model() as model, pytest.warns(UserWarning, match="1 of 3"):
        bnp.SequenceModel("y", bnp.Series(1, 1, domain=(0, 2)), observed=[1, np.nan, 0.5], n=1e8)
    np.testing.assert_allclose(
        at_centre(model).posterior["y_coef"][0, 0, :3] * K[:3] ** -1.5, [1, 0, 0.5], atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"n": 1, "operator": [1, 2]}, "operator must be"),
        ({"n": 1, "operator": np.ones((3, 4000))}, "limit is 3,000"),
    ],
)
def test_bad_sequence_arguments_are_named(options, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        bnp.SequenceModel("y", bnp.Series(), observed=[1, 2, 3], **options)


def test_evaluate_observes_slopes_and_an_integral():
    slope_x, (nodes, weights) = X[5:35:3], special.roots_sh_legendre(30)
    with pm.Model() as model:
        f = bnp.RescaledSqExp("f", X, ls=1.5, scale=1, dims="row")
        pm.Normal("slopes", bnp.evaluate(f, slope_x, derivative=1), 0.05, observed=np.cos(slope_x))
        pm.Normal("area", 10 * weights @ bnp.evaluate(f, 10 * nodes), 0.01, observed=1 - np.cos(10))
    # The oracle takes the slopes as central differences.
    points = np.r_[slope_x + 1e-3, slope_x - 1e-3, 10 * nodes]
    operator = np.block(
        [[500 * np.eye(10), -500 * np.eye(10), np.zeros((10, 30))], [np.zeros(20), 10 * weights]]
    )
    covariance = operator @ sqexp(points, points, 1.5) @ operator.T + np.diag(
        [0.05**2] * 10 + [0.01**2]
    )
    expected = (
        sqexp(X, points, 1.5)
        @ operator.T
        @ np.linalg.solve(covariance, np.r_[np.cos(slope_x), 1 - np.cos(10)])
    )
    np.testing.assert_allclose(at_centre(model).posterior["f"].values.ravel(), expected, atol=5e-3)


def test_evaluate_of_a_regression_is_its_prediction():
    with pm.Model() as model:
        y = bnp.Regression("y", bnp.SqExp(), X, observed=Y + 50)
        pm.Deterministic("elsewhere", bnp.evaluate(y, pm.Data("new", [1.1, 4.2])))
        with pytest.raises(ValueError, match="domain="):
            bnp.evaluate(y, [30])
        with pytest.raises(ValueError, match="f must be what"):
            bnp.evaluate(2 * y, [3])
    idata = transported_draws(model, 3)
    np.testing.assert_allclose(
        idata.posterior["elsewhere"], bnp.predict(idata, "y", [1.1, 4.2]), atol=1e-6
    )


@pytest.mark.parametrize("rho", [1, 0.5])
def test_empirical_bayes_maximises_the_evidence(rho):
    found = bnp.empirical_bayes(sequence(bnp.Series(scale=1), 1, rho=rho), 700, random_seed=0)
    best = optimize.minimize_scalar(
        lambda alpha: -log_evidence(alpha, 1, rho), bounds=(0, np.log(N))
    ).x
    np.testing.assert_allclose(found.posterior["y_alpha"], np.full((2, 700), best), atol=1e-3)
    variance = 1 / (K ** (1 + 2 * best) + rho * N)
    assert_mean(bnp.predict(found, "y", GRID), COSINES @ (rho * N * variance * (THETA + NOISE)))
    assert bnp.plot_function(found, "y").viz["figure"].item().axes[0].get_ylabel() == "y"


@pytest.mark.parametrize("solver", ["basis", "exact"])
def test_empirical_bayes_finds_the_better_of_two_modes(solver):
    x = np.linspace(0, 1, 150)
    y = 6 * x + np.sin(2 * np.pi * 15 * x) + 0.2 * np.random.default_rng(0).normal(size=150)

    def loss(logs):
        ls, scale, sigma = np.exp(logs)
        return -stats.multivariate_normal(
            cov=sqexp(x, x, ls, scale) + sigma**2 * np.eye(150)
        ).logpdf(y)

    smooth, cyclic = (
        optimize.minimize(loss, np.log(start)) for start in ([1, 3, 0.7], [0.03, 2, 0.2])
    )
    assert cyclic.fun < smooth.fun - 10
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), x, observed=y, mean=0, solver=solver)
    found = bnp.empirical_bayes(model, 5).posterior.to_dataset().isel(chain=0, draw=0)
    np.testing.assert_allclose(
        [found["y_ls"], found["y_scale"], found["y_sigma"]], np.exp(cyclic.x), rtol=0.01
    )


@pytest.mark.slow
def test_empirical_bayes_for_counts_maximises_the_laplace_evidence(monkeypatch):
    monkeypatch.delattr(pm, "sample")
    x = np.linspace(0, 10, 100)
    counts = np.random.default_rng(0).poisson(np.exp(3 + np.sin(2 * x)))

    def laplace(ls, scale, level, level_sd=0.0):
        """Return the evidence, a root of the prior, and its coefficients' mode and precision."""
        values, vectors = np.linalg.eigh(sqexp(x, x, ls, scale) + level_sd**2)
        root, log_rate = (vectors * np.sqrt(values.clip(0)))[:, -40:], np.log(counts + 1.0)
        for _ in range(20):
            rate = np.exp(log_rate)
            precision = np.eye(40) + root.T * rate @ root
            u = np.linalg.solve(precision, root.T @ (rate * (log_rate - level) + counts - rate))
            log_rate = level + root @ u
        penalty = u @ u + np.linalg.slogdet(precision)[1] + level**2 / 25
        return counts @ log_rate - rate.sum() - penalty / 2, root, u, precision

    best = optimize.minimize(
        lambda t: -laplace(*np.exp(t[:2]), t[2])[0], [0, 0, 3], method="Nelder-Mead"
    )
    with pm.Model() as model:
        rate = pm.math.exp(pm.Normal("intercept", 0, 5) + bnp.RescaledSqExp("f", x))
        pm.Poisson("y", rate, observed=counts)
    found = bnp.empirical_bayes(model, 500, random_seed=0, quiet=True, cores=1)
    estimates = [np.unique(found.posterior[name]).item() for name in ("f_ls", "f_scale")]
    np.testing.assert_allclose(estimates, np.exp(best.x[:2]), rtol=0.05)

    # Given the estimates, f is drawn from its posterior, found here by importance sampling.
    _, root, mode, precision = laplace(*estimates, 0.0, level_sd=5.0)
    z = np.random.default_rng(1).normal(size=(40, 40_000))
    u = mode[:, None] + np.linalg.solve(np.linalg.cholesky(precision).T, z)
    log_rates = root @ u
    logs = counts @ log_rates - np.exp(log_rates).sum(0) + ((z**2 - u**2) / 2).sum(0)
    weights = np.exp(logs - logs.max())
    drawn = bnp.predict(found, "f", x[::10]) + found.posterior["intercept"]
    assert_mean(drawn, log_rates[::10] @ weights / weights.sum(), reference_error=1e-3)
