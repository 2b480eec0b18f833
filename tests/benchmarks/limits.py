"""Work at each size limit, and just past it, in a process of its own under a memory cap.

Run `python tests/benchmarks/limits.py [case ...]` on Linux.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_bnp as bnp

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import at_centre, logp_and_gradient, transported_draws

CAP = 6 * 10**9
rng = np.random.default_rng(0)


def gradient(model):
    """The pilot, and then the density and its gradient."""
    evaluate, start = logp_and_gradient(model)
    assert all(np.isfinite(part).all() for part in evaluate(start))


def regression(process, rows, inputs=1, **options):
    x = rng.uniform(size=(rows, inputs))
    y = np.sin(6 * x[:, 0]) + 0.3 * rng.normal(size=rows)
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y, sigma=0.3, **options)
    return model


def features(size):
    gradient(regression(bnp.Series(2, 1), 2_000, solver=bnp.solvers.Basis(size=size)))


def table(rows):
    x = rng.uniform(size=(rows, 2))
    with pm.Model() as model:
        f = bnp.Latent("f", bnp.Series(4, 1), x, solver=bnp.solvers.Basis(size=250))
        pm.Normal("y", f, 0.3, observed=np.sin(3 * x[:, 0]) + 0.3 * rng.normal(size=rows))
    gradient(model)


def exact(rows):
    gradient(regression(bnp.SqExp(3, 1), rows, 3, solver="exact"))


def inducing(size):
    gradient(regression(bnp.Matern(0.5, 3, 1), 5_000, 2, solver=bnp.solvers.Inducing(size)))


def sequence(count):
    with pm.Model() as model:
        bnp.SequenceModel("y", bnp.Series(1, 1), observed=rng.normal(size=count) / 100, n=1e4)
    gradient(model)


def joint(points):
    idata = at_centre(regression(bnp.Matern(1, 3, 1), 100, 2))
    assert np.isfinite(bnp.predict(idata, "y", rng.uniform(size=(points, 2)))).all()


def values(points):
    idata = transported_draws(regression(bnp.SqExp(3, 1), 100), 1_000)
    assert bnp.predict(idata, "y", np.linspace(0.1, 0.9, points)).size == 1_000 * points


def states(count):
    """Each term has one, and so has the level."""
    terms = {f"term{i}": bnp.Matern(0.5, 1.0 + i, 1) for i in range(count - 1)}
    gradient(regression(bnp.Sum(terms), 100_000, solver="markov"))


def neighbors(count):
    gradient(regression(bnp.Matern(1.5, 3, 1), 20_000, 2, solver=bnp.solvers.Vecchia(count)))


def operator(count):
    y, matrix = rng.normal(size=1_000) / 100, rng.normal(size=(1_000, count)) / count
    with pm.Model() as model:
        bnp.SequenceModel("y", bnp.Series(1, 1), observed=y, n=1e4, operator=matrix)
    gradient(model)


def conditional(rows, process=None):
    x = rng.uniform(size=(rows, 1 if process is None else 2))
    with pm.Model() as model:
        options = {"observed": rng.beta(2 + x[:, 0], 2), "given": x, "domain": (0, 1)}
        bnp.LogisticGP("y", process or bnp.SqExp(1, 1), **options)
    gradient(model)


def selected(rows):
    conditional(rows, bnp.SqExp(1, 1, select=[1, 0]))


def subspace(inputs):
    gradient(regression(bnp.SqExp(3, 1, select="subspace", dimension=1), 200, inputs))


def deep(inputs):
    gradient(regression(bnp.Deep(bandwidth=0.3, scale=1), 200, inputs))


LIMITS = {
    features: 10_000,
    table: 1_000_000,
    exact: 5_000,
    inducing: 4_000,
    sequence: 100_000,
    joint: 5_000,
    values: 500_000,
    states: 12,
    neighbors: 200,
    operator: 3_000,
    conditional: 83_333,  # on 48 nodes
    selected: 1_000,
    subspace: 50,
    deep: 100,
}


def attempt(case):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    start = time.process_time()
    try:
        case(LIMITS[case] + 1)
    except ValueError as error:
        print(f"{case.__name__}: refused in {time.process_time() - start:.1f} s: {error}")
    else:
        sys.exit(f"{case.__name__}: not refused")
    start = time.process_time()
    case(LIMITS[case])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{case.__name__}: worked in {time.process_time() - start:.0f} s and {peak:.1f} GB")


if __name__ == "__main__":
    named = {case.__name__: case for case in LIMITS}
    if sys.argv[1:2] == ["--here"]:
        attempt(named[sys.argv[2]])
    else:
        for name in sys.argv[1:] or named:
            subprocess.run([sys.executable, __file__, "--here", name], check=False)
