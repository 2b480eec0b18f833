"""CPU seconds to compile a model that has no piece of ours, with and without the import."""

import importlib
import subprocess
import sys
import time

import numpy as np


def compile_once(side):
    import pymc as pm

    if side == "with":
        importlib.import_module("pymc_bnp.models")  # which registers our rewrites
    with pm.Model() as model:
        x = pm.Normal("start")
        for _ in range(18):
            x = x - 0.1 * x
        effects = pm.Normal("effects", 0, pm.HalfNormal("sd"), shape=10)
        pm.Poisson("count", pm.math.exp(x + effects[np.arange(100) % 10]), observed=np.arange(100))
    point, start = model.initial_point(), time.process_time()
    model.compile_fn([model.logp(), model.dlogp()])(point)
    print(time.process_time() - start)


if __name__ == "__main__":
    if sys.argv[1:]:
        compile_once(sys.argv[1])
        sys.exit()
    seconds = {"with": [], "without": []}
    for side in [*seconds] * 6:
        seconds[side].append(float(subprocess.check_output([sys.executable, __file__, side])))
    for side, found in seconds.items():
        print(f"{side} the import: {np.median(found[1:]):.2f} s")  # the first warms the cache
