"""What `diagnose` says about a formula's terms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from additive_fits import FRAME, NOISE, ROWS, SMOOTH, fit, mixed_terms, subject_curves
from scipy.signal import lfilter
from support import transported_draws

import pymc_bnp as bnp

pytestmark = pytest.mark.xdist_group("formula reports")


def findings(idata, phrase):
    return [one for one in bnp.diagnose(idata, show=False) if phrase in one]


def test_terms_that_stand_in_for_each_other_are_named():
    x, z, w = FRAME["x"], FRAME["z"], FRAME["w"]
    frame = FRAME.assign(near=x + NOISE / 10, copy=z, total=w + FRAME["exposure"])
    near = SMOOTH.replace("x", "near")
    formula = f"{SMOOTH} + {near} + z + copy + w + exposure + total + _kind"
    found = findings(fit(formula, np.sin(x) + z + w + NOISE, frame), "stand in")
    assert sorted(one.split(":")[0].removeprefix("The terms ") for one in found) == [
        f"{SMOOTH} and {near} of y stand in for each other (concurvity)",
        "w, exposure and total of y stand in for each other (collinearity)",
        "z and copy of y stand in for each other (collinearity)",
    ]


@pytest.mark.parametrize(("correlation", "count"), [(0.9, 0), (0.995, 1)])
def test_two_slopes_are_reported_by_their_variance_inflation(correlation, count):
    """Each term's variance is 1 / (1 - ρ²) / 2 of their sum's: 2.6, and 50."""
    first, other = np.linalg.qr(np.c_[np.ones(ROWS), FRAME[["x", "z"]]])[0].T[1:]
    frame = {"a": first, "b": correlation * first + np.sqrt(1 - correlation**2) * other}
    assert len(findings(fit("a + b", 20 * first + NOISE, frame), "stand in")) == count


@pytest.mark.parametrize("example", [mixed_terms, subject_curves])
def test_terms_that_are_meant_to_overlap_are_not_reported(example):
    """They have z beside z:s(w), subjects within kinds, and s(x) beside s(x, by=id)."""
    assert findings(example()[0], "stand in") == []


def test_chains_that_split_a_sum_differently_disagree_on_its_terms():
    idata = fit("z + copy", FRAME["z"] + NOISE, FRAME.assign(copy=FRAME["z"]), draws=800)
    posterior = idata["posterior"].to_dataset().isel(chain=0, drop=True)
    order = np.argsort(bnp.predict(idata, "y", {"z": [1]}, term="z").to_numpy().ravel())
    halves = np.random.default_rng(0).permuted(order.reshape(2, -1), axis=1)
    split = posterior.rename(draw="row").isel(row=(("chain", "draw"), halves)).drop_vars("row")
    idata["posterior"] = split.assign_coords(chain=[0, 1], draw=np.arange(400))
    [finding] = findings(idata, "chains disagree")
    assert "for z in y" in finding and "for copy in y" in finding and "function" not in finding


def remedy(finding):
    return finding.split("formula: ")[1].rstrip(".")


def test_a_cycle_has_its_remedy_as_a_formulas_term():
    days = np.arange(ROWS)
    frame = {"the date": pd.date_range("2020", periods=ROWS)}
    y, formula = np.sin(days / 40) + 0.2 * np.sin(2 * np.pi * days / 7) + NOISE, "s(`the date`"
    [finding] = findings(fit(f"{formula}, bandwidth=3, scale=1)", y, frame, 4), "residuals")
    assert remedy(finding).startswith(f"{formula}, period='")
    assert pd.Timedelta(remedy(finding).split("'")[1]) / pd.Timedelta("7D") == pytest.approx(
        1, 0.01
    )
    cured = fit(f"{formula}, bandwidth=3, scale=1) + {remedy(finding)}", y, frame, 4)
    assert findings(cured, "residuals") == []


def test_serial_correlation_within_groups_has_a_rough_term_for_each():
    frame = pd.DataFrame({"day": np.tile(np.arange(120.0), 4), "site": np.arange(4).repeat(120)})
    y = lfilter([0.1], [1, -0.7], np.random.default_rng(0).normal(size=(4, 120))).ravel()
    idata = fit("s(day, by=site, bandwidth=1, scale=1)", y, frame, 4)
    [finding] = findings(idata, "residuals")
    assert "serial correlation" in finding
    assert remedy(finding) == "s(day, by=site, process=Matern(0.5))"


@pytest.mark.parametrize("variance_ratio", [1, 4])
def test_overdispersion_is_worded_with_its_size(variance_ratio):
    rng, mean = np.random.default_rng(0), np.exp(2 + FRAME["w"].to_numpy())
    extra = variance_ratio - 1
    counts = rng.poisson(rng.gamma(mean / extra, extra) if extra else mean)
    with pm.Model() as model:
        pm.Poisson("n", pm.math.exp(bnp.Latent("f", "w", FRAME)), observed=counts)
    found = findings(transported_draws(model, 4), "overdispersion")
    assert len(found) == bool(extra)
    for finding in found:
        ratio = float(finding.split("vary ")[1].split()[0])
        assert ratio == pytest.approx(4, rel=4.5 * np.sqrt(3 / ROWS))
        assert "pm.NegativeBinomial" in finding and "re(...)" in finding


@pytest.mark.slow
def test_a_season_that_changes_is_not_told_to_add_itself():
    t = np.linspace(0, 40, ROWS)
    y = (1 + t / 10) * np.sin(2 * np.pi * t) + NOISE
    season = "s(t, process=SqExp(3, 3, domain=Circle(1)))"
    [finding] = findings(fit(season, y, {"t": t}), "repeat every")
    assert "shape changes" in finding and "Add a season" not in finding
