"""`LogisticGP` with its defaults, against kernel density estimates.

python tests/benchmarks/density_accuracy.py simulated real
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KernelDensity

import pymc_bnp as bnp

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
PEAKED = stats.Mixture([stats.Normal(), stats.Normal(mu=0, sigma=0.1)], weights=[2 / 3, 1 / 3])
# A law, the support that a user would know, and a range that holds the mass.
TRUTHS = {
    "bounded": (stats.make_distribution(stats.beta)(a=1, b=3), (0, 1), (-0.5, 1.5)),
    "skewed": (stats.make_distribution(stats.lognorm)(s=0.6), None, (-3, 25)),
    "peaked": (PEAKED, None, (-7, 7)),
}


def fit(observed, draws=300, **options):
    with pm.Model():
        bnp.LogisticGP("y", observed=observed, **options)
        return pm.sample(draws, chains=1, cores=1, random_seed=0, quiet=True)


def posterior_mean(idata, x):
    return bnp.predict(idata, "y", x).mean(("chain", "draw")).to_numpy()


def cross_validated_kde(sample, grid):
    widths = {"bandwidth": sample.std() * np.geomspace(0.01, 1, 15)}
    search = GridSearchCV(KernelDensity(rtol=1e-4), widths, cv=5).fit(sample[:, None])
    return np.exp(search.score_samples(grid[:, None]))


def hellinger(first, second, grid):
    return np.sqrt(np.trapezoid((np.sqrt(first) - np.sqrt(second)) ** 2, grid) / 2)


def simulated(seeds=3):
    for name, (truth, domain, ends) in TRUTHS.items():
        grid = np.linspace(*ends, 4000)
        for n in (200, 5000):
            errors = []
            for seed in range(seeds):
                sample = truth.sample(n, rng=np.random.default_rng(seed))
                estimates = (
                    posterior_mean(fit(sample, domain=domain), grid),
                    cross_validated_kde(sample, grid),
                )
                errors.append([hellinger(one, truth.pdf(grid), grid) for one in estimates])
            ours, kde = np.mean(errors, axis=0)
            print(f"{name} n={n}: Hellinger error {ours:.4f}, KDE {kde:.4f}", flush=True)


def real(folds=5):
    faithful = pd.read_csv(DATA / "faithful.csv")
    cases = {name: (pd.read_csv(DATA / f"{name}.csv"), False) for name in ("galaxies", "acidity")}
    cases |= {f"faithful, {name}": (faithful[[name]], False) for name in faithful}
    cases |= {"faithful, both": (faithful, False), "faithful, conditional": (faithful, True)}
    for name, (frame, is_conditional) in cases.items():
        scores, divergences = [], 0
        for train, test in KFold(folds, shuffle=True, random_state=0).split(frame):
            train, test = frame.iloc[train], frame.iloc[test]
            kde = stats.gaussian_kde(train.T).logpdf(test.T)
            if is_conditional:
                idata = fit(train.iloc[:, 1], 150, given=train.iloc[:, 0])
                kde -= stats.gaussian_kde(train.T).marginal(0).logpdf(test.iloc[:, 0])
            else:
                idata = fit(train, 300 if train.shape[1] == 1 else 150)
            scores.append([np.log(posterior_mean(idata, test)), kde])
            divergences += int(idata.sample_stats["diverging"].sum())
        ours, kde = np.concatenate(scores, axis=1).mean(axis=1)
        print(f"{name}: log score {ours:.3f}, KDE {kde:.3f}; {divergences} divergences", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=("simulated", "real"))
    for part in parser.parse_args().parts:
        {"simulated": simulated, "real": real}[part]()
