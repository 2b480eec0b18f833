"""Simulated problems, each written with pymc_bnp and in plain PyMC with the same priors."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt

KINDS = ("regression", "poisson", "bernoulli", "regression-2d")


@dataclass(frozen=True)
class Problem:
    kind: str
    x: np.ndarray
    y: np.ndarray
    covariate: np.ndarray
    grid: np.ndarray

    @classmethod
    def simulate(cls, kind, n):
        rng = np.random.default_rng(n)
        if kind == "regression-2d":
            x = rng.uniform(-1, 1, (n, 2))
            f = np.sin(3 * x[:, 0]) * np.cos(2 * x[:, 1]) + 0.5 * np.cos(4 * x[:, 1])
            grid = np.stack(np.meshgrid(*[np.linspace(-0.9, 0.9, 7)] * 2), axis=-1).reshape(-1, 2)
        else:
            x = rng.uniform(-1, 1, (n, 1))
            f = np.sin(6 * x[:, 0]) + 0.5 * np.cos(11 * x[:, 0])
            grid = np.linspace(-0.95, 0.95, 50)[:, None]
        covariate = rng.normal(size=n)
        if kind == "poisson":
            y = rng.poisson(np.exp(1 + 0.3 * covariate + f))
        elif kind == "bernoulli":
            y = (rng.random(n) < 1 / (1 + np.exp(-f))).astype(int)
        else:
            y = f + 0.3 * rng.normal(size=n)
        return cls(kind, x, y, covariate, grid)

    @property
    def is_regression(self):
        return self.kind.startswith("regression")

    def observe(self, f):
        if self.kind == "poisson":
            offset = pm.Normal("intercept", 0, 5) + pm.Normal("slope", 0, 1) * self.covariate
            pm.Poisson("y", pm.math.exp(offset + f), observed=self.y)
        elif self.kind == "bernoulli":
            pm.Bernoulli("y", logit_p=f, observed=self.y)
        else:
            level = pm.Normal("level", self.y.mean(), 2 * self.y.std())
            pm.Normal("y", level + f, pm.HalfCauchy("sigma", self.y.std()), observed=self.y)

    def ours(self, prior):
        import pymc_bnp as bnp  # here, so that the peer's whole wait does not include it

        d = self.x.shape[1]
        process = (
            bnp.SqExp(bnp.GammaBandwidth.dist(d, 1, 10.0**-d)) if prior == "sqexp" else bnp.Series()
        )
        with pm.Model() as model:
            if self.is_regression:
                bnp.Regression("f", process, self.x, observed=self.y)
            else:
                self.observe(bnp.Latent("f", process, self.x))

        def monitored(trace):
            scalars = [v for v in trace["posterior"].data_vars.values() if v.ndim == 2]
            return [*scalars, bnp.predict(trace, "f", self.grid, model=model)]

        return model, monitored

    def peer(self, prior, centred):
        """`pm.gp.HSGP`, or the series, with the fewest basis functions that are adequate."""
        n, d = self.x.shape
        span = np.ptp(self.x, axis=0)
        with pm.Model() as model:
            scale = pm.HalfCauchy("scale", self.y.std() if self.is_regression else 1)
            if prior == "sqexp":
                bandwidth = pm.Gamma("power", 1, 10.0**-d) ** (1 / d)
                kernel = scale**2 * pm.gp.cov.ExpQuad(d, ls=span / (np.sqrt(2) * bandwidth))
                size = {"m": [32], "c": 1.5} if d == 1 else {"m": [16, 16], "c": 2.5}
                gp = pm.gp.HSGP(cov_func=kernel, **size)
                features, sd = gp.prior_linearized(self.x)
                features = features.eval(mode="FAST_COMPILE")
                on_grid = gp.prior_linearized(self.grid)[0].eval(mode="FAST_COMPILE")
            else:
                terms = (64 if n < 10_000 else 128) * d
                features, on_grid = (self._cosines(at, terms) for at in (self.x, self.grid))
                sd = scale * (1.0 + np.arange(terms)) ** (-0.5 - pm.Exponential("alpha", 1) / d)
            coefficients = pm.Normal("coef", 0, sd if centred else 1, size=features.shape[1])
            weights = pm.Deterministic("weights", coefficients * (1 if centred else sd))
            self.observe(pt.dot(features, weights))

        def monitored(trace):
            posterior = trace["posterior"].to_dataset()
            f = posterior["weights"].to_numpy() @ on_grid.T
            if "level" in posterior:
                f = f + posterior["level"].to_numpy()[..., None]
            return [*(v for k, v in posterior.items() if v.ndim == 2 and k != "level"), f]

        return model, monitored

    def _cosines(self, at, terms):
        d, low, span = at.shape[1], self.x.min(axis=0), np.ptp(self.x, axis=0)
        index = np.array(sorted(np.ndindex(*[terms] * d), key=lambda k: np.dot(k, k))[:terms])
        unit = (at - low + 0.1 * span) / (1.2 * span)
        waves = np.where(index > 0, np.sqrt(2), 1) * np.cos(np.pi * index * unit[:, None])
        return waves.prod(axis=-1)
