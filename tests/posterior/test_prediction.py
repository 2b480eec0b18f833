"""`predict`: new inputs, derivatives, memory, and saved draws."""

import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from support import (
    PYTHON,
    X,
    Y,
    assert_mean,
    at_centre,
    condition,
    sample,
    sqexp,
    transported_draws,
)

import pymc_bnp as bnp

SOLVERS = ["basis", "exact"]


def fixed_model(solver, x=X, process=None):
    process = process or bnp.SqExp(ls=2, scale=1)
    with pm.Model() as model:
        bnp.Regression("y", process, pm.Data("x", x), observed=Y, sigma=0.1, mean=0, solver=solver)
    return model


@pytest.fixture(scope="module", params=SOLVERS)
def idata(request):
    return transported_draws(fixed_model(request.param), 600)


def test_other_points_do_not_move_a_prediction(idata):
    sites = X[[8, 12]]
    alone, beside = bnp.predict(idata, "y", sites), bnp.predict(idata, "y", [*sites, 10.5, 14])
    np.testing.assert_allclose(alone, beside[..., :2], atol=1e-8)
    np.testing.assert_allclose(
        bnp.predict(idata, "y", X[::-1]), bnp.predict(idata, "y")[..., ::-1], atol=1e-8
    )


def test_one_point_keeps_its_axis_and_its_label(idata):
    for x in ([5], 5, np.array([[5.0]])):
        found = bnp.predict(idata, "y", x)
        assert found.dims == ("chain", "draw", "point")
        assert found["x"].values.tolist() == [5]


@pytest.mark.parametrize("joint", [True, False])
def test_beyond_the_data_is_the_exact_process(idata, joint):
    new = np.array([-3, 10.4, 10.6, 12, 12.5, 100])
    mean, covariance = condition(partial(sqexp, ls=2), X, Y, 0.01, new)
    deviations = bnp.predict(idata, "y", new, joint=joint, random_seed=0).values - mean
    assert_mean(deviations, 0)
    assert_mean(deviations**2, np.diag(covariance))
    if joint:
        assert_mean(deviations[..., 3] * deviations[..., 4], covariance[3, 4])


def test_a_smooth_path_is_joint_at_more_points_than_a_dense_factor_serves(idata):
    new = np.linspace(12, 16, 6_000)
    checked = [0, 1_500, 5_999]
    mean, covariance = condition(partial(sqexp, ls=2), X, Y, 0.01, new[checked])
    paths = bnp.predict(idata.isel(draw=slice(100)), "y", new, random_seed=0).values
    deviations = paths[..., checked] - mean
    assert_mean(deviations, 0)
    assert_mean(deviations * deviations[..., [1]], covariance[1])
    assert np.abs(np.diff(paths, 2)).max() < 1e-4


def test_set_data_beyond_the_data_is_the_exact_process(idata, request):
    model = fixed_model(request.node.callspec.params["idata"])
    new = np.array([12.0, 100.0])
    pm.set_data({"x": new}, model)
    found = pm.sample_posterior_predictive(
        idata, model, random_seed=0, progressbar=False, predictions=True, compile_kwargs=PYTHON
    )
    mean, covariance = condition(partial(sqexp, ls=2), X, Y, 0.01, new)
    assert_mean((found.predictions["y"].values - mean) ** 2, np.diag(covariance) + 0.01)


def test_a_fine_grid_gives_smooth_finite_paths(idata):
    paths = bnp.predict(idata.isel(draw=slice(5)), "y", np.r_[np.linspace(-2, 13, 500), X]).values
    assert np.abs(np.diff(paths[..., :500], 2)).max() < 5e-3


def test_noise_adds_the_observation_variance(idata):
    gap = bnp.predict(idata, "y", X[:3], noise=True, random_seed=0) - bnp.predict(idata, "y", X[:3])
    assert_mean(gap**2, 0.01)


@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_match_those_of_the_posterior_mean(idata, order):
    step, new = 1e-2, np.array([3.3, 11.0])
    means = [condition(partial(sqexp, ls=2), X, Y, 0.01, new + k * step)[0] for k in (-1, 0, 1)]
    expected = np.dot([[-0.5, 0, 0.5], [1, -2, 1]][order - 1], means) / step**order
    assert_mean(bnp.predict(idata, "y", new, derivative=order, random_seed=0), expected)


@pytest.mark.parametrize("basis", ["cosine", "fourier", "legendre"])
def test_series_derivative_and_its_limits(basis):
    idata = transported_draws(fixed_model("basis", process=bnp.Series(1.5, 1, basis)), 3)
    below, above = (bnp.predict(idata, "y", [4 + step]).values for step in (-1e-5, 1e-5))
    np.testing.assert_allclose(
        bnp.predict(idata, "y", [4], derivative=1), (above - below) / 2e-5, rtol=1e-5
    )
    with pytest.raises(ValueError, match="needs alpha > 2"):
        bnp.predict(idata, "y", [4], derivative=2)
    with pytest.raises(ValueError, match="wider domain="):
        bnp.predict(idata, "y", [100])


def test_partial_derivative_by_column_name():
    rng = np.random.default_rng(0)
    x = {"u": rng.uniform(0, 2, 40), "v": rng.uniform(0, 50, 40)}
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(2, 1), x, observed=Y, sigma=0.3, solver="basis")
    idata = at_centre(model)
    ends = bnp.predict(idata, "y", {"v": [19.999, 20.001], "u": [1, 1]}).values.ravel()
    slope = bnp.predict(idata, "y", [1, 20], derivative={"v": 1}).item()
    assert slope == pytest.approx(np.diff(ends).item() / 0.002, rel=1e-5)


def test_centring_is_over_the_fitted_inputs(idata):
    np.testing.assert_allclose(bnp.predict(idata, "y", center=True).mean("point"), 0, atol=1e-10)
    np.testing.assert_allclose(
        bnp.predict(idata, "y", X[:2], center=True), bnp.predict(idata, "y", center=True)[..., :2]
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_many_points_need_little_memory(solver):
    idata, many = transported_draws(fixed_model(solver), 20), np.linspace(0, 10, 100_000)
    tracemalloc.start()
    found = bnp.predict(idata, "y", many, joint=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250e6
    assert found.attrs["joint"] == 0
    np.testing.assert_allclose(
        found[..., ::20_000], bnp.predict(idata, "y", many[::20_000]), atol=1e-3
    )
    with pytest.raises(ValueError, match="joint=False"):
        bnp.predict(idata, "y", 1_000 * many[::19])  # thousands of lengthscales


@pytest.mark.slow
def test_seeds_repeat_and_global_state_is_untouched():
    runs = []
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), X, observed=Y)
    for global_seed in (1, 2):
        np.random.seed(global_seed)
        before = np.random.get_state()[1].copy()
        idata = sample(model.copy(), 50, random_seed=0)
        runs.append(bnp.predict(idata, "y", [3, 20], noise=True, random_seed=0))
        np.testing.assert_array_equal(np.random.get_state()[1], before)
    xr.testing.assert_identical(*runs)
    assert not np.allclose(runs[0][0], runs[0][1])


@pytest.mark.slow
def test_saved_draws_predict_the_same_in_a_new_process(tmp_path):
    dates = np.datetime64("2020-01-01") + np.arange(40) * np.timedelta64(1, "D")
    with pm.Model() as model:
        bnp.Regression("a", bnp.SqExp(), dates, observed=Y)
        bnp.Regression("b", bnp.SqExp(), dates, observed=Y, solver="exact")
        pm.Normal("y", bnp.SeriesGP("c", dates, basis="legendre"), 0.1, observed=Y)
    idata = sample(model, 20, tune=50)
    idata.to_netcdf(tmp_path / "draws.nc")
    script = (
        "import arviz as az, numpy as np, pymc_bnp as bnp; idata = az.from_netcdf('draws.nc');"
        "np.save('found', [bnp.predict(idata, n, ['2020-01-05T06', '2020-02-10']) for n in 'abc'])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = [bnp.predict(idata, name, ["2020-01-05T06", "2020-02-10"]) for name in "abc"]
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), expected, atol=1e-10)


@pytest.mark.slow
def test_spawned_workers_give_the_serial_draws():
    model = fixed_model("basis", process=bnp.SqExp())
    options = {"nuts_sampler": "pymc", "tune": 50}
    serial, spawned = (
        sample(model, 20, **options),
        sample(model, 20, cores=2, mp_ctx="spawn", **options),
    )
    np.testing.assert_allclose(spawned.posterior["y_scale"], serial.posterior["y_scale"], rtol=1e-6)


def test_requests_that_make_no_sense_are_refused(idata):
    with pytest.raises(ValueError, match=r"name must be one of \['y'\]"):
        bnp.predict(idata, "f", X)
    with pytest.raises(ValueError, match="2 columns"):
        bnp.predict(idata, "y", np.ones((3, 2)))
    with pytest.raises(ValueError, match="derivative must be whole"):
        bnp.predict(idata, "y", X, derivative=0.5)
    with pytest.raises(TypeError, match="whole tree"):
        bnp.predict(idata.posterior.to_dataset(), "y", X)
    thin = idata.copy()
    del thin["posterior"]["y_coef"]
    with pytest.raises(ValueError, match="lacks 'y_coef'"):
        bnp.predict(thin, "y", X)
    newer = idata.copy(deep=True)
    newer["constant_data"]["y_record"].values[0] = 99
    with pytest.raises(ValueError, match="Upgrade pymc_bnp"):
        bnp.predict(newer, "y", X)


@pytest.mark.parametrize("basis", ["cosine", "haar"])
def test_a_rough_series_allows_a_derivative_along_another_terms_input(basis):
    x, step = np.c_[X, np.random.default_rng(0).permutation(X)], np.array([0, 1e-3])
    process = bnp.Series(0.5, 1, basis, active_dims=0) + bnp.SqExp(ls=2, scale=1, active_dims=1)
    idata, new = at_centre(fixed_model("basis", x, process)), np.array([[4.0, 5.0]])
    ends = bnp.predict(idata, "y", np.r_[new - step, new + step])
    slope = bnp.predict(idata, "y", new, derivative=[0, 1])
    np.testing.assert_allclose(slope, ends.diff("point") / 2e-3, atol=1e-4)
    with pytest.raises(ValueError, match="needs alpha > 1"):
        bnp.predict(idata, "y", new, derivative=[1, 0])
