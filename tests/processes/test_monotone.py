"""`Monotone` has the prior that the manual states, and every draw of it is monotone."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from calibration import posterior
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import isotonic_regression
from scipy.special import expit
from support import (
    PYTHON,
    assert_same_mean,
    at_centre,
    central_differences,
    converged,
    sample,
    sqexp,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.solvers.base import read_weights

_rng = np.random.default_rng(3)
X = np.r_[0, np.sort(_rng.uniform(0, 10, 58)), 10]
FRAME = pd.DataFrame({"x": X, "z": _rng.uniform(1, 2, 60), "g": ["a", "b", "c"] * 20})
Y = np.tanh(X - 5) + 0.2 * _rng.normal(size=60)
FIXED = "ls=3, scale=2"


def prior(process, x, draws=5, **options):
    with pm.Model():
        bnp.Latent("f", process, x, dims="row", **options)
        return pm.sample_prior_predictive(draws, random_seed=0, compile_kwargs=PYTHON)


def quick_fit(x, y):
    with pm.Model() as model:
        bnp.Regression("y", bnp.Monotone(bnp.SqExp()), x, observed=y)
    return posterior(model, 0)[0]


def defined_paths(new, count):
    """`Monotone(SqExp(ls=3, scale=2))` on X, from the exact process on a grid."""
    rng, grid = np.random.default_rng(0), np.linspace(-5, 20, 251)
    g = rng.multivariate_normal(0 * grid, 4 + sqexp(grid, grid, 3, 2), count, method="eigh")
    paths = cumulative_trapezoid(0.2 * np.logaddexp(0, g / 0.2), grid / 10, initial=0)
    at = np.array([np.interp(np.r_[new, X], grid, path) for path in paths])
    return at[:, : len(new)] - at[:, len(new) :].mean(1)[:, None] + rng.normal(0, 2, (count, 1))


@pytest.mark.slow
def test_prior_is_the_stated_one_within_the_data_and_beyond():
    new, process = np.array([-4, 0, 3.3, 10, 12, 19]), bnp.Monotone(bnp.SqExp(ls=3, scale=2))
    found = bnp.predict(prior(process, X, 600), "f", new).values
    expected = defined_paths(new, 4000)[None]
    for statistic in (np.asarray, np.square, np.diff, lambda f: np.diff(f) ** 2):
        assert_same_mean(statistic(found), statistic(expected))
    assert_same_mean(
        np.diff(process.draw(X, 600, 0).values[None, :, [0, -1]]), np.diff(expected[..., [1, 3]])
    )


@settings(max_examples=10)
@given(
    st.lists(st.floats(-1e3, 1e3).map(lambda x: round(x, 2)), min_size=2, max_size=12, unique=True),
    st.sampled_from([bnp.SqExp(), bnp.Matern(0.5), bnp.Series()]),
    st.booleans(),
)
@pytest.mark.slow
def test_every_draw_is_monotone(x, process, increasing):
    idata, reach = prior(bnp.Monotone(process, increasing), x, 2), np.ptp(x)
    reach *= not isinstance(process, bnp.Series)
    new = np.sort(np.r_[x, np.linspace(min(x) - reach, max(x) + reach, 50)])
    paths = bnp.predict(idata, "f", new)
    assert (np.diff(paths) * (1 if increasing else -1) >= -1e-12 * np.abs(paths).max().item()).all()


@pytest.mark.parametrize(
    "formula",
    [
        f"z + s(x, monotone='increasing', {FIXED}) + re(g)",
        f"s(x, by=g, monotone='decreasing', {FIXED})",
        f"s(z) + z:s(x, monotone='increasing', {FIXED})",
    ],
)
def test_predictions_slopes_and_tangent_agree_with_the_model(formula):
    with pm.Model() as model:
        f = bnp.Latent("f", formula, FRAME, dims="row")
        pm.Deterministic("slope", bnp.evaluate(f, FRAME[5:9], derivative={"x": 1}))
        idata = pm.sample_prior_predictive(2, random_seed=0, compile_kwargs=PYTHON)
    np.testing.assert_allclose(bnp.predict(idata, "f"), idata.prior["f"], rtol=1e-5, atol=1e-4)
    slope = bnp.predict(idata, "f", FRAME[5:9], derivative={"x": 1})
    np.testing.assert_allclose(slope, idata.prior["slope"], rtol=1e-6, atol=1e-9)
    left, right = (bnp.predict(idata, "f", FRAME[5:9].assign(x=X[5:9] + h)) for h in (-0.05, 0.05))
    np.testing.assert_allclose(slope, (right.values - left.values) / 0.1, atol=2e-3)

    field = model["f_coef"].owner.op.field
    design, factor = field.readout(field.encode(FRAME)).design, np.zeros(field.expansion.size)
    weights, *directions = 0.05 * np.random.default_rng(0).normal(size=(3, len(factor)))
    numerical = central_differences(
        lambda t: read_weights(design, weights + t @ directions, factor), np.zeros(2)
    )
    tangent = design.tangent(weights, factor)
    np.testing.assert_allclose(tangent.apply(np.transpose(directions)), numerical, atol=1e-6)
    hessian = tangent.gram(precision := FRAME["z"].to_numpy(), tangent)
    expected = numerical.T @ (precision[:, None] * numerical)
    np.testing.assert_allclose(directions @ (hessian @ np.transpose(directions)), expected, 1e-5)


def test_a_formulas_smooth_is_centred_and_a_new_group_is_monotone():
    formula = "s(x, monotone='increasing') + s(z, by=g, monotone='decreasing')"
    idata = prior(formula, FRAME)
    curve = bnp.predict(idata, "f", term="s(x, monotone='increasing')")
    np.testing.assert_allclose(curve.mean("point"), 0, atol=1e-9)
    new = {"x": [1.0] * 9, "z": np.linspace(0, 3, 9), "g": ["other"] * 9}
    assert (bnp.predict(idata, "f", new).diff("point") <= 1e-12).all()


@pytest.mark.parametrize(
    ("process", "options", "message"),
    [
        (lambda: bnp.Monotone(bnp.SqExp() + bnp.Linear()), {}, "takes one Gaussian process"),
        (lambda: bnp.Monotone(bnp.SqExp(), "no"), {}, "True or False"),
        (lambda: bnp.Monotone(bnp.SqExp()), {}, "active_dims="),
        (lambda: "s(x, monotone='up')", {}, "'increasing' or 'decreasing'"),
        (lambda: "s(x, z, monotone='increasing')", {}, "one input and no period"),
        (lambda: "s(x, monotone='increasing'):s(z)", {}, "would not be monotone"),
        (lambda: "s(x, monotone='increasing')", {"solver": "exact"}, "solver='auto' or 'basis'"),
    ],
)
def test_refusals(process, options, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        bnp.Latent("f", process(), FRAME[["x", "z"]], **options)


@pytest.mark.long
def test_a_far_value_dates_and_units_change_no_fit():
    def curve(x, y, new):
        return bnp.predict(quick_fit(x, y), "y", new).mean(("chain", "draw")).values

    days = pd.Timestamp("2020") + pd.to_timedelta(X, "D")
    plain = curve(X, Y, X)
    np.testing.assert_allclose(curve(days, 1e6 * Y, days) / 1e6, plain, atol=0.04)
    np.testing.assert_allclose(curve(np.r_[X, 1e7], np.r_[Y, 1], X), plain, atol=0.15)


@pytest.mark.long
def test_diagnose_reports_data_that_turn_back():
    x = np.linspace(0, 10, 200)
    y = np.sin(x / 2.5) + 0.2 * np.random.default_rng(0).normal(size=200)
    with pm.Model() as model:
        bnp.Regression("y", bnp.Monotone(bnp.SqExp()), x, observed=y)
    assert any("may not be monotone" in one for one in bnp.diagnose(transported_draws(model, 8)))


@pytest.mark.long
def test_it_stands_beside_a_rough_term_and_is_reported():
    counts = np.random.default_rng(0).poisson(np.exp(2 + X / 5))
    with pm.Model() as model:
        f = bnp.Latent("f", "s(x, monotone='increasing') + s(z, process=Matern(0.5))", FRAME)
        pm.Poisson("y", pt.exp(f), observed=counts)
    table = bnp.describe(model, show=False)
    assert table["solver"].tolist() == ["basis", "basis", "markov"]
    assert table["prior"].iloc[1].startswith("Monotone(SqExp(")
    np.testing.assert_allclose(bnp.predict(at_centre(model), "f")[0, 0], 2 + X / 5, atol=0.4)
    idata = transported_draws(model, 8)
    assert bnp.summary(idata, "f")["edf"].iloc[1] > 0.5
    bnp.plot_terms(idata, "f")


@pytest.mark.long
def test_posterior_matches_a_plain_pymc_model():
    grid, x, y = np.linspace(0, 10, 101), X[::4], Y[::4]
    values, vectors = np.linalg.eigh(1 + sqexp(grid, grid, 3))
    root = vectors[:, -10:] * np.sqrt(values[-10:])
    at_rows = np.transpose([np.interp(x, grid, one) for one in np.eye(len(grid))])
    integral = at_rows @ cumulative_trapezoid(np.eye(len(grid)), grid / 10, axis=0, initial=0)
    with pm.Model() as plain:
        scale = pm.LogNormal("y_scale", 0.5, 0.5)
        slope = 0.1 * pt.softplus(pt.dot(root, pm.Normal("u", shape=10)) / 0.1)
        f = scale * (pm.Normal("level") + pt.dot(integral - integral.mean(axis=0), slope))
        pm.Normal("y", pm.Deterministic("f", f), 0.4, observed=y)
    with pm.Model() as model:
        slope = bnp.SqExp(ls=3, scale=pm.LogNormal.dist(0.5, 0.5), domain=(0, 10))
        bnp.Regression("y", bnp.Monotone(slope), x, observed=y, sigma=0.4, mean=0)
    found, expected = sample(model), sample(plain, 2000, target_accept=0.95).posterior
    assert_same_mean(found.posterior["y_scale"], expected["y_scale"])
    for power in (1, 2):
        assert_same_mean(bnp.predict(found, "y").values ** power, expected["f"].values ** power)
    # The first is our default, and the second is the user's.
    steps = [sample(model, 50, **one).sample_stats for one in ({}, {"target_accept": 0.6})]
    assert steps[0]["step_size"].mean() < 0.7 * steps[1]["step_size"].mean()


def logistic(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 1, 100))
    truth = expit(20 * (x - 0.5))
    return x, truth, truth + 0.1 * rng.normal(size=100)


@pytest.mark.long
@pytest.mark.filterwarnings("error:The Laplace")
def test_laplace_serves_a_steep_curve_and_leaves_flat_ends_to_nuts():
    x, truth, y = logistic(11)
    for added, is_sampled in (3 * x, False), (0, True):
        with pm.Model() as model:
            bnp.Regression("y", bnp.Monotone(bnp.SqExp()), x, observed=y + added)
        idata = bnp.laplace(model, 200, 0)
        assert ("n_steps" in idata["sample_stats"]) == is_sampled
        errors = bnp.predict(idata, "y").mean(("chain", "draw")) - truth - added
        assert np.sqrt(np.mean(errors**2)) < 0.05


@pytest.mark.long
def test_a_curve_with_flat_ends_samples_cleanly():
    x, _, y = logistic(11)
    with pm.Model() as model:
        bnp.Regression("y", bnp.Monotone(bnp.SqExp()), x, observed=y)
    converged(model)


@pytest.mark.long
def test_it_beats_a_free_fit_and_isotonic_regression_on_curves_with_flat_ends():
    errors, covers = [], []
    for x, truth, y in map(logistic, range(8)):
        with pm.Model() as model:
            bnp.Regression("y", bnp.SqExp(), x, observed=y)
        fits = quick_fit(x, y), bnp.laplace(model, 200, 0)
        paths = [bnp.predict(one, "y").values.reshape(-1, 100) for one in fits]
        estimates = [*(one.mean(axis=0) for one in paths), isotonic_regression(y).x]
        errors.append(np.sqrt(np.mean((estimates - truth) ** 2, axis=1)))
        low, high = np.quantile(paths[0], [0.025, 0.975], axis=0)
        covers.append(np.mean((low < truth) & (truth < high)))
    ours, *others = np.mean(errors, axis=0)
    print(np.round(errors, 4), ours, others, covers, np.mean(covers))
    assert ours < min(others)
    assert np.mean(covers) >= 0.9
