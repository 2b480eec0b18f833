"""Inputs on a small part of a sphere, a circle or a torus, against the plane."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import legendre
from scipy import linalg
from scipy.spatial.distance import cdist, pdist
from scipy.spatial.transform import Rotation
from support import PYTHON
from test_manifolds import ANGLES, PLACES, placed, space_of

import pymc_bnp as bnp
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.sphere import to_degrees, to_vectors

pytestmark = pytest.mark.slow

SQUARE = np.random.default_rng(0).uniform(-1, 1, (120, 2))
TOWN = [11.5, 48.1] + 0.2 * SQUARE
WAVELENGTH = np.sqrt(2) * np.pi  # the longest on the unit sphere


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(-3, 0.5), st.integers(0, 3))
def test_a_patch_has_its_width_anywhere_and_beside_far_points(seed, log_width, strays):
    patch = to_vectors(10**log_width * SQUARE)
    vectors = np.r_[patch, to_vectors(np.array([[90.0, 0], [170, 40], [-60, -70]]))[:strays]]
    x = to_degrees(Rotation.random(rng=seed).apply(vectors))
    expected = pdist(patch).max() / WAVELENGTH
    assert space_of(bnp.Sphere(6371), x).occupied == pytest.approx(expected, rel=1e-5)


def test_grids_and_two_towns_have_their_widths():
    grid = to_vectors(grid_of([np.linspace(0, 0.3, 15)] * 2))
    width = pdist(grid).max() / WAVELENGTH
    assert space_of(bnp.Sphere(), to_degrees(grid)).occupied == pytest.approx(width)
    both = to_degrees(np.r_[grid, -grid])
    assert space_of(bnp.Sphere(), both).occupied == pytest.approx(2 * width)
    assert space_of(bnp.Circle(360), np.linspace(-1, 1) % 360).occupied == pytest.approx(
        2 / 360, rel=1e-4
    )


@pytest.mark.parametrize(
    ("domain", "x"),
    [
        (bnp.Sphere(), PLACES),
        (bnp.Sphere(), (PLACES[:20, None] + 0.01 * SQUARE[:10]).reshape(-1, 2)),  # many towns
        (bnp.Sphere(), TOWN[:1]),
        (bnp.Sphere().as_whole(), TOWN),
        (bnp.Torus(), ANGLES),
        (bnp.Circle(1), np.arange(3000) / 24),
        (bnp.Circle(0.1), np.arange(3000) / 20),  # two phases, up to rounding
    ],
)
def test_spread_inputs_occupy_the_whole(domain, x):
    assert space_of(domain, x).occupied == 1.0


def test_the_likeliest_heat_time_follows_the_patch():
    def likeliest(x):
        process = placed(bnp.Heat(domain=bnp.Sphere()), x)[0].with_default_priors(1.0)
        times = np.geomspace(1e-10, 1, 2000)
        logs = pm.logp(process.inner.time, times).eval(**PYTHON) + np.log(times)
        assert np.isfinite(logs[-2])
        return np.sqrt(2 * times[np.argmax(logs)]) / process.domain.occupied

    assert likeliest(TOWN) == pytest.approx(likeliest(PLACES), rel=0.1)


def test_the_sphere_matches_a_legendre_sum_where_the_integral_takes_over():
    angles, degrees = np.geomspace(1e-5, 0.1, 30), np.arange(20_000.0)
    terms = (2 * degrees + 1) * np.exp(-degrees * (degrees + 1) * 2e-7)
    x = np.c_[np.degrees(angles), 0 * angles]
    found = bnp.Heat(2e-7, 1, domain=bnp.Sphere()).covariance([[0, 0]], x)[0]
    expected = legendre.legval(np.cos(angles), terms / terms.sum())
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("ls", [1e-3, 1e-4, 1e-6])
def test_a_short_lengthscale_on_the_sphere_is_that_of_the_plane(ls):
    x = [180, 60] + np.degrees(ls) * SQUARE
    lags = cdist(to_vectors(x), to_vectors(x)) / ls
    smooth = bnp.SqExp(ls=ls, scale=1, domain=bnp.Sphere()).covariance(x)
    np.testing.assert_allclose(smooth, np.exp(-(lags**2) / 2), atol=ls**2 + 1e-12)
    assert linalg.eigvalsh(smooth)[0] > -1e-11
    rough = bnp.Matern(0.5, ls=ls, scale=1, domain=bnp.Sphere()).covariance(x)
    np.testing.assert_allclose(rough, np.exp(-lags), atol=1e-6)


@pytest.mark.parametrize("ls", [0.3, 0.03, 1e-4])
@pytest.mark.parametrize("periods", [[3.0], [2.0, 3.0], [1.0, 20.0]])
def test_a_torus_sums_the_covariances_of_all_copies(periods, ls):
    x = 2 * ls * SQUARE[:12, : len(periods)]
    shifts = grid_of([period * np.arange(-8, 9) for period in periods])
    orders = [None, [1, 0][: len(periods)], [0, 2][-len(periods) :]]
    for make, count in ((bnp.SqExp, 3), (lambda **given: bnp.Matern(1.5, **given), 2)):
        flat, _ = placed(make(ls=ls, scale=1), x)
        process, points = placed(make(ls=ls, scale=1, domain=bnp.Torus(periods)), x)
        total = flat.kernel(0 * x[:1], shifts).sum()
        for da, db in zip(orders[:count], [None, orders[1], orders[1]], strict=False):
            copies = flat.kernel(x, (x + shifts[:, None]).reshape(-1, len(periods)), da, db)
            expected = copies.reshape(len(x), -1, len(x)).sum(axis=1) / total
            found = process.kernel(points, points, da, db)
            np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_draws_of_format_1_still_take_fine_detail_for_noise():
    for domain, x in ((bnp.Sphere(), [[0, 0], [1e-3, 0]]), (bnp.Circle(), [0, 1e-5])):
        space, points = space_of(domain, x), np.reshape(x, (2, -1)).astype(float)
        new, old = (
            one.correlation(lambda values: -1e-8 * values, points, points)[0, 1]
            for one in (space, space.evolve(is_truncated=True))
        )
        assert new > 0.99 and old < 0.2


@pytest.mark.parametrize(
    ("process", "x", "is_lean"),
    [
        (bnp.Heat(domain=bnp.Sphere()), PLACES, True),
        (bnp.Heat(domain=bnp.Sphere()), TOWN, False),
        (bnp.Heat(0.1, domain=bnp.Sphere()), TOWN, True),
        (bnp.Heat(1e-6, domain=bnp.Sphere()), TOWN, False),
        (bnp.SqExp(domain=bnp.Circle(20)), SQUARE[:, 0], True),
        (bnp.SqExp(domain=bnp.Circle(2000)), SQUARE[:, 0], False),
    ],
)
def test_a_basis_is_lean_only_if_it_resolves_the_patch(process, x, is_lean):
    assert placed(process, x)[0].with_default_priors(1.0).has_lean_basis == is_lean


@pytest.mark.long
def test_a_town_with_a_stray_point_is_fitted_to_the_noise():
    truth = np.sin(4 * SQUARE[:, 0]) + np.cos(3.5 * SQUARE[:, 1])
    y = np.r_[truth + np.random.default_rng(1).normal(0, 0.1, len(truth)), 0]
    with pm.Model() as model:
        bnp.Regression("y", bnp.Heat(domain=bnp.Sphere()), np.r_[TOWN, [[0, 0]]], observed=y)
    idata = bnp.empirical_bayes(model=model, draws=50, random_seed=0)
    assert (bnp.predict(idata, "y", TOWN).mean(("chain", "draw")) - truth).std() < 0.07
