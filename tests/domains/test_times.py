"""Times keep their zone, and seasons of the day or the week follow the clock."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
import xarray as xr
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st
from support import Y, at_centre, transported_draws

import pymc_bnp as bnp
from pymc_bnp.domains.inputs import Schema

ZONE = "America/New_York"
# The clocks go back at 2:00 on 5 November, so that one hour comes twice.
TIMES = pd.Series(pd.date_range("2023-11-04 12:00", periods=40, freq="h", tz=ZONE), name="t")
HOUR, DAY = pd.Timedelta(hours=1), bnp.Circle(pd.Timedelta(days=1))
TREND = bnp.SqExp(ls=5 * HOUR, scale=1)
FORMS = {
    "pandas": lambda times: times,
    "other zone": lambda times: times.dt.tz_convert("Asia/Tokyo"),
    "dateutil": lambda times: times.dt.tz_convert(tz.gettz(ZONE)),
    "offset": lambda times: times.dt.tz_convert(tz.tzoffset(None, 3600)),
    "objects": lambda times: [one.to_pydatetime() for one in times],
    "mixed offsets": lambda times: [datetime.datetime.fromisoformat(str(one)) for one in times],
    "polars": pl.from_pandas,
    "arrow": pa.array,
    "arrow dtype": lambda times: times.astype(pd.ArrowDtype(pa.timestamp("us", ZONE))),
    "xarray": lambda times: xr.DataArray(times.array),
    "categories": lambda times: times.astype("category"),
}


def fit(x, process=TREND, y=Y):
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y, sigma=0.1)
    return model


@pytest.fixture(scope="module")
def idata():
    return at_centre(fit(TIMES))


@pytest.fixture(scope="module")
def expected():
    return bnp.predict(at_centre(fit(np.arange(40), bnp.SqExp(ls=5, scale=1))), "y").values


@pytest.mark.parametrize("form", FORMS)
def test_an_instant_is_the_same_in_any_form(form, idata, expected):
    times = FORMS[form](TIMES)
    for found in (bnp.predict(idata, "y", times), bnp.predict(at_centre(fit(times)), "y", TIMES)):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("s"), pa.duration("ms")], ids=str)
def test_arrow_dates_and_durations(kind):
    days = pd.Series(pd.date_range("2021", periods=40))
    column = pd.Series(
        pa.array(days - days[0] if kind == pa.duration("ms") else days).cast(kind),
        dtype=pd.ArrowDtype(kind),
    )
    np.testing.assert_array_equal(Schema.read(column).encode(column).ravel(), np.arange(40))


def test_results_carry_the_zone_and_can_be_predicted_at(idata, expected):
    curve = bnp.predict(idata, "y")
    assert [*map(str, curve["t"].values)] == [*map(str, TIMES)]
    for labels in (
        curve["t"],
        curve["t"].values,
        curve.mean(("chain", "draw")).to_dataframe()["t"],
    ):
        np.testing.assert_allclose(bnp.predict(idata, "y", labels), expected, atol=1e-6)
    np.testing.assert_allclose(
        bnp.predict(idata, "y", curve["t"][3]), expected[..., 3:4], atol=1e-6
    )


@given(
    st.sampled_from([ZONE, "Australia/Lord_Howe", "Asia/Kolkata", "UTC"]),
    st.lists(st.integers(0, 10**9), min_size=1, max_size=20),
)
def test_labels_are_the_instants_that_were_given(zone, seconds):
    times = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
    schema = Schema.read(times)
    assert (schema.coordinates(schema.encode(times))["x"][1] == times).all()


def test_text_and_times_without_a_zone_are_read_in_the_fitted_one(idata, expected):
    texts = ["2023-11-04 12:00", "2023-11-04T17:00Z", "2023-11-05 01:00-05:00", "2023-11-06"]
    np.testing.assert_allclose(
        bnp.predict(idata, "y", texts), expected[..., [0, 1, 14, 37]], atol=1e-6
    )


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (
            ["2023-11-04", "2023-11-05 01:30"],
            "'2023-11-05 01:30' in row 1, which is not one instant",
        ),
        (["2024-03-10 02:30"], "in row 0, which is not one instant"),
        (["2023-11-04", "04/11/2023"], "'04/11/2023' in row 1, which is not a date"),
        ([TIMES[0], pd.NaT], "missing or infinite in row 1"),
    ],
)
def test_an_unclear_time_is_quoted(idata, new, message):
    with pytest.raises(ValueError, match=message):
        bnp.predict(idata, "y", new)


def test_a_zone_after_a_fit_without_one_is_refused():
    idata = at_centre(fit(TIMES.dt.tz_convert(None)))
    for call in [
        lambda: bnp.predict(idata, "y", TIMES),
        lambda: bnp.predict(idata, "y", ["2023-11-05T08:00+01:00"]),
        lambda: bnp.integral(idata, "y", domain=(TIMES[1], TIMES[9])),
    ]:
        with pytest.raises(ValueError, match="the model's times have no zone"):
            call()
    with pytest.raises(ValueError, match="in row 39 without a time zone"):
        fit([*TIMES[:39], pd.Timestamp("2023-12-01")])


def test_a_weight_gets_local_times(idata):
    found = bnp.integral(idata, "y", lambda t: (t.day == 5) & (t.hour >= 8) & (t.hour < 11))
    expected = bnp.integral(idata, "y", domain=("2023-11-05 08:00", "2023-11-05 11:00"))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_bands_and_plots_take_zoned_results():
    idata = transported_draws(fit(TIMES), 20)
    curve = bnp.predict(idata, "y")
    xr.testing.assert_identical(bnp.credible_band(curve)["t"], curve["t"])
    np.testing.assert_allclose(bnp.credible_ball(curve)["weight"][:2], [1 / 78, 1 / 39])
    ax = bnp.plot_function(idata, "y").viz["figure"].item().axes[0]
    assert str(ax.xaxis.get_units()) == ZONE


def clock_hours(times):
    return (times.dt.tz_localize(None) - pd.Timestamp("2023-11-04")) / HOUR


@pytest.mark.parametrize("hours", [12, 24, 168])
@pytest.mark.parametrize("kind", [bnp.SqExp, bnp.Heat, bnp.Series])
def test_a_civil_season_follows_the_clock_and_a_trend_does_not(kind, hours):
    def season(period):
        return kind(period**2 / 90 if kind is bnp.Heat else 2, 1, domain=bnp.Circle(period))

    later = TIMES + pd.Timedelta(days=126)  # across the next change, which the fit never saw
    timed = season(hours / 24).evolve(domain=bnp.Circle(hours * HOUR))
    clock, elapsed = (lambda t: clock_hours(t) - 12), (lambda t: (t - TIMES[0]) / HOUR)
    for other in (TIMES, later):
        expected = season(hours).covariance(clock(TIMES), clock(other))
        expected += bnp.SqExp(ls=5, scale=1).covariance(elapsed(TIMES), elapsed(other))
        np.testing.assert_allclose((timed + TREND).covariance(TIMES, other), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("times", "hours"), [(TIMES, 12.42), (TIMES, 24 * 365.25), (TIMES.dt.tz_convert("UTC"), 24)]
)
def test_tides_years_and_times_in_utc_count_the_time_that_has_passed(times, hours):
    found = bnp.SqExp(9, 1, domain=bnp.Circle(hours * HOUR)).covariance(times)
    expected = bnp.SqExp(9, 1, domain=bnp.Circle(hours)).covariance(np.arange(40))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_many_rows_are_not_interpolated_across_a_change_of_the_clocks():
    times = pd.Series(pd.date_range("2023-11-04", periods=3_000, freq="min", tz=ZONE))
    truth = np.sin(2 * np.pi * clock_hours(times) / 24)
    found = bnp.predict(at_centre(fit(times, bnp.SqExp(2, 1, domain=DAY), truth)), "y")
    np.testing.assert_allclose(found.values.ravel(), truth, atol=2e-3)


def test_a_density_of_the_time_of_day_follows_the_clock():
    def density(times):
        with pm.Model() as model:
            bnp.LogisticGP("y", bnp.Heat(0.01, 2), observed=times, domain=DAY, resolution=0)
        return bnp.predict(at_centre(model), "y", times[::7])

    local = pd.date_range("2023-10-16 08:00", periods=40) + pd.to_timedelta(Y, "h").round("s")
    found = density(local.tz_localize(ZONE))
    np.testing.assert_allclose(found, density(local), rtol=1e-6)
    assert (found["x"].data == local[::7].tz_localize(ZONE)).all()


def test_a_season_on_offsets_without_a_zone_asks_for_one():
    with pytest.raises(ValueError, match="several offsets from UTC and no one zone"):
        fit(FORMS["mixed offsets"](TIMES), bnp.SqExp(domain=DAY))
