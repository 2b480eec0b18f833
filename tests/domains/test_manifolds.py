"""Eigenpairs, covariances and inputs on every manifold, against closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import legendre
from scipy import integrate, linalg, sparse, stats
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from support import PYTHON, assert_mean, sqexp

import pymc_bnp as bnp
from pymc_bnp.domains import graph
from pymc_bnp.domains.ambient import intrinsic_dimension
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.sphere import to_degrees, to_vectors

_rng = np.random.default_rng(0)
ANGLES = _rng.uniform(0, 2 * np.pi, (40, 2))
PLACES = to_degrees(_rng.normal(size=(40, 3)))
LOOP = _rng.uniform(0, 2 * np.pi, 300)
CLOUD = np.column_stack([np.cos(LOOP), np.sin(LOOP)]) @ linalg.orth(_rng.normal(size=(5, 2))).T
CYCLE = np.roll(np.eye(12), 1, axis=0) + np.roll(np.eye(12), -1, axis=0)
_weights = np.triu(_rng.random((9, 9)), 1)
PARTS = linalg.block_diag(CYCLE, _weights + _weights.T, [[0]])
DOMAINS = {
    "circle": (bnp.Circle(3), ANGLES[:, 0]),
    "torus": (bnp.Torus([2, 3]), ANGLES),
    "sphere": (bnp.Sphere(2), PLACES),
    "graph": (bnp.Graph(PARTS), np.arange(22)),
    "cloud": (bnp.PointCloud(CLOUD), CLOUD[:40]),
}
PROCESSES = {
    "heat": lambda domain: bnp.Heat(0.08, 1.5, domain=domain),
    "sqexp": lambda domain: bnp.SqExp(ls=0.4, scale=1.5, domain=domain),
    "matern": lambda domain: bnp.Matern(2.5, ls=0.8, scale=1.5, domain=domain),
    "series": lambda domain: bnp.Series(3, 1.5, domain=domain),
}


def placed(process, x):
    schema = Schema.read(x, process.selections)
    return process.place(schema, schema.encode(x)), schema.encode(x)


def space_of(domain, x):
    return placed(bnp.Heat(domain=domain), x)[0].domain


@pytest.mark.parametrize("name", DOMAINS)
def test_eigenfunctions_are_orthonormal_in_whole_eigenspaces(name):
    space = space_of(*DOMAINS[name])
    basis = space.first(20)
    nodes, volumes = space.quadrature(basis.size)
    values = space.functions(basis.size, nodes)
    gram = (values * volumes / volumes.sum()) @ values.T
    np.testing.assert_allclose(gram, np.eye(basis.size), atol=1e-7)
    total = {"circle": 3, "torus": 6, "sphere": 16 * np.pi, "graph": 22, "cloud": 2 * np.pi}[name]
    assert volumes.sum() == pytest.approx(total, rel=0.1 if name == "cloud" else 1e-12)
    following = space.eigenvalues(basis.size + 1)
    assert basis.size >= 20 and following[-1] > following[-2] * (1 + 1e-9)


@pytest.mark.parametrize("kind", PROCESSES)
@pytest.mark.parametrize("name", DOMAINS)
def test_basis_kernel_and_variance_agree(name, kind):
    process, points = placed(PROCESSES[kind](DOMAINS[name][0]), DOMAINS[name][1])
    basis, kernel = process.domain.first(900), process.kernel(points, points)
    features = np.exp(process.log_weights(basis))[:, None] * process.features(basis, points)
    np.testing.assert_allclose(features.T @ features, kernel, atol=1e-3)
    np.testing.assert_allclose(process.variance(points), np.diag(kernel))
    assert linalg.eigvalsh(kernel)[0] > -1e-10


@pytest.mark.parametrize("name", DOMAINS)
def test_a_tensor_gives_the_same_kernel(name):
    domain, x = DOMAINS[name]
    ls = pt.dscalar()
    found = bnp.Matern(1.5, ls=ls, scale=2, domain=domain).covariance(x).eval({ls: 0.7}, **PYTHON)
    np.testing.assert_allclose(found, bnp.Matern(1.5, ls=0.7, scale=2, domain=domain).covariance(x))


def test_circle_and_torus_closed_forms():
    def wrapped(x, period):
        shifts = period * np.arange(-9, 10)
        return sum(sqexp(x + k, x, 0.6) for k in shifts) / sqexp(shifts, 0, 0.6).sum()

    first, second = ANGLES.T
    heat = bnp.Heat(0.18, 1, domain=bnp.Circle()).covariance(first)
    np.testing.assert_allclose(heat, wrapped(first, 2 * np.pi), atol=1e-12)
    heat = bnp.Heat(0.18, 1, domain=bnp.Torus([2, 3])).covariance(ANGLES)
    np.testing.assert_allclose(heat, wrapped(first, 2) * wrapped(second, 3), atol=1e-12)
    even = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    rough = bnp.Matern(0.5, ls=0.5, scale=1, domain=bnp.Circle()).covariance(even)[0]
    np.testing.assert_allclose(rough, np.cosh(2 * (np.pi - even)) / np.cosh(2 * np.pi), atol=1e-5)


@pytest.mark.parametrize("ls", [2, 0.5, 0.1])
@pytest.mark.parametrize("nu", [1.5, 4.0, np.inf])
def test_sphere_matches_a_long_legendre_sum(nu, ls):
    angles, degrees = np.r_[0, np.geomspace(1e-3, np.pi, 30)], np.arange(4000.0)
    values = degrees * (degrees + 1)
    if np.isinf(nu):
        process, spectrum = (
            bnp.Heat(2 * ls**2, 1, domain=bnp.Sphere(2)),
            np.exp(-values * ls**2 / 2),
        )
    else:
        process = bnp.Matern(nu, ls=2 * ls, scale=1, domain=bnp.Sphere(2))
        spectrum = (2 * nu / ls**2 + values) ** -(nu + 1)
    terms = (2 * degrees + 1) * spectrum
    found = process.covariance([[0, 0]], np.column_stack([np.degrees(angles), 0 * angles]))
    np.testing.assert_allclose(
        found[0], legendre.legval(np.cos(angles), terms / terms.sum()), atol=2e-6
    )


def test_graph_matches_the_matrix_exponential_even_in_parts():
    exact = linalg.expm(-0.7 * (np.diag(PARTS.sum(axis=1)) - PARTS))
    means = np.concatenate([[one.mean()] * len(one) for one in np.split(np.diag(exact), [12, 21])])
    names = [f"n{i}" for i in range(22)]
    frame = pd.DataFrame(PARTS, names, names)[names[::-1]]
    for adjacency, x in (
        (PARTS.tolist(), range(22)),
        (sparse.coo_array(PARTS), range(22)),
        (frame, names),
    ):
        found = bnp.Heat(0.7, 1, domain=bnp.Graph(adjacency)).covariance(list(x))
        np.testing.assert_allclose(found, exact / means, atol=1e-12)
    expected = np.sort(2 - 2 * np.cos(2 * np.pi * np.arange(12) / 12))
    np.testing.assert_allclose(space_of(bnp.Graph(CYCLE), [0]).values, expected, atol=1e-12)


def test_eigenvectors_do_not_depend_on_the_eigensolver(monkeypatch):
    """Saved draws hold no eigenvectors, and a grid's eigenspaces have many bases."""
    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(15, 15))
    grids = sparse.block_diag([sparse.kronsum(line, line)] * 2)
    dense = space_of(bnp.Graph(grids), [0])
    monkeypatch.setattr(graph, "_DENSE", 10)
    iterated = space_of(bnp.Graph(grids, eigenpairs=30), [0])
    assert 26 <= iterated.capacity < 30 and dense.ndim == 2
    np.testing.assert_allclose(iterated.vectors, dense.vectors[: iterated.capacity], atol=1e-7)


def test_point_cloud_learns_the_sphere_from_uneven_points():
    points = to_vectors(to_degrees(np.random.default_rng(1).normal([0.4, 0, 0], size=(1240, 3))))
    cloud, new = bnp.PointCloud(points[:1200], epsilon=0.01), points[1200:]
    space = space_of(cloud, new)
    assert space.ndim == 2
    np.testing.assert_allclose(space.values[1:9], [2] * 3 + [6] * 5, rtol=0.1)
    expected = bnp.Heat(0.3, 1, domain=bnp.Sphere()).covariance(to_degrees(new))
    errors = np.abs(bnp.Heat(0.3, 1, domain=cloud).covariance(new) - expected)
    assert errors.mean() < 0.03 and errors.max() < 0.2


@given(st.integers(0, 10**6), st.sampled_from([*PROCESSES, "extrinsic"]))
def test_rotation_changes_nothing(seed, kind):
    def chordal(domain):
        return bnp.Matern(1.5, 3.0, 1, domain=domain, extrinsic=True)

    make, turn = PROCESSES.get(kind, chordal), Rotation.random(rng=seed)
    for domain, x, moved in (
        (bnp.Sphere(), PLACES[:6], to_degrees(turn.apply(to_vectors(PLACES[:6])))),
        (bnp.Torus([2, 3]), ANGLES[:6], ANGLES[:6] + 9 * turn.as_rotvec()[:2]),
        (bnp.Circle(), ANGLES[:6, 0], seed / 1e3 - ANGLES[:6, 0]),
    ):
        np.testing.assert_allclose(
            make(domain).covariance(moved), make(domain).covariance(x), atol=1e-8
        )


@given(st.floats(-180, 180), st.floats(-90, 90))
def test_no_seam_at_the_date_line_or_the_poles(east, north):
    space = space_of(bnp.Sphere(), PLACES)
    one = [[180, north], [180 - 1e-7, north], [east, north], [east, 90], [east, -90]]
    other = [[-180, north], [1e-7 - 180, north], [east + 720, north], [0, 90], [77, 1e-7 - 90]]
    first, second = (space.functions(400, np.array(x, dtype=float)) for x in (one, other))
    np.testing.assert_allclose(first, second, atol=1e-5)
    tied = bnp.Matern(0.5, 5.0, 1, domain=bnp.Sphere()).covariance(one, other)
    np.testing.assert_allclose(np.diag(tied)[[0, 2, 3]], 1)


def test_a_frame_is_read_by_its_column_names():
    process = PROCESSES["heat"](bnp.Sphere())
    for east, north in (("lon", "lat"), ("Longitude", "Latitude"), ("site_lng", "decimalLatitude")):
        frame = pd.DataFrame({"plate": "a", north: PLACES[:, 1], east: PLACES[:, 0] % 360})
        for x in (frame, frame[[north, east]]):
            np.testing.assert_allclose(process.covariance(x), process.covariance(PLACES), atol=1e-9)


def test_the_extrinsic_route_takes_straight_distances():
    chords = cdist(*[6371 * to_vectors(PLACES)] * 2)
    found = bnp.SqExp(ls=3000, scale=1, domain=bnp.Sphere(6371), extrinsic=True).covariance(PLACES)
    np.testing.assert_allclose(found, np.exp(-((chords / 3000) ** 2) / 2), atol=1e-12)
    found = bnp.Matern(0.5, ls=0.5, scale=1, extrinsic=True).covariance(CLOUD)
    np.testing.assert_allclose(found, np.exp(-cdist(CLOUD, CLOUD) / 0.5), atol=1e-9)
    prior = placed(bnp.SqExp(extrinsic=True), CLOUD)[0].with_default_priors(1.0).bandwidth
    assert pm.logp(prior, 3.0).eval(**PYTHON) == pytest.approx(stats.gamma(2, scale=5).logpdf(3))


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_intrinsic_dimension_in_100_with_ties(ndim):
    rng = np.random.default_rng(ndim)
    x = np.sin(rng.uniform(size=(600, ndim)) @ rng.normal(0, 2, (ndim, 100)) + np.arange(100))
    assert intrinsic_dimension(np.tile(x, (3, 1))) == ndim


@pytest.mark.parametrize(
    ("d", "c", "low"), [(1, 1, 0.153), (2, 1, 0.285), (3, 1, 0.357), (2, 0.001, None)]
)
def test_heat_time_has_the_papers_density(d, c, low):
    def shape(t):
        return t**-2 * np.exp(-c * t ** (-d / 2) * np.log(1 / t) ** (1 + d / 2))

    def mass(top):
        return integrate.quad(shape, 1e-6, top, points=top * np.array([0.01, 0.1]))[0]

    prior, times = bnp.HeatTime.dist(d, c=c, scale=3), np.array([0.05, 0.4, 0.9])[bool(low) :]
    found = pm.logp(prior, np.r_[3 * times, 3.1, -1]).eval(**PYTHON)
    np.testing.assert_allclose(
        found, [*np.log(shape(times) / mass(1) / 3), -np.inf, -np.inf], atol=1e-4
    )
    levels = np.array([mass(t) for t in times]) / mass(1)
    np.testing.assert_allclose(
        np.exp(pm.logcdf(prior, 3 * times).eval(**PYTHON)), levels, atol=1e-4
    )
    draws = pm.draw(bnp.HeatTime.dist(d, c=c, scale=3, size=4000), random_seed=0, **PYTHON)
    assert_mean(1.0 * (draws[None, :, None] < 3 * times), levels)
    if low:
        assert np.exp(pm.logcdf(prior, 3 * low).eval(**PYTHON)) == pytest.approx(0.001, rel=0.05)


def heat(domain, *x):
    return bnp.Heat(1, 1, domain=domain).covariance(*x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: heat(bnp.Sphere(), [[0, 0], [40, 120]]), "latitude is 120 in row 1, beyond ±90°"),
        (lambda: heat(bnp.Sphere(), PLACES, [[0, -91]]), "beyond ±90°"),
        (lambda: heat(bnp.Sphere(), np.eye(3)), "lon and lat, or pick them by active_dims="),
        (lambda: bnp.Sphere(0), "radius must be a positive"),
        (lambda: bnp.Graph(np.triu(CYCLE)), r"must be symmetric, but \[0, 1\] is 1"),
        (lambda: bnp.Graph(-CYCLE), "not negative"),
        (lambda: bnp.Graph(CYCLE[1:]), "square matrix"),
        (lambda: bnp.Graph(np.eye(3)), "has no edge"),
        (lambda: bnp.Graph(CYCLE, nodes="abc"), "nodes must be 12 different labels"),
        (lambda: heat(bnp.Graph(CYCLE), [0, 12]), "holds 12 in row 1, which is not a node"),
        (lambda: heat(bnp.Graph(CYCLE), [0], [0.5]), "not a node"),
        (lambda: heat(bnp.Graph(CYCLE, "abcdefghijkl"), ["a", "z"]), "'z' in row 1, which is not"),
        (lambda: heat(bnp.PointCloud(), CLOUD, CLOUD[:1] * 3), "from the point cloud"),
        (lambda: heat(bnp.PointCloud(), CLOUD[:5]), "needs 10 distinct points"),
        (lambda: heat(bnp.Torus([1, 2]), np.eye(3)), "period has 2 values, and x has 3"),
        (lambda: bnp.Linear(1, domain=bnp.Sphere()).draw(PLACES), "On a Sphere, use Heat"),
        (lambda: heat(None, [1, 2]), "Heat needs domain="),
        (lambda: bnp.SqExp([1, 2], 1, domain=bnp.Torus()).covariance(ANGLES), "single value"),
        (lambda: bnp.Series(1, 1, "haar", domain=bnp.Sphere()).covariance(PLACES), "Drop basis="),
        (lambda: bnp.SqExp(1, 1, domain=bnp.Graph(CYCLE), extrinsic=True).draw([0]), "no ambient"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_line_refuses_a_graph_whose_labels_are_text():
    graph = bnp.Graph.from_edges([("a", "b"), ("b", "c")])
    with pm.Model(), pytest.raises(ValueError, match="On a Graph, use Heat"):
        bnp.Latent("f", bnp.Linear(domain=graph), ["a", "b", "c"])
