"""Effective draws per CPU second for a density, against the same model non-centred in PyMC."""

from functools import partial

import numpy as np
import pymc as pm
from sampling import common_arguments, measure_ours, measure_peer, report
from scipy.special import roots_sh_legendre

import pymc_bnp as bnp

GRID = np.linspace(0.05, 0.95, 50)


def simulate(n):
    rng = np.random.default_rng(n)
    return np.where(rng.random(n) < 0.4, rng.beta(4, 12, n), rng.beta(14, 6, n))


def ours(sample):
    with pm.Model() as model:
        bnp.LogisticGP(
            "y", bnp.SqExp(bnp.GammaBandwidth.dist(1, 1, 0.1)), observed=sample, domain=(0, 1)
        )

    def monitored(trace):
        posterior = trace["posterior"]
        density = bnp.predict(trace, "y", GRID, model=model)
        return [posterior["y_bandwidth"], posterior["y_scale"], density]

    return model, monitored


def peer(sample, centred):
    """An HSGP whose features are summed over the sample once, so that its cost is flat in n too."""
    nodes, weights = roots_sh_legendre(100)
    with pm.Model() as model:
        ls = 1 / (np.sqrt(2) * pm.Exponential("bandwidth", 0.1))
        kernel = pm.HalfCauchy("scale", 2) ** 2 * pm.gp.cov.ExpQuad(1, ls=ls)
        gp = pm.gp.HSGP(m=[48], L=[1.25], cov_func=kernel)
        _, sd = gp.prior_linearized(nodes[:, None])
        at_nodes, at_sample, on_grid = (
            gp.prior_linearized(at[:, None])[0].eval(mode="FAST_COMPILE")
            for at in (nodes, sample, GRID)
        )
        w = pm.Deterministic("w", pm.Normal("coef", size=48) * sd)
        log_normaliser = pm.Deterministic(
            "log_z", pm.math.logsumexp(at_nodes @ w + np.log(weights))
        )
        pm.Potential("likelihood", at_sample.sum(axis=0) @ w - len(sample) * log_normaliser)

    def monitored(trace):
        posterior = trace["posterior"]
        log_density = (
            posterior["w"].to_numpy() @ on_grid.T - posterior["log_z"].to_numpy()[..., None]
        )
        return [posterior["bandwidth"], posterior["scale"], log_density]

    return model, monitored


if __name__ == "__main__":
    options = common_arguments(__doc__, [100, 2_000, 100_000]).parse_args()
    for n in options.n:
        sample, sides = simulate(n), {}
        if "ours" in options.side:
            sides["ours"] = measure_ours(*ours(sample))
        if "peer" in options.side:
            sides["peer"] = measure_peer(partial(peer, sample), [False], options)
        report(f"density n={n}", sides)
