"""The pilot's Laplace approximation equals one in plain NumPy, whatever was fitted before it."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from support import sqexp

import pymc_bnp as bnp
from pymc_bnp.inference.laplace import Laplace
from pymc_bnp.inference.snapshot import Snapshot

X = np.linspace(0, 10, 60)
_rng = np.random.default_rng(0)
LIKELIHOODS = {
    # The model's, its log density, and the mean and variance of y, which give the derivatives.
    "counts": (
        lambda eta, y: pm.Poisson("y", pm.math.exp(eta), observed=y),
        lambda eta, y: stats.poisson.logpmf(y, np.exp(eta)),
        lambda eta: (np.exp(eta), np.exp(eta)),
        _rng.poisson(np.exp(3 + 2 * np.sin(X))),
    ),
    "binary": (
        lambda eta, y: pm.Bernoulli("y", logit_p=eta, observed=y),
        lambda eta, y: special.log_expit(np.where(y, eta, -eta)),
        lambda eta: (special.expit(eta), special.expit(eta) * special.expit(-eta)),
        1 * (_rng.random(60) < special.expit(2 * np.sin(X))),
    ),
}
KERNELS = {
    "basis": (bnp.SqExp, lambda ls: sqexp(X, X, ls)),
    "exact": (bnp.SqExp, lambda ls: sqexp(X, X, ls)),
    "markov": (
        lambda **options: bnp.Matern(0.5, **options),
        lambda ls: np.exp(-np.abs(np.subtract.outer(X, X)) / ls),
    ),
}


def dense_laplace(covariance, intercept, log_likelihood, moments, y):
    f = np.zeros(len(y))
    for _ in range(200):
        mean, variance = moments(intercept + f)
        matrix = np.eye(len(y)) + variance[:, None] * covariance
        solved = np.linalg.solve(matrix, variance * f + y - mean)
        f += np.clip(covariance @ solved - f, -1, 1)
    return log_likelihood(intercept + f, y).sum() - (f @ solved + np.linalg.slogdet(matrix)[1]) / 2


@pytest.mark.parametrize("solver", KERNELS)
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_evidence_is_that_of_a_dense_fit_in_any_order(solver, likelihood):
    (observe, *oracle, y), (process, correlation) = LIKELIHOODS[likelihood], KERNELS[solver]
    with pm.Model() as model:
        ls, scale, intercept = pm.LogNormal("ls"), pm.LogNormal("scale"), pm.Normal("intercept")
        observe(intercept + bnp.Latent("f", process(ls=ls, scale=scale), X, solver=solver), y)
    laplace = Laplace(Snapshot(model))
    points = np.array([[0.3, 0.5, 1.0], [-1.0, -1.5, 2.5], [1.0, 1.5, -1.0]])
    # A basis leaves features at zero that the data hardly inform, which costs most far from a mode.
    slack = 0.15 if solver == "basis" else 0.1
    for point in (*points, *points[::-1]):
        covariance = np.exp(2 * point[1]) * correlation(np.exp(point[0]))
        expected = dense_laplace(covariance, point[2], *oracle, y) + stats.norm.logpdf(point).sum()
        with np.errstate(all="ignore"):
            assert laplace.log_evidence(point) == pytest.approx(expected, rel=1e-3, abs=slack)
