"""The variance that knots leave out must not bias what a link makes of f."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import expit

import pymc_bnp as bnp
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.skew import skew_at
from pymc_bnp.inference.snapshot import Snapshot


def surface(count):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.random((count, 2)), columns=["a", "b"])
    return x, np.sin(6 * x["a"].to_numpy()) * np.cos(5 * x["b"].to_numpy()), rng


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "gamma", "twice the log", "normal", "logit"])
def test_the_skew_is_the_curvature_of_the_mean_over_its_slope(family):
    x, truth, rng = surface(4_000)
    process = bnp.Matern(1.5, ls=0.4, scale=1.0)
    with pm.Model() as model:
        f = bnp.Latent("f", process, x, solver=bnp.solvers.Sparse(size=40))
        if family == "gamma":
            pm.Gamma("y", 2, 2 / pm.math.exp(f), observed=rng.gamma(2, np.exp(truth) / 2))
        elif family == "normal":
            pm.Normal("y", f, 1, observed=rng.normal(truth))
        elif family == "logit":
            pm.Bernoulli("y", logit_p=f - 1, observed=rng.binomial(1, expit(truth - 1)))
        else:
            power = 1 if family == "poisson" else 2
            pm.Poisson("y", pm.math.exp(power * f), observed=rng.poisson(np.exp(truth)))
    p = expit(truth - 1)
    known = {"twice the log": 2, "normal": 0, "logit": np.average(1 - 2 * p, weights=p * (1 - p))}
    pilot = Pilot(Snapshot(model))
    pilot.laplace.refit(point := pilot.laplace.start, pilot.sizes)
    # The scores' noise is about 2 sd(score × curvature) / √rows.
    assert skew_at(pilot, "f_coef", point).mean == pytest.approx(known.get(family, 1), abs=0.15)


@pytest.mark.long
def test_a_total_of_low_counts_is_unbiased_on_few_knots():
    """Under a flat intercept, the posterior of the total mean is a Gamma of the total count."""
    x, truth, rng = surface(30_000)
    y, field = rng.poisson(np.exp(truth - 2.5)), bnp.Matern(0.5, ls=0.1, scale=1.0)
    with pm.Model() as model:
        f = pm.Flat("level") + bnp.Latent("f", field, x)
        pm.Poisson("y", pm.math.exp(f), observed=y)
        idata = pm.sample(200, tune=200, chains=1, random_seed=0, quiet=True)
    assert fit_of(model).fields["f_coef"].expansion.size < len(x) / 2
    total = np.exp(bnp.predict(idata, "f", x) + idata.posterior["level"]).sum("point")
    assert total.mean() == pytest.approx(y.sum(), abs=0.4 * np.sqrt(y.sum()))
