"""Names, indexes, masks and labels mean the same at prediction as at the fit."""

import datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import PYTHON, X, Y, at_centre, transported_draws

import pymc_bnp as bnp
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.labels import match_labels

FRAME = pd.DataFrame({"a": X, "b": 5 * np.cos(3 * X)})
NEW = pd.DataFrame({"a": [1.0, 7.5, 4.0], "b": [2.0, -3.0, 0.5]})
FIXED = bnp.SqExp(ls=[2, 20], scale=1)
TABLES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame),
    "arrow batch": lambda frame: pa.RecordBatch.from_pandas(frame),
    "arrow dtypes": lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars columns": lambda frame: pl.from_pandas(frame).to_dict(),
    "records": lambda frame: frame.to_dict("records"),
    "structured": lambda frame: frame.to_records(index=False),
    "dataset": lambda frame: frame.to_xarray(),
    "data array": xr.DataArray,
}


def fit(x, y=Y, process=FIXED, **options):
    with pm.Model() as model:
        x = x() if callable(x) else x
        bnp.Regression("y", process, x, observed=y, **{"sigma": 0.1} | options)
    return at_centre(model)


def at(idata, x, **options):
    return bnp.predict(idata, "y", x, **options).values.ravel()


@pytest.fixture(scope="module")
def idata():
    return fit(FRAME)


@pytest.fixture(scope="module")
def expected():
    return at(fit(FRAME.to_numpy()), NEW.to_numpy())


@pytest.mark.parametrize("kind", TABLES)
def test_every_table_keeps_its_names_at_the_fit_and_after(kind, idata, expected):
    np.testing.assert_allclose(at(idata, TABLES[kind](NEW[["b", "a"]])), expected)
    found = bnp.predict(fit(TABLES[kind](FRAME)), "y", NEW[["b", "a"]])
    np.testing.assert_allclose(found.values.ravel(), expected)
    np.testing.assert_array_equal(found["a"], NEW["a"])


@given(st.permutations(range(4)), st.sampled_from([*TABLES]), st.integers(1, 5))
def test_columns_in_any_order_are_read_alike(order, kind, rows):
    frame = pd.DataFrame(np.arange(4.0 * rows).reshape(rows, 4), columns=[*"wxyz"])
    schema = Schema.read(frame, [["x", "z", "w"]])
    found = schema.encode(TABLES[kind](frame.iloc[:, order]))
    np.testing.assert_array_equal(found, frame[["w", "x", "z"]])


@pytest.mark.parametrize(
    "column", [pl.Series("y", Y), pa.array(Y), pa.chunked_array([Y])], ids=type
)
def test_a_response_may_come_from_polars_or_arrow(column, expected):
    np.testing.assert_allclose(at(fit(FRAME, column), NEW), expected)


@pytest.mark.parametrize("labels", [[2020, 2021], [0, 1]])
def test_numbered_columns_are_matched_by_number(labels, expected):
    idata = fit(FRAME.set_axis(labels, axis=1))
    np.testing.assert_allclose(at(idata, NEW.set_axis(labels, axis=1).iloc[:, ::-1]), expected)


@pytest.mark.parametrize(
    "row",
    [
        {"b": 2.0, "a": 1},
        pd.Series({"b": 2.0, "a": 1.0}),
        pd.Series({"note": "text", "b": 2.0, "a": 1}),
        xr.Dataset({"b": 2.0, "a": 1.0}),
        {"a": [1.0], "b": 2},
        [1.0, 2.0],
    ],
    ids=type,
)
def test_one_row_in_any_form(row, idata, expected):
    np.testing.assert_allclose(at(idata, row), expected[:1])


@pytest.mark.parametrize("table", ["pandas", "polars"])
def test_coords_name_the_columns_of_pm_data(table, expected):
    def data():
        pm.modelcontext(None).add_coord("column", ["a", "b"])
        return pm.Data("x", TABLES[table](FRAME), dims=("row", "column"))

    np.testing.assert_allclose(at(fit(data), NEW[["b", "a"]]), expected)


def test_names_after_pm_data_without_them_are_refused(expected):
    idata = fit(lambda: pm.Data("x", FRAME))
    np.testing.assert_allclose(at(idata, NEW.to_numpy()), expected)
    with pytest.raises(ValueError, match=r"through pm\.Data without names"):
        at(idata, NEW[["b", "a"]])


def test_pm_data_with_its_named_columns_in_another_order_is_refused():
    with pm.Model(coords={"column": ["a", "b"], "other": ["b", "a"]}) as model:
        f = bnp.Latent("f", FIXED, pm.Data("x", FRAME, dims=("row", "column")))
        pm.Normal("y", f, 0.1, observed=Y)
        with pytest.raises(ValueError, match="order of the fitted"):
            bnp.evaluate(f, pm.Data("new", NEW[["b", "a"]], dims=("new_row", "other")))
        idata = at_centre(model)
        pm.set_data({"x": FRAME[["b", "a"]]}, coords={"column": ["b", "a"]})
        for use in (
            model.logp,
            lambda: pm.sample_posterior_predictive(idata, compile_kwargs=PYTHON),
        ):
            with pytest.raises(ValueError, match="goes by position"):
                use()


PLACES = pd.DataFrame({"lon": 16 * X - 80, "lat": 12 * FRAME["b"]})
HEAT = bnp.Heat(0.2, 1, domain=bnp.Sphere())
SPHERES = {
    "regression": lambda x: bnp.Regression("y", HEAT, x, observed=Y, sigma=0.1),
    "density": lambda x: bnp.LogisticGP("y", HEAT, observed=x),
}


@pytest.mark.parametrize("piece", SPHERES)
def test_longitude_and_latitude_mean_the_same_however_they_are_given(piece):
    def results(x, new, weight):
        with pm.Model(coords={"column": ["lat", "lon"]}) as model:
            SPHERES[piece](x() if callable(x) else x)
        idata = at_centre(model)
        return np.r_[at(idata, new), bnp.integral(idata, "y", weight).item()]

    swapped, new = PLACES[["lat", "lon"]], pd.DataFrame({"Latitude": [45.0], "lng": [-40.0]})
    expected = results(PLACES.to_numpy(), [[-40, 45]], lambda east, north: north > 10)
    for x, one, weight in [
        (PLACES.to_numpy(), new, lambda lat, lon: lat > 10),
        (swapped, new, lambda lon, lat: lat > 10),
        (swapped, [[45, -40]], lambda first, second: first > 10),
        (lambda: pm.Data("x", swapped, dims=("row", "column")), new, lambda lon, lat: lat > 10),
    ]:
        np.testing.assert_allclose(results(x, one, weight), expected, rtol=1e-4)


def test_a_weight_takes_its_inputs_by_name(idata):
    by_position = bnp.integral(idata, "y", lambda first, second: first > 5)
    xr.testing.assert_allclose(bnp.integral(idata, "y", lambda b, a: a > 5), by_position)


@pytest.fixture(scope="module")
def by_row():
    kinds = pd.Series(["u", "v"] * 20, name="kind")
    return fit(X, process=bnp.SqExp(3, 1), mean=X, sigma=0.1 + X / 100, by=kinds)


@pytest.mark.parametrize("call", [bnp.predict, bnp.plot_function])
@pytest.mark.parametrize("wrap", [lambda one: one, xr.DataArray], ids=["pandas", "xarray"])
@pytest.mark.parametrize("argument", ["mean", "noise"])
def test_values_by_row_in_another_order_are_refused(by_row, argument, wrap, call):
    options = {"mean": NEW["a"], "noise": NEW["a"], argument: wrap(NEW["a"][::-1])}
    with pytest.raises(ValueError, match="same index in different orders"):
        call(by_row, "y", wrap(NEW["a"]), by="u", **options)


def test_other_rows_in_another_order_are_refused(by_row, idata):
    curve, backwards = (bnp.predict(idata, "y", rows) for rows in (NEW, NEW[::-1]))
    paths = xr.concat([curve, 2 * curve], "draw")
    for call in [
        lambda: at(by_row, NEW["a"], mean=0, by=pd.Series([*"uuv"])[::-1]),
        lambda: at(idata, {"a": NEW["a"], "b": NEW["b"][::-1]}),
        lambda: at(idata, NEW, mean=backwards),
        lambda: bnp.credible_ball(paths, weights=abs(backwards).squeeze()),
        lambda: bnp.theory.renyi_divergence(curve, backwards, rho=0.5, sigma=1),
        lambda: fit(xr.DataArray(FRAME), xr.DataArray(pd.Series(Y)[::-1])),
        lambda: fit(FRAME.to_numpy(), pd.Series(Y), mean=pd.Series(X)[::-1]),
    ]:
        with pytest.raises(ValueError, match="same index in different orders"):
            call()


def test_dims_whose_labels_are_in_another_order_are_refused():
    x = pd.Series(X, index=100 + np.arange(40))
    with pm.Model(coords={"row": x.index[::-1], "count": range(40)}):
        bnp.RescaledSqExp("counted", pd.Series(X)[::-1], dims="count")
        with pytest.raises(ValueError, match="dims 'row' list the same index"):
            bnp.RescaledSqExp("f", x, dims="row")


def test_draws_of_a_mean_are_paired_by_their_labels():
    with pm.Model() as model:
        bnp.Regression("y", FIXED, FRAME, observed=Y, sigma=0.1, mean=X)
    idata = transported_draws(model, 6)
    mean = xr.DataArray(np.arange(6.0), {"draw": np.arange(6)})
    few = idata.isel(draw=[1, 4])
    found = bnp.predict(few, "y", NEW, mean=mean[::-1]) - bnp.predict(few, "y", NEW, mean=0)
    np.testing.assert_allclose(found[0, :, 0], [1, 4])


def test_a_mask_means_missing(by_row, idata):
    masked = np.ma.masked_array([1.0, -999, 3], [0, 1, 0])
    for options in [{"mean": masked}, {"mean": masked[None]}, {"mean": 0, "noise": masked}]:
        with pytest.raises(ValueError, match=r"missing.* in row 1"):
            at(by_row, NEW["a"], by="u", **options)
    for x in (masked, masked.astype(int)):
        with pytest.raises(ValueError, match=r"missing.* in row 1"):
            at(idata, {"a": x, "b": 0})
    with pytest.raises(ValueError, match="by is missing in row 1"):
        at(by_row, NEW["a"], mean=0, by=np.ma.masked_array([*"uuv"], [0, 1, 0]))
    with pytest.raises(ValueError, match="missing or infinite in places"):
        bnp.integral(idata, "y", lambda a, b: np.ma.masked_greater(a, 5))
    with pytest.warns(UserWarning, match="1 of 40 rows"):
        found = fit(FRAME, np.ma.masked_array(Y + 99 * (X == X[7]), X == X[7]))
    np.testing.assert_allclose(at(found, NEW), at(fit(FRAME.drop(7), np.delete(Y, 7)), NEW))


DAY = datetime.date(2024, 3, 1)
SPELLINGS = {
    "integers": ([101, 102], ["101", " 101", "101.0", 101.0, np.float32(101), Decimal(101)]),
    "digits": (["101", "102"], [101, 101.0, "101 "]),
    "fractions": ([0.1, 0.2], ["0.10", np.float32(0.1), 0.3 - 0.2]),
    "words": (["New York", "Oslo"], ["New York ", "New\xa0York", "\ufeffNew  York", b"New York"]),
    "accents": (["Malm\u00f6", "Oslo"], ["Malmo\u0308"]),
    "truth": ([False, True], ["False", "FALSE", 0]),
    "dates": ([DAY, DAY.replace(day=2)], ["2024-03-01", pd.Timestamp(DAY), np.datetime64(DAY)]),
    "months": (list(pd.period_range("2024-03", periods=2, freq="M")), ["2024-03"]),
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_a_label_in_another_spelling_is_the_fitted_group(kind):
    labels, spellings = SPELLINGS[kind]
    idata = fit(X, process=bnp.SqExp(3, 1), by=labels * 20)
    every = bnp.predict(idata, "y", [2.0, 3.0])
    assert pd.Index(every["group"]).inferred_type != "string" or isinstance(labels[0], str)
    for label in [labels[0], every["group"][0], *spellings]:
        for by in (label, [label] * 2):
            found = bnp.predict(idata, "y", [2.0, 3.0], by=by)
            np.testing.assert_allclose(found, every.isel(group=0), err_msg=repr(by))
            assert (found["group"].values == every["group"].values[0]).all()


@pytest.mark.parametrize(
    ("known", "label"),
    [
        (["North", "South"], "north"),
        (["New York"], "NewYork"),
        (["01", "1"], 1.0),
        ([str(DAY)], f"{DAY}T00Z"),
    ],
)
def test_a_label_that_is_only_close_is_refused(known, label):
    with pytest.raises(ValueError, match="in row 1, which is not the fitted"):
        match_labels(known, pd.Series([known[0], label]), "by")


@given(
    st.lists(st.integers() | st.from_regex("[a-d]{1,3}", fullmatch=True), min_size=1, unique=True)
)
def test_distinct_labels_stay_distinct(labels):
    known = labels[: len(labels) // 2 + 1]
    places, new = match_labels(known, pd.Series(labels, dtype=object), "by")
    assert (places.tolist(), new) == (list(range(len(labels))), labels[len(known) :])


@pytest.mark.parametrize("labels", [[101, "101"], ["a b", "a  b"], ["a", "a\xa0"]])
def test_two_spellings_of_a_label_in_the_fit_are_refused(labels):
    with pytest.raises(ValueError, match="by holds both"):
        fit(X, process=bnp.SqExp(3, 1), by=labels * 20)


def test_groups_keep_the_users_labels_and_column():
    frame = pd.DataFrame({"t": X, "kind": ["u", "v"] * 20})
    idata = fit(pl.from_pandas(frame), process=bnp.SqExp(3, 1), by="kind")
    new = pd.DataFrame({"kind": ["v", "fresh", "u"], "t": 2.0})
    found = bnp.predict(idata, "y", new)
    assert found["kind"].values.tolist() == ["v", "fresh", "u"]
    xr.testing.assert_identical(bnp.predict(idata, "y", new, by="kind"), found)
    xr.testing.assert_identical(
        bnp.predict(idata, "y", new.rename(columns={"kind": "Kind "})), found
    )
    for row in (new.iloc[0], dict(new.iloc[0])):
        np.testing.assert_allclose(at(idata, row), found.values[0, 0, :1])
    for call in (partial(bnp.predict, x=[2.0]), bnp.integral, bnp.plot_function):
        with pytest.raises(ValueError, match="names the column of groups"):
            call(idata, "y", by="kind")


def test_nodes_and_categories_are_matched_as_groups_are():
    path = np.eye(4, k=1) + np.eye(4, k=-1)
    table = pd.DataFrame(path, [11, 12, 13, 14], ["11", "12", "13", "14"])
    expected = bnp.Heat(1, 1, domain=bnp.Graph(path)).covariance([0, 3, 1])
    for graph in (
        bnp.Graph(table.iloc[:, [2, 0, 3, 1]]),
        bnp.Graph(pl.from_pandas(table)),
        bnp.Graph(table, nodes=[12, 14, 11, 13]),
    ):
        found = bnp.Heat(1, 1, domain=graph).covariance(["11", 14.0, " 12"])
        np.testing.assert_allclose(found, expected, atol=1e-10)
    frame = pd.DataFrame({"t": X, "dose": ["1", "2"] * 20})
    idata = fit(frame, process=bnp.SqExp([3, 1], 1, select="horseshoe"))
    np.testing.assert_array_equal(
        at(idata, {"t": 2, "dose": 2.0}), at(idata, {"t": 2, "dose": "2"})
    )


def with_cell(values, cell):
    column = pd.Series(values, index=100 + np.arange(40)).astype(object)
    column.iloc[7] = cell
    return column


@pytest.mark.parametrize(
    "build",
    [
        lambda cell: fit(X, with_cell(Y, cell), bnp.SqExp()),
        lambda cell: fit(X, with_cell(Y.astype(str), cell), bnp.SqExp()),
        lambda cell: fit(with_cell(X, cell), Y, bnp.SqExp()),
        lambda cell: fit(with_cell(X.round(-1), cell), Y, bnp.SqExp()),
        lambda cell: fit(with_cell(pd.date_range("2020", periods=40), cell), Y, bnp.SqExp()),
        lambda cell: fit(FRAME, mean=with_cell(X, cell).to_numpy()),
        lambda cell: at(fit(FRAME), {"a": with_cell(X, cell), "b": 0}),
        lambda cell: at(fit(FRAME), FRAME, mean=with_cell(X, cell)),
        lambda cell: bnp.LogisticGP("y", observed=with_cell(Y, cell)),
    ],
)
def test_a_refusal_quotes_the_cell_and_its_row(build):
    with pm.Model(), pytest.raises(ValueError, match="'#DIV/0!' in row 7"):
        build("#DIV/0!")


@pytest.mark.filterwarnings("ignore:observed is missing")
def test_a_row_is_named_by_its_label_too_and_counts_those_left_out():
    observed = pd.Series(np.r_[np.nan, Y[1:]], index=100 + np.arange(40))
    with pm.Model(), pytest.raises(ValueError, match=r"in row 7 \(labelled 107\), which holds inf"):
        bnp.LogisticGP("y", observed=observed, given=with_cell(X, np.inf))
