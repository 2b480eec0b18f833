"""Daily births as a trend, a year and a week, against the same model in `pm.gp`.

python tests/benchmarks/births.py SECONDS_FOR_EACH_PEER_VARIANT
"""

import sys
import time
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from timing import least_ess

import pymc_bnp as bnp

sys.path.append(str(Path(__file__).parents[1]))
from support import read_data

PERIODS = {"year": 365.25, "week": 7.0}
# The fewest features that resolve the posterior's bandwidths, which are about 50, 150 and 5.
SIZES = {"trend": 100, "year": 140, "week": 6}
HYPERPARAMETERS = [f"y_{term}_{name}" for term in SIZES for name in ("bandwidth", "scale")]


def ours(data):
    circles = {term: bnp.Circle(pd.Timedelta(days=days)) for term, days in PERIODS.items()}
    seasons = {term: bnp.SqExp(domain=circle) for term, circle in circles.items()}
    with pm.Model() as model:
        bnp.Regression(
            "y", bnp.Sum(trend=bnp.SqExp(), **seasons), data["date"], observed=data["births"]
        )
    return model


def peer(data):
    days, y = np.arange(len(data))[:, None], data["births"].to_numpy(float)
    with pm.Model() as model:
        f = pm.Normal("level", y.mean(), 2 * y.std())
        for term, size in SIZES.items():
            bandwidth = pm.Gamma(f"y_{term}_bandwidth", 2, 0.2)
            scale = pm.HalfCauchy(f"y_{term}_scale", y.std())
            if term in PERIODS:
                kernel = pm.gp.cov.Periodic(1, PERIODS[term], ls=np.pi / np.sqrt(2) / bandwidth)
                process = pm.gp.HSGPPeriodic(size, scale=scale, cov_func=kernel)
            else:
                kernel = scale**2 * pm.gp.cov.ExpQuad(1, ls=len(days) / np.sqrt(2) / bandwidth)
                process = pm.gp.HSGP([size], c=1.1, cov_func=kernel)
            f += process.prior(term, days)
        pm.Normal("y", f, pm.HalfCauchy("y_sigma", y.std()), observed=y)
    return model


if __name__ == "__main__":
    data = read_data("births_usa", parse_dates=["date"])
    start, model = time.process_time(), ours(data)
    compiled = nutpie.compile_pymc_model(model)
    ready = time.process_time()
    trace = nutpie.sample(compiled, chains=2, cores=1, seed=1, progress_bar=False)
    seconds, posterior = time.process_time() - ready, trace["posterior"]
    curve = bnp.predict(trace, "y", data["date"][::300], model=model)
    size = least_ess([curve, *(posterior[name] for name in (*HYPERPARAMETERS, "y_sigma"))])
    print(f"ours: ESS {size:.0f} in {seconds:.0f} s, after {ready - start:.0f} s of set-up;")
    print(f"  {trace['sample_stats']['diverging'].sum().item()} divergences", flush=True)

    compiled = nutpie.compile_pymc_model(peer(data), var_names=HYPERPARAMETERS)
    for adaptation in ("low_rank", "diag"):
        start = time.process_time()
        options = {"adaptation": adaptation, "progress_bar": False, "blocking": False}
        sampler = nutpie.sample(compiled, chains=1, seed=1, **options)
        trace = None
        while trace is None:
            try:
                trace = sampler.wait(timeout=2)
            except TimeoutError:
                if time.process_time() > start + float(sys.argv[1]):
                    trace = sampler.abort()
        seconds = time.process_time() - start
        counts = [trace[group].sizes.get("draw", 0) for group in ("warmup_posterior", "posterior")]
        size = (
            least_ess([trace["posterior"][name] for name in HYPERPARAMETERS])
            if counts[1] > 50
            else 0
        )
        print(
            f"peer, {adaptation}: {counts} draws tuning and kept in {seconds:.0f} s; ESS {size:.0f}"
        )
