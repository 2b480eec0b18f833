"""Formulas under NUTS: against plain PyMC, on real data, and with awkward likelihoods."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from support import assert_same_mean, converged, read_data, sample

import pymc_bnp as bnp

pytestmark = pytest.mark.long


def test_crossed_effects_have_the_posterior_of_plain_pymc():
    rng = np.random.default_rng(0)
    subject, item = np.arange(450).repeat(4), rng.integers(25, size=1800)
    x = rng.normal(size=1800)
    y = rng.poisson(np.exp(1 + 0.3 * x + rng.normal(0, 0.5, 450)[subject] + item % 2 / 2))
    with pm.Model() as ours:
        frame = {"x": x, "subject": subject, "item": item}
        pm.Poisson(
            "y", pm.math.exp(bnp.Latent("f", "x + re(subject) + re(item)", frame)), observed=y
        )
    with pm.Model() as plain:
        a = pm.Normal("a", 0, pm.HalfCauchy("f_re_subject_scale", 1), shape=450)
        b = pm.Normal("b", 0, pm.HalfCauchy("f_re_item_scale", 1), shape=25)
        f = pm.Normal("intercept", 0, 8) + pm.Normal("slope", 0, 2.5) * x + a[subject] + b[item]
        pm.Deterministic("f", f[::300])
        pm.Poisson("y", pm.math.exp(f), observed=y)
    found, expected = converged(ours), sample(plain).posterior
    for name in ("f_re_subject_scale", "f_re_item_scale"):
        assert_same_mean(found.posterior[name], expected[name])
    assert_same_mean(bnp.predict(found, "f")[..., ::300], expected["f"])
    assert_same_mean(bnp.predict(found, "f", [1.0], term="x"), expected["slope"])


def test_ordinal_cutpoints_are_identified_beside_a_smooth():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.uniform(0, 10, 1500), "g": rng.choice(["a", "b"], 1500)})
    smooth = np.sin(frame["x"]) - np.sin(frame["x"]).mean()
    grade = np.searchsorted([-1, 1.5], smooth + (frame["g"] == "b") + rng.logistic(size=1500))
    with pm.Model() as model:
        eta = bnp.Latent("eta", "0 + s(x) + C(g, contr.treatment)", frame)
        cuts = pm.Normal("cuts", [-1, 1], 5, transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("grade", eta=eta, cutpoints=cuts, observed=grade, compute_p=False)
    draws = converged(model).posterior["cuts"]
    spread = draws.std(("chain", "draw"))
    assert (spread < 0.12).all()
    assert (np.abs(draws.mean(("chain", "draw")) - [-1, 1.5]) < 3.5 * spread).all()


def test_a_quantile_of_the_motorcycle_data_mixes():
    frame = read_data("mcycle")
    with pm.Model() as model:
        f = bnp.Latent("f", "s(times)", frame)
        pm.AsymmetricLaplace("y", mu=f, b=pm.HalfNormal("b"), q=0.9, observed=frame["accel"])
    quantile = bnp.predict(converged(model), "f")
    assert az.ess(quantile).min() > 400
    assert 0.85 < (frame["accel"] < quantile.mean(("chain", "draw"))).mean() < 0.96


def test_curves_by_diet_and_by_chick_follow_the_weights():
    frame = read_data("chick_weight")
    with pm.Model() as model:
        formula = "s(time, by=diet) + s(time, by=chick)"
        bnp.Regression("y", formula, frame, observed=frame["weight"])
    last = frame[frame["time"] == 20].groupby("diet", as_index=False)[["time", "weight"]].mean()
    curves = bnp.predict(converged(model), "y", last, exclude="s(time, by=chick)")
    errors = curves.mean(("chain", "draw")) - last["weight"].to_numpy()
    assert (np.abs(errors) < 2 * curves.std(("chain", "draw"))).all()
