"""Structure in the residuals is found, at its period or scale, and noise is left alone."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from support import transported_draws

import pymc_bnp as bnp
from pymc_bnp.inference.residuals import along_input, among_neighbors

DESIGNS = {
    "even": lambda rng, n: np.arange(float(n)),
    "uniform": lambda rng, n: rng.uniform(0, n, n),
    "skewed": lambda rng, n: rng.lognormal(0, 1, n),
    "tied": lambda rng, n: rng.integers(0, n // 5, n).astype(float),
    "far value": lambda rng, n: np.r_[-1e7, rng.uniform(0, n, n - 1)],
}
NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.standard_t(2, n),
    "rare": lambda rng, n: (rng.random(n) < 0.03) - 0.03,
    "growing": lambda rng, n: rng.normal(size=n) * np.geomspace(1, 300, n),
    "differenced": lambda rng, n: np.diff(rng.normal(size=n + 1)),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("noise", NOISES)
def test_noise_shows_nothing(design, noise):
    rng, alarms = np.random.default_rng(0), 0
    for n in [50, 200, 1000] * 15:
        x = np.sort(DESIGNS[design](rng, n))[:, None]
        alarms += along_input(x, NOISES[noise](rng, n), 0, None) is not None
    assert alarms <= 1


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from(["even", "uniform", "far value"]), st.floats(4, 60), st.integers(-6, 6))
def test_a_cycle_is_found_at_its_period_in_any_units(design, period, power):
    rng = np.random.default_rng(0)
    x = DESIGNS[design](rng, 1000)
    scores = np.sin(2 * np.pi * x / period) + rng.normal(size=1000)
    found = along_input(x[:, None] * 10.0**power, scores * 10.0**-power, 0, None)
    assert found.is_cycle
    # A twentieth of a cycle over the whole record.
    assert abs(1000 / period - 1000 * 10.0**power / found.wavelengths[0]) < 0.15
    assert found.nats == pytest.approx(500 * np.log(1.5), rel=0.35)


def test_serial_correlation_is_no_cycle():
    scores = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=800))
    found = along_input(np.arange(800.0)[:, None], scores, 0, None)
    assert not found.is_cycle
    assert 8 < found.wavelengths[0] < 80


def test_cycles_out_of_step_between_groups_do_not_cancel():
    x, groups = np.tile(np.arange(300.0), 2), np.repeat([0.0, 1], 300)
    scores = np.sin(x + np.pi * groups) + np.random.default_rng(0).normal(size=600)
    found = along_input(np.c_[x, groups], scores, 0, groups)
    assert found.wavelengths[0] == pytest.approx(2 * np.pi, rel=0.03)


def test_neighbours_show_what_no_single_input_does():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(size=(3000, 2)), rng.normal(size=3000)
    scores = 2 * np.sin(40 * x[:, 0]) * np.sin(40 * x[:, 1]) + noise
    assert along_input(x, scores, 0, None) is None
    assert among_neighbors(x, noise, [0, 1], np.ones(2), None) is None
    found = among_neighbors(x, scores, [0, 1], np.ones(2), None)
    assert 0.5 < found.wavelengths[0] * 40 / (2 * np.pi) < 2


def findings(process, x, y, **options):
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y, **options)
    return [one for one in bnp.diagnose(transported_draws(model), show=False) if "residuals" in one]


@pytest.mark.parametrize("solver", ["basis", "exact"])
def test_diagnose_names_the_input_the_period_and_a_term_that_cures_it(solver):
    days = np.arange(300)
    x = pd.DataFrame({"date": pd.date_range("2020", periods=300)})
    y = np.sin(days / 40) + 0.3 * np.sin(2 * np.pi * days / 7)
    y += np.random.default_rng(0).normal(0, 0.3, 300)
    [finding] = findings(bnp.SqExp(3), x, y, solver=solver)
    assert "'date'" in finding
    assert float(finding.split("every ")[1].split()[0]) == pytest.approx(7, abs=0.02)
    season = eval(finding.split("process: ")[1].rstrip("."), {"bnp": bnp, "pd": pd})
    assert findings(bnp.SqExp(3) + season, x, y, solver=solver) == []


def test_diagnose_reports_correlated_noise_until_a_rough_term_takes_it():
    x = np.arange(400.0)
    y = np.sin(x / 50) + lfilter([0.2], [1, -0.7], np.random.default_rng(0).normal(size=400))
    [finding] = findings(bnp.SqExp(3), x, y)
    assert "bnp.Matern(0.5)" in finding
    assert findings(bnp.Matern(2.5, 3) + bnp.Matern(0.5), x, y) == []
