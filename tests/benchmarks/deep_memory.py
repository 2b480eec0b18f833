"""One gradient of a deep regression under the Vecchia solver: python deep_memory.py ROWS."""

import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from deep_problems import bump
from large_problems import peak_megabytes, timed
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.pytensorf import rewrite_pregrad

import pymc_bnp as bnp
from pymc_bnp.bridge.graphs import interpret

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(int(sys.argv[1]), 2))
    print(f"imports: peak {peak_megabytes():.0f} MB")
    with pm.Model() as model:
        bnp.Regression("y", bnp.Deep(), x, observed=bump(x), solver="vecchia")
    model = remove_value_transforms(model)  # which skips the pilot
    logp = rewrite_pregrad(model.logp())
    gradient = interpret(model.value_vars, pt.grad(logp, model.value_vars))
    point = [rng.uniform(0.5, 1, model[one.name].type.shape) for one in model.value_vars]
    gradient(*point)
    with timed("gradient"):
        gradient(*point)
