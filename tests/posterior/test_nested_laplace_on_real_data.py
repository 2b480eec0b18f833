"""On real data `bnp.laplace` agrees with NUTS, or else it warns. Run with `-s` for the figures."""

import time
import warnings
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from support import read_data, sample

import pymc_bnp as bnp

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("laplace")]
ERRORS = 2.5  # Monte Carlo standard errors that are not counted


def regression(name, process, response, columns=None, **options):
    frame = read_data(name, **options).dropna(subset=response)
    bnp.Regression("f", process, frame[columns or [*frame]], observed=frame[response])


def classes(frame, process, response, columns=None):
    f = bnp.Latent("f", process, frame[columns or [*frame]])
    intercept = pm.Normal("intercept", 0, 5) if columns else 0
    pm.Bernoulli("y", logit_p=intercept + f, observed=frame[response])


def density(name, column, **options):
    bnp.LogisticGP("f", observed=read_data(name)[column], **options)


def coal():
    years = read_data("coal_dates")["date"].astype(int)
    counts = np.bincount(years - years.min())
    f = bnp.Latent("f", bnp.SqExp(), years.min() + np.arange(len(counts)))
    pm.Poisson("y", pm.math.exp(pm.Normal("intercept", 0, 5) + f), observed=counts)


def scotland():
    frame = read_data("scotland")
    graph = bnp.Graph.from_edges(read_data("scotland_edges"), frame["district"])
    areal = bnp.BYM2(domain=graph)  # noqa: F841  # the formula reads it
    f = bnp.Latent("f", "outdoor_work + s(district, process=areal) + offset(log(expected))", frame)
    pm.Poisson("y", pm.math.exp(f), observed=frame["cases"])


def seattle():
    frame = read_data("seattle_weather", parse_dates=["date"])
    season = bnp.SqExp(domain=bnp.Circle(pd.Timedelta(days=365.25)))
    classes(frame.assign(wet=frame["precipitation"] > 0), season, "wet", ["date"])


def chicago():
    frame = read_data("chicago", parse_dates=["date"])
    f = bnp.Latent("f", "s(date) + s(date, period='365.25D') + s(temp) + s(o3)", frame)
    alpha = pm.LogNormal("alpha", 3, 2)
    pm.NegativeBinomial("y", mu=pm.math.exp(f), alpha=alpha, observed=frame["death"])


def varying_noise():
    times, accel = read_data("mcycle").to_numpy().T
    mean = pm.Normal("intercept", 0, 50) + bnp.RescaledSqExp("f", times)
    log_sd = pm.Normal("log_sd", 0, 5) + bnp.RescaledSqExp("g", times)
    pm.Normal("y", mean, pm.math.exp(log_sd), observed=accel)


SMOOTH, DATES = bnp.SqExp(), {"parse_dates": ["date"]}
CASES = {
    "gp_regr": lambda: regression("gp_regr", SMOOTH, "y", ["x"]),
    "mcycle": lambda: regression("mcycle", SMOOTH, "accel", ["times"]),
    "nile": lambda: regression("nile", SMOOTH, "volume", ["year"]),
    "sunspots": lambda: regression("sunspots", SMOOTH, "sunspots", ["year"]),
    "penguins": lambda: regression("penguins", "s(flipper_length_mm, by=species)", "body_mass_g"),
    "wage": lambda: regression("wage", "s(age) + s(year) + education", "wage"),
    "coal": coal,
    "scotland": scotland,
    "seattle": seattle,
    "galaxies": lambda: density("galaxies", "velocity"),
    "acidity": lambda: density("acidity", "acidity"),
    "faithful": lambda: density("faithful", "eruptions"),
    "wind": lambda: density("wind_direction", "direction", domain=bnp.Circle()),
    "wesdr": lambda: classes(read_data("wesdr"), "s(dur) + s(gly) + s(bmi)", "ret"),
    "varying_noise": varying_noise,
    "ripley": lambda: classes(read_data("ripley")[:250], SMOOTH, "yc", ["xs", "ys"]),
    "chick_weight": lambda: regression(
        "chick_weight", "s(time, by=diet) + s(time, by=chick)", "weight"
    ),
    "wells": lambda: classes(read_data("wells"), SMOOTH, "switched", ["arsenic", "dist"]),
    "co2": lambda: regression("co2_weekly", SMOOTH, "co2", ["date"], **DATES),
    "chicago": chicago,
}


@cache
def fitted(name):
    """Return the model, the draws, and whether there was a warning."""
    with pm.Model() as model, warnings.catch_warnings(record=True, action="always") as caught:
        CASES[name]()
        start, idata = time.process_time(), bnp.laplace(random_seed=0)
    seconds, record = time.process_time() - start, idata.sample_stats.attrs
    print(f"\n{name}: {seconds:.1f} s, k {record['pareto_k']:.2f}, {record['efficiency']:.0%}")
    return model, idata, any("Use pm.sample" in str(one.message) for one in caught)


def entries(values):
    values = np.asarray(values)
    return xr.DataArray(values.reshape(*values.shape[:2], -1), dims=("chain", "draw", "entry"))


def function(idata):
    """Return f at up to 100 points, with any intercept."""
    f = bnp.predict(idata, "f") + idata.posterior.get("intercept", 0)
    return entries(f)[..., :: 1 + entries(f).sizes["entry"] // 100]


def excess(ours, theirs, statistic, **method):
    """Return each entry's gap in NUTS's standard deviations, less its Monte Carlo error."""
    gaps = abs(statistic(ours, axis=(0, 1)) - statistic(theirs, axis=(0, 1)))
    errors = np.hypot(az.mcse(ours, **method), az.mcse(theirs, **method))
    spreads = theirs.std(("chain", "draw"))
    return np.asarray((gaps - ERRORS * errors).clip(0) / spreads), np.asarray(gaps / spreads)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_nuts_or_warns(name):
    model, ours, has_warned = fitted(name)
    if has_warned:
        return
    theirs = sample(model)
    f = function(ours), function(theirs)
    mean, sd = (
        np.sqrt(np.mean(np.square(excess(*f, statistic, method=method)), axis=1))
        for statistic, method in ((np.mean, "mean"), (np.std, "sd"))
    )
    tails = []
    for rv in (rv for rv in model.free_RVs if not rv.name.endswith("_coef")):
        pair = [entries(one.posterior[rv.name]) for one in (ours, theirs)]
        pair = [np.log(one) for one in pair] if model.rvs_to_transforms[rv] else pair
        for prob in (0.05, 0.95):
            point = lambda values, axis, prob=prob: np.quantile(values, prob, axis)  # noqa: E731
            tails.append(np.max(excess(*pair, point, method="quantile", prob=prob), axis=1))
    tail = np.max(tails, axis=0)
    print(f"beyond error, and raw: mean {mean.round(2)}, sd {sd.round(2)}, tails {tail.round(2)}")
    assert mean[0] < 0.1 and sd[0] < 0.1 and tail[0] < 0.25


def test_it_warns_on_at_most_a_fifth():
    warned = [name for name in CASES if fitted(name)[2]]
    assert len(warned) <= len(CASES) / 5, warned
