"""The rough processes, spectral densities and PyMC's covariances, against independent formulas."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.graph.traversal import ancestors
from scipy import integrate, special, stats
from support import (
    PYTHON,
    X,
    Y,
    assert_mean,
    at_centre,
    central_differences,
    condition,
    draws_at,
    logp_and_gradient,
    sqexp,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.numerics.piecewise import Piecewise, nodes
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.solvers.auto import read_solver
from pymc_bnp.solvers.base import TooLargeError

T = np.r_[0, 1e-9, 0.3, 0.3 + 1e-9, np.linspace(0.1, 1, 12)]
LOW, HIGH = np.minimum.outer(T, T), np.maximum.outer(T, T)
LAGS = HIGH - LOW


def matern(nu, distances):
    u = np.sqrt(2 * nu) * distances
    safe = np.where(u > 0, u, 1)
    return np.where(u > 0, 2 ** (1 - nu) / special.gamma(nu) * safe**nu * special.kv(nu, safe), 1)


def riemann_liouville(alpha):
    high = np.where(HIGH > 0, HIGH, 1)
    series = special.hyp2f1(0.5 - alpha, 1, alpha + 1.5, LOW / high)
    return LOW ** (alpha + 0.5) * high ** (alpha - 0.5) * series / (alpha + 0.5)


def fractional(hurst):
    return (LOW ** (2 * hurst) + HIGH ** (2 * hurst) - LAGS ** (2 * hurst)) / 2


def place(process, x):
    schema = Schema.read(x, process.selections)
    points = schema.encode(x)
    return process.place(schema, points), points


def solver_covariance(process, x, solver):
    """The covariance that standard normal coefficients give f, one coefficient at a time."""
    process, points = place(process, x)
    expansion = read_solver(solver).expand(process, points, None)
    [factor] = interpret([], [expansion.factor(process)])()
    design = expansion.readout(process, points).design
    columns = np.array([design.apply(expansion.weights(u, factor)) for u in np.eye(expansion.size)])
    return columns.T @ columns


ONCE = LOW**2 * (3 * HIGH - LOW) / 6
TWICE = riemann_liouville(2.5) / 4
ALL, DENSE = ("exact", "markov", "basis"), ("exact", "basis")
# The process, its covariance at 7 + 5 T, its solvers, and what a basis of 512 features may miss.
CASES = {
    "brownian": (bnp.Brownian(0, False, 2), 4 * LOW, ALL, 3e-3),
    "released": (bnp.Brownian(scale=1), 1 + LOW, ALL, 1e-3),
    "integrated": (bnp.Brownian(1, scale=1), 1 + LOW * HIGH + ONCE, ALL, 1e-6),
    "rescaled": (
        bnp.Brownian(2, released=0.5, scale=0.2**-2.5),
        (1 + LOW * HIGH + (LOW * HIGH) ** 2 / 4) / 4 + TWICE / 0.2**5,
        ALL,
        1e-6,
    ),
    "riemann-liouville": (
        bnp.RiemannLiouville(0.8, scale=1),
        1 + LOW * HIGH + riemann_liouville(0.8),
        DENSE,
        1e-4,
    ),
    "fractional-rough": (bnp.FractionalBrownian(0.35, False, 1), fractional(0.35), DENSE, 0.01),
    "fractional": (bnp.FractionalBrownian(0.8, scale=2), 4 + 4 * fractional(0.8), DENSE, 1e-4),
    "matern-1/2": (bnp.Matern(0.5, ls=2, scale=1), np.exp(-2.5 * LAGS), ALL, 3e-3),
    "matern-3/2": (bnp.Matern(1.5, ls=1, scale=2), 4 * matern(1.5, 5 * LAGS), ALL, 1e-3),
    "matern-5/2": (bnp.Matern(2.5, 3, 1), matern(2.5, 3 * np.sqrt(2) * LAGS), ALL, 1e-3),
    "matern-9/2": (bnp.Matern(4.5, ls=5, scale=1), matern(4.5, LAGS), ALL, 1e-3),
    "matern-1": (bnp.Matern(1, ls=1, scale=1), matern(1, 5 * LAGS), DENSE, 1e-3),
    "spectral": (
        bnp.Stationary(lambda w: (3 + w**2) ** -2.0, ls=1, scale=1),
        matern(1.5, 5 * LAGS),
        DENSE,
        1e-3,
    ),
    "sum": (
        bnp.Brownian(1, scale=1) + bnp.Matern(0.5, ls=2, scale=1) + bnp.Linear(3),
        1 + LOW * HIGH + ONCE + np.exp(-2.5 * LAGS) + 9 * np.outer(T - 0.5, T - 0.5),
        ALL,
        3e-3,
    ),
    "pm.gp": (
        as_process(4 * pm.gp.cov.Exponential(1, ls=1)),
        4 * np.exp(-2.5 * LAGS),
        ALL,
        0.01,
    ),
    "pm.gp-other": (
        as_process(pm.gp.cov.RatQuad(1, alpha=2, ls=5)),
        (1 + LAGS**2 / 4) ** -2,
        ["exact"],
        0,
    ),
}


@pytest.mark.parametrize(
    ("case", "solver"), [(key, solver) for key, case in CASES.items() for solver in case[2]]
)
def test_covariance_under_each_solver(case, solver):
    process, expected, _, truncation = CASES[case]
    found = solver_covariance(
        process, 7 + 5 * T, bnp.solvers.Basis(512) if solver == "basis" else solver
    )
    tolerance = truncation if solver == "basis" else 1e-8
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=tolerance)


@given(st.floats(0.1, 40), st.floats(0.01, 30))
def test_matern_of_any_smoothness(nu, ls):
    x = np.r_[0, np.geomspace(1e-5, 20, 30)]
    found = bnp.Matern(nu, ls=ls, scale=1).covariance(x)[0]
    expected = matern(nu, x / ls)
    np.testing.assert_allclose(found, np.where(np.isfinite(expected), expected, 1), atol=1e-9)


@given(st.floats(0.1, 3))
def test_riemann_liouville_of_any_smoothness(alpha):
    s, t = 0.3, 0.7
    expected = integrate.quad(
        lambda u: (t - u) ** (alpha - 0.5), 0, s, weight="alg", wvar=(0, alpha - 0.5)
    )[0]
    found = bnp.RiemannLiouville(alpha, False, 1, domain=(0, 1)).covariance([s, t])
    np.testing.assert_allclose(found[0], [s ** (2 * alpha) / (2 * alpha), expected], rtol=1e-8)


def test_matern_in_two_inputs_is_pymcs_under_both_solvers():
    x = np.random.default_rng(0).uniform(size=(15, 2)) * [1, 30]
    process, expected = bnp.Matern(2.5, ls=[0.5, 9], scale=1), pm.gp.cov.Matern52(2, ls=[0.5, 9])(x)
    expected = expected.eval(**PYTHON)
    np.testing.assert_allclose(solver_covariance(process, x, "exact"), expected, atol=1e-8)
    np.testing.assert_allclose(solver_covariance(process, x, "basis"), expected, atol=3e-3)


@pytest.mark.parametrize(
    ("density", "ndim", "expected"),
    [
        (lambda w: np.exp(-(w**2) / 2), 1, lambda r: np.exp(-(r**2) / 2)),
        (lambda w: 1 / (1 + w**2), 1, lambda r: np.exp(-r)),
        (
            lambda w: np.exp(-((w - 5) ** 2) * 8) + np.exp(-((w + 5) ** 2) * 8),
            1,
            lambda r: np.exp(-(r**2) / 32) * np.cos(5 * r),
        ),
        (lambda w: 1.0 * (w < 0.3), 1, lambda r: np.sinc(0.3 * r / np.pi)),
        (lambda w: (2 + w**2) ** -2.0, 2, lambda r: matern(1, r)),
    ],
)
def test_stationary_is_the_transform_of_its_density(density, ndim, expected):
    r = np.r_[0, np.geomspace(1e-4, 40, 40)]
    x = np.outer(r, np.ones(ndim) / np.sqrt(ndim))
    found = bnp.Stationary(density, ls=1, scale=1).covariance(x)[0]
    np.testing.assert_allclose(found, expected(r), atol=1e-8)


@pytest.mark.parametrize(
    "process",
    [
        bnp.Brownian(2, scale=2),
        bnp.RiemannLiouville(2.3, scale=1),
        bnp.Matern(2.5, ls=2, scale=2),
        bnp.Matern(2, ls=[2, 3], scale=1),
        bnp.Stationary(lambda w: (5 + w**2) ** -3.0, ls=2, scale=1),
    ],
    ids=lambda process: type(process).__name__,
)
def test_derivatives_match_differences(process):
    width = np.size(getattr(process, "ls", 1))
    process, _ = place(process, np.outer([0, 4], np.ones(width)))
    a = np.outer([-2, -0.5, 0.7, 1.5, 6], 1 + np.arange(width))
    first, step = (1, 0)[:width], 1e-4 * np.eye(width)[0]
    other = first[::-1]
    for db in (None, other):
        moved = [process.kernel(a + sign * step, a, None, db) for sign in (1, -1)]
        numerical = (moved[0] - moved[1]) / 2e-4
        np.testing.assert_allclose(process.kernel(a, a, first, db), numerical, atol=1e-5)
    np.testing.assert_allclose(
        process.variance(a, first), process.kernel(a, a, first, first).diagonal()
    )


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (lambda v: bnp.Matern(v, ls=v, scale=1), 0.8),
        (lambda v: bnp.Matern(0.5, ls=v * np.ones(1), scale=1), 0.8),
        (lambda v: bnp.RiemannLiouville(v, False, 1), 0.8),
        (lambda v: bnp.FractionalBrownian(v, v, 1), 0.3),
        (lambda v: bnp.Stationary(lambda w: (1 + w**2) ** -2.0, v, 1), 2.0),
    ],
)
def test_learnt_parameters_give_the_same_covariance_and_its_gradient(build, value):
    weights, symbol = np.random.default_rng(0).normal(size=LAGS.shape), pt.dscalar()
    total = (build(symbol).covariance(T) * weights).sum()
    found, slope = interpret([symbol], [total, pt.grad(total, symbol)])(value)

    def fixed(at):
        return (build(at[0]).covariance(T) * weights).sum()

    assert found == pytest.approx(fixed([value]), abs=1e-10)
    assert slope == pytest.approx(central_differences(fixed, np.array([value]))[0], abs=1e-5)


def test_piecewise_op_matches_its_plain_definition():
    edges, x = np.array([0, 0.5, 2.0]), pt.dvector()
    table = Piecewise.through(edges, np.sin(nodes(edges)))
    node = next(v.owner for v in ancestors([table(x)]) if str(v.owner and v.owner.op) == "Horner")
    at = np.linspace(-1, 3, 21)
    for found in interpret([x], [table(x), *node.op.plain(*node.inputs)])(at):
        np.testing.assert_allclose(found, np.sin(at.clip(0, 2)), atol=1e-13)


LEARNT = {
    "brownian": lambda: bnp.Brownian(1, released=pm.HalfNormal.dist(3)),
    "riemann-liouville": bnp.RiemannLiouville,
    "fractional": bnp.FractionalBrownian,
    "matern": bnp.Matern,
    "spectral": lambda: bnp.Stationary(lambda w: (1 + w**2) ** -2.0),
    "sum": lambda: bnp.Brownian() + bnp.Matern(1.5, 3),
    "pm.gp": lambda: pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, ls=pm.Gamma("ls", 2, 1)),
}
PIECES = {
    "regression": lambda p: bnp.Regression("f", p, X, observed=Y),
    "latent": lambda p: pm.Poisson("y", np.exp(bnp.Latent("f", p, X)), observed=(3 * Y**2).round()),
    "density": lambda p: bnp.LogisticGP("f", p, observed=X * Y**2 / 2, domain=(0, 10)),
    "sequence": lambda p: bnp.SequenceModel("f", p, observed=Y / (1 + 4 * X) ** 2, n=1e3),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "piece"),
    [
        *((kind, "regression") for kind in ("riemann-liouville", "matern", "spectral")),
        *((kind, "latent") for kind in ("fractional", "sum")),
        *((kind, "density") for kind in ("brownian", "pm.gp")),
        *((kind, "sequence") for kind in ("fractional", "matern", "spectral")),
    ],
)
def test_learnt_processes_serve_the_model_pieces(kind, piece):
    with pm.Model() as model:
        PIECES[piece](LEARNT[kind]())
    evaluate, start = logp_and_gradient(model)
    direction = np.random.default_rng(0).normal(size=len(start))
    slope = evaluate(start + direction)[1] @ direction
    heights = [evaluate(start + (1 + step) * direction)[0] for step in (1e-4, -1e-4)]
    assert slope == pytest.approx((heights[0] - heights[1]) / 2e-4, rel=1e-3)
    # Under a transport that fits, the sampler's variables are about standard normal.
    assert -slope == pytest.approx(direction @ direction, rel=0.5, abs=4)
    assert np.isfinite(bnp.predict(at_centre(model), "f", [-1, 0.5, 12])).all()


@pytest.mark.parametrize("solver", ["exact", "basis"])
def test_fractional_regression_predicts_within_and_beyond_the_data(solver):
    def kernel(a, b):
        powers = np.add.outer(np.abs(a) ** 1.6, np.abs(b) ** 1.6)
        return 4 + 2 * (powers - np.abs(np.subtract.outer(a, b)) ** 1.6) / 10**1.6

    with pm.Model() as model:
        process = bnp.FractionalBrownian(0.8, scale=2)
        bnp.Regression("y", process, X, observed=Y, sigma=0.2, mean=0, solver=solver)
    new = np.array([-3, 2.2, 10, 14])
    mean, covariance = condition(kernel, X, Y, 0.04, new)
    found = bnp.predict(transported_draws(model, 400), "y", new).values
    assert_mean(found, mean)
    assert_mean((found - mean) ** 2, covariance.diagonal())


@pytest.mark.parametrize("case", ["released", "sum"])
def test_sequence_model_sees_the_cosine_coefficients_of_any_process(case):
    process, y, t = CASES[case][0], Y[:8], (np.arange(1000) + 0.5) / 1000
    with pm.Model() as model:
        bnp.SequenceModel("y", process, observed=y, n=100)
    cosines = np.sqrt(1 + (np.arange(8) > 0)) * np.cos(np.pi * np.outer(t, np.arange(8))) / 1000
    grid = np.r_[0, t, 1]
    cross = process.covariance(grid)[:, 1:-1] @ cosines
    expected = cross @ np.linalg.solve(cosines.T @ cross[1:-1] + np.eye(8) / 100, y)
    found = bnp.predict(at_centre(model), "y", grid[100::200])[0, 0]
    np.testing.assert_allclose(found, expected[100::200], atol=2e-3)


def test_any_pymc_covariance_gives_the_marginal_model():
    def covariance():
        period = pm.LogNormal("period", np.log(6), 0.1)
        return pm.gp.cov.Periodic(1, period, ls=1) * pm.gp.cov.ExpQuad(1, ls=pm.Data("ls", 20.0))

    with pm.Model() as model:
        bnp.Regression("y", covariance(), X, observed=Y, sigma=0.1, mean=0)
    with pm.Model() as reference:
        pm.gp.Marginal(cov_func=covariance()).marginal_likelihood("y", X[:, None], Y, 0.1, jitter=0)
    ours, theirs = logp_and_gradient(model)[0], logp_and_gradient(reference)[0]
    found, expected = ours(np.array([1.8, 0])), theirs(np.array([1.8]))
    assert found[0] - stats.norm.logpdf(0) == pytest.approx(expected[0], abs=1e-5)
    assert found[1][0] == pytest.approx(expected[1][0], abs=1e-4)

    seeds = np.random.default_rng(0).normal(size=400)
    idata, new = draws_at(model, np.c_[np.full(400, 1.8), seeds]), np.array([3.3, 9.9])
    period = np.exp(1.8)

    def kernel(a, b):
        return np.exp(-(np.sin(np.pi * np.subtract.outer(a, b) / period) ** 2) / 2) * sqexp(
            a, b, 20
        )

    found = bnp.predict(idata, "y", new, model=model)
    mean, spread = condition(kernel, X, Y, 0.01, new)
    assert_mean(found, mean)
    assert_mean((found - mean) ** 2, np.diag(spread))
    with pytest.raises(ValueError, match="Pass model="):
        bnp.predict(idata, "y", new)
    with pytest.raises(ValueError, match="derivative= is refused"):
        bnp.predict(idata, "y", new, derivative=1, model=model)


def test_known_pymc_kernels_become_processes_with_days_for_dates():
    dates = pd.date_range("2020", periods=6)
    function = 4 * pm.gp.cov.ExpQuad(1, ls=2) + pm.gp.cov.Matern52(1, ls_inv=0.2)
    process = as_process(function)
    assert [type(term) for term in process.terms] == [bnp.SqExp, bnp.Matern]
    expected = function(np.arange(6.0)[:, None]).eval(**PYTHON)
    np.testing.assert_allclose(process.covariance(dates), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("process", "width", "kind"),
    [
        (bnp.Matern(1.5, 2, 1), 1, "MarkovExpansion"),
        (bnp.Brownian(scale=1) + bnp.Matern(2.5, 2, 1), 1, "MarkovExpansion"),
        (bnp.Brownian(scale=1) + bnp.SqExp(2, 1), 1, "MixedExpansion"),
        (bnp.Matern(1.5, 2, 1), 2, "ExactExpansion"),
        (bnp.Matern(1, 2, 1), 1, "ExactExpansion"),
        (bnp.FractionalBrownian(0.7, scale=1), 1, "ExactExpansion"),
    ],
)
def test_auto_never_smooths_a_rough_process(process, width, kind):
    process, points = place(process, np.random.default_rng(0).uniform(size=(5001, width)))
    assert type(bnp.solvers.Auto().expand(process, points[:50], None)).__name__ == kind
    # Past the exact solver's limit a Matern has Vecchia's, a sum has one for each term, and the
    # others have none.
    if kind == "MixedExpansion":
        solvers = bnp.solvers.Auto().expand(process, points, None).term_solvers(2)
        assert solvers == ["markov", "basis"]
    elif kind == "ExactExpansion" and not isinstance(process, bnp.Matern):
        with pytest.raises(TooLargeError, match="solver='basis'"):
            bnp.solvers.Auto().expand(process, points, None)


def test_a_rough_basis_grows_to_what_the_data_inform():
    x = np.linspace(0, 10, 700)
    with pm.Model() as model:
        process = bnp.Brownian(scale=300)
        bnp.Regression("y", process, x, observed=np.sin(x), sigma=0.1, solver="basis")
    assert model.initial_point()["y_coef_transport__"].size > len(x)


def test_a_basis_that_misses_a_peak_of_the_spectrum_is_refused():
    x = np.linspace(0, 10, 700)
    with pm.Model() as model:
        process = bnp.Stationary(lambda w: np.exp(-1e2 * (w - 40) ** 2), ls=10, scale=1)
        bnp.Regression("y", process, x, observed=np.sin(x), sigma=0.1, solver="basis")
    with pytest.raises(ValueError, match="peak it misses"):
        model.logp()


def differentiate(process, order):
    with pm.Model() as model:
        bnp.Latent("f", process, X)
    bnp.predict(at_centre(model), "f", [1.0], derivative=order)


def in_model(piece, *arguments, **options):
    with pm.Model():
        piece("f", *arguments, **options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bnp.Brownian(0.5), "integrated must be a whole"),
        (lambda: bnp.Brownian(released=None), "released must be True"),
        (lambda: bnp.Brownian(released=-1), "released must be positive"),
        (lambda: bnp.FractionalBrownian(1), "hurst must be under 1"),
        (lambda: bnp.Matern(0), "nu must be positive"),
        (lambda: bnp.Matern(1e4), "use SqExp"),
        (lambda: bnp.Matern([1, 2]), "nu must be a single"),
        (lambda: bnp.Brownian(scale=1).covariance(np.c_[X, Y]), "active_dims="),
        (lambda: bnp.Brownian(scale=1, domain=(1, 10)).covariance(X), "start of domain="),
        (lambda: bnp.Stationary(np.cos), "none negative"),
        (lambda: bnp.Stationary(lambda w: 0 * w), "zero everywhere"),
        (lambda: bnp.Stationary(lambda w: np.sinc(w) ** 2), "too irregular"),
        (lambda: bnp.Stationary(lambda w: 1 / (1 + w), 1, 1).covariance(X), "fall faster"),
        (lambda: differentiate(bnp.Brownian(1, scale=1), 2), "smoothness above 2"),
        (lambda: differentiate(bnp.FractionalBrownian(0.9, scale=1), 1), "smoothness above 1"),
        (lambda: differentiate(bnp.Matern(pm.Uniform.dist(0.5, 1), 1, 1), 1), "smoothness above"),
        (lambda: differentiate(bnp.Stationary(lambda w: 1 / (1 + w**2), 1, 1), 1), "falls faster"),
        (lambda: in_model(bnp.Latent, bnp.RiemannLiouville(), X, solver="basis"), "Fix alpha"),
        (lambda: in_model(bnp.Latent, bnp.Matern(), X, solver="markov"), "nu fixed"),
        (lambda: in_model(bnp.Latent, pm.gp.cov.Cosine(1, 1), X, solver="basis"), "have a basis"),
        (lambda: in_model(bnp.Latent, pm.gp.cov.Cosine(2, 1), X), "input_dim=2"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
