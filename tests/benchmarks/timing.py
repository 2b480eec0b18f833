"""Effective draws per CPU second, measured the same way for every model."""

import os
import time
from dataclasses import dataclass

import arviz as az
import numpy as np
import nutpie
import xarray as xr

ENOUGH = 100


@dataclass(frozen=True)
class Run:
    ess: float
    seconds: float
    divergences: int

    @property
    def rate(self):
        return self.ess / self.seconds


def least_ess(arrays):
    """Return the least bulk ESS over arrays whose first axes are chain and draw."""
    flat = np.concatenate([np.atleast_3d(np.asarray(a)) for a in arrays], axis=-1)
    return float(np.nan_to_num(az.ess(xr.DataArray(flat, dims=("chain", "draw", "k")))).min())


def run_nutpie(compiled, monitored, seed, adaptation="diag", patience=None):
    """Sample one chain of 1,000 draws, or more until its ESS passes 100.

    A run that outlasts `patience` seconds is judged on the draws that it has, if it has 100.
    """
    draws, deadline, run = 1000, patience and time.monotonic() + patience, None
    while True:
        start, stopped = time.process_time(), False
        options = {"progress_bar": False, "save_warmup": False, "blocking": False}
        sampler = nutpie.sample(
            compiled, draws=draws, chains=1, seed=seed, adaptation=adaptation, **options
        )
        try:
            trace = sampler.wait(timeout=deadline and max(deadline - time.monotonic(), 0.01))
        except TimeoutError:
            trace, stopped = sampler.abort(), True
        seconds = time.process_time() - start
        if trace["posterior"].sizes.get("draw", 0) >= ENOUGH:
            divergences = trace["sample_stats"]["diverging"]
            # A chain that nearly always diverges stands still, which an ESS mistakes for mixing.
            ess = least_ess(monitored(trace)) if divergences.mean() < 0.5 else 0.0
            longer = Run(ess, seconds, int(divergences.sum()))
            run = max(run, longer, key=lambda one: one.rate) if stopped and run else longer
        if stopped or not 0 < run.ess <= ENOUGH or draws >= 16_000:
            return run
        draws = min(int(draws * max(2, 1.3 * ENOUGH / max(run.ess, 1))), 16_000)


def best_of(variants, seeds, patience):
    """Return each seed's fastest variant and its run: no user could choose better.

    `variants` maps a label to a function of the seed and a time limit. A variant is dropped once
    it has taken twice as long as that seed's best, or `patience` seconds.
    """
    winners, order = [], list(variants)
    for seed in seeds:
        runs = {}
        for label in order:
            best = max((r for r in runs.values() if r.ess), key=lambda r: r.rate, default=None)
            if run := variants[label](
                seed, min(patience, 2 * best.seconds + 1) if best else patience
            ):
                runs[label] = run
        if runs:
            order.sort(key=lambda label: -runs[label].rate if label in runs else 0)
            winners.append((order[0], runs[order[0]]))
    return winners


def median_rate(runs):
    return float(np.median([run.rate for run in runs]))


def keep_to_one_core():
    """JAX's threads on other cores would count in its CPU time."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
