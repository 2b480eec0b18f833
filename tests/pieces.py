"""Every model piece under every solver. A new piece joins the suite of standard calls here."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import stats

import pymc_bnp as bnp

_rng = np.random.default_rng(5)
X = np.sort(_rng.uniform(0, 10, 40)).round(1)  # with ties
COVARIATE = _rng.normal(size=40)
MEASURED = 3 + np.sin(X) + 0.3 * _rng.normal(size=40)
COUNTS = _rng.poisson(np.exp(1.5 + 0.3 * COVARIATE + np.sin(X)))


@dataclass(frozen=True)
class Piece:
    """`build(fixed)` returns a model with data "x" and observed variable "y".

    `likelihood(idata, x)` gives SciPy's distribution of y for each draw, from `bnp.predict`.
    """

    build: Callable
    likelihood: Callable
    name: str
    observed: np.ndarray
    hyperparameter: str

    def log_likelihood(self, idata):
        law = self.likelihood(idata, X)
        return (law.logpmf if hasattr(law.dist, "pmf") else law.logpdf)(self.observed)


def _process(kind, fixed):
    if kind == "series":
        return bnp.Series(alpha=1.5, scale=2.0) if fixed else bnp.Series()
    return bnp.SqExp(bandwidth=4.0, scale=1.0) if fixed else bnp.SqExp()


def _regression(kind, solver):
    def build(fixed=False):
        with pm.Model() as model:
            x, sigma = pm.Data("x", X), 0.3 if fixed else None
            bnp.Regression("y", _process(kind, fixed), x, observed=MEASURED, sigma=sigma, solver=solver)
        return model

    def likelihood(idata, x):
        return stats.norm(bnp.predict(idata, "y", x), idata.posterior["y_sigma"].values[..., None])

    return Piece(build, likelihood, "y", MEASURED, "y_scale")


def _counts(kind, solver):
    def build(fixed=False):
        with pm.Model() as model:
            f = bnp.Latent("f", _process(kind, fixed), pm.Data("x", X), solver=solver)
            # Declared after f, which must follow it all the same.
            rate = pm.math.exp(pm.Normal("intercept", 0, 2) + f)
            pm.Poisson("y", rate, observed=COUNTS, shape=f.shape)
        return model

    def likelihood(idata, x):
        return stats.poisson(np.exp(bnp.predict(idata, "f", x) + idata.posterior["intercept"]))

    return Piece(build, likelihood, "f", COUNTS, "f_scale")


PIECES = {
    "regression-sqexp-basis": _regression("sqexp", "basis"),
    "regression-sqexp-exact": _regression("sqexp", "exact"),
    "regression-series-basis": _regression("series", "basis"),
    "latent-sqexp-basis": _counts("sqexp", "basis"),
    "latent-sqexp-exact": _counts("sqexp", "exact"),
    "latent-series-basis": _counts("series", "basis"),
}
