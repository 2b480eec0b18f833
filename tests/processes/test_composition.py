"""Sums, products, circles and groups, against closed forms."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support import (
    KEPT,
    PYTHON,
    assert_mean,
    at_centre,
    condition,
    logp_and_gradient,
    sqexp,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.inference.fits import fit_of

_rng = np.random.default_rng(0)
T = np.sort(_rng.uniform(0, 10, 60))
Y = 0.3 * T + np.sin(np.pi * T) + 0.2 * _rng.normal(size=60)
NEW = np.array([2.3, 7.7, 11.5])
LABELS = np.array(["b", "a", "c"] * 20)
SOLVERS = ["basis", "exact"]


def wrapped(a, b, ls=0.4, period=2.0):
    total = sum(sqexp(a + period * k, b, ls) for k in range(-30, 31))
    return total / sqexp(period * np.arange(-30, 31), 0, ls).sum()


def line(a, b):
    return 9 * np.outer(*((t - (T[0] + T[-1]) / 2) / np.ptp(T) for t in (a, b)))


SEASON = bnp.SqExp(ls=0.4, scale=1, domain=bnp.Circle(2))
CASES = {
    "circle": (SEASON, wrapped),
    "line": (bnp.Linear(3), line),
    "sum": (SEASON + bnp.Linear(3), lambda a, b: wrapped(a, b) + line(a, b)),
    "product": (bnp.SqExp(ls=4, scale=1) * SEASON, lambda a, b: sqexp(a, b, 4) * wrapped(a, b)),
    "distributed": (
        (bnp.Linear(3) + bnp.SqExp(ls=4, scale=1)) * SEASON,
        lambda a, b: (line(a, b) + sqexp(a, b, 4)) * wrapped(a, b),
    ),
}


def regression(process, x=T, **options):
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=Y, **({"sigma": 0.2, "mean": 0} | options))
    return model


def assert_law(draws, mean, covariance):
    values = np.asarray(draws).reshape(1, -1, len(mean))
    assert_mean(values, mean, reference_error=2e-3)
    assert_mean((values - mean) ** 2 / np.diag(covariance), 1)


@pytest.mark.parametrize("case", CASES)
def test_covariance(case):
    process, kernel = CASES[case]
    np.testing.assert_allclose(process.covariance(T, NEW), kernel(T, NEW), atol=1e-10)


@pytest.mark.parametrize("solver", ["basis", KEPT], ids=SOLVERS)
@pytest.mark.parametrize("case", CASES)
def test_posterior_and_its_slope(case, solver):
    (process, kernel), model = CASES[case], regression(CASES[case][0], solver=solver)
    centre, inside = at_centre(model), T[::7]
    mean, _ = condition(kernel, T, Y, 0.04, inside)
    np.testing.assert_allclose(bnp.predict(centre, "y", inside)[0, 0], mean, atol=3e-3)
    if solver == "basis":
        ends = [condition(kernel, T, Y, 0.04, inside + h)[0] for h in (-1e-4, 1e-4)]
        slope = bnp.predict(centre, "y", inside, derivative=1)[0, 0]
        np.testing.assert_allclose(slope, (ends[1] - ends[0]) / 2e-4, atol=2e-2)
    if case in ("sum", "product"):
        found = bnp.predict(transported_draws(model, 100), "y", NEW)
        assert_law(found, *condition(kernel, T, Y, 0.04, NEW))
    assert process.draw(T, 2, random_seed=0).shape == (2, 60)


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_term_has_its_own_posterior(solver):
    process = bnp.Sum(trend=bnp.SqExp(ls=4, scale=2), season=SEASON)
    idata = transported_draws(regression(process, solver=solver), 200)
    total = sqexp(T, T, 4, 2) + wrapped(T, T) + 0.04 * np.eye(60)
    for term, kernel in (("trend", lambda a, b: sqexp(a, b, 4, 2)), ("season", wrapped)):
        gain = np.linalg.solve(total, kernel(T, NEW)).T
        found = bnp.predict(idata, "y", NEW, term=term)
        assert_law(found, gain @ Y, kernel(NEW, NEW) - gain @ kernel(T, NEW))
    centred = bnp.predict(idata.isel(draw=slice(5)), "y", T, term="season", center=True)
    np.testing.assert_allclose(centred.mean("point"), 0, atol=1e-4)


def test_terms_and_the_level_add_up_and_are_named(tmp_path):
    dates = pd.Timestamp("2020") + pd.to_timedelta(T, unit="D")
    season = bnp.SqExp(domain=bnp.Circle(pd.Timedelta(days=2)))
    model = regression(bnp.Sum(trend=bnp.Linear(), season=season), dates, mean=None, sigma=None)
    names = {"y_trend_scale", "y_season_scale", "y_season_bandwidth", "y_season_ls", "y_sigma"}
    assert names < set(model.named_vars)
    transported_draws(model, 20).to_netcdf(tmp_path / "fit.nc")
    idata = az.from_netcdf(tmp_path / "fit.nc")
    parts = [bnp.predict(idata, "y", dates, term=term) for term in (["mean", "trend"], "season")]
    np.testing.assert_allclose(sum(parts), bnp.predict(idata, "y", dates))
    np.testing.assert_allclose(parts[0].mean(("chain", "draw")), 0.3 * T, atol=0.4)
    later = bnp.predict(idata, "y", dates + pd.Timedelta(days=2000), term="season")
    np.testing.assert_allclose(later, parts[1], atol=1e-6)
    [ax] = bnp.plot_function(idata, "y", term="season").viz["figure"].item().axes
    assert np.ptp(ax.lines[0].get_xdata()) == np.timedelta64(2, "D")
    with pytest.raises(ValueError, match=r"term must be among \['mean', 'season', 'trend'\]"):
        bnp.predict(idata, "y", term="year")


def test_operators_label_their_terms_and_a_product_has_one_scale():
    with pm.Model() as model:
        bnp.Latent(
            "f", bnp.SqExp() + bnp.Linear() + bnp.SqExp() * bnp.SqExp(domain=SEASON.domain), T
        )
    scales = [rv.name for rv in model.free_RVs if rv.name.endswith("scale")]
    assert scales == ["f_sqexp_scale", "f_linear_scale", "f_product_sqexp_scale"]


@given(st.floats(-1e3, 1e3), st.integers(-50, 50), st.sampled_from([bnp.Series, bnp.SqExp]))
def test_a_circle_has_no_seam(start, turns, kind):
    x = start + np.array([0.0, 0.4, 2.9])
    process = kind(2.0, 1.0, domain=bnp.Circle(3))
    expected = process.covariance(x - start)
    np.testing.assert_allclose(process.covariance(x, x + 3 * turns), expected, atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_groups_are_independent_and_a_new_one_is_from_the_prior(solver):
    def kernel(a, b):
        return sqexp(a, b, 1.0, 2)

    model = regression(bnp.SqExp(ls=1, scale=2), by=pd.Series(LABELS, name="site"), solver=solver)
    idata = transported_draws(model, 150)
    found = bnp.predict(idata, "y", NEW)
    assert found.dims == ("chain", "draw", "site", "point")
    for label in "ac":
        own = LABELS == label
        assert_law(found.sel(site=label), *condition(kernel, T[own], Y[own], 0.04, NEW))
    unseen = bnp.predict(idata, "y", [5.0, 5.0, 5.5, 5.0], by=["new", "other", "new", "a"])
    assert unseen["site"].values.tolist() == ["new", "other", "new", "a"]
    assert_law(unseen[..., :3], np.zeros(3), 4 * np.eye(3))
    assert_mean(unseen[..., :1].values * unseen[..., 1:3].values, [0, kernel(0, 0.5)])


def test_groups_in_a_column_of_x():
    frame, process = pd.DataFrame({"site": LABELS, "t": T}), bnp.Series(1.5, 2)
    apart = at_centre(regression(process, by=list(LABELS)))
    inside = at_centre(regression(process, frame, by="site"))
    np.testing.assert_allclose(bnp.predict(inside, "y", frame), bnp.predict(apart, "y"), atol=1e-8)
    np.testing.assert_allclose(
        bnp.predict(inside, "y", {"t": [3.0]}), bnp.predict(apart, "y", [3.0]), atol=1e-8
    )
    [ax] = (
        bnp.plot_function(transported_draws(regression(process, frame, by="site")), "y")
        .viz["figure"]
        .item()
        .axes
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b", "c"]


def test_set_data_follows_the_groups():
    x = np.column_stack([T, np.arange(60) % 2])
    with pm.Model() as model:
        f = bnp.Latent("f", bnp.SqExp(4, 1), pm.Data("x", x), by=1)
        pm.Normal("y", pm.Deterministic("at", f), 0.2, observed=Y, shape=f.shape)
    idata, new = transported_draws(model, 3), np.array([[2.0, 1], [2.0, 0]])
    pm.set_data({"x": new}, model)
    options = {"var_names": ["at"], "progressbar": False, "compile_kwargs": PYTHON}
    found = pm.sample_posterior_predictive(idata, model, predictions=True, **options)
    expected = bnp.predict(idata, "f", [2.0]).sel(group=[1, 0])[..., 0]
    np.testing.assert_allclose(found.predictions["at"], expected, atol=1e-6)


def test_density_of_a_sum_integrates_to_one_and_follows_the_sample():
    sample = stats.truncexpon(3).rvs(400, random_state=0)
    with pm.Model() as model:
        process = bnp.Linear() + bnp.SqExp(3, 0.2)
        bnp.LogisticGP("y", process, observed=sample, domain=(0, 3))
    nodes, weights = special.roots_sh_legendre(40)
    density = bnp.predict(at_centre(model), "y", 3 * nodes).values.ravel()
    assert 3 * density @ weights == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(density, stats.truncexpon(3).pdf(3 * nodes), rtol=0.35)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bnp.Circle(0), "period must be a positive"),
        (lambda: regression(bnp.SqExp(domain=bnp.Circle(pd.Timedelta("1D")))), "must be a number"),
        (lambda: regression(SEASON, np.c_[T, T]), "one input, not 2"),
        (lambda: regression(SEASON, by=LABELS[1:]), "one label for each of the 60 rows"),
        (lambda: regression(SEASON, by=[None] * len(LABELS)), "by is missing in row 0"),
        (lambda: regression(SEASON, by="site"), "by names 'site'"),
        (lambda: bnp.predict(at_centre(regression(SEASON)), "y", by="a"), "has none"),
    ],
)
def test_bad_composition_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_functions_share_a_transport_only_if_they_meet_in_a_likelihood():
    with pm.Model() as model:
        f, g, h = (bnp.SeriesGP(name, T, alpha=2, scale=1) for name in "fgh")
        alone = bnp.SeriesGP("alone", T[:25], alpha=2, scale=1)
        pm.Normal("first", f + g, 1, observed=Y)
        pm.Potential("second", -((g - h) ** 2).sum())
        pm.Normal("third", alone, 1, observed=Y[:25])
    blocks = fit_of(model).blocks
    assert list(blocks["f_coef"].columns) == ["f_coef", "g_coef", "h_coef"]
    assert list(blocks["alone_coef"].columns) == ["alone_coef"]
    # The likelihoods are Gaussian, so an exact transport leaves a standard normal.
    evaluate, start = logp_and_gradient(model)
    z = np.random.default_rng(0).normal(size=len(start))
    assert np.linalg.norm(evaluate(z)[1] + z) < 3
