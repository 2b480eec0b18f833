"""Additive models against mgcv, brms and statsmodels. The peers in R need `Rscript`.

Waits are CPU seconds from a new process, so run each once before to warm the cache.
"""

import argparse
import resource
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from additive_problems import PROBLEMS, TRUTHS, four_smooths, read
from scipy import special, stats
from timing import least_ess

import pymc_bnp as bnp

SCRIPT = Path(__file__).with_name("additive_peers.R")
FORECAST = "s(date, process=Brownian(1)) + s(date, period='365.25D') + s(date, process=Matern(0.5))"


def sample(model, draws, chains=2):
    return pm.sample(draws, model=model, chains=chains, cores=1, random_seed=1, quiet=True)


def in_r(problem, peer=None, new=None, patience=None):
    """Return what R printed, or else its predictions at the new rows."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / f"{name}.csv" for name in ("fitted", "new", "result")]
        problem.frame.to_csv(files[0], index=False)
        command = ["Rscript", SCRIPT, peer or problem.peer, problem.family, f"y ~ {problem.peers}"]
        if new is not None:
            new.to_csv(files[1], index=False)
        limit = ["prlimit", f"--cpu={patience}"] if patience else []
        arguments = [*limit, *command, *files[: 1 if new is None else 3]]
        done = subprocess.run(arguments, capture_output=True, text=True, check=not patience)
        if new is None:
            return " ".join(done.stdout.split()[-4:]) or f"unfinished after {patience} s"
        return pd.read_csv(files[2])


def report_wait(name, idata, frame):
    seconds, memory = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    rows, posterior = frame.iloc[:: len(frame) // 12], idata.posterior
    labels = bnp.posterior.terms.terms_of(bnp.posterior.draws.Draws(idata, "f")).labels
    monitored = [bnp.predict(idata, "f", rows, term=label) for label in labels]
    monitored += [values for key, values in posterior.items() if key != "f_coef"]
    steps, findings = idata.sample_stats["n_steps"].mean().item(), bnp.diagnose(idata, show=False)
    cost = f"{seconds:.1f} s, {memory:.2f} GB, {steps:.0f} steps"
    print(f"{name}: {cost}, least ESS {least_ess(monitored):.0f}, findings {findings}")


def wait(options):
    problem = PROBLEMS[options.problem]()
    report_wait(options.problem, sample(problem.model(), options.draws), problem.frame)


def peer(options):
    print(options.problem, in_r(PROBLEMS[options.problem](), options.peer, None, options.patience))


def accuracy(options):
    """Compare the RMSE of f at the rows, in pairs."""
    for family in ("gaussian", "poisson", "binomial"):
        for truth in TRUTHS:
            rows, diverged = [], 0
            for seed in range(options.sets):
                problem = four_smooths(400, family, truth, 100 + seed)
                idata = sample(problem.model(), options.draws, 1)
                f = bnp.predict(idata, "f")[0].to_numpy()
                diverged += int(idata.sample_stats["diverging"].sum())
                peers, true = in_r(problem, new=problem.frame), problem.frame["truth"]
                low, high = np.quantile(f, [0.025, 0.975], axis=0)
                errors = [np.sqrt(np.mean((one - true) ** 2)) for one in (f.mean(0), peers["mean"])]
                covered = (
                    (low < true) & (true < high),
                    abs(peers["mean"] - true) < 1.96 * peers["sd"],
                )
                rows.append([*errors, errors[0] - errors[1], *map(np.mean, covered)])
            (ours, theirs, gap, *coverage), error = np.mean(rows, axis=0), stats.sem(rows)[2]
            print(
                f"{family} {truth}: {ours:.3f} against {theirs:.3f} ({gap:+.3f} ± {error:.3f}),"
                f" coverage {coverage[0]:.3f} against {coverage[1]:.3f}, {diverged} divergences",
                flush=True,
            )


def validate(options):
    """Compare log scores on the first few of five random folds."""
    problem, rng, gaps = PROBLEMS[options.problem](), np.random.default_rng(0), []
    problem = replace(problem, ours=options.formula or problem.ours)
    folds = rng.permutation(len(problem.frame)) % 5
    for fold in range(options.folds):
        fitted, new = problem.rows(folds != fold), problem.rows(folds == fold)
        idata, peers = sample(fitted.model(), options.draws, 1), in_r(fitted, new=new.frame)
        spread = idata.posterior.get("f_sigma", idata.posterior.get("f_alpha"))
        spread = None if spread is None else spread.to_numpy().T
        ours = new.log_scores(bnp.predict(idata, "f", new.frame)[0].to_numpy(), spread)
        f = rng.normal(peers["mean"], peers["sd"], (options.draws, len(peers)))
        gaps += [*ours - new.log_scores(f, peers["dispersion"][0])]
    error = stats.sem(gaps) * len(gaps)
    print(f"{options.problem}: {sum(gaps):+.1f} ± {error:.1f} nats on {len(gaps)} held-out rows")


def crps(draws, y):
    ordered, count = np.sort(draws, axis=0), len(draws)
    spread = (2 * np.arange(1, count + 1) - count - 1) @ ordered / (count * (count - 1))
    return float(np.mean(np.abs(draws - y).mean(axis=0) - spread))


def forecast(options):
    weekly = read("co2_weekly", "co2")
    monthly = weekly.set_index(pd.to_datetime(weekly["date"]))["y"].resample("MS").mean()
    past, future = monthly[:"1996"], monthly["1997":"2001"]
    frame = past.dropna().reset_index()
    with pm.Model() as model:
        bnp.Regression("f", options.formula or FORECAST, frame, observed=frame["y"])
    idata = sample(model, options.draws)
    paths = (
        bnp.predict(idata, "f", future.reset_index(), noise=True, random_seed=seed).to_numpy()
        for seed in range(10)
    )
    first = next(paths)
    report_wait("co2", idata, frame)

    from statsmodels.tsa.statespace.structural import UnobservedComponents

    fit = UnobservedComponents(past, "local linear trend", seasonal=12).fit(disp=False)
    law = fit.get_forecast(len(future))
    y = future.to_numpy()
    z = (y - law.predicted_mean) / law.se_mean
    theirs = law.se_mean * (z * special.erf(z / 2**0.5) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    # One path for each draw leaves a Monte Carlo error as large as the difference.
    ours = [crps(one.reshape(-1, len(y)), y) for one in (first, *paths)]
    print(f"CRPS {np.mean(ours):.3f} ± {stats.sem(ours):.3f} against {theirs.mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = {job.__name__: job for job in (wait, peer, accuracy, validate, forecast)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("problem", nargs="?", choices=PROBLEMS)
    parser.add_argument("--draws", type=int, default=1_000)
    parser.add_argument("--peer", choices=["gam", "bam", "brms"])
    parser.add_argument("--patience", type=int, help="CPU seconds after which to stop the peer")
    parser.add_argument("--sets", type=int, default=10)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--formula", help="in place of ours, for validate and forecast")
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
