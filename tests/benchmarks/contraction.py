"""The figures in docs/theory.md and docs/coverage.md. Name the parts to run, or run them all.

python tests/benchmarks/contraction.py [exponents] [slopes] [large_n] [settings] [oracles]
    [sets] [timings]
"""

import sys
import time

import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats

import pymc_bnp as bnp
from pymc_bnp import theory

SIZES = 10.0 ** np.arange(3, 9)


def study(process, truth, n=SIZES, replicates=100, **options):
    options = {"prob": 0.95, "progressbar": False, "random_seed": 0} | options
    return theory.contraction_study(process, truth, n, replicates=replicates, **options)


def row(label, process, beta, *arguments, **options):
    start = time.process_time()
    found = study(process, theory.PowerLaw(beta), *arguments, **options)
    cells = [
        label,
        f"{beta:g}",
        f"{found['predicted_exponent']:.3f}",
        f"{found['exponent']:.3f} ± {found['exponent_se']:.4f}",
        f"{found['coverage'][-1]:.2f}",
        f"{(found['failure'] != '').sum().item()} failed, {time.process_time() - start:.0f} s",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def exponents():
    for alpha in (0.5, 1, 2):
        row(f"Series({alpha}, 1)", bnp.Series(alpha, 1), 1)
    for label, process, method in [
        ("hierarchical", bnp.Series(scale=1), "bayes"),
        ("empirical Bayes", bnp.Series(scale=1), "empirical_bayes"),
        ("heavy tails, alpha = 2", bnp.Series(2, 1, tails=3), "bayes"),
        ("heavy tails, alpha = 5", bnp.Series(5, 1, tails=3), "bayes"),
        ("heavy tails, oversmoothed", bnp.Series("oversmoothed", 1, tails=3), "bayes"),
    ]:
        for beta in (0.5, 1, 2):
            row(label, process, beta, method=method)
    for label, process in [("Gamma bandwidth", bnp.SqExp(scale=1)), ("fixed", bnp.SqExp(5, 1))]:
        for beta in (0.5, 1, 2):
            # The roughest truth outgrows the cells sooner.
            sizes = np.geomspace(1e3, 1e6, 6) if beta < 1 else SIZES
            row(label, process, beta, sizes, 30, cells=1024, draws=200)


def slopes():
    """Truths that are built in neither basis, in white noise."""
    for beta in (0.5, 1, 2, 3, np.inf):
        truth = np.exp if np.isinf(beta) else sloping(beta)
        for basis in (None, "cosine"):
            found = study(bnp.Series(basis=basis), truth, sizes_for(beta), 20, beta=beta, draws=100)
            print(
                f"beta {beta:g}, basis {basis}: minimax {found['minimax_exponent']:.3f}, fitted "
                f"{found['exponent']:.3f} ± {found['exponent_se']:.3f}",
                flush=True,
            )
    found = study(bnp.Series(), sloping(3), np.geomspace(1e8, 1e14, 6), 20, draws=100)
    print(f"beta 3, to 1e14: {found['exponent']:.3f} ± {found['exponent_se']:.3f}")
    found = study(bnp.SqExp(scale=1), np.exp, SIZES, 20, beta=np.inf, draws=100)
    print(f"SqExp on exp(x): {found['exponent']:.3f} ± {found['exponent_se']:.3f}")


def sloping(beta):
    """Return a line, plus waves of a period that does not fit the interval, in random phases."""
    k = np.arange(1.0, 4_001)
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, len(k))
    return lambda t: t + np.cos(2.3 * np.outer(t, k) + phases) @ k ** (-0.5 - beta)


def sizes_for(beta):
    """A function is projected on 2,048 terms, which a rough one outgrows sooner."""
    return np.geomspace(1e3, 1e6, 6) if beta < 1 else SIZES


def large_n():
    """Logarithmic factors fade slowly, and a smooth truth hides a fixed bandwidth's failure."""
    for alpha in (2, 5, "oversmoothed"):
        for beta, top in [(0.5, 1e10), (1, 1e14), (2, 1e18)]:
            sizes = np.geomspace(top / 1e3, top, 4)
            row(f"heavy tails, {alpha}, to {top:g}", bnp.Series(alpha, 1, tails=3), beta, sizes, 50)
    for label, process in [("Gamma bandwidth", bnp.SqExp(scale=1)), ("fixed", bnp.SqExp(5, 1))]:
        row(label, process, 2, np.geomspace(1e10, 1e13, 4), 20, cells=1024, draws=200)


def settings():
    for setting in ("regression", "classification", "density"):
        for label, process in [("Series(1, 1)", bnp.Series(1, 1)), ("Series()", bnp.Series())]:
            row(f"{setting}, {label}", process, 1, SIZES[:4] / 10, 10, setting=setting, draws=400)


def oracles():
    brownian = bnp.Brownian(released=False, scale=1)
    for norm, radii in [("l2", [0.1, 0.01, 0.001]), ("sup", [0.5, 0.2, 0.1, 0.01])]:
        print(norm, radii, np.square(radii) * theory.small_ball(brownian, radii, norm))
    print("limits", 1 / 8, np.pi**2 / 8)

    for process, setting, replicates in [
        (bnp.Series(1, 1), "white_noise", 4000),
        (bnp.Series(scale=1), "white_noise", 2000),
        (bnp.Series("oversmoothed", 1, tails=3), "white_noise", 1000),
        (bnp.Brownian(scale=1), "regression", 1000),
        (bnp.Series(1, 1), "classification", 1000),
        (bnp.SqExp(4, 1), "density", 1000),
    ]:
        found = study(process, "prior", 300, replicates, setting=setting, cells=64)["covered"]
        error = found.std() / np.sqrt(replicates)
        print(f"{setting} {process}: coverage {found.mean():.3f} ± {error:.3f}", flush=True)


def sets():
    # With a fixed prior the posterior's shape does not depend on the data, so one fit serves all.
    rng, n, x, k = np.random.default_rng(0), 300, np.linspace(0, 1, 200), np.arange(256)
    with pm.Model() as model:
        bnp.SequenceModel("f", bnp.Series(1, 1), observed=np.zeros(256), n=n)
    curves = bnp.predict(bnp.empirical_bayes(model, 10_000, random_seed=0), "f", x)
    band, ball = bnp.credible_band(curves, 0.95), bnp.credible_ball(curves, 0.95)
    truths = (k + 1) ** -1.5 * rng.normal(size=(4000, 256))
    means = (truths + rng.normal(size=truths.shape) / np.sqrt(n)) * n / (n + (k + 1) ** 3)
    cosines = np.where(k, np.sqrt(2), 1) * np.cos(np.pi * np.outer(x, k))
    errors = xr.DataArray((truths - means) @ cosines.T, dims=("replicate", "point"))
    low, high = curves.quantile([0.025, 0.975], ("chain", "draw"))
    for label, hits in {
        "band": ((band[0] <= errors) & (errors <= band[1])).all("point"),
        "ball": (ball["weight"] * errors**2).sum("point") <= ball["radius"] ** 2,
        "pointwise": ((low <= errors) & (errors <= high)).all("point"),
    }.items():
        print(f"{label}: coverage {hits.mean():.3f} ± {hits.std() / np.sqrt(4000):.3f}")

    # ψ = ∫ exp(x) f(x) dx, whose efficient estimate is b · y, with variance ‖b‖² / n.
    b = np.where(k, np.sqrt(2), 1) * ((-1.0) ** k * np.e - 1) / (1 + (np.pi * k) ** 2)
    for n in (1e2, 1e4, 1e6):
        noise = np.random.default_rng(0).normal(size=256) / np.sqrt(n)
        y = theory.PowerLaw(1).coefficients()[:256] + noise
        with pm.Model() as model:
            bnp.SequenceModel("f", bnp.Series(1, 1), observed=y, n=n)
        draws = bnp.integral(bnp.empirical_bayes(model, 5000, random_seed=0), "f", np.exp)
        scores = (draws.to_numpy().ravel() - b @ y) * np.sqrt(n / (b @ b))
        distance = stats.kstest(scores, "norm").statistic
        print(f"n = {n:g}: mean {scores.mean():.3f}, sd {scores.std():.3f}, KS {distance:.3f}")


def timings():
    def report(label, call):
        start = time.process_time()
        call()
        print(f"{label}: {time.process_time() - start:.2f} s", flush=True)

    paths = np.random.default_rng(0).normal(size=(4, 1000, 1000)).cumsum(axis=-1)
    draws = xr.DataArray(paths, dims=("chain", "draw", "point"))
    report("band from 4,000 draws on 1,000 points", lambda: bnp.credible_band(draws))
    report("ball", lambda: bnp.credible_ball(draws))
    for label, process in [
        ("Series(1, 1)", bnp.Series(1, 1)),
        ("Series(scale=1)", bnp.Series(scale=1)),
        ("Series()", bnp.Series()),
        ("oversmoothed", bnp.Series("oversmoothed", 1, tails=3)),
        ("SqExp(scale=1)", bnp.SqExp(scale=1)),
        ("SqExp()", bnp.SqExp()),
    ]:
        sizes = SIZES / 10
        report(f"6 × 200, {label}", lambda p=process, n=sizes: study(p, theory.PowerLaw(1), n, 200))


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (exponents, slopes, large_n, settings, oracles, sets, timings)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
