"""Data as users hold it gives the result of a clean array, or an error that names the cause."""

import datetime

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PYTHON, X, Y, at_centre, logp_and_gradient, sample, transported_draws

import pymc_bnp as bnp


def regression(x, y, process=None, **options):
    with pm.Model() as model:
        bnp.Regression("y", process or bnp.SqExp(), x, observed=y, **options)
    return model


def curve(x, y, new=None, **options):
    return bnp.predict(at_centre(regression(x, y, **options)), "y", new).values.ravel()


def log_likelihood(model):
    found = pm.compute_log_likelihood(
        at_centre(model), model=model, progressbar=False, compile_kwargs=PYTHON
    )
    return found.log_likelihood["y"].values.ravel()


@pytest.fixture(scope="module")
def clean():
    return curve(X, Y)


HOURS = pd.date_range("2021-03-13", periods=40, freq="h")
FORMS = {
    "lists": (list(X), list(Y)),
    "columns": (X[:, None], Y[:, None]),
    "pandas": (pd.DataFrame({"t": X}), pd.Series(Y)),
    "nullable": (pd.Series(X, dtype="Float64"), pd.Series(Y, dtype="Float64")),
    "objects": (X.astype(object), Y.astype(object)),
    "xarray": (xr.DataArray(X, name="t"), xr.DataArray(Y)),
    "float32": (X.astype("float32"), Y.astype("float32")),
    "integers": (range(40), Y),
    "offset": (np.arange(40) + 1.7e9, Y),
    "tiny": (X * 1e-6, Y),
    "hours": (HOURS, Y),
    "nanoseconds": (HOURS.as_unit("ns").to_numpy(), Y),
    "zoned": (pd.Series(pd.date_range("2021-03-13", periods=40, freq="h", tz="US/Eastern")), Y),
    "days": ([datetime.date(2020, 1, 1) + datetime.timedelta(i) for i in range(40)], Y),
    "periods": (pd.period_range("2020-01-01", periods=40, freq="W"), Y),
    "durations": (pd.to_timedelta(np.arange(40), unit="min"), Y),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_of_the_data_does_not_matter(clean, form):
    np.testing.assert_allclose(curve(*FORMS[form]), clean, atol=1e-3)


@settings(max_examples=6)
@given(st.floats(-9, 9), st.floats(-1e3, 1e3), st.sampled_from([bnp.SqExp(), bnp.Series()]))
def test_units_of_the_response_do_not_matter(log_unit, offset, process):
    unit = 10**log_unit
    found = curve(X, unit * (Y + offset), process=process) / unit - offset
    np.testing.assert_allclose(found, curve(X, Y, process=process), atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_latent_finds_a_function_in_any_units(unit):
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 10 * unit) + bnp.RescaledSqExp("f", X)
        pm.Normal("y", mean, pm.HalfNormal("sigma", unit), observed=unit * (Y + 5))
    found = bnp.predict(sample(model, 200), "f").mean(("chain", "draw")).values / unit
    assert np.std(found - np.sin(X)) < 0.1  # the noise level


def test_log_likelihood_is_in_the_users_units():
    shift = log_likelihood(regression(X, 1000 * Y + 273.15)) - log_likelihood(regression(X, Y))
    np.testing.assert_allclose(shift, np.full(40, -np.log(1000)), atol=0.02)


def test_dates_keep_their_spacing_at_any_resolution():
    process = bnp.SqExp(ls=pd.Timedelta(hours=6), scale=1)
    idata = at_centre(regression(HOURS.as_unit("ns"), Y, process, sigma=0.1))
    new = np.array(["2021-03-13T05:30:00"], dtype="datetime64[s]")
    found = bnp.predict(idata, "y", new)
    assert found["x"].values[0] == new[0]
    expected = curve(np.arange(40), Y, [5.5], process=bnp.SqExp(ls=6, scale=1), sigma=0.1)
    np.testing.assert_allclose(found.values.ravel(), expected, atol=1e-8)
    with pytest.raises(ValueError, match="holds numbers; the model has dates"):
        bnp.predict(idata, "y", [5.5])


def test_columns_are_matched_by_name():
    frame = pd.DataFrame({"u": X, "v": np.cos(3 * X)})
    idata = at_centre(regression(frame, Y, bnp.SqExp(2, 1), sigma=0.1))
    xr.testing.assert_allclose(
        bnp.predict(idata, "y", frame[["v", "u"]]), bnp.predict(idata, "y", frame)
    )
    with pytest.raises(ValueError, match=r"lacks the columns \['v'\]"):
        bnp.predict(idata, "y", frame.rename(columns={"v": "w"}))


@pytest.mark.parametrize("as_data", [False, True])
def test_missing_response_is_announced_and_left_out(as_data):
    gappy, rows = np.where(np.arange(40) == 7, np.nan, Y), np.delete(np.arange(40), 7)
    with (
        pm.Model(coords={"row": 100 + np.arange(40)}) as model,
        pytest.warns(UserWarning, match="1 of 40 rows"),
    ):
        bnp.Regression(
            "y", bnp.SqExp(), pm.Data("x", X) if as_data else X, observed=gappy, dims="row"
        )
    idata = at_centre(model)
    np.testing.assert_allclose(
        bnp.predict(idata, "y", X).values.ravel(), curve(X[rows], Y[rows], X), atol=1e-6
    )
    assert model.coords["y_row"] == tuple(100 + rows)
    np.testing.assert_allclose(
        log_likelihood(model), log_likelihood(regression(X[rows], Y[rows])), atol=1e-5
    )
    if as_data:
        pm.set_data({"x": X[:9] + 0.1}, model)
        assert pm.draw(model["y"], **PYTHON).shape == (9,)


@pytest.mark.parametrize("solver", ["basis", "exact"])
def test_ties_share_a_value_and_near_ties_stay_finite(solver):
    x = [0, 0, 1e-9, 1, 1, 2]
    with pm.Model() as model:
        pm.Normal(
            "y",
            bnp.RescaledSqExp("f", x, solver=solver, dims="row"),
            0.1,
            observed=[0.1, -0.1, 0, 1, 1.2, 0],
        )
    evaluate, start = logp_and_gradient(model)
    assert all(np.isfinite(part).all() for part in evaluate(start))
    f = transported_draws(model, 3).posterior["f"].values
    np.testing.assert_array_equal(f[..., [0, 3]], f[..., [1, 4]])


@pytest.mark.parametrize("process", [bnp.SqExp(), bnp.Series()], ids=["sqexp", "series"])
def test_constant_response_predicts_that_constant(process):
    np.testing.assert_allclose(curve(X, np.full(40, 3.0), process=process), 3, atol=1e-2)


def test_noise_free_response_is_interpolated():
    np.testing.assert_allclose(curve(X, np.sin(X), [2.2]), np.sin(2.2), atol=1e-3)


def test_one_class_only_gives_a_finite_fit():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=bnp.RescaledSqExp("f", X), observed=np.zeros(40))
    assert (bnp.predict(at_centre(model), "f") < 0).all()


def test_one_point_fits_once_it_has_a_domain():
    assert curve([1.0], [3.0], process=bnp.SqExp(domain=(0, 2))) == pytest.approx(3)


def test_float32_models_work():
    with pytensor.config.change_flags(floatX="float32"):
        model = regression(X, Y)
        evaluate, start = logp_and_gradient(model)
        assert all(np.isfinite(part).all() for part in evaluate(start))
        assert np.abs(bnp.predict(at_centre(model), "y").values - np.sin(X)).max() < 0.2


def test_three_inputs_go_to_the_exact_solver():
    x = np.random.default_rng(0).uniform(size=(60, 3))
    truth = x.sum(axis=1) ** 2
    assert np.std(curve(x, truth + 0.1 * np.random.default_rng(1).normal(size=60)) - truth) < 0.1


def test_nested_models_prefix_their_names():
    with pm.Model() as model, pm.Model("inner"):
        bnp.Regression("y", bnp.SqExp(), X, observed=Y)
    assert np.abs(bnp.predict(at_centre(model), "inner::y").values - np.sin(X)).max() < 0.2


def replaced(values, value):
    return np.where(np.arange(40) == 7, value, values)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, Y[:39], {}, "observed has 39 values, and x has 40"),
        (np.full(40, np.nan), Y, {}, "of x is missing or infinite in row 0"),
        (replaced(X, np.inf), Y, {}, "of x is missing or infinite in row 7"),
        (X, replaced(Y, np.inf), {}, "observed is infinite in row 7"),
        (X, np.full(40, np.nan), {}, "missing in every row"),
        (X, np.c_[Y, Y], {}, "observed must be one column"),
        (X, ["a"] * 40, {}, "observed must hold numbers"),
        (X.astype(str), Y, {}, "pd.to_numeric"),
        (X, Y, {"by": ["a", "b"] * 19 + ["a ", "b"]}, "by holds both 'a' and 'a '"),
        (["a", "b"] * 19 + [" a", "b"], Y, {}, "of x holds both 'a' and ' a'"),
        ([], [], {}, "x is empty"),
        (np.ones((40, 2, 2)), Y, {}, "x must be a vector or a table"),
        (pd.DataFrame({"t": X, "flat": 7}), Y, {}, "'flat' of x takes a single value"),
        ([1.0], [1.0], {}, "give domain="),
        (pd.Series(X), pd.Series(Y)[::-1], {}, "same index in different orders"),
        (X, Y, {"sigma": 0}, "sigma must be positive"),
        (X, Y, {"mean": [1, 2]}, "mean must be one value"),
        (X, Y, {"solver": "fast"}, "solver must be one of"),
        (X, Y, {"dims": ("a", "b")}, "dims must name one"),
        (X, Y, {"sigma": 2 * pm.HalfNormal.dist()}, r"sigma is computed from a \.dist"),
        (pm.Normal.dist(size=40), Y, {}, "x must be data"),
        (np.arange(6000), np.zeros(6000), {"solver": "exact"}, "at most 5,000"),
        (
            np.sin(np.arange(48_000.0)).reshape(-1, 8),
            np.zeros(6000),
            {"solver": "basis"},
            "basis functions",
        ),
    ],
)
def test_bad_input_is_refused_before_sampling(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        regression(x, y, **options)


def test_noise_by_row_meets_the_size_limit_at_construction():
    x = np.random.default_rng(0).uniform(size=(30_000, 2))
    options = {"observed": x[:, 0], "solver": bnp.solvers.Basis(size=9_000)}
    with pm.Model():
        bnp.Regression("summed", bnp.Series(), x, sigma=0.1, **options)
        with pytest.raises(ValueError, match="their product may be at most"):
            bnp.Regression("by_row", bnp.Series(), x, sigma=0.1 + x[:, 1], **options)
