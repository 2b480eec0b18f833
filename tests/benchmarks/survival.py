"""The whole wait for survival models of the leukemia data, with defaults, in CPU seconds.

python tests/benchmarks/survival.py linear frailty varying
"""

import argparse
import sys
import time
from pathlib import Path

import pandas as pd
import pymc as pm

import pymc_bnp as bnp

DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "leukemia.csv"
SMOOTHS = "s(age) + sex + s(wbc) + s(tpi)"
FORMULAS = {
    "linear": "age + sex + wbc + tpi",
    "frailty": f"{SMOOTHS} + s(xcoord, ycoord, process=Matern(1.0, isotropic=True))",
    "smooth-frailty": f"{SMOOTHS} + s(xcoord, ycoord)",
    "varying": "age + sex + wbc + tpi + wbc:s(time)",
}


def run(formula, fit, seed, cores):
    data, start = pd.read_csv(DATA), time.process_time()
    with pm.Model():
        bnp.Survival("death", formula, data, observed=data["time"], event=data["cens"])
        bnp.describe(show=False) if fit == "sample" else None
        ready = time.process_time()
        if fit == "sample":
            idata = pm.sample(chains=2, cores=cores, random_seed=seed, quiet=True)
            print(f"set-up {ready - start:.0f} s,", end=" ")
            print(f"{float(idata['sample_stats']['n_steps'].mean()):.0f} steps a draw,", end=" ")
        else:
            idata = bnp.laplace(random_seed=seed)
    print(f"{formula}: {time.process_time() - start:.0f} s in all")
    print(bnp.summary(idata, "death"))
    bnp.diagnose(idata)
    sys.stdout.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=FORMULAS)
    parser.add_argument("--fit", choices=["sample", "laplace"], default="sample")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for case in options.cases:
        run(FORMULAS[case], options.fit, options.seed, options.cores)
