"""The solvers for large data, in CPU time. `large_peers.py` has the other side.

OMP_NUM_THREADS=1 python large.py gradient 20 100000 1000000 | point_fit 20 | nuts 20 | bound
    | real_data argo2016 | poisson
"""

import sys
import time

import arviz as az
import numpy as np
import pymc as pm
from large_problems import field, real, scores, timed

import pymc_bnp as bnp


def _model(process, x, y, solver="auto", **options):
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y, solver=solver, **options)
    return model


def _time_gradient(x, y, solver, at):
    """Time the Op itself: the rest of a model's graph is a few scalars."""
    with timed("set-up"):
        process = bnp.Matern(1.5, ls=at[0], scale=at[1])
        model = _model(process, x, y, solver, sigma=at[2], mean=0)
        seeded = (piece := model["y_coef"].owner.op.field).expansion
        node = seeded.method.evidence(piece.process, seeded.data_of(0), 0.0, at[2] ** 2).owner
    inputs = [np.array(one.data) for one in node.inputs]
    print("value", node.op.forward(*inputs)[0])
    with timed("value and gradient", 3):
        for _ in range(3):
            node.op.forward(*inputs)


def gradient(neighbors, *sizes):
    for rows in map(int, sizes):
        print(f"n = {rows:,}")
        _time_gradient(*field(rows)[:2], bnp.solvers.Vecchia(int(neighbors)), (0.1, 1.0, 0.3))


def bound():
    x, y = field(50_000)[:2]
    _time_gradient(x, y, bnp.solvers.Inducing(points=x[:200]), (0.2, 1.0, 0.5))


def _score(idata, new, new_y, truth):
    f = bnp.predict(idata, "y", new, joint=False).to_numpy().reshape(-1, len(new))
    noise = float((idata.posterior["y_sigma"] ** 2).mean())
    print(scores(f.mean(axis=0), f.var(axis=0) + noise, new_y, truth))
    print({name: round(float(one.mean()), 4) for name, one in idata.posterior.items()})


def point_fit(neighbors):
    x, y, *held_out = field(100_000)
    solver = bnp.solvers.Vecchia(int(neighbors))
    with timed("in all"):
        with timed("set-up and fit"):
            model = _model(bnp.Matern(1.5, isotropic=True), x, y, solver)
            idata = bnp.empirical_bayes(model, 500, random_seed=0)
        _score(idata, *held_out)


def real_data(name, nu=None):
    x, y, *held_out = real(name)
    with timed("in all"):
        process = bnp.Matern(nu and float(nu), isotropic=True)
        _score(bnp.empirical_bayes(_model(process, x, y), 500, random_seed=0), *held_out)


def _sample(model, names, **options):
    start = time.monotonic()
    with timed("sampling"):
        idata = pm.sample(model=model, chains=2, cores=2, random_seed=0, quiet=True, **options)
    print(f"{time.monotonic() - start:.0f} s on the clock")
    print(az.summary(idata, var_names=names))
    steps, diverging = idata.sample_stats["n_steps"], idata.sample_stats["diverging"]
    print(f"{steps.mean():.1f} steps a draw, {int(diverging.sum())} divergences")
    return idata


def nuts(neighbors):
    x, y = field(100_000)[:2]
    model = _model(bnp.Matern(1.5, isotropic=True), x, y, bnp.solvers.Vecchia(int(neighbors)))
    _sample(model, ["y_ls", "y_scale", "y_sigma"], draws=300, tune=100)


def poisson():
    *_, x, _, f = field(0)
    with pm.Model() as model:
        log_rate = pm.Normal("intercept", 0, 2) + bnp.Latent(
            "f", bnp.Matern(1.5, isotropic=True), x
        )
        pm.Poisson("y", np.exp(log_rate), observed=np.random.default_rng(1).poisson(np.exp(1 + f)))
    with timed("pilot"):
        model.logp()
    _sample(model, ["f_ls", "f_scale", "intercept"], draws=150, tune=100)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
