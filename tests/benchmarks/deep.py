"""Deep against single-layer regression. `deep_peer.py` gives dgpsi's figures on the same data.

python deep.py pieces step --seeds 0 1 2 3 4 --models deep sqexp matern
"""

import argparse
import json
import time

import arviz as az
import pymc as pm
from deep_problems import problem
from large_problems import peak_megabytes

import pymc_bnp as bnp

MODELS = {
    "deep": lambda inputs: (bnp.Deep(), "auto"),
    "unclipped": lambda inputs: (bnp.Deep(clip=None), "auto"),
    "pattern": lambda inputs: (bnp.Deep(select="pattern"), "auto"),
    "inducing": lambda inputs: (bnp.Deep(), "inducing"),
    "vecchia": lambda inputs: (bnp.Deep(), "vecchia"),
    "sqexp": lambda inputs: (bnp.SqExp(select="horseshoe" if inputs > 2 else None), "auto"),
    "matern": lambda inputs: (bnp.Matern(1.5), "auto"),
}


def measure(name, seed, label, draws, **options):
    case, start = problem(name, seed), time.process_time()
    process, solver = MODELS[label](case.x.shape[1])
    with pm.Model():
        bnp.Regression("y", process, case.x, observed=case.y, solver=solver)
        idata = pm.sample(draws, chains=2, cores=1, random_seed=seed, quiet=True, **options)
    seconds, stats = time.process_time() - start, idata.sample_stats
    f = bnp.predict(idata, "y", case.new, joint=False, progressbar=False)
    variance = f.var(("chain", "draw")).values + (idata.posterior["y_sigma"] ** 2).mean().item()
    found = case.scores(f.mean(("chain", "draw")).values, variance)
    rhats = az.rhat(f)
    found |= {"rhat": rhats.max(), "settled": (rhats < 1.05).mean(), "seconds": seconds}
    found |= {"steps": stats["n_steps"].mean(), "diverged": stats["diverging"].sum()}
    found |= {"retried": (stats["retries"] > 0).mean()} if "retries" in stats else {}
    found = {key: round(float(value), 4) for key, value in found.items()}
    if case.x.shape[1] > 2:
        found["inclusion"] = bnp.inclusion(idata, "y").values.round(2).tolist()
    return {"case": name, "seed": seed, "model": label, **found, "MB": round(peak_megabytes())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--models", nargs="+", default=["deep"], choices=MODELS)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--tune", type=int)
    parser.add_argument("--depth", type=int, help="of NUTS's trees, which also selects NUTS")
    options = parser.parse_args()
    sampler = {"draws": options.draws, "tune": options.tune}
    sampler |= {"nuts": {"max_treedepth": options.depth}} if options.depth else {}
    for name in options.cases:
        for label in options.models:
            for seed in options.seeds:
                print(json.dumps(measure(name, seed, label, **sampler)), flush=True)
