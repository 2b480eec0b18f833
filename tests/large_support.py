"""What the tests of the solvers for large data share."""

import numpy as np
import pymc as pm
from scipy import stats
from support import logp_and_gradient

import pymc_bnp as bnp
from pymc_bnp.domains.inputs import Schema

_rng = np.random.default_rng(3)
# Two inputs with ties and a near tie, and a covariate that differs among the ties.
X = np.c_[np.r_[_rng.uniform(0, 10, (30, 2)), [[5, 5]] * 3, [[5, 5 + 1e-9]]], _rng.normal(size=34)]
Y = np.sin(X[:, 0]) + 0.5 * X[:, 2] + 0.2 * _rng.normal(size=len(X))
NEW = np.array([[12, 3, 0], [5, 5, 1], [2.3, 7.1, -1], [2.4, 7, -1], [100, 100, 0]])
PLANE = {"active_dims": [0, 1]}
PROCESSES = {
    "matern-1/2": lambda scale, ls: bnp.Matern(0.5, ls=ls, scale=scale, **PLANE),
    "matern-3/2": lambda scale, ls: bnp.Matern(1.5, bandwidth=3 / ls, scale=scale, **PLANE),
    "learnt-nu": lambda scale, ls: bnp.Matern(ls, ls=2.0, scale=scale, **PLANE),
    "by-input": lambda scale, ls: bnp.SqExp(ls=ls * np.array([1, 2.0]), scale=scale, **PLANE),
    "sum": lambda scale, ls: (
        bnp.Matern(2.5, ls=ls, scale=0.5, **PLANE)
        + bnp.SqExp(ls=3.0, scale=scale, active_dims=0)
        + bnp.Linear(2 * scale, active_dims=2)
    ),
}


def kernel_of(process, x=X):
    schema = Schema.read(x, process.selections)
    placed = process.place(schema, schema.encode(x))
    return lambda a, b, *orders: placed.kernel(schema.encode(a), schema.encode(b), *orders)


def regression(process, solver, x=X, y=Y, **options):
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y, solver=solver, **options)
    return model


def marginal(model, hyperparameters=()):
    """The density and its gradient with the coefficients, standard normal, integrated out."""
    evaluate, start = logp_and_gradient(model)
    count, point = len(hyperparameters), 0 * start
    point[:count] = hyperparameters
    height, slope = evaluate(point)
    return np.r_[height - (len(start) - count) * stats.norm.logpdf(0), slope[:count]]


def learnt(kind, solver, **options):
    """A tempered regression on four variables of the user's."""
    with pm.Model() as model:
        scale, ls, sigma, mean = (pm.LogNormal(name) for name in ("scale", "ls", "sigma", "mean"))
        options = {"sigma": sigma, "mean": mean, "rho": 0.6, "solver": solver} | options
        bnp.Regression("y", PROCESSES[kind](scale, ls), X, observed=Y, **options)
    return model


def method_of(model):
    return model["y_coef"].owner.op.field.expansion.method
