"""Contraction studies, against closed forms, brute force and the calibration of Bayes' rule."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from rich.progress import Progress
from scipy import integrate, optimize, special, stats

import pymc_bnp as bnp
from pymc_bnp.numerics.conjugate import ScaleScan
from pymc_bnp.theory import PowerLaw, contraction_study, plot_contraction
from pymc_bnp.theory.study import run
from pymc_bnp.theory.study.design import Prior

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("studies")]
study = partial(contraction_study, progressbar=False, random_seed=0)
K = np.arange(1.0, 65_537)


def assert_average(values, expected):
    values = np.ravel(values)
    assert abs(values.mean() - expected) < 4.5 * values.std() / np.sqrt(len(values))


@pytest.mark.parametrize("rho", [1, 0.3])
def test_a_fixed_series_has_the_closed_form_risk_spread_and_radius(rho):
    n, truth = 1e6, np.sin(K) * K**-1.25
    found = study(bnp.Series(1, 2), PowerLaw(0.75), n, replicates=200, rho=rho, prob=0.9, blowup=2)
    variances = 1 / (K**3 / 4 + rho * n)
    shrinkage = rho * n * variances
    assert_average(found["error"] ** 2, np.sum((1 - shrinkage) ** 2 * truth**2 + shrinkage**2 / n))
    assert found["spread"].mean() ** 2 == pytest.approx(variances.sum(), rel=2e-3)
    squares = np.random.default_rng(0).chisquare(1, (10_000, 600)) @ variances[:600]
    radius = 2 * np.sqrt(np.quantile(squares, 0.9) + variances[600:].sum())
    assert found["radius"].mean() == pytest.approx(radius, rel=5e-3)


def test_a_kernel_in_white_noise_has_the_risk_of_its_eigenvalues():
    def truth(t):
        return np.sqrt(2) * np.sin(4.5 * np.pi * t)

    found = study(bnp.Brownian(released=False, scale=1), truth, 300, replicates=200, draws=50)
    shrinkage = 1 / (1 + ((K - 0.5) * np.pi) ** 2 / 300)
    assert_average(found["error"] ** 2, (1 - shrinkage[4]) ** 2 + np.sum(shrinkage**2) / 300)


@pytest.mark.parametrize("tails", [1, 3, 40])
def test_student_coefficients_match_direct_quadrature(tails):
    """The second coefficient has a spike at 0 of width 1e-3, and a bump at its observation."""
    process = bnp.Series(np.log2(1000) - 0.5, 1, tails=tails)
    found = study(process, [0.3, 0.9], 100, replicates=1, draws=100_000).squeeze()
    entropy = np.random.default_rng(0).integers(2**63)
    noise = np.random.default_rng((entropy, 0, 0)).standard_normal(len(K))[:6] / 10
    truth, sds = np.r_[0.3, 0.9, np.zeros(4)], K[:6] ** -np.log2(1000)
    t = np.linspace(-1, 1, 40_001)[:, None]
    theta = sds * np.sinh(t * np.arcsinh(3 / sds))
    density = stats.norm.pdf(theta, truth + noise, 0.1) * stats.t.pdf(theta / sds, tails)
    mass, first, second = (integrate.simpson(density * theta**i, theta, axis=0) for i in range(3))
    assert found["error"] == pytest.approx(np.linalg.norm(first / mass - truth), rel=1e-3)
    variance = np.sum(second / mass - (first / mass) ** 2)
    assert found["spread"] ** 2 == pytest.approx(variance, rel=0.05)


def test_the_lattice_integrates_and_maximises_like_scipy():
    k, n = K[:300], 1e5
    y = np.sin(k) * k**-1.5 + np.random.default_rng(0).normal(size=300) / np.sqrt(n)
    prior = Prior.read(bnp.Series())

    def diagonal(node):
        gains = n * k ** (-1 - 2 * prior.shape.values[node])
        return ScaleScan(gains, np.sqrt(gains * n) * y)

    def log_likelihood(alpha, scale):
        variances = 1 / n + scale[..., None] ** 2 * k ** (-1 - 2 * alpha[..., None])
        return -np.sum(np.log(variances) + y**2 / variances, axis=-1) / 2

    alpha, scale = np.meshgrid(np.linspace(0.4, 2, 120), np.geomspace(0.08, 30, 120))
    weights = special.softmax(log_likelihood(alpha, scale) - alpha + np.log(scale / (1 + scale**2)))
    expected = {"alpha": np.sum(weights * alpha), "scale": np.sum(weights * scale)}
    assert prior.means(prior.posterior(diagonal, False)) == pytest.approx(expected, rel=2e-3)
    best = optimize.minimize(lambda logs: -log_likelihood(*np.exp(logs)), [0, 0])
    found = prior.means(prior.posterior(diagonal, True))
    assert [found["alpha"], found["scale"]] == pytest.approx(np.exp(best.x), rel=0.02)


@pytest.mark.parametrize("setting", ["regression", "classification", "density"])
def test_small_samples_match_weighted_draws_from_the_prior(setting, monkeypatch):
    """With 25 observations the likelihood is far from quadratic."""
    made = []

    class Recorded(run.SETTINGS[setting]):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self)

    monkeypatch.setitem(run.SETTINGS, setting, Recorded)
    process = bnp.Series(pm.Uniform.dist(0.5, 3), pm.Uniform.dist(1, 4))
    options = {"setting": setting, "cells": 12, "replicates": 1, "draws": 40_000}
    found = study(process, lambda t: 1 - 2 * np.cos(np.pi * t), 25, **options).squeeze()

    rng, t, [data] = np.random.default_rng(1), (np.arange(12) + 0.5) / 12, made
    alpha, scale = rng.uniform(0.5, 3, (300_000, 1)), rng.uniform(1, 4, (300_000, 1))
    cosines = np.where(K[:40] > 1, np.sqrt(2), 1) * np.cos(np.pi * np.outer(t, K[:40] - 1))
    f = scale * (K[:40] ** (-0.5 - alpha) * rng.normal(size=(300_000, 40))) @ cosines.T
    f = np.r_[f, [1 - 2 * np.cos(np.pi * t)]]
    if setting == "regression":
        logs = f @ data.quadratic.slope - f**2 @ data.quadratic.precisions / 2
    elif setting == "classification":
        f = special.expit(f)
        logs = np.log(f) @ data.ones + np.log1p(-f.clip(0, 1 - 1e-16)) @ (data.trials - data.ones)
    else:
        f = np.sqrt(12 * special.softmax(f, axis=1))
        logs = 2 * np.log(f) @ data.counts
    weights, truth, f = special.softmax(logs[:-1]), f[-1], f[:-1]
    center = weights @ f
    spread = np.sqrt(weights @ np.mean((f - center) ** 2, axis=1))
    tolerance = 4.5 * np.sqrt(weights @ weights + 4 / 40_000)
    assert found["spread"] == pytest.approx(spread, rel=tolerance)
    error = np.sqrt(np.mean((center - truth) ** 2))
    assert found["error"] == pytest.approx(error, abs=tolerance * spread)
    assert found["alpha"] == pytest.approx(weights @ alpha[:, 0], abs=tolerance * alpha.std())
    assert found["scale"] == pytest.approx(weights @ scale[:, 0], abs=tolerance * scale.std())


@pytest.mark.parametrize(
    ("process", "setting", "replicates"),
    [
        (bnp.Series(1, 1), "white_noise", 1000),
        (bnp.Series(scale=1), "white_noise", 400),
        (bnp.Series("oversmoothed", 1, tails=3), "white_noise", 300),
        (bnp.SqExp(scale=1), "white_noise", 200),
        (bnp.Brownian(scale=1), "regression", 300),
        (bnp.SqExp(2, 1, domain=[(0, 1)] * 2), "regression", 200),
        (bnp.Series(1, 2), "classification", 200),
        (bnp.SqExp(4, 1), "density", 200),
    ],
)
def test_a_truth_from_the_prior_is_covered_at_the_nominal_rate(process, setting, replicates):
    options = {"setting": setting, "replicates": replicates, "cells": 64, "draws": 400}
    found = study(process, "prior", 100, prob=0.7, **options)
    assert_average(found["covered"], 0.7)
    assert_average(found["error"] ** 2 / found["spread"] ** 2, 1)


@pytest.mark.parametrize(
    ("process", "method", "predicted"),
    [
        (bnp.Series(0.5, 1), "bayes", 1 / 4),
        (bnp.Series(2, 1), "bayes", 1 / 5),
        (bnp.Series(scale=1), "bayes", 1 / 3),
        (bnp.Series(scale=1), "empirical_bayes", 1 / 3),
        (bnp.Series(2), "empirical_bayes", 1 / 3),
        (bnp.Series(1, 1, "haar"), "bayes", 1 / 3),
    ],
)
def test_fitted_exponents_match_the_predicted(process, method, predicted):
    found = study(process, PowerLaw(1), [1e5, 1e6, 1e7], replicates=20, method=method)
    assert found["predicted_exponent"] == pytest.approx(predicted)
    assert found["minimax_exponent"] == pytest.approx(1 / 3)
    # The exponent at these n is within 0.01 of its limit.
    assert abs(found["exponent"] - predicted) < 0.01 + 4.5 * found["exponent_se"]


def test_no_rate_is_predicted_beyond_the_priors_range_of_smoothness():
    process = bnp.Series(pm.Uniform.dist(1, 2), 1)
    found = [study(process, [1], 10, replicates=1, beta=beta) for beta in (0.5, 1.5, 3)]
    np.testing.assert_allclose(
        [one["predicted_exponent"] for one in found], [np.nan, 3 / 8, np.nan]
    )


def test_the_exponents_standard_error_is_its_spread_between_seeds():
    options = {"replicates": 15, "draws": 50}
    runs = [study(bnp.Series(1, 1), [1], [1e2, 1e4], random_seed=i, **options) for i in range(60)]
    scores = [one["exponent"] for one in runs] - np.mean([one["exponent"] for one in runs])
    assert_average(scores**2, np.mean([one["exponent_se"] ** 2 for one in runs]))


def test_a_bandwidth_must_be_learnt_to_reach_a_power_of_n():
    options = {"truth": PowerLaw(1), "n": [1e5, 1e7], "replicates": 4}
    fixed, learnt = study(bnp.SqExp(5, 1), **options), study(bnp.SqExp(scale=1), **options)
    assert fixed["exponent"] < 0.1 and np.isnan(fixed["predicted_exponent"])
    assert learnt["exponent"] > 0.27 and learnt["predicted_exponent"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("setting", ["regression", "classification", "density"])
def test_the_error_does_not_depend_on_the_cells(setting):
    """Most of this rough truth's error lies in detail that 16 cells cannot hold."""
    options = {"setting": setting, "replicates": 10, "draws": 100}
    truth = 0.03 * np.sin(K[:200] ** 2)
    few, many = (study(bnp.SqExp(1, 0.3), truth, 1e5, cells=c, **options) for c in (16, 256))
    assert few["rmse"].item() == pytest.approx(many["rmse"].item(), rel=0.05)


def test_a_truth_may_be_a_function_or_its_coefficients_in_any_units():
    options = {"n": pd.Series([1000, 100]), "replicates": 3, "cells": 32}
    for setting in ("white_noise", "density"):
        listed = study(bnp.Series(1, 1), [0, 0, 0.5**0.5], setting=setting, **options)
        process = bnp.Series(1, 1, domain=(10, 12))
        called = study(process, lambda x: np.cos(np.pi * x), setting=setting, **options)
        np.testing.assert_allclose(called["error"], listed["error"], rtol=1e-6)


def small_study(executor=None, setting="classification"):
    process = bnp.SqExp(pm.Uniform.dist(1, 9), 1)
    options = {"setting": setting, "replicates": 3, "cells": 32, "draws": 100}
    return study(process, lambda t: np.sin(5 * t), [50, 500], executor=executor, **options)


def test_threads_give_the_serial_result():
    with ThreadPoolExecutor(2) as pool:
        xr.testing.assert_identical(small_study(pool), small_study())


def test_processes_give_the_serial_result():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        xr.testing.assert_identical(small_study(pool), small_study())


def test_a_dask_cluster_gives_the_serial_result():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2}
    with (
        distributed.LocalCluster(threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        for setting in ("classification", "white_noise"):
            found = small_study(client.get_executor(), setting)
            xr.testing.assert_identical(found, small_study(None, setting))
            assert found["error"].notnull().all()


@pytest.mark.parametrize("pooled", [False, True])
def test_one_failed_replicate_is_reported_and_loses_no_other(pooled, monkeypatch):
    whole, replicate = small_study(), run._replicate

    def flaky(*arguments):
        if arguments[-1][1:] == (1, 2):
            raise MemoryError("no room")
        return replicate(*arguments)

    monkeypatch.setattr(run, "_replicate", flaky)
    with ThreadPoolExecutor(1) as pool, pytest.warns(match="1 of 6 .* n=500: MemoryError: no room"):
        found = small_study(pool if pooled else None)
    failed = found["failure"] != ""
    assert np.argwhere(failed.to_numpy()).tolist() == [[1, 2]]
    xr.testing.assert_equal(found["error"], whole["error"].where(~failed))
    assert np.isfinite(found["exponent"])


def test_too_few_cells_fail_only_the_sizes_that_need_more():
    with pytest.warns(match="Raise cells="):
        found = study(bnp.Brownian(scale=1), np.sin, [10, 100, 1e6], replicates=3, cells=32)
    assert found["rmse"].notnull().to_numpy().tolist() == [True, True, False]
    assert np.isfinite(found["exponent"])


def test_progress_is_shown_and_the_result_saves_and_plots(monkeypatch, tmp_path):
    progress = Progress(disable=True)
    monkeypatch.setattr(run, "Progress", lambda disable: not disable and progress)
    found = study(bnp.Series(2, 1), PowerLaw(1), [1e2, 1e4], replicates=5, progressbar=True)
    assert (progress.tasks[0].completed, progress.tasks[0].total) == (10, 10)
    found.to_netcdf(tmp_path / "study.nc")
    figure = plot_contraction(xr.load_dataset(tmp_path / "study.nc")).viz["figure"].item()
    error, coverage = figure.axes
    lines = {line.get_label(): line.get_ydata() for line in error.lines}
    assert (error.get_xscale(), error.get_yscale()) == ("log", "log")
    assert np.divide(*lines["predicted: r = 0.200"]) == pytest.approx(100**0.2)
    np.testing.assert_allclose(error.lines[0].get_ydata().astype(float), found["rmse"])
    np.testing.assert_allclose(coverage.lines[0].get_ydata().astype(float), found["coverage"])
    plt.close(figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setting": "poisson"}, "setting must"),
        ({"method": "map"}, "method must"),
        ({"n": [10, 10]}, "different sample sizes"),
        ({"n": [10, -1]}, "n must"),
        ({"replicates": 0}, "replicates must"),
        ({"cells": 10**6}, "cells must"),
        ({"sigma": 2}, "sigma applies"),
        ({"truth": "smooth"}, "truth must"),
        ({"process": bnp.Series(pm.Normal.dist(), 1)}, "alpha must be positive"),
        ({"process": bnp.Series(tails=3)}, "fixed alpha and scale"),
        ({"process": bnp.Series() + bnp.SqExp()}, "one other hyperparameter"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        study(**{"process": bnp.Series(1, 1), "truth": [1], "n": [10, 100]} | options)
