"""Graphs and point clouds in several pieces, against each piece on its own."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg
from support import at_centre, condition
from test_manifolds import PARTS, placed, space_of

import pymc_bnp as bnp
from pymc_bnp.domains import graph
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.storage.codec import decode, encode

pytestmark = pytest.mark.slow

PROCESSES = {
    "heat": lambda domain: bnp.Heat(5, 1.5, domain=domain),
    "sqexp": lambda domain: bnp.SqExp(2, 1.5, domain=domain),
    "matern": lambda domain: bnp.Matern(1.5, 2, 1.5, domain=domain),
    "series": lambda domain: bnp.Series(0.5, 1.5, domain=domain),
}


def path(count):
    return np.eye(count, k=1) + np.eye(count, k=-1)


def basis_covariance(process, points, basis):
    features = np.exp(process.log_weights(basis))[:, None] * process.features(basis, points)
    return features.T @ features


@settings(max_examples=25)
@given(st.lists(st.integers(1, 8), min_size=1, max_size=6), st.sampled_from([*PROCESSES]))
def test_islands_leave_the_mainland_alone_and_have_its_variance(sizes, kind):
    alone = PROCESSES[kind](bnp.Graph(path(20))).covariance(np.arange(20))
    parts = np.repeat(np.arange(1 + len(sizes)), [20, *sizes])
    nodes = np.random.default_rng(len(parts)).permutation(len(parts))
    adjacency = linalg.block_diag(*map(path, [20, *sizes]))[np.ix_(nodes, nodes)]
    process, points = placed(PROCESSES[kind](bnp.Graph(adjacency)), np.argsort(nodes))
    found = process.kernel(points, points)
    np.testing.assert_allclose(found[:20, :20], alone, atol=1e-9)
    np.testing.assert_allclose(found[parts[:, None] != parts], 0, atol=1e-12)
    means = np.bincount(parts, np.diag(found)) / np.bincount(parts)
    np.testing.assert_allclose(means, np.diag(alone).mean())
    basis = process.generous_basis(BasisRequest(len(points)))
    np.testing.assert_allclose(basis_covariance(process, points, basis), found, atol=1e-5)


@pytest.mark.parametrize("kind", PROCESSES)
def test_a_truncated_spectrum_treats_components_alike(kind, monkeypatch):
    monkeypatch.setattr(graph, "_DENSE", 100)
    monkeypatch.setattr(graph, "_SPARSE_PAIRS", 20)
    adjacency = linalg.block_diag(path(400), path(2), np.zeros((40, 40)))
    process, points = placed(PROCESSES[kind](bnp.Graph(adjacency)), np.arange(442))
    assert np.count_nonzero(process.domain.values) >= 18  # the islands crowd out none
    variances = process.variance(points)
    np.testing.assert_allclose(variances[400:], variances[:400].mean())


@pytest.mark.parametrize("kind", PROCESSES)
def test_each_piece_of_a_cloud_has_the_same_variance(kind):
    def ring(count, centre):
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        return count / 10 * np.c_[np.cos(angles), np.sin(angles)] + centre

    x = np.r_[ring(200, 0), ring(15, 50), [[-70.0, 0]]]
    process, points = placed(PROCESSES[kind](bnp.PointCloud()), x)
    found = decode(encode(process, "record"), "record").kernel(points, points)
    np.testing.assert_allclose(np.diag(found), found[0, 0], rtol=1e-6)
    np.testing.assert_allclose(found[:200, 200:], 0, atol=1e-12)


@pytest.mark.parametrize("solver", ["basis", "exact"])
def test_a_learnt_time_sees_the_same_covariance(solver):
    def process(time):
        return bnp.Heat(time, 1, domain=bnp.Graph(PARTS))

    nodes, y = np.arange(22), np.random.default_rng(0).normal(size=22)
    with pm.Model() as model:
        time = pm.LogNormal("time", 0, 1e-4)
        f = bnp.Latent("f", process(time), nodes, solver=solver)
        pm.Normal("y", f, 0.5, observed=y)
    expected, _ = condition(process(1.0).covariance, nodes, y, 0.25, nodes)
    np.testing.assert_allclose(bnp.predict(at_centre(model), "f")[0, 0], expected, atol=1e-3)


def test_draws_of_format_1_still_pool_the_components():
    exact = linalg.expm(-0.7 * (np.diag(PARTS.sum(axis=1)) - PARTS))
    pooled = space_of(bnp.Graph(PARTS), [0]).evolve(components=None)
    nodes = np.arange(22.0)[:, None]
    found = pooled.correlation(lambda values: -0.7 * values, nodes, nodes)
    np.testing.assert_allclose(found, exact / np.diag(exact).mean(), atol=1e-12)
