"""With no argument beyond the data, real data sets sample cleanly."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from support import converged, read_data, sample

import pymc_bnp as bnp

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:observed is missing")]
PROCESSES = {"sqexp": bnp.SqExp(), "series": bnp.Series()}
NOISE_BELOW = {"co2_weekly": 0.5, "sunspots": 8}


def columns(name):
    data = read_data(name, parse_dates=["date"] if name == "co2_weekly" else None)
    return data.iloc[:, 0], data.iloc[:, 1]


@cache
def regression(name, prior):
    x, y = columns(name)
    with pm.Model() as model:
        bnp.Regression("f", PROCESSES[prior], x, observed=y)
    # Weekly CO2 has short-lived weather beside its season, which one smooth term leaves out.
    is_correlated = (name, prior) == ("co2_weekly", "sqexp")
    return converged(model, expected=["residuals of f are correlated"] * is_correlated)


@pytest.mark.parametrize("prior", PROCESSES)
@pytest.mark.parametrize("name", ["mcycle", "co2_weekly", "nile", "sunspots"])
def test_regression(name, prior):
    idata = regression(name, prior)
    if prior == "sqexp" and name in NOISE_BELOW:
        assert idata.posterior["f_sigma"].mean("draw").max() < NOISE_BELOW[name]


@pytest.mark.parametrize("prior", PROCESSES)
def test_coal_mining_disasters(prior):
    years = read_data("coal_dates")["date"].astype(int)
    counts = np.bincount(years - years.min())
    with pm.Model() as model:
        f = bnp.Latent("f", PROCESSES[prior], years.min() + np.arange(len(counts)))
        pm.Poisson("count", pm.math.exp(pm.Normal("intercept", 0, 5) + f), observed=counts)
    converged(model)


@pytest.mark.parametrize("prior", PROCESSES)
@pytest.mark.parametrize(
    ("name", "inputs", "label"),
    [("ripley", ["xs", "ys"], "yc"), ("wells", ["arsenic", "dist"], "switched")],
)
def test_classification(name, inputs, label, prior):
    data = read_data(name)
    data = data[data["split"] == "train"] if name == "ripley" else data
    with pm.Model() as model:
        f = bnp.Latent("f", PROCESSES[prior], data[inputs])
        pm.Bernoulli("y", logit_p=pm.Normal("intercept", 0, 5) + f, observed=data[label])
    converged(model)


@pytest.mark.parametrize("name", ["mcycle", "nile"])
def test_latent_in_raw_units_matches_regression(name):
    x, y = columns(name)
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 2000) + bnp.RescaledSqExp("f", x)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 500), observed=y)
    idata = sample(model)
    latent = bnp.predict(idata, "f", x) + idata.posterior["intercept"]
    direct, over = bnp.predict(regression(name, "sqexp"), "f", x), ("chain", "draw")
    gap = (abs(latent.mean(over) - direct.mean(over)) / direct.std(over)).max().item()
    print(f"largest gap: {gap:.2f} posterior sd")
    assert gap < 0.35


@pytest.mark.parametrize(
    ("name", "observed", "given"),
    [
        ("galaxies", "velocity", None),
        ("acidity", "acidity", None),
        ("faithful", "eruptions", None),
        ("faithful", ["eruptions", "waiting"], None),
        ("faithful", "waiting", "eruptions"),
    ],
    ids=["galaxies", "acidity", "faithful", "faithful-2d", "faithful-conditional"],
)
def test_density(name, observed, given):
    data = read_data(name)
    with pm.Model() as model:
        bnp.LogisticGP("y", observed=data[observed], given=given and data[given])
    idata = sample(model, 1000 if given is None and isinstance(observed, str) else 200)
    assert not idata.sample_stats["diverging"].any()
    assert not [finding for finding in bnp.diagnose(idata) if "basis" in finding.lower()]


YEAR = bnp.SqExp(domain=bnp.Circle(pd.Timedelta(days=365.25)))


def test_mcycle_with_varying_noise():
    times, accel = columns("mcycle")
    with pm.Model() as model:
        mean = pm.Normal("level", 0, 50) + bnp.RescaledSqExp("f", times)
        log_sd = pm.Normal("log_sd", 0, 5) + bnp.RescaledSqExp("g", times)
        pm.Normal("accel", mean, pm.math.exp(log_sd), observed=accel)
    idata = sample(model)
    # The last few rows form a funnel, whose neck a chain can meet by chance.
    assert idata.sample_stats["diverging"].sum() <= 2
    assert (
        az.ess(idata, var_names=["level", "log_sd", "g_bandwidth"]).dataset.to_array().min() > 400
    )
    sd = np.exp(bnp.predict(idata, "g", [8, 30]) + idata.posterior["log_sd"]).median(
        ("chain", "draw")
    )
    assert sd[0] < 2 and 15 < sd[1] < 35


def test_co2_forecast_as_trend_and_season():
    dates, co2 = columns("co2_weekly")
    is_later = dates > dates.max() - pd.DateOffset(years=5)
    with pm.Model() as model:
        process = bnp.Sum(trend=bnp.Brownian(integrated=1), season=YEAR)
        bnp.Regression("f", process, dates[~is_later], observed=co2[~is_later], solver="basis")
    idata = sample(model, 300)
    assert not idata.sample_stats["diverging"].any()
    ahead = bnp.predict(idata.isel(draw=slice(0, None, 3)), "f", dates[is_later], noise=True)
    errors = co2[is_later].to_numpy() - ahead.mean(("chain", "draw"))
    assert np.mean(abs(errors) < 2 * ahead.std(("chain", "draw"))) > 0.9
    assert abs(errors[:26]).max() < 2


def test_penguins_by_species():
    data = read_data("penguins").dropna(subset="flipper_length_mm")
    with pm.Model() as model:
        x = data[["flipper_length_mm", "species"]]
        bnp.Regression("mass", bnp.SqExp(), x, by="species", observed=data["body_mass_g"])
    fitted = bnp.predict(converged(model), "mass").mean(("chain", "draw")).groupby("species").mean()
    np.testing.assert_allclose(fitted, data.groupby("species")["body_mass_g"].mean(), rtol=0.01)
