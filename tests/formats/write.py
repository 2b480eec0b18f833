"""Save draws in the installed release's format, with their predictions.

cd tests && python -m formats.write 2
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from formats.cases import build, cases_of, results
from support import transported_draws

import pymc_bnp as bnp

NEW = {
    "smooth": ["2020-01-09T12", "2020-01-30"],
    "exact": ["2020-01-09", "2020-01-12"],
    "dense": ["2020-01-09", "2020-01-12"],
    "series": [[0.2, 0.4], [0.7, 0.1]],
    "density": [0.5, 4.0],
    "sequence": [0.1, 0.9],
    "seasons": ["2020-01-09T12", "2020-01-30"],
    "wavelets": [0.1, 0.9],
    "deep": [[0.5, 0.4], [1.5, 0.1]],
    "sphere": [[10, 20], [-170, -80]],
    # At the fitted inputs, where nothing is drawn afresh.
    **dict.fromkeys(["pattern", "subspace", "groups", "markov", "integrated", "vecchia"]),
}


def prior_draws():
    """Return one tree with many pieces."""
    rng = np.random.default_rng(0)
    days, y = pd.date_range("2020", periods=30), np.sin(np.arange(30) / 4) + rng.normal(size=30) / 5
    table = rng.uniform(size=(30, 3))
    with pm.Model():
        bnp.Regression("smooth", bnp.SqExp(), days, observed=y)
        bnp.Regression("exact", bnp.SqExp(), days, observed=y, solver="exact")
        bnp.Regression("dense", bnp.Matern(1.5), days, observed=y, solver="exact")
        bnp.SeriesGP("series", rng.uniform(size=(30, 2)), basis="legendre", domain=(0, 1))
        bnp.LogisticGP("density", observed=np.exp(y).round(1), domain=(0, None))
        bnp.SequenceModel("sequence", bnp.Series(basis="fourier"), observed=y, n=10, rho=0.5)
        week = bnp.SqExp(2, domain=bnp.Circle(pd.Timedelta(days=7)))
        bnp.Latent("seasons", bnp.Linear() + bnp.SqExp(2) * week, days)
        bnp.SeriesGP("wavelets", np.linspace(0, 1, 30), basis="wavelet", tails=3)
        bnp.Latent("sphere", bnp.Heat(0.3, domain=bnp.Sphere()), 80 * table[:, :2])
        frame = pd.DataFrame({"t": y, "kind": ["a", "b", "c"] * 10})
        bnp.RescaledSqExp("pattern", frame, select=bnp.SparsityPattern.dist(2, [0, 1, 1]))
        bnp.RescaledSqExp("subspace", table, select="subspace", bandwidth=5)
        bnp.SeriesGP("groups", frame, by="kind")
        bnp.Latent("markov", bnp.Brownian(1), days)
        bnp.Regression("integrated", bnp.Matern(1.5), days, observed=y)
        bnp.Latent("vecchia", bnp.Matern(1.2), table[:, :2], solver="vecchia")
        bnp.Regression("deep", bnp.Deep(3, knots=8, bandwidth=1), table[:, :2], observed=y)
        prior = pm.sample_prior_predictive(2, random_seed=0)
    saved = xr.DataTree.from_dict(
        {group: prior[group] for group in ("prior", "constant_data", "observed_data")}
    )
    saved["expected"] = xr.Dataset(
        {
            name: bnp.predict(saved, name, x).reset_coords(drop=True).rename(point=f"{name}_point")
            for name, x in NEW.items()
        }
    )
    return saved


def posterior_draws(case):
    options = {"chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
    if case == "refined_to_vecchia":  # which would take minutes to sample
        saved = transported_draws(build(case), 2)
    else:
        saved = pm.sample(2, tune=60, model=build(case), **options)
    found = results(case, saved)
    saved["expected"] = xr.Dataset(
        {key: ([f"{key}_{i}" for i in range(one.ndim)], one) for key, one in found.items()}
    )
    return saved


if __name__ == "__main__":
    version, *cases = sys.argv[1:]
    folder = Path(__file__).with_name(f"posterior_{version}")
    folder.mkdir(exist_ok=True)
    if not cases:
        prior_draws().to_netcdf(folder.with_name(f"format_{version}.nc"))
    for case in cases or cases_of(int(version)):
        posterior_draws(case).to_netcdf(folder / f"{case}.nc")
