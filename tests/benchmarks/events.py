"""The wait for a point process, and its score on held-out trees against kernel estimates.

python tests/benchmarks/events.py coal | trees | held-out
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import ndtr

import pymc_bnp as bnp

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
PLOT = np.array([(0, 1000), (0, 500)])


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def fit(process, options, **arguments):
    """Sample, and print the CPU time since the process began."""
    with pm.Model() as model:
        bnp.PointProcess("p", process, **arguments)
        model.logp()
        before = time.process_time()
        idata = pm.sample(
            options.draws, chains=options.chains, cores=options.cores, random_seed=0, quiet=True
        )
    print(
        f"{len(model.coords['p_cell']):,} cells; {before:.1f} s to the end of the pilot", end=", "
    )
    print(f"{time.process_time():.1f} s in all; {idata.sample_stats['n_steps'].mean():.0f} steps")
    print(bnp.summary(idata, "p"))
    bnp.diagnose(idata)
    return idata


def fit_trees(trees, options):
    formula = f"elevation + slope + s(x, y, process=Matern({options.nu}, isotropic=True))"
    return fit(formula, options, observed=trees, domain=PLOT, covariates=read("bei_terrain"))


def kernel_estimate(fitted, at, widths):
    """Gaussian kernels, each with its whole mass in the plot, so the total is the number fitted."""
    widths = np.broadcast_to(widths, len(fitted))
    masses = np.diff(ndtr((PLOT - fitted[..., None]) / widths[:, None, None])).prod(axis=(1, 2))
    squares = ((at[:, None] - fitted) ** 2).sum(axis=2)
    return np.exp(-squares / (2 * widths**2)) @ (1 / (2 * np.pi * widths**2 * masses))


def held_out(options):
    """Each score is a Poisson log-likelihood. The kernels are tuned on the held-out half."""
    trees = read("bei_trees")
    is_fitted = np.random.default_rng(0).permutation(len(trees)) < len(trees) // 2
    idata, others = fit_trees(trees[is_fitted], options), trees[~is_fitted]
    logs = np.log(bnp.predict(idata, "p", others, joint=False).mean(("chain", "draw")).values)
    total = float(bnp.integral(idata, "p").mean())
    print(f"PointProcess: {logs.sum() - total:.1f}")

    fitted, at = trees[is_fitted].to_numpy(), others.to_numpy()
    widths = np.geomspace(4, 40, 15)
    pilots = [kernel_estimate(fitted, fitted, width) ** -0.5 for width in (5, 10, 20)]
    factors = {"fixed": [1.0], "Abramson's": [one / np.exp(np.log(one).mean()) for one in pilots]}
    for label, each in factors.items():
        trials = (np.log(kernel_estimate(fitted, at, w * own)) for w in widths for own in each)
        best = max(trials, key=np.sum)
        error = np.sqrt(len(at)) * np.std(logs - best)
        print(f"best {label} kernel: {best.sum() - len(fitted):.1f}, the gap's error {error:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=["coal", "trees", "held-out"])
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--nu", type=float, default=1.5)
    options = parser.parse_args()
    if options.problem == "coal":
        fit(bnp.SqExp(), options, observed=read("coal_dates")["date"], domain=(1851, 1963))
    elif options.problem == "trees":
        fit_trees(read("bei_trees"), options)
    else:
        held_out(options)
