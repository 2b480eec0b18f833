"""The posterior of normal coefficients, against conditioning in the space of the data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pymc_bnp.numerics.conjugate import GaussianPosterior, ScaleScan

CLOSE = {"rtol": 1e-6, "atol": 1e-8}


@st.composite
def regressions(draw, fewest=0):
    """A design, which may be wide, prior standard deviations, and a response in unit noise."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    rows, size = draw(st.integers(1, 12)), draw(st.integers(fewest, 8))
    scales = draw(st.floats(0.01, 10)) * rng.lognormal(size=size)
    return rng.normal(size=(rows, size)), scales, 3 * rng.normal(size=rows)


def conditioned(design, y):
    """The mean, covariance and log evidence of standard normal u, given y = design @ u + noise."""
    marginal = design @ design.T + np.eye(len(y))
    gain = np.linalg.solve(marginal, design).T
    ratio = stats.multivariate_normal(cov=marginal).logpdf(y) - stats.norm.logpdf(y).sum()
    return gain @ y, np.eye(design.shape[1]) - gain @ design, ratio


@given(regressions())
def test_the_moments_and_evidence_are_those_of_conditioning(problem):
    design, scales, y = problem
    posterior = GaussianPosterior.of(design.T @ design, y @ design, scales)
    mean, covariance, log_evidence = conditioned(design * scales, y)
    np.testing.assert_allclose(posterior.mean, mean, **CLOSE)
    np.testing.assert_allclose(posterior.covariance, covariance, **CLOSE)
    np.testing.assert_allclose(posterior.log_evidence, log_evidence, **CLOSE)
    expected = np.diag(design @ covariance @ design.T)
    np.testing.assert_allclose(posterior.variances(design.T), expected, **CLOSE)


@given(regressions(fewest=1))
def test_unwhiten_is_a_triangular_map_onto_the_posterior_and_whiten_inverts_it(problem):
    design, scales, y = problem
    posterior = GaussianPosterior.of(design.T @ design, y @ design, scales)
    mean, covariance, _ = conditioned(design * scales, y)
    identity = np.eye(len(scales))
    np.testing.assert_allclose(posterior.unwhiten(0 * scales), mean, **CLOSE)
    jacobian = posterior.unwhiten(identity) - mean[:, None]
    np.testing.assert_allclose(jacobian @ jacobian.T, covariance, **CLOSE)
    np.testing.assert_allclose(np.tril(jacobian, -1), 0, **CLOSE)
    expected = -np.linalg.slogdet(covariance)[1]
    np.testing.assert_allclose(posterior.log_determinant, expected, **CLOSE)
    for z in (scales, identity):
        np.testing.assert_allclose(posterior.whiten(posterior.unwhiten(z)), z, **CLOSE)


@given(regressions())
def test_several_responses_share_a_factorisation(problem):
    design, scales, y = problem
    responses = np.c_[y, np.cos(y)]
    posterior = GaussianPosterior.of(design.T @ design, design.T @ responses, scales)
    means, _, logs = zip(*(conditioned(design * scales, one) for one in responses.T), strict=True)
    np.testing.assert_allclose(posterior.mean.T, means, **CLOSE)
    np.testing.assert_allclose(posterior.log_evidence, logs, **CLOSE)


def test_an_indefinite_precision_gives_nan():
    posterior = GaussianPosterior.of(np.diag([1.0, -2.0]), np.ones(2))
    assert np.isnan([*posterior.mean, posterior.log_evidence]).all()


@given(regressions(fewest=1))
def test_a_scan_agrees_with_conditioning_at_each_scale(problem):
    design, scales, y = problem
    scan = ScaleScan.of(design.T @ design, y @ design)
    for i, scale in enumerate(scales):
        mean, covariance, log_evidence = conditioned(design * scale, y)
        covariance *= scale**2
        expected = {
            scan.mean: scale * mean,
            scan.log_evidence: log_evidence,
            scan.variances: np.diag(scan.vectors.T @ covariance @ scan.vectors),
            scan.degrees_of_freedom: np.trace(design @ covariance @ design.T),
        }
        for method, value in expected.items():
            np.testing.assert_allclose(method(scale), value, **CLOSE)
            np.testing.assert_allclose(method(scales)[i], value, **CLOSE)


def test_equal_eigenvalues_can_be_pooled():
    roots, y = np.array([2.0, 0.5, 0.5, 0.5]), np.array([1.0, -2.0, 0.3, 4.0])
    projections = np.array([2 * y[0], 0.5 * np.linalg.norm(y[1:])])
    scan = ScaleScan(roots[:2] ** 2, projections, multiplicities=np.array([1, 3]))
    _, covariance, log_evidence = conditioned(1.7 * np.diag(roots), y)
    assert scan.log_evidence(1.7) == pytest.approx(log_evidence)
    assert scan.degrees_of_freedom(1.7) == pytest.approx(4 - np.trace(covariance))
