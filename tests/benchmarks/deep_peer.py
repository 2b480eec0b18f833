"""The peer of `deep.py`: dgpsi. Run it in an environment of its own, on one thread.

python deep_peer.py pieces 0 1 2 3 4

mcycle has ties, on which dgpsi 2.6 needs NumPy below 2.3.
"""

import json
import sys
import time

import numpy as np
from deep_problems import problem
from dgpsi import combine, dgp, emulator, kernel, nb_seed


def fit(case, iterations):
    inputs = case.x.shape[1]
    # With many inputs, each gets its own lengthscale, so that idle ones can drop out.
    lengths = (inputs, 2 * inputs) if inputs > 2 else (1, 1)
    hidden = [kernel(length=np.ones(lengths[0]), name="sexp") for _ in range(inputs)]
    options = {"scale_est": True, "nugget_est": True, "connect": np.arange(inputs)}
    last = kernel(length=np.ones(lengths[1]), name="sexp", nugget=1e-2, **options)
    model = dgp(case.x, case.y[:, None], combine(hidden, [last]), vecchia=len(case.x) > 1000)
    model.train(N=iterations, disable=True)
    return model


def predict(model, case):
    return [np.ravel(one) for one in emulator(model.estimate(), N=10).predict(case.new)]


if __name__ == "__main__":
    name, *seeds = sys.argv[1:]
    fit(problem(name, 0), 2)  # compiles
    for seed in map(int, seeds):
        case = problem(name, seed)
        np.random.seed(seed)
        nb_seed(seed)
        start = time.process_time()
        model = fit(case, 500)
        seconds = time.process_time() - start
        found = {"case": name, "seed": seed, "seconds": seconds}
        print(json.dumps(found | case.scores(*predict(model, case))), flush=True)
