"""`Survival`, against quadrature, plain PyMC, Cox's estimates and known hazards."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from scipy import integrate, stats
from support import PYTHON, assert_same_mean, converged, read_data, sample

import pymc_bnp as bnp

SAMPLES = ("chain", "draw")
_rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"z": np.arange(60) % 2, "w": _rng.normal(size=60), "g": [*"abc"] * 20})
TIMES = _rng.exponential(size=60) / np.exp(0.7 * ROWS["z"].to_numpy())
EVENTS, ENTRIES = _rng.random(60) < 0.8, TIMES * _rng.uniform(-1, 0.8, 60).clip(0)


def build(process="z + w", x=ROWS, observed=TIMES, event=EVENTS, **options):
    with pm.Model() as model:
        bnp.Survival("t", process, x, observed=observed, event=event, **options)
    return model


def some_draws(model, count=2):
    """Return moderate values of every variable, with no pilot."""
    rng, size = np.random.default_rng(1), model["t_coef"].owner.op.field.expansion.size
    draws = {rv.name: np.full((1, count), 1.0) for rv in model.free_RVs}
    draws["t_coef"] = 0.2 * rng.normal(size=(1, count, size))
    groups = {"constant_data": find_constants(model), "observed_data": find_observations(model)}
    coords, dims = coords_and_dims_for_inferencedata(model)
    return az.from_dict({"posterior": draws, **groups}, coords=coords, dims=dims)


def terms(model, idata):
    options = {"model": model, "progressbar": False, "compile_kwargs": PYTHON}
    return pm.compute_log_likelihood(idata.copy(), **options).log_likelihood["t"].values[0]


def log_hazards(idata, rows):
    parts = (bnp.predict(idata, "t", rows, term=term).values[0] for term in (None, "baseline"))
    return sum(parts)


def test_terms_and_curves_are_integrals_of_the_predicted_hazard():
    model = build("w + z + z:s(time) + offset(w)", entry=ENTRIES, strata="g")
    idata, shares = some_draws(model), np.linspace(0, 1, 201)
    grid = ENTRIES[:, None] + np.outer(TIMES - ENTRIES, shares)
    logs = log_hazards(idata, ROWS.loc[ROWS.index.repeat(201)].assign(time=grid.ravel()))
    logs = logs.reshape(2, *grid.shape)
    totals = integrate.simpson(np.exp(logs), np.broadcast_to(grid, logs.shape))
    np.testing.assert_allclose(terms(model, idata), EVENTS * logs[..., -1] - totals, atol=2e-3)
    last, first = (
        bnp.survival_curve(idata, "t", ROWS, one).values[0].diagonal(0, 1, 2)
        for one in (TIMES, ENTRIES)
    )
    np.testing.assert_allclose(last / first, np.exp(-totals), atol=1e-3)


def test_a_tied_event_has_the_probability_of_its_interval():
    years = np.tile([0, 1, 2, 4], 15)
    model = build(observed=years, event=(events := np.arange(60) % 5 > 0))
    idata = some_draws(model)
    curves = np.pad(
        bnp.survival_curve(idata, "t", None, [0, 1, 2, 4]).values[0],
        [(0, 0)] * 2 + [(1, 0)],
        constant_values=1,
    )
    rows, place = np.arange(60), np.arange(60) % 4
    before, after = curves[:, rows, place], curves[:, rows, place + 1]
    widths = np.where(events, np.maximum(years / 2, 1), 1)
    expected = np.log(np.where(events, before - after, after) / widths)
    gaps = terms(model, idata) - expected
    is_zero = events & (years == 0)  # whose interval has a width of its own
    np.testing.assert_allclose(gaps[:, ~is_zero], 0, atol=1e-4)
    assert np.ptp(gaps[:, is_zero]) < 1e-4


@pytest.mark.parametrize(
    "change",
    [
        {"observed": 1e9 * TIMES, "entry": 1e9 * ENTRIES},
        {key: pd.to_timedelta(one, "D") for key, one in [("observed", TIMES), ("entry", ENTRIES)]},
        {"x": pl.from_pandas(ROWS), "event": EVENTS.astype(int).tolist(), "process": "0 + z + w"},
    ],
    ids=["units", "durations", "containers"],
)
def test_the_form_of_the_data_changes_nothing(change):
    plain = bnp.survival_curve(some_draws(build(entry=ENTRIES)), "t", ROWS[:3], TIMES[:4])
    idata = some_draws(build(**{"entry": ENTRIES} | change))
    found = bnp.survival_curve(idata, "t", ROWS[:3], change.get("observed", TIMES)[:4])
    np.testing.assert_allclose(found, plain, atol=1e-6)


def test_rows_that_lack_a_value_are_left_out():
    rows, times = ROWS.assign(w=ROWS["w"].where(ROWS.index != 3)), np.r_[np.nan, TIMES[1:]]
    with pytest.warns(UserWarning, match="missing in 2 of 60 rows"):
        model = build(x=rows, observed=times)
    kept = ~ROWS.index.isin([0, 3])
    clean = build(x=ROWS[kept], observed=TIMES[kept], event=EVENTS[kept])
    np.testing.assert_allclose(*(terms(one, some_draws(one)) for one in (model, clean)))


def changed(values, value):
    return np.where(np.arange(60) == 7, value, values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observed": changed(TIMES, -2)}, r"observed is negative: -2.0 in row 7"),
        ({"observed": changed(TIMES, np.inf)}, "observed is infinite in row 7"),
        ({"entry": changed(ENTRIES, -1)}, "entry is negative: -1.0 in row 7"),
        ({"entry": changed(ENTRIES, 99)}, "entry is after the exit in row 7"),
        ({"event": changed(EVENTS, 2)}, "event holds 2 in row 7"),
        ({"event": ["dead"] * 60}, "event must hold numbers.*'dead' in row 0"),
        ({"event": EVENTS[1:]}, "event has 59 values"),
        ({"event": 0}, "event is 1 in no row"),
        ({"observed": pd.date_range("2020", periods=60)}, "Subtract each subject's origin"),
        ({"entry": pd.to_timedelta(ENTRIES, "D")}, "entry holds durations"),
        ({"event": pd.Series(EVENTS)[::-1]}, "different orders"),
        ({"strata": ["z", "g"]}, "strata must be the name of one column"),
        ({"process": "z:s(time)", "x": ROWS.assign(time=changed(TIMES, 9))}, "differs.*row 7"),
        ({"process": bnp.SqExp(), "x": {"w": TIMES, "time": TIMES}}, "Drop or rename it"),
    ],
)
def test_bad_data_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        build(**change)


def test_bad_requests_are_refused():
    idata = some_draws(build(strata="g"))
    with pytest.raises(ValueError, match="times is negative: -1 in row 1"):
        bnp.survival_curve(idata, "t", ROWS, [1, -1])
    with pytest.raises(ValueError, match=r"lacks the columns \['g'\]"):
        bnp.survival_curve(idata, "t", ROWS[["z", "w"]], 1)
    with pytest.raises(ValueError, match="'d' in row 0, which is not a fitted level"):
        bnp.survival_curve(idata, "t", ROWS.assign(g="d"), 1)
    with pytest.raises(ValueError, match="Build the model anew"):
        pm.observe(build(), {"t": 100 * TIMES}).logp()


def test_an_unnamed_table_takes_its_strata_last():
    named = some_draws(build(bnp.Linear(), ROWS[["w", "z"]], strata="z"))
    idata = some_draws(build(bnp.Linear(), ROWS["w"].to_numpy(), strata=ROWS["z"].to_numpy()))
    found = bnp.survival_curve(idata, "t", [[0.3, 1]], 1)
    np.testing.assert_allclose(found, bnp.survival_curve(named, "t", {"w": 0.3, "z": 1}, 1))
    np.testing.assert_allclose(*(bnp.predict(idata, "t", x) for x in ([0.3], [[0.3, 1]])))


def test_predictive_draws_follow_each_curve_from_its_entry():
    model = build(entry=ENTRIES, strata="g")
    idata = (
        some_draws(model, 1)
        .isel(draw=[0] * 20)
        .map_over_datasets(
            lambda group: group.assign_coords(draw=range(20)) if "draw" in group.dims else group
        )
    )
    options = {"random_seed": 0, "progressbar": False, "compile_kwargs": PYTHON}
    times = pm.sample_posterior_predictive(idata, model, **options).posterior_predictive["t"]
    times = np.r_[[ENTRIES], times.values[0]]
    curves = bnp.survival_curve(idata.isel(draw=[0]), "t", None, times.ravel()).values
    first, *later = np.einsum("iti->ti", curves.reshape(60, 21, 60))
    assert stats.kstest(np.ravel(later / first), "uniform").pvalue > 1e-3


def test_the_plot_has_the_average_curve_and_kaplan_meiers_for_each_group():
    idata, times = some_draws(build(), 6), [0.1, 0.5, 1.0]
    ax = plt.subplots()[1]
    bnp.plot_survival(idata, "t", times=times, by=np.where(ROWS["z"], "$a", "_b"), ax=ax)
    own = ROWS["z"] == 1
    curves = bnp.survival_curve(idata, "t", ROWS[own], times).mean((*SAMPLES, "point"))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), curves)
    estimate = stats.ecdf(stats.CensoredData.right_censored(TIMES[own], ~EVENTS[own])).sf
    np.testing.assert_allclose(ax.lines[1].get_ydata(), estimate.evaluate(ax.lines[1].get_xdata()))
    assert [one.get_text() for one in ax.get_legend().get_texts()] == ["$a", "_b", "Kaplan–Meier"]
    plt.close("all")


def test_diagnose_reports_events_that_the_baseline_misses():
    times = np.where(np.arange(60) % 2, TIMES, 0.5 + TIMES / 1000)
    findings = bnp.diagnose(some_draws(build(observed=times, event=True), 8), show=False)
    assert any("baseline hazard is too smooth" in one for one in findings)


def _known(case, e):
    """Return times whose cumulative hazard is e, the data, and the survival function."""
    if case == "skewed":
        return {"observed": e**5 / 1e6, "event": 1}, lambda t: np.exp(-((1e6 * t) ** 0.2))
    if case == "whole years":
        years = np.floor(3 * e)
        return {"observed": years.clip(max=6), "event": years <= 6}, lambda t: np.exp(-(t + 1) / 3)
    if case == "cure":
        return {"observed": np.where(e < 1, e, 1e6), "event": e < 1}, lambda t: np.exp(
            -t.clip(max=1)
        )
    if case == "latency":
        return {"observed": 100 + e, "event": 1}, lambda t: np.exp(100 - t)
    entry = np.linspace(50, 80, len(e))
    ages = 10 * np.log(np.exp(entry / 10) + e * np.exp(8))
    data = {"observed": np.minimum(ages, entry + 10), "event": ages < entry + 10, "entry": entry}
    return data, lambda t: np.exp((np.exp(5) - np.exp(t / 10)) / np.exp(8))


@pytest.mark.long
@pytest.mark.parametrize("case", ["skewed", "whole years", "cure", "latency", "ages"])
def test_awkward_times_give_the_true_curve_and_effect(case):
    z = np.arange(1000) % 2
    data, truth = _known(case, np.random.default_rng(2).exponential(np.exp(-0.7 * z)))
    idata = bnp.laplace(build("z", {"z": z}, **data), draws=200, random_seed=0)
    assert idata["sample_stats"].attrs["corrected"]
    assert not [one for one in bnp.diagnose(idata, show=False) if "sample size" not in one]
    effect = bnp.summary(idata, "t").loc["z"]
    assert abs(effect["mean"] - 0.7) < 4 * effect["sd"] < 0.5
    times = np.quantile(data["observed"], [0.05, 0.3, 0.6, 0.9], method="lower")
    curve = bnp.survival_curve(idata, "t", {"z": 0}, times).isel(point=0)
    np.testing.assert_array_less(abs(curve.mean(SAMPLES) - truth(times)), 4 * curve.std(SAMPLES))


@pytest.mark.long
def test_the_posterior_is_that_of_a_plain_pymc_model():
    """It has the exact process on a grid, and integrates the hazard by the midpoint rule."""
    baseline = bnp.SqExp(ls=1.0, scale=pm.LogNormal.dist(-0.5, 0.3))
    model = build("z + s(w, ls=1, scale=0.5)", entry=ENTRIES, baseline=baseline, rho=0.8)
    idata = converged(model, 1500)

    def root(at):
        values, vectors = np.linalg.eigh(np.exp(-(np.subtract.outer(at, at) ** 2) / 2))
        return (vectors * np.sqrt(values.clip(0)))[:, -14:]

    edges = np.linspace(0, TIMES.max(), 161)
    exposure = np.diff(edges.clip(ENTRIES[:, None], TIMES[:, None]))
    in_time, in_w = root(np.r_[TIMES, (edges[1:] + edges[:-1]) / 2]), root(ROWS["w"].to_numpy())
    in_time, in_w = in_time - in_time[:60].mean(0), in_w - in_w.mean(0)
    with pm.Model() as plain:
        level = pm.Normal("level", np.log(EVENTS.sum() / exposure.sum()), 8)
        curve = level + pm.LogNormal("scale", -0.5, 0.3) * (in_time @ pm.Normal("u", shape=14))
        slope = pm.Normal("slope", 0, 2.5 / ROWS["z"].std(ddof=0))
        f = slope * (ROWS["z"].to_numpy() - 0.5) + 0.5 * in_w @ pm.Normal("v", shape=14)
        totals = pm.math.exp(f) * (exposure @ pm.math.exp(curve[60:]))
        pm.Deterministic("survival", pm.math.exp(-totals))
        pm.Potential("likelihood", 0.8 * (EVENTS * (f + curve[:60]) - totals).sum())
    expected = sample(plain, 3000).posterior

    rows = np.flatnonzero(ENTRIES == 0)[:6]
    curves = bnp.survival_curve(idata, "t", ROWS.iloc[rows], TIMES[rows]).values.diagonal(0, 2, 3)
    slopes = bnp.predict(idata, "t", {"z": 1}, term="z").values[..., 0]
    for found, wanted in [
        (curves, expected["survival"].values[..., rows]),
        (slopes, expected["slope"].values),
        (idata.posterior["t_baseline_scale"].values, expected["scale"].values),
    ]:
        centre = wanted.mean((0, 1))
        assert_same_mean(found, wanted)
        assert_same_mean((found - centre) ** 2, (wanted - centre) ** 2)


@pytest.mark.parametrize(
    "strata",
    [pytest.param(None, marks=pytest.mark.slow), pytest.param("district", marks=pytest.mark.long)],
)
def test_leukemia_has_coxs_coefficients(strata):
    duration = pytest.importorskip("statsmodels.duration.hazard_regression")
    data, names = read_data("leukemia"), ["age", "sex", "wbc", "tpi"]
    groups = strata and data[strata] % 3
    model = build(" + ".join(names), data, data["time"], data["cens"], strata=groups)
    found = bnp.summary(bnp.laplace(model, draws=500, random_seed=0), "t").loc[names]
    cox = duration.PHReg(data["time"], data[names], data["cens"], strata=groups, ties="efron").fit()
    np.testing.assert_array_less(np.abs(found["mean"] - cox.params), cox.bse / 4)
    np.testing.assert_allclose(found["sd"], cox.bse, rtol=0.2)


@pytest.mark.long
def test_a_monotone_effect_is_recovered():
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame({"dose": rng.uniform(0, 10, 300)})
    times = rng.exponential(np.exp(-np.tanh(subjects["dose"] - 5)))
    with pm.Model() as model:
        formula = "s(dose, monotone='increasing')"
        bnp.Survival("t", formula, subjects, observed=times.clip(max=2), event=times < 2)
    doses = np.array([1.0, 5.0, 9.0])
    effect = bnp.predict(sample(model, 500), "t", {"dose": doses})
    truth = np.tanh(doses - 5) - np.tanh(subjects["dose"] - 5).mean()
    assert (effect.diff("point") >= 0).all()
    errors = (effect.mean(("chain", "draw")) - truth) / effect.std(("chain", "draw"))
    assert np.abs(errors).max() < 4.5
