"""Default priors follow the data's extent and units, and `describe` says what they are."""

import logging

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import PYTHON, X, Y, at_centre

import pymc_bnp as bnp
from pymc_bnp.common import progress
from pymc_bnp.domains.extent import occupied_share
from pymc_bnp.inference import fits


def mode_of(x, y, process=None):
    with pm.Model() as model:
        bnp.Regression("f", process or bnp.SqExp(), x, observed=y)
    return at_centre(model)


@settings(derandomize=True, max_examples=50)
@given(st.integers(30, 500), st.floats(1.5, 1e6), st.booleans())
def test_a_long_gap_is_left_out_of_the_extent(n, gap, is_far_value):
    near = np.linspace(0, 1, n)
    assert occupied_share(near[:, None]) == 1
    x = np.r_[near, 1 + 2 * gap + near[: 1 if is_far_value else n]]
    assert occupied_share(x[:, None]) * np.ptp(x) == pytest.approx(1 if is_far_value else 2)


@pytest.mark.parametrize("process", [bnp.SqExp(), bnp.Matern(1.5)], ids=["sqexp", "matern"])
@pytest.mark.parametrize("far", [-40.0, 1e6])
def test_one_far_value_leaves_the_lengthscale_as_it_was(process, far):
    # The far row is one more observation of the scale, with which the lengthscale goes.
    alone, beside = mode_of(X, Y, process), mode_of(np.r_[X, far], np.r_[Y, 0], process)
    assert beside.posterior["f_ls"].item() == pytest.approx(
        alone.posterior["f_ls"].item(), rel=0.15
    )


def test_each_input_has_its_own_bandwidth_unless_one_is_asked_for():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(120, 4))
    y = np.sin(30 * x[:, 2]) + x[:, 0] + rng.normal(0, 0.1, 120)
    mode = mode_of(x, y).posterior
    first, second, quick, fourth = mode["f_bandwidth"].values.ravel()
    assert quick > 5 > 1 > first > max(second, fourth)
    assert mode["f_sigma"].item() == pytest.approx(0.1, rel=0.3)
    for shared in (bnp.SqExp(isotropic=True), bnp.SqExp(bnp.GammaBandwidth.dist(4))):
        with pm.Model() as model:
            bnp.Latent("f", shared, x)
        assert model["f_bandwidth"].ndim == 0


POSITIVE = 1e4 * np.exp(Y)
LIKELIHOODS = {
    "normal": (lambda f: pm.Normal("y", pm.Normal("a", 0, 1e5) + f, 1e3, observed=POSITIVE), True),
    "student": (
        lambda f: pm.StudentT("y", 4, mu=1 - f, sigma=pm.HalfNormal("s", 1e4), observed=POSITIVE),
        True,
    ),
    "censored": (
        lambda f: pm.Censored("y", pm.Normal.dist(f, 1e3), None, 1e9, observed=POSITIVE),
        True,
    ),
    "lognormal": (lambda f: pm.LogNormal("y", f, 1, observed=POSITIVE), False),
    "log link": (lambda f: pm.Normal("y", pm.math.exp(f), 1e3, observed=POSITIVE), False),
    "log sd": (lambda f: pm.Normal("y", 0, pm.math.exp(f), observed=POSITIVE), False),
    "counts": (lambda f: pm.Poisson("y", pm.math.exp(f), observed=POSITIVE.astype(int)), False),
}


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_a_latent_scale_has_the_units_of_y_only_where_f_shifts_y(likelihood):
    observe, is_shifted = LIKELIHOODS[likelihood]
    with pm.Model():
        observe(bnp.RescaledSqExp("f", X))
        options = {"var_names": ["f_scale"], "compile_kwargs": PYTHON, "random_seed": 0}
        scales = pm.sample_prior_predictive(500, **options).prior["f_scale"].values.ravel()
    unit = stats.iqr(POSITIVE, scale="normal") if is_shifted else 1
    assert stats.kstest(scales, stats.halfcauchy(scale=unit).cdf).pvalue > 1e-3


def test_a_latent_fit_does_not_depend_on_the_units_of_y():
    y, curves = 0.5 * Y + np.random.default_rng(0).normal(size=len(Y)), []
    for unit in (1e-4, 1e5):
        with pm.Model() as model:
            pm.Normal("y", bnp.RescaledSqExp("f", X), unit, observed=unit * y)
        curves.append(bnp.predict(at_centre(model), "f") / unit)
    np.testing.assert_allclose(*curves, atol=0.01)


@pytest.mark.slow
def test_describe_gives_each_terms_prior_solver_and_size(capsys):
    with pm.Model():
        process = bnp.Sum(trend=bnp.Matern(1.5, scale=2), noise=bnp.Matern(0.5, ls=0.1))
        bnp.Regression("y", process, X, observed=Y)
        pm.Poisson("n", pm.math.exp(bnp.SeriesGP("f", X)), observed=np.arange(40) % 3)
        table = bnp.describe()
    assert table["solver"].to_dict() == {
        ("y", "trend"): "markov",
        ("y", "noise"): "markov",
        ("f", ""): "basis",
    }
    assert table["size"].tolist() == [40, 40, 64]
    assert table["prior"].iloc[0].startswith("Matern(nu=1.5, bandwidth ~ GammaBandwidth(1, 2, 0.2)")
    assert table.attrs["seconds"] > 0
    assert "Each chain will take about" in capsys.readouterr().out


@pytest.mark.slow
def test_a_long_wait_is_announced_before_it_starts(monkeypatch, caplog):
    for module, name in ((fits, "_LONG_WAIT"), (fits, "_SLOW_DENSITY"), (progress, "_PATIENCE")):
        monkeypatch.setattr(module, name, 1e-6)
    with pm.Model(), caplog.at_level(logging.INFO, "pymc"):
        bnp.Regression("y", bnp.SqExp(), X, observed=Y)
        pm.sample(20, tune=20, chains=1, progressbar=False, compute_convergence_checks=False)
    assert "Searching for the posterior's modes" in caplog.text
    assert caplog.text.count("Sampling will take about") == 1
