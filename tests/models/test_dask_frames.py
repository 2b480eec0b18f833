"""A `Regression` on a Dask frame has the posterior of the same rows in memory."""

from itertools import pairwise

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PYTHON, assert_same_mean, at_centre, converged, on_flat_values

import pymc_bnp as bnp
from pymc_bnp.domains import frames, survey
from pymc_bnp.domains.extent import long_gaps, occupied_share
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.partitions import Partitions
from pymc_bnp.inference.summed import features_of


@pytest.fixture(autouse=True)
def small_sample_on_one_thread(monkeypatch):
    """So that a few thousand rows are many more than the sample."""
    monkeypatch.setattr(survey, "_SAMPLED_ROWS", 300)
    with dask.config.set(scheduler="synchronous"):
        yield


def rows(count=4_000):
    rng = np.random.default_rng(0)
    minutes = pd.to_timedelta(rng.integers(0, 200 * 24 * 60, count), "min")
    frame = pd.DataFrame(
        {
            "unread": np.nan,
            "x": rng.uniform(0, 10, count),
            "z": rng.lognormal(size=count),
            "when": pd.Timestamp("2024-03-31", tz="Europe/Paris") + minutes,
            "kind": pd.Categorical.from_codes(rng.integers(0, 2, count), ["b", "a", "rare"]),
            "shop": rng.integers(0, 12, count).astype(str),
        }
    )
    season = np.sin(2 * np.pi * frame["when"].dt.hour / 24)
    effects = np.cos(frame["shop"].astype(int)) + (frame["kind"] == "a")
    frame["y"] = 500 + np.sin(frame["x"]) + frame["z"] / 4 + season + effects
    frame["y"] += rng.normal(size=count)
    frame.loc[count - 7, ["kind", "y"]] = "rare", 510
    return frame


def model_of(formula, frame, partitions=None, **options):
    x = dd.from_pandas(frame, npartitions=partitions) if partitions else frame
    with pm.Model() as model:
        bnp.Regression("y", formula, x, observed=x["y"], **options)
    return model


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(1, 7), st.sampled_from([0.3, 1, 3]), st.booleans())
def test_the_survey_has_every_level_and_the_range_and_gaps(seed, partitions, tail, is_sorted):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.pareto(tail, 6_000), -(10.0 ** rng.integers(0, 9, 2))]
    frame = pd.DataFrame({"x": x, "g": rng.zipf(2, len(x)).astype(str), "y": 0.0})
    frame = frame.sort_values("x", ignore_index=True) if is_sorted else frame
    whole = dd.from_pandas(frame, npartitions=partitions)
    surveyor = survey.Surveyor(Schema.read(frame, [["x", "g"]]).columns, [])
    kept = surveyor.survey(Partitions(whole, whole["y"], [0, 1])).table
    assert len(kept) < len(frame) / 2
    assert set(kept["g"]) == set(frame["g"])
    assert (kept["x"].min(), kept["x"].max()) == (x.min(), x.max())
    sites = np.unique(kept["x"])
    is_long = np.diff(sites) >= long_gaps(sites).min(initial=np.inf)
    inside = np.diff(np.unique(x).searchsorted(sites))[is_long] - 1
    assert not inside.any()
    np.testing.assert_allclose(
        occupied_share(sites[:, None]), occupied_share(x[:, None]), 1e-6, 1e-9
    )


@pytest.mark.parametrize(
    "formula",
    [
        "s(x) + s(when, period='1D') + kind * log(z) + re(shop) + offset(z)",
        pytest.param(
            "0 + z:s(x) + s(x, by=kind) + re(shop, z) + x + I(2 * x)", marks=pytest.mark.slow
        ),
        pytest.param("s(x, log(z)) + kind:shop", marks=pytest.mark.long),
        pytest.param("ti(x, z) + s(z, process=Series(basis='legendre'))", marks=pytest.mark.long),
    ],
)
def test_the_sums_are_those_of_the_features_in_memory(formula):
    frame = rows(2_000)
    frame.loc[5, "x"] = 1e5 if formula.startswith("s(x) ") else 11
    sums = (model := model_of(formula, frame, 3))["y"].owner.op.sums
    field = model_of(formula, frame)["y_coef"].owner.op.field
    found = sums.moments(features_of(model["y_coef"].owner.op.field)).arrays
    matrix = features_of(field)(field.encode(frame))
    y = frame["y"] - frame["z"] * ("offset" in formula)
    assert sums.centre == pytest.approx(y.mean())
    y = (y - y.mean()).to_numpy()
    # Features are of size 1, and interpolated within 2e-4.
    tolerance = {"rtol": 1e-6, "atol": 2e-4 * len(y)}
    np.testing.assert_allclose(found.gram, matrix @ matrix.T, **tolerance)
    np.testing.assert_allclose(found.with_y, matrix @ y, **tolerance)
    np.testing.assert_allclose(found.totals, [len(y), 0, y @ y], atol=1e-6)


@pytest.fixture(scope="module")
def line():
    frame = rows(500)
    return frame, model_of("x + kind", frame, 3, sigma=1, rho=0.5)


def test_a_tempered_line_is_least_squares(line):
    frame, model = line
    matrix = np.c_[frame["x"], pd.get_dummies(frame["kind"])].astype(float)
    expected = matrix @ np.linalg.lstsq(matrix, frame["y"])[0]
    found = bnp.predict(at_centre(model), "y", frame).to_numpy().ravel()
    is_common = frame["kind"] != "rare"  # whose one row the prior shrinks
    np.testing.assert_allclose(found[is_common], expected[is_common], atol=0.01)


CALLS = {
    "predict": lambda idata: bnp.predict(idata, "y"),
    "loo": bnp.loo,
    "terms": lambda idata: pm.compute_log_likelihood(idata, var_names=["y"], progressbar=False),
    "posterior predictive": lambda idata: pm.sample_posterior_predictive(
        idata, compile_kwargs=PYTHON, progressbar=False
    ),
    "prior predictive": lambda _: pm.sample_prior_predictive(2, compile_kwargs=PYTHON),
    "evaluate": lambda _: bnp.evaluate(pm.modelcontext(None)["y"], {"x": [1], "kind": ["a"]}),
}


@pytest.mark.filterwarnings("ignore:The effect of Potentials")
@pytest.mark.parametrize("call", CALLS)
def test_calls_that_need_each_row_say_so(line, call):
    with line[1] as model, pytest.raises(ValueError, match="needs each row"):
        CALLS[call](at_centre(model))


def test_another_response_is_refused(line):
    with pytest.raises(ValueError, match="does not match shape"):
        pm.observe(line[1], {"y": np.zeros(500)})


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        pytest.param("s(x, process=Matern(0.5))", {}, "not a basis term", marks=pytest.mark.long),
        ("s(x, by=z)", {}, "groups have over 2,000"),
        ("s(x)", {"sigma": np.ones(100)}, "sigma has a value for each row"),
        (bnp.SqExp(active_dims="x"), {}, "This call needs each row"),
    ],
)
def test_other_models_take_the_rows_if_they_are_few(formula, options, cause, monkeypatch):
    assert model_of(formula, rows(100), 2, **options)["y"].eval(**PYTHON).shape == (100,)
    monkeypatch.setattr(frames, "_MOST_COLLECTED", 99)
    with pytest.raises(ValueError, match=cause):
        model_of(formula, rows(100), 2, **options)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("x", np.inf, "'x' of x is missing or infinite"), ("y", np.inf, "infinite"), ("z", -1, "log")],
)
def test_a_bad_cell_is_named(column, value, message):
    frame = rows(90)
    frame.loc[[70, 77], ["shop", column]] = [[None, 1], ["1", value]]
    with pytest.raises(ValueError, match=message) as raised:
        model_of("s(x) + log(z) + shop", frame, 3)
    assert "partition 2" in str(raised.value) and "row 17 (labelled 77)" in str(raised.value)


@pytest.mark.parametrize("ends", [[30, 60, 90], [10, 60, 90], [90]])
def test_a_response_from_other_files_is_paired_by_position(ends, tmp_path):
    frame = rows(90)

    def read(column, ends):
        (tmp_path / column).mkdir()
        for number, (start, end) in enumerate(pairwise([0, *ends])):
            frame[[column]][start:end].to_parquet(
                tmp_path / column / f"{number}.parquet", index=False
            )
        return dd.read_parquet(tmp_path / column)

    with pm.Model() as model:
        bnp.Regression("y", "x", read("x", [30, 60, 90]), observed=read("y", ends), sigma=0.01)
    found = bnp.predict(at_centre(model), "y", frame).to_numpy().ravel()
    np.testing.assert_allclose(found, np.polyval(np.polyfit(frame["x"], frame["y"], 1), frame["x"]))


def test_a_frame_that_changes_is_refused(tmp_path):
    (frame := rows(100)[["x", "y"]]).to_parquet(path := tmp_path / "rows.parquet")
    whole = dd.from_map(pd.read_parquet, [path])
    with pm.Model() as model:
        bnp.Regression("y", "x", whole, observed=whole["y"])
    frame[1:].to_parquet(path)
    with pytest.raises(RuntimeError, match="other rows"):
        model.initial_point()


def assert_same_centre(first, second, frame, tolerance):
    first, second = at_centre(first), at_centre(second)
    for term in [None, "Intercept", "s(x)"]:
        found, expected = (bnp.predict(one, "y", frame, term=term) for one in (first, second))
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.slow
def test_awkward_rows_in_parquet_give_the_mode_in_memory(tmp_path):
    frame, formula = rows(), "s(x) + z + kind + re(shop)"
    frame.loc[3_000, "x"], frame.loc[:1_100, "y"], frame.loc[2_000:2_500, "z"] = 1e4, np.nan, np.nan
    for number, own in enumerate([frame[:0], frame[:1_000], frame[1_000:1_003], frame[1_003:]]):
        own.to_parquet(tmp_path / f"{number}.parquet", index=False)
    whole = dd.read_parquet(tmp_path)
    missing = "observed or an input is missing in 1602 of 4000 rows"
    with pm.Model() as model, pytest.warns(UserWarning, match=missing):
        bnp.Regression("y", formula, whole, observed=whole["y"])
    with pytest.warns(UserWarning, match=missing):
        in_memory = model_of(formula, frame)
    # A tenth of the intercept's posterior sd, were there no effects.
    assert_same_centre(model, in_memory, frame[2_990:], 0.002)


@pytest.mark.long
def test_the_density_and_its_gradient_need_no_rewrite():
    frame = rows(500)
    found = []
    for model in (model_of("s(x)", frame, 2, rho=0.5), model_of("s(x)", frame, rho=0.5)):
        logp = model.logp()
        evaluate, point = on_flat_values(model, [logp, pt.grad(logp, model.value_vars[0])])
        found.append(evaluate(point + 0.5 * (np.arange(len(point)) < 2)))
    np.testing.assert_allclose(found[0][1], found[1][1], atol=0.02)


@pytest.mark.long
def test_a_cycle_too_weak_for_a_sample_is_followed():
    rng = np.random.default_rng(0)
    x = rng.random(400_000)
    frame = pd.DataFrame({"x": x, "y": 0.1 * np.sin(600 * x) + rng.normal(size=len(x))})
    grid = np.linspace(0.01, 0.99, 2_000)
    found = bnp.predict(at_centre(model_of("s(x)", frame, 4)), "y", {"x": grid})
    # The curve has about 250 degrees of freedom, and missing it costs 0.07.
    assert np.std(found.to_numpy() - 0.1 * np.sin(600 * grid)) < 1.3 * np.sqrt(250 / len(x))


@pytest.mark.long
def test_sampling_with_many_groups_and_what_reads_the_draws(tmp_path):
    frame = rows(20_000).assign(shop=lambda own: own.index % 420)
    frame["y"] += np.random.default_rng(1).normal(size=420)[frame["shop"]]
    frame["y"] -= np.sin(2 * np.pi * frame["when"].dt.hour / 24)
    formula = "s(x) + kind + z + re(shop)"
    model = model_of(formula, frame, 3)
    converged(model, 600).to_netcdf(tmp_path / "fit.nc")
    idata = xr.load_datatree(tmp_path / "fit.nc")
    expected = converged(model_of(formula, frame), 600)
    new = frame[-10:]
    assert_same_mean(bnp.predict(idata, "y", new), bnp.predict(expected, "y", new))
    assert_same_mean(idata.posterior["y_sigma"], expected.posterior["y_sigma"])
    assert "kind[rare]" in bnp.summary(idata, "y").index
    bnp.plot_terms(idata, "y")
    assert cloudpickle.loads(cloudpickle.dumps(model))["y"].owner.op.sums.centre


@pytest.mark.long
def test_a_cluster_gives_the_result_of_one_thread():
    from distributed import Client

    frame, formula = rows(), "s(x) + s(when, period='1D') + kind"
    serial = bnp.laplace(model_of(formula, frame, 5), 50, random_seed=0)
    options = {"processes": False, "n_workers": 2, "dashboard_address": None}
    with Client(**options) as client, dask.config.set(scheduler=client):
        found = bnp.laplace(model_of(formula, frame, 5), 50, random_seed=0)
    xr.testing.assert_allclose(found["posterior"].dataset, serial["posterior"].dataset)
