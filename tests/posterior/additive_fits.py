"""Small fits with formulas. Their hyperparameters are fixed, so that their draws are exact."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
from support import transported_draws

import pymc_bnp as bnp

ROWS, SIGMA = 240, 0.1
_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": _rng.uniform(0, 10, ROWS),
        "z": _rng.normal(2, 1, ROWS),
        "w": _rng.uniform(size=ROWS),
        "cost in $ or $_^": _rng.uniform(2000, 2010, ROWS),
        "_kind": np.resize(["$_^$", "_a", "b c"], ROWS),
        "id": np.resize(np.arange(12), ROWS),
        "date": pd.Timestamp("2020-03-01") + pd.to_timedelta(_rng.integers(900, size=ROWS), "D"),
        "exposure": _rng.uniform(1, 3, ROWS),
    }
)
NOISE = SIGMA * _rng.normal(size=ROWS)
EFFECTS = _rng.normal(size=12)

SMOOTH, VARYING = "s(x, ls=1.5, scale=1)", "z:s(w, ls=0.4, scale=1)"
SEASON = "s(date, period='365.25D', bandwidth=2, scale=1)"
GROUPS, CURVES = "re(id, scale=1)", "s(x, by=id, ls=3, scale=0.5)"


def fit(process, y, frame=FRAME, draws=100, **options):
    with pm.Model() as model:
        bnp.Regression("y", process, frame, observed=y, sigma=SIGMA, **options)
    return transported_draws(model, draws)


@cache
def mixed_terms():
    """Return the draws and the response of a formula with a term of each kind."""
    x, z, w = FRAME["x"], FRAME["z"], FRAME["w"]
    y = np.sin(x) + z * np.cos(3 * w) + EFFECTS[FRAME["id"]] + np.log(FRAME["exposure"]) + NOISE
    y += np.sin(2 * np.pi * FRAME["date"].dt.day_of_year / 365.25)
    terms = [SMOOTH, "z", VARYING, SEASON, "`cost in $ or $_^`", "_kind", GROUPS]
    return fit(" + ".join([*terms, "offset(log(exposure))"]), y), y


@cache
def subject_curves():
    """Return the same for a population's curve, and one for each subject."""
    y = np.sin(FRAME["x"]) + 0.5 * np.sin(FRAME["x"] / 3 + 3 * EFFECTS[FRAME["id"]]) + NOISE
    return fit(f"{SMOOTH} + {CURVES}", y), y


def mean_of(idata, x=None, **options):
    return bnp.predict(idata, "y", x, **options).mean(("chain", "draw")).to_numpy()
