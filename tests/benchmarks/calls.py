"""CPU seconds for every public call, at a small size, a usual one and ten times that.

Each run simulates new data, so that nothing compiled for earlier data can serve.

python tests/benchmarks/calls.py regression counts --sizes usual
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import pymc_bnp as bnp

SIZES = ("small", "usual", "large")
NEW_POINTS = 200


def truth(x):
    return np.sin(7 * x[:, 0]) * np.cos(3 * x[:, -1]) + 0.5 * np.cos(5 * x[:, 0])


def regression(process):
    def add(x, rng):
        bnp.Regression("f", process, x, observed=rng.normal(truth(x), 0.3))

    return add


def counts(process, solver="auto"):
    def add(x, rng):
        f = bnp.Latent("f", process, x, solver=solver)
        rate = pm.math.exp(pm.Normal("intercept", 0, 5) + f)
        pm.Poisson("y", rate, observed=rng.poisson(np.exp(1 + truth(x))))

    return add


def density(x, rng):
    bnp.LogisticGP("f", observed=rng.normal(np.where(x[:, 0] < 0.4, 0.2, 0.7), 0.1))


def sequence(x, rng):
    ranks, n = np.arange(1.0, len(x) + 1), float(len(x)) ** 2
    bnp.SequenceModel(
        "f", bnp.Series(), observed=rng.normal(np.sin(ranks) / ranks**2, n**-0.5), n=n
    )


def on_sphere(x, rng):
    places = pd.DataFrame((x - 0.5) * [360, 180], columns=["lon", "lat"])
    bnp.Regression(
        "f", bnp.Heat(domain=bnp.Sphere()), places, observed=rng.normal(truth(x / 2), 0.3)
    )


def slopes(x, rng):
    """The derivative is observed, under a tempered likelihood."""
    slope = bnp.evaluate(bnp.RescaledSqExp("f", x), x, derivative=1)
    bnp.temper(pm.Normal("y", slope, 0.3, observed=rng.normal(truth(x), 0.3)), 0.5)


def table(x):
    return pd.DataFrame(x, columns=[*"abcdefgh"[: x.shape[1]]])


def additive(x, rng):
    f = bnp.Latent("f", "s(a) + s(b) + s(c) + d", table(x))
    pm.Poisson("y", pm.math.exp(f), observed=rng.poisson(np.exp(truth(x[:, :1]) + x[:, 1] ** 2)))


def survival(x, rng):
    times, ends = (
        rng.weibull(1.5, len(x)) * np.exp(-truth(x[:, :1]) / 2),
        rng.exponential(2, len(x)),
    )
    bnp.Survival("f", "s(a) + b", table(x), observed=np.minimum(times, ends), event=times < ends)


def events(x, rng):
    kept = rng.random(len(x)) < np.exp(truth(x) / 3 - 0.5)
    bnp.PointProcess("f", bnp.SqExp(), observed=x[kept, 0], domain=(0, 1))


def monotone(x, rng):
    bnp.Regression("f", bnp.Monotone(bnp.SqExp()), x, observed=rng.normal(x[:, 0] ** 3, 0.3))


def outputs(x, rng):
    y = rng.normal(truth(x)[:, None] * [1, -0.5] + x * [0, 1], 0.3)
    bnp.Regression("f", bnp.SqExp(), x, observed=y, outputs=2)


@dataclass(frozen=True)
class Case:
    add: Callable
    rows: tuple[int, int, int] = (100, 1_000, 10_000)
    inputs: int = 1
    draws: int = 500  # of each of two chains, after half as many for tuning


CASES = {
    "regression": Case(regression(bnp.SqExp())),
    "counts": Case(counts(bnp.SqExp())),
    "markov": Case(regression(bnp.Matern(1.5))),
    "density": Case(density),
    "sequence": Case(sequence, (30, 300, 3_000)),
    "selection": Case(regression(bnp.SqExp(select="horseshoe")), (25, 50, 500), 5, draws=150),
    "field": Case(counts(bnp.Matern(1.5)), inputs=2, draws=150),
    "additive": Case(additive, inputs=4),
    "survival": Case(survival, inputs=2),
    "events": Case(events),
    "monotone": Case(monotone, draws=150),
    "outputs": Case(outputs),
    "slopes": Case(slopes),
    "sphere": Case(on_sphere, inputs=2),
    "deep": Case(regression(bnp.Deep()), (30, 100, 1_000), draws=100),
    "tools": Case(None),
}


class Clock(dict):
    """Seconds, by the label of the call."""

    def __call__(self, label, function, *arguments, **options):
        start = time.process_time()
        result = function(*arguments, **options)
        self[label] = time.process_time() - start
        return result


def plot(function, *arguments, **options):
    function(*arguments, **options)
    plt.gcf().canvas.draw()
    plt.close("all")


def time_tools(rows, rng):
    """The calls that need no model. `rows` counts the points, or the n of a rate or a study."""
    timed, theory, x = Clock(), bnp.theory, rng.random(rows)
    process, f0 = bnp.Matern(1.5, rng.uniform(2, 4), 1), theory.PowerLaw(rng.uniform(1, 1.5))
    timed("covariance", process.covariance, x[:5_000])
    paths = timed("draw", bnp.SqExp().draw, x[:2_000], 20, rng)
    timed("renyi_divergence", theory.renyi_divergence, paths, np.sin, 0.5, sigma=1)
    timed("hellinger", theory.hellinger, paths, np.sin, sigma=1)
    timed("rkhs_entropy", theory.rkhs_entropy, process, rows**-0.3)
    timed("rkhs_norm", theory.rkhs_norm, process, np.sin)
    timed("small_ball", theory.small_ball, process, rows**-0.3)
    timed("small_ball, sup", theory.small_ball, process, rows**-0.3, "sup")
    timed("concentration", theory.concentration, process, f0, rows**-0.3)
    timed("rate", theory.rate, process, f0, rows)
    options = {"setting": "regression", "replicates": 20, "progressbar": False, "random_seed": rng}
    study = timed("study", theory.contraction_study, bnp.SqExp(), f0, [rows / 4, rows], **options)
    timed("plot_contraction", plot, theory.plot_contraction, study)
    return timed


def time_calls(key, rows, rng):
    """Return each call's seconds, made in the order that a user would."""
    if key == "tools":
        return time_tools(rows, rng)
    case, timed = CASES[key], Clock()
    x, new = (rng.random((count, case.inputs)) for count in (rows, NEW_POINTS))
    options = {"tune": case.draws // 2, "chains": 2, "cores": 1, "random_seed": rng, "quiet": True}
    new = table(new) if key in ("additive", "survival") else new
    with pm.Model() as model:
        timed("construction", case.add, x, rng)
        timed("pilot", model.logp)
        idata = timed("sample", pm.sample, case.draws, **options)
        timed("prior predictive", pm.sample_prior_predictive, case.draws)
        timed("posterior predictive", pm.sample_posterior_predictive, idata, progressbar=False)
        terms = {"var_names": [rv.name for rv in model.observed_RVs], "progressbar": False}
        idata = timed("log-likelihood", pm.compute_log_likelihood, idata, **terms)
        timed("describe", bnp.describe, show=False)
        timed("empirical_bayes", bnp.empirical_bayes, model, case.draws, **options)
        if key not in ("deep", "selection"):
            timed("laplace", bnp.laplace, model, 2 * case.draws, rng)
    timed("loo", bnp.loo, idata)
    timed("diagnose", bnp.diagnose, idata, show=False)
    timed("summary", bnp.summary, idata, "f")
    paths = timed("predict", bnp.predict, idata, "f", new)
    timed("band and ball", lambda: (bnp.credible_band(paths), bnp.credible_ball(paths)))
    if key == "deep":
        timed("plot_warping", plot, bnp.plot_warping, idata, "f")
        timed("plot_connections", plot, bnp.plot_connections, idata, "f")
    if key == "events":
        timed("point_patterns", bnp.point_patterns, idata, "f")
    if key == "survival":
        timed("survival_curve", bnp.survival_curve, idata, "f", new, np.linspace(0, 1, 20))
        timed("plot_survival", plot, bnp.plot_survival, idata, "f")
    if key in ("additive", "survival"):
        timed("plot", plot, bnp.plot_terms, idata, "f")
        return timed
    if key == "selection":
        timed("inclusion", lambda: (bnp.inclusion(idata, "f"), bnp.top_patterns(idata, "f")))
        timed("plot", plot, bnp.plot_inclusion, idata, "f")
        return timed
    timed("integral", lambda: bnp.shift_and_rescale(bnp.integral(idata, "f", lambda *x: x[0]), 0.5))
    if key == "density":
        timed("quantile", bnp.quantile, idata, "f", [0.1, 0.5, 0.9])
    timed("plot", plot, bnp.plot_density if key == "density" else bnp.plot_function, idata, "f")
    return timed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--seed", type=int, help="to repeat a run's data")
    options = parser.parse_args()
    plt.switch_backend("Agg")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "Estimated shape parameter|The effect of Potentials")
    rng = np.random.default_rng(options.seed)
    for key in options.cases:
        rows = [CASES[key].rows[SIZES.index(size)] for size in options.sizes]
        table = pd.DataFrame({f"n = {n:,}": time_calls(key, n, rng) for n in rows})
        print(table.rename_axis(columns=key).round(2), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
