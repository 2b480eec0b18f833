"""Fits on manifolds: `manifolds.py speed|wind|airports|argo|roll|curve ...`."""

import sys
import time
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from scipy import special, stats
from scipy.spatial import KDTree
from timing import run_nutpie

import pymc_bnp as bnp
from pymc_bnp.domains.ambient import intrinsic_dimension
from pymc_bnp.domains.sphere import to_degrees, to_vectors
from pymc_bnp.posterior.draws import Draws

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def fit(label, build, draws=500, chains=2):
    start = time.process_time()
    with pm.Model():
        build()
        idata = pm.sample(
            draws, tune=min(draws, 300), chains=chains, cores=1, random_seed=1, quiet=True
        )
    seconds, posterior = time.process_time() - start, idata.posterior.to_dataset()
    scalars = posterior[[name for name in posterior if posterior[name].ndim == 2]]
    medians = ", ".join(f"{name} {scalars[name].median():.3g}" for name in scalars)
    expansion = Draws(idata, "y").field.expansion
    print(
        f"{label}: {seconds:.0f} s, {type(getattr(expansion, 'method', expansion)).__name__} of "
        f"{posterior['y_coef'].shape[-1]}, least ESS {az.ess(scalars).to_dataarray().min():.0f}, "
        f"{int(idata.sample_stats['diverging'].sum())} divergences; {medians}",
        flush=True,
    )
    bnp.diagnose(idata)
    return idata


def mean_at(idata, x, draws=100):
    few = idata.isel(draw=slice(None, None, idata.posterior.sizes["draw"] * 2 // draws))
    return bnp.predict(few, "y", x, joint=False).mean(("chain", "draw")).to_numpy()


def speed(seeds=2):
    rng = np.random.default_rng(0)
    places = to_degrees(rng.normal(size=(2000, 3)))
    x, y, z = to_vectors(places).T
    observed = np.sin(3 * x) * np.cos(2 * y) + np.exp(-4 * (1 - z)) + 0.2 * rng.normal(size=2000)
    with pm.Model() as ours:
        bnp.Regression("y", bnp.Heat(domain=bnp.Sphere()), places, observed=observed)
    field = ours["y_coef"].owner.op.field
    term, basis = field.process.terms[1], field.expansion.bases[1]
    features, spread = term.features(basis, places).T, observed.std()
    with pm.Model() as plain:
        logs = -bnp.HeatTime("y_time", 2) * basis.eigenvalues
        weights = pm.HalfCauchy("y_scale", spread) * pm.math.exp(
            (logs - pm.math.logsumexp(logs)) / 2
        )
        f = features @ (weights * pm.Normal("u", shape=basis.size))
        level = pm.Normal("level", observed.mean(), 2 * spread)
        pm.Normal("y", level + f, pm.HalfCauchy("y_sigma", spread), observed=observed)
    print(f"{basis.size} features")

    def monitored(trace):
        return [trace["posterior"][name] for name in ("y_time", "y_scale", "y_sigma")]

    runs = {"ours": (ours, ["diag"]), "plain": (plain, ["diag", "low_rank"])}
    for label, (model, adaptations) in runs.items():
        compiled = nutpie.compile_pymc_model(model)
        for adaptation in adaptations:
            for seed in range(seeds):
                run = run_nutpie(compiled, monitored, seed, adaptation, patience=40)
                print(label, adaptation, run, run and f"{run.rate:.1f} ESS/s", flush=True)


def wind():
    direction = pd.read_csv(DATA / "wind_direction.csv")["direction"]
    held = np.arange(len(direction)) // 5 % 4 == 0  # whole nights
    train, test = direction[~held], direction[held]
    idata = fit("wind", lambda: bnp.LogisticGP("y", observed=train, domain=bnp.Circle()))
    fitted = stats.vonmises(*stats.vonmises.fit(train, fscale=1))
    print(f"held-out log density {np.log(mean_at(idata, test)).mean():.3f}")
    print(f"von Mises {fitted.logpdf(test).mean():.3f}")


def airports():
    frame = pd.read_csv(DATA / "airports.csv")
    held = np.arange(len(frame)) % 5 == 0
    train, test = frame[~held], frame[held]
    idata = fit("airports", lambda: bnp.LogisticGP("y", observed=train, domain=bnp.Sphere()), 300)
    print(f"held-out log density {np.log(mean_at(idata, test)).mean():.3f}")
    first, second = (to_vectors(part[["longitude", "latitude"]].values) for part in (train, test))
    gaps = second @ first.T - 1
    scores = [
        (special.logsumexp(k * gaps, 1) + np.log(k / (2 * np.pi * len(first)))).mean()
        for k in np.geomspace(30, 1e4, 25)
    ]
    print(f"von Mises-Fisher kernels, tuned on the held-out rows: {max(scores):.3f}")


def argo():
    frame = pd.read_csv(DATA / "argo2016.csv")
    held = np.random.default_rng(0).random(len(frame)) < 0.03
    train, test = frame[~held], frame[held]
    process, y = bnp.Matern(domain=bnp.Sphere()), train["temp100"]
    idata = fit("argo", lambda: bnp.Regression("y", process, train, observed=y), 100, chains=1)
    first, second = (to_vectors(part[["lon", "lat"]].values) for part in (train, test))
    nearest = y.to_numpy()[KDTree(first).query(second, 30)[1]]
    means = nearest.cumsum(axis=1).T / np.arange(1, 31)[:, None]
    errors = np.sqrt(
        np.mean((np.vstack([mean_at(idata, test, 40), means]) - test["temp100"].values) ** 2, 1)
    )
    print(
        f"held-out RMSE {errors[0]:.3f}; the best mean of nearest neighbours {errors[1:].min():.3f}"
    )


def compare(processes, truth, fitted, noise):
    """Print each process's error at the rows past `fitted`."""
    y = truth[:fitted] + noise * np.random.default_rng(1).normal(size=fitted)
    for label, (process, x) in processes.items():
        idata = fit(
            label, lambda p=process, x=x: bnp.Regression("y", p, x[:fitted], observed=y), 300
        )
        print(f"RMSE {np.sqrt(np.mean((mean_at(idata, x[fitted:]) - truth[fitted:]) ** 2)):.4f}")


def roll():
    rng = np.random.default_rng(0)
    turn = np.pi * np.sqrt(rng.uniform(1.5**2, 4.5**2, 1500))
    height = rng.uniform(0, 21, 1500)
    x = np.column_stack([turn * np.cos(turn), height, turn * np.sin(turn)])
    processes = {
        "intrinsic, from all 1,500 inputs": (bnp.Heat(domain=bnp.PointCloud(x)), x),
        "extrinsic": (bnp.SqExp(extrinsic=True), x),
    }
    compare(processes, np.sin(turn**2 / 25) + 0.5 * np.cos(height / 7), 150, 0.2)


def curve():
    rng = np.random.default_rng(0)
    t = rng.uniform(size=600)
    x = np.cos(np.outer(t, rng.uniform(1, 8, 100)) + rng.uniform(0, 2 * np.pi, 100))
    print(f"estimated dimension {intrinsic_dimension(x[:200])}")
    processes = {"own coordinate": (bnp.SqExp(), t), "extrinsic": (bnp.SqExp(extrinsic=True), x)}
    compare(processes | {"no estimate": (bnp.SqExp(), x)}, np.sin(9 * t) + t, 200, 0.2)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
