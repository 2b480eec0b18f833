"""The Vecchia solver against dense algebra and the exact solver."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from large_support import NEW, PROCESSES, X, Y, kernel_of, learnt, marginal, method_of, regression
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.spatial.distance import cdist
from support import (
    PYTHON,
    assert_mean,
    central_differences,
    condition,
    logp_and_gradient,
    on_flat_values,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.bridge import threads
from pymc_bnp.solvers import Vecchia
from pymc_bnp.solvers.vecchia.ordering import maximin_order, nearest_earlier, norming_sets

ALL = Vecchia(neighbors=40)
AT = [0.3, 0.2, -1, -0.5]


def latent(process, solver, x):
    with pm.Model() as model:
        bnp.Latent("f", process, x, solver=solver)
    return model


def implied_precision(process, solver, x):
    """Return the sites, in order, and the dense U."""
    coefficients = latent(process, solver, x)["f_coef"].owner
    expansion = coefficients.op.field.expansion
    factor, dense = coefficients.inputs[1].eval(**PYTHON), np.zeros((expansion.size,) * 2)
    np.add.at(dense, (np.arange(expansion.size)[:, None], expansion.members), factor)
    return expansion.sites, dense


@pytest.mark.parametrize("kind", PROCESSES)
def test_with_all_predecessors_likelihood_and_gradient_are_exact(kind):
    found, expected = (marginal(learnt(kind, solver), AT) for solver in (ALL, "exact"))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", ["learnt-nu", "sum"])
def test_gradient_with_few_neighbours(kind):
    evaluate, start = logp_and_gradient(learnt(kind, Vecchia(3)))
    numerical = central_differences(lambda at: evaluate(at)[0], start + 0.1)
    np.testing.assert_allclose(evaluate(start + 0.1)[1], numerical, rtol=1e-5, atol=1e-5)


_COORDINATE = st.floats(0, 10).map(lambda x: round(x, 9))


@given(st.floats(0.05, 50), st.lists(st.tuples(_COORDINATE, _COORDINATE), max_size=12))
def test_likelihood_is_the_dense_one_on_any_inputs(ls, inputs):
    x, process = np.array([(10, 0), *inputs, (0, 10)]), bnp.Matern(0.5, ls=ls, scale=1.5)
    sigma, y = np.linspace(0.1, 0.5, len(x)), np.cos(np.arange(len(x)))
    law = stats.multivariate_normal(x[:, 0], process.covariance(x) + np.diag(sigma**2))
    found = marginal(regression(process, "vecchia", x, y, sigma=sigma, mean=x[:, 0]))
    assert found[0] == pytest.approx(law.logpdf(y), rel=1e-6)


@given(st.integers(1, 300), st.integers(1, 3), st.integers(1, 12), st.booleans())
def test_order_is_maximin_and_parents_are_the_nearest_earlier(count, ndim, size, is_lattice):
    points = np.random.default_rng(count).normal(size=(count, ndim))
    points = np.unique(points.round(1), axis=0) if is_lattice else points
    order = maximin_order(points)
    assert sorted(order) == list(range(len(points)))
    distances, members = cdist(points[order], points[order]), nearest_earlier(points[order], size)
    for i in range(1, len(points)):
        assert distances[i, :i].min() == pytest.approx(distances[i:, :i].min(axis=1).max())
        parents = members[i][members[i] != i]
        assert (parents < i).all()
        np.testing.assert_allclose(distances[i, parents], np.sort(distances[i, :i])[:size])


def test_divergence_from_the_process_falls_with_the_neighbours():
    x, process = np.random.default_rng(0).uniform(size=(300, 2)), bnp.Matern(1.5, ls=0.2, scale=1)
    divergences = []
    for neighbors in (2, 5, 10, 20, 40):
        sites, factor = implied_precision(process, Vecchia(neighbors), x)
        covariance = process.covariance(sites)
        assert np.trace(factor @ covariance @ factor.T) == pytest.approx(300, rel=1e-4)
        divergences.append(-np.log(factor.diagonal()).sum() - np.linalg.slogdet(covariance)[1] / 2)
    assert (np.divide(divergences[1:], divergences[:-1]) < 0.5).all()
    assert 0 < divergences[-1] < 0.2


def test_two_bracketing_parents_are_exact_for_a_markov_process():
    """On a dyadic grid a norming set of degree 1 is the two neighbours."""
    x, process = np.linspace(0, 1, 33), bnp.Matern(0.5, ls=0.3, scale=1)
    sites, factor = implied_precision(process, Vecchia(parents="norming", degree=1), x)
    np.testing.assert_allclose(factor @ process.covariance(sites) @ factor.T, np.eye(33), atol=1e-7)


def test_weights_tend_to_polynomial_interpolation():
    x = np.arange(9.0)
    sites, factor = implied_precision(
        bnp.Matern(2.5, ls=40, scale=1), Vecchia(parents="norming"), x
    )
    order = np.argsort(sites[:, 0])
    row = factor[order[1], order]
    np.testing.assert_allclose(-row[::2] / row[1], [3 / 8, 3 / 4, -1 / 8, 0, 0], atol=0.02)


@pytest.mark.parametrize(("shape", "degree"), [((17, 17), 1), ((13, 20), 2), ((9, 6, 9), 1)])
def test_norming_sets_determine_a_polynomial(shape, degree):
    grid = np.indices(shape).reshape(len(shape), -1).T.astype(float)
    order, members = norming_sets(grid, degree)
    powers = [power for power in np.ndindex(*[degree + 1] * len(shape)) if sum(power) <= degree]
    assert (members <= np.arange(len(grid))[:, None]).all()
    for i in range(len(grid) // 2, len(grid)):
        lags = grid[order[members[i][members[i] != i]]] - grid[order[i]]
        assert (
            len(lags) == len(powers) == np.linalg.matrix_rank(np.prod(lags[:, None] ** powers, 2))
        )


@pytest.mark.parametrize("joint", [True, False])
@pytest.mark.parametrize("kind", ["matern-3/2", "sum"])
def test_predictions_are_the_conjugate_posterior(kind, joint):
    process = PROCESSES[kind](2.0, 1.5)
    idata = transported_draws(regression(process, ALL, sigma=0.2, mean=0, rho=0.5), 400)
    mean, covariance = condition(kernel := kernel_of(process), X, Y, 0.08, NEW)
    found = bnp.predict(idata, "y", NEW, joint=joint).values - mean
    assert_mean(found, 0)
    assert_mean(found**2, covariance.diagonal())
    if joint:
        assert_mean(found[..., 1:] * found[..., :-1], covariance.diagonal(1))
    few, solved = idata.isel(draw=slice(150)), np.linalg.solve(kernel(X, X) + 0.08 * np.eye(34), Y)
    orders = (1, 0, 0) if kind == "sum" else (1, 0)
    slopes = bnp.predict(few, "y", NEW, derivative=orders, joint=joint)
    assert_mean(slopes, kernel(NEW, X, orders) @ solved)
    for label, term in process.parts.items() if kind == "sum" else ():
        found = bnp.predict(few, "y", NEW, term=label, joint=joint)
        assert_mean(found, kernel_of(term)(NEW, X) @ solved)


@pytest.mark.parametrize("joint", [True, False])
def test_default_neighbours_predict_nearly_as_the_process_does(joint):
    x, new = np.split((rng := np.random.default_rng(0)).uniform(size=(1200, 2)), [800])
    process, y = bnp.Matern(1.5, ls=0.15, scale=1), np.sin(9 * x[:, 0]) + 0.2 * rng.normal(size=800)
    idata = transported_draws(regression(process, "vecchia", x, y, sigma=0.2, mean=0), 300)
    mean, covariance = condition(kernel_of(process, x), x, y, 0.04, new)
    scores = (
        bnp.predict(idata, "y", new, joint=joint).values[0] - mean
    ) / covariance.diagonal() ** 0.5
    assert scores.mean(axis=0).std() < 0.2
    assert scores.var(axis=0).mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("solver", ["vecchia", "inducing"])
def test_prior_draws_and_new_groups_have_the_prior_variance(solver):
    model = regression(PROCESSES["sum"](2.0, 1.5), solver, sigma=0.2, mean=0)
    prior = pm.sample_prior_predictive(200, model, ["y_coef"], 0, compile_kwargs=PYTHON)
    assert_mean(bnp.predict(prior, "y", NEW, joint=False, term="matern") ** 2, 0.25)
    assert_mean(bnp.predict(prior, "y", NEW, joint=False, term=["matern", "sqexp"]) ** 2, 4.25)
    process = PROCESSES["matern-3/2"](2.0, 1.5)
    model = regression(process, solver, sigma=0.2, mean=0, by=list("ab" * 17))
    assert_mean(bnp.predict(transported_draws(model, 200), "y", NEW, by="c") ** 2, 4)


@pytest.mark.parametrize("solver", ["vecchia", "inducing"])
@pytest.mark.parametrize("rows", [1, 30])
def test_one_site_and_a_constant_response(solver, rows):
    process = bnp.Matern(1.5, ls=1, scale=1)
    model = regression(process, solver, np.ones((rows, 2)), np.full(rows, 3.0), sigma=0.1, mean=0)
    law = stats.multivariate_normal(np.zeros(rows), 1 + 0.01 * np.eye(rows))
    assert marginal(model)[0] == pytest.approx(law.logpdf(np.full(rows, 3.0)), abs=1e-5)
    assert_mean(bnp.predict(transported_draws(model), "y", [[1, 1]]), 3 / (1 + 0.01 / rows))


def test_log_likelihood_terms_are_conditionals_of_the_approximate_law():
    """Not the ordered ones. The density is quadratic in y, which gives each from three values."""
    process, options = PROCESSES["sum"](1.0, 1.5), {"sigma": np.linspace(0.1, 0.3, 34), "mean": 0}
    model = regression(process, Vecchia(4), **options)
    idata = transported_draws(model, 2)
    pm.compute_log_likelihood(
        idata, var_names=["y"], model=model, progressbar=False, compile_kwargs=PYTHON
    )
    for i in (0, 17, 31):
        moved = (Y + step * np.eye(34)[i] for step in (-1, 0, 1))
        low, at, high = (
            marginal(regression(process, Vecchia(4), y=y, **options))[0] for y in moved
        )
        precision = 2 * at - low - high
        expected = stats.norm((high - low) / 2 / precision, precision**-0.5).logpdf(0)
        assert idata.log_likelihood["y"][0, 1, i] == pytest.approx(expected, abs=1e-6)


def test_groups_and_a_level_equal_the_exact_solvers():
    options = {"sigma": 0.3, "by": list("ab" * 17)}
    process = PROCESSES["matern-3/2"](1.0, 1.5)
    found, expected = (marginal(regression(process, one, **options)) for one in (ALL, "exact"))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def with_slope(kind, solver):
    """A random vector as the mean keeps the coefficients."""
    with pm.Model() as model:
        process = PROCESSES[kind](pm.LogNormal("scale"), pm.LogNormal("ls"))
        mean = pm.Normal("slope") * X[:, 2]
        bnp.Regression("y", process, X, observed=Y, sigma=0.3, mean=mean, rho=0.5, solver=solver)
    return model


@pytest.mark.parametrize("kind", ["matern-1/2", "learnt-nu"])
def test_latent_density_equals_the_exact_solvers(kind):
    found, expected = (marginal(with_slope(kind, solver), AT[:3]) for solver in (ALL, "exact"))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_latent_predictions_condition_on_the_drawn_values(tmp_path):
    with pm.Model() as model:
        f = bnp.Latent("f", process := PROCESSES["matern-3/2"](2.0, 1.5), X, solver=ALL)
        pm.Normal("y", f, 0.3, observed=Y)
    transported_draws(model, 400).to_netcdf(tmp_path / "draws.nc")
    mean, covariance = condition(kernel_of(process), X, Y, 0.09, NEW)
    found = bnp.predict(xr.load_datatree(tmp_path / "draws.nc"), "f", NEW).values - mean
    assert_mean(found, 0)
    assert_mean(found**2, covariance.diagonal())
    assert_mean(found[..., 1:] * found[..., :-1], covariance.diagonal(1))


def test_sparse_transport_nearly_whitens_and_has_the_right_jacobian():
    x = (rng := np.random.default_rng(0)).uniform(size=(120, 2))
    with pm.Model() as model:
        process = bnp.Matern(1.5, ls=pm.LogNormal("ls", -1, 0.5), scale=1)
        f = bnp.Latent("f", process, x, solver=Vecchia(10))
        pm.Poisson("y", np.exp(f + pm.Normal("level", 0, 3)), observed=rng.poisson(9 * x[:, 0]))
    evaluate, start = logp_and_gradient(model)
    point = start + 0.3 * rng.normal(size=len(start))
    both = central_differences(lambda at: np.r_[*evaluate(at)], point)
    np.testing.assert_allclose(evaluate(point)[1], both[0], rtol=1e-4, atol=1e-4)
    curvatures = np.linalg.eigvalsh(-both[2:-1, 1:-1])
    assert 0.3 < curvatures[0] < curvatures[-1] < 3
    u, _ = on_flat_values(model, model.replace_rvs_by_values([model["f_coef"]])[0])
    claimed, _ = on_flat_values(model, model.logp() - model.logp(jacobian=False))
    log_det = np.linalg.slogdet(central_differences(u, point)[:, 1:-1])[1]
    assert claimed(point) == pytest.approx(log_det + point[0], abs=1e-5)


def test_dates_units_and_missing_rows_change_nothing():
    days = X[:, :2].round(1)
    table = pd.DataFrame({"t": pd.Timestamp("2020") + pd.to_timedelta(days[:, 0], unit="D")})
    table["s"], messy = 1.7e9 + 1e3 * days[:, 1], pd.Series(np.r_[1e3 * Y[:-1], np.nan])
    with pytest.warns(UserWarning, match="missing in 1"):
        found = marginal(regression(bnp.Matern(1.5, 3, 1e3), Vecchia(5), table, messy, sigma=200))
    clean = regression(bnp.Matern(1.5, 3, 1), Vecchia(5), days[:-1].tolist(), Y[:-1], sigma=0.2)
    assert found[0] == pytest.approx(marginal(clean)[0] - 33 * np.log(1e3), abs=1e-6)


def test_auto_takes_it_where_the_exact_solver_is_slow_with_fewer_neighbours_on_more_rows():
    x = np.random.default_rng(0).uniform(size=(5001, 4))  # more inputs than the sparse solver takes
    for rows, expected in ((200, "ExactExpansion"), (5001, "VecchiaExpansion")):
        field = latent(bnp.Matern(), "auto", x[:rows])["f_coef"].owner.op.field
        assert type(field.expansion).__name__ == expected
    models = (regression(bnp.Matern(), "auto", x[:rows], x[:rows, 0]) for rows in (1500, 5001))
    more, fewer = (method_of(model).rule.neighbors for model in models)
    assert 20 <= fewer < more <= 60


def test_threads_change_nothing_and_never_outnumber_the_cores(monkeypatch):
    x = np.random.default_rng(0).uniform(size=(9000, 2))
    evaluate, start = logp_and_gradient(
        regression(bnp.Matern(1.5, ls=0.1, scale=1), Vecchia(5), x, np.sin(9 * x[:, 0]), sigma=1)
    )
    monkeypatch.setattr(threads, "cores", lambda: 1)
    alone = evaluate(start)[0]
    monkeypatch.setattr(threads, "cores", lambda: 3)
    threads._pool.cache_clear()
    assert evaluate(start)[0] == alone

    def chain(_):
        return threads.in_pieces(lambda *_: threading.current_thread().name, 50, 1)

    assert all(name.startswith("pymc_bnp") for name in chain(0))
    monkeypatch.setattr(threads, "_callers", [None, None])  # two other chains are at work
    with ThreadPoolExecutor(1, "chain") as pool:
        assert set(pool.submit(chain, 0).result()) == {"chain_0"}
    threads._pool.cache_clear()


def test_what_it_cannot_do_is_refused(monkeypatch):
    matern = PROCESSES["matern-3/2"](1.0, 1.0)
    for build, message in [
        (lambda: Vecchia(0), "neighbors must be"),
        (lambda: Vecchia(parents="far"), "parents must be"),
        (lambda: regression(bnp.Series(active_dims=0), "vecchia"), "serves Matern"),
        (lambda: regression(matern, Vecchia(parents="norming")), "full grid"),
        (lambda: regression(bnp.SqExp(), Vecchia(parents="norming")), "needs degree="),
        (lambda: latent(PROCESSES["sum"](1.0, 1.0), "vecchia", X), "Add the slopes"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()
    with pm.Model(), pytest.raises(ValueError, match="only at the x"):
        bnp.evaluate(bnp.Latent("f", matern, X, solver="vecchia"), NEW)
    idata = transported_draws(regression(matern, "vecchia", sigma=1), 2)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1e5))
    with pytest.raises(ValueError, match="joint=False"):
        bnp.predict(idata, "y", np.tile(NEW, (100, 1)))
    with pytest.raises(ValueError, match="solver='basis'"):
        latent(matern, "vecchia", X)
    with pytest.raises(ValueError, match="solver='inducing'"):
        regression(matern, Vecchia(100))


@pytest.mark.parametrize(
    ("process", "inputs"),
    [(bnp.SqExp([15, 0.1], 1), 2), (bnp.SqExp([2.4, 0.2, 0.2], 1), 3), (bnp.SqExp(10, 1), 2)],
)
def test_transport_of_a_smooth_latent_stays_accurate(process, inputs):
    """The likelihood is Gaussian, so an exact transport would leave a standard normal."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        f = bnp.Latent("f", process, rng.uniform(size=(3000, inputs)), solver="vecchia")
        pm.Normal("y", f, 0.6, observed=0.6 * rng.normal(size=3000))
    evaluate, _ = logp_and_gradient(model)
    z = rng.normal(size=3000)
    assert np.linalg.norm(evaluate(z)[1] + z) < 0.2 * np.linalg.norm(z)


def test_gradient_of_a_smooth_latent_includes_its_nugget():
    with pm.Model() as model:
        f = bnp.Latent("f", bnp.SqExp(0.5), np.linspace(0, 1, 12), solver=bnp.solvers.Vecchia(4))
        pm.Normal("y", f, 0.01, observed=np.sin(np.arange(12)) / 30)
    evaluate, start = logp_and_gradient(remove_value_transforms(model))
    point = start + 0.1
    numerical = central_differences(lambda at: evaluate(at)[0], point)
    np.testing.assert_allclose(evaluate(point)[1], numerical, rtol=1e-4, atol=1e-3)
