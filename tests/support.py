"""Data, oracles and shortcuts that the tests share."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import clone_replace
from scipy import stats

import pymc_bnp as bnp
from pymc_bnp.processes.sum import sum_of
from pymc_bnp.solvers.exact.solver import ExactExpansion
from pymc_bnp.solvers.mixed import MixedExpansion

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
X = np.linspace(0, 10, 40)
Y = np.sin(X) + 0.1 * np.random.default_rng(0).normal(size=40)
PYTHON = {"mode": "FAST_COMPILE"}
REWRITTEN = {"mode": pytensor.compile.mode.Mode("py", "fast_run")}


class _KeptExpansion(ExactExpansion):
    marginal = None


class _KeptExact(bnp.solvers.Exact):
    def expand(self, *arguments):
        return _KeptExpansion(**vars(super().expand(*arguments)))


# The exact solver as it serves a `Regression` whose mean is a random vector: f keeps its
# coefficients, so that their centre is its conditional mean.
KEPT = _KeptExact()


class _Mixed(bnp.solvers.Solver):
    def expand(self, process, points, response):
        terms = process.terms
        rough = [i for i, term in enumerate(terms) if term.is_rough]
        smooth = [i for i in range(len(terms)) if i not in rough]
        basis = bnp.solvers.Basis().expand(sum_of(terms, smooth), points, None)
        rest = bnp.solvers.Markov().expand(sum_of(terms, rough), points, None)
        return MixedExpansion(basis, rest, smooth, rough)


# What `auto` takes for a trend and smooth terms on many rows, here on any number.
MIXED = _Mixed()


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"needs the data set ../shared/data/{name}")
    return DATA / name


def read_data(name, **options):
    return pd.read_csv(data_file(f"{name}.csv"), **options)


def sample(model, draws=1000, **options):
    options = {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True} | options
    return pm.sample(draws, model=model, **options)


def settled(model, idata):
    """Return draws and what `diagnose` finds in them, after following its advice at most once.

    The worst R-hat over many quantities, from two chains, passes 1.01 by chance in a few fits of a
    hundred. A longer run settles that, and does not help chains that really disagree.
    """
    findings = bnp.diagnose(idata)
    if any("R-hat is" in one or "effective sample" in one for one in findings):
        idata = sample(model, 3 * idata.posterior.sizes["draw"])
        kept = [one for one in findings if "diverged" in one]
        findings = kept + bnp.diagnose(idata)
    return idata, findings


def converged(model, draws=1000, expected=()):
    """`expected` has a phrase from each finding that the model deserves."""
    idata, findings = settled(model, sample(model, draws))
    assert len(findings) == len(expected), findings
    assert all(phrase in one for phrase, one in zip(expected, findings, strict=True)), findings
    return idata


def sqexp(a, b, ls, scale=1.0):
    return scale**2 * np.exp(-0.5 * (np.subtract.outer(a, b) / ls) ** 2)


def condition(kernel, x, y, noise_variance, new):
    """Return the posterior mean and covariance of a zero-mean process."""
    gain = np.linalg.solve(kernel(x, x) + noise_variance * np.eye(len(x)), kernel(x, new)).T
    return gain @ y, kernel(new, new) - gain @ kernel(x, new)


def leave_one_out(covariance, residuals):
    """Return the log density of each entry of a normal vector, given the others."""
    precision = np.linalg.inv(covariance)
    gaps = precision @ residuals / precision.diagonal()
    return stats.norm(0, precision.diagonal() ** -0.5).logpdf(gaps)


def assert_mean(draws, expected, reference_error=0.0):
    """Check a posterior mean to 4.5 Monte Carlo standard errors."""
    draws = np.atleast_3d(np.asarray(draws))
    draws = xr.DataArray(draws.reshape(*draws.shape[:2], -1), dims=("chain", "draw", "entry"))
    error = np.hypot(az.mcse(draws).to_numpy(), reference_error)
    np.testing.assert_array_less(np.abs(draws.mean(("chain", "draw")) - expected), 4.5 * error)


def assert_same_mean(first, second):
    second = xr.DataArray(np.atleast_3d(np.asarray(second)), dims=("chain", "draw", "entry"))
    assert_mean(first, second.mean(("chain", "draw")).to_numpy(), az.mcse(second).to_numpy())


def on_flat_values(model, outputs, mode="FAST_COMPILE"):
    """Return `outputs` as a function of one vector of all value variables, and a point."""
    point = model.initial_point(0)
    values = model.value_vars
    shapes = [point[value.name].shape for value in values]
    edges = np.cumsum([int(np.prod(shape)) for shape in shapes])[:-1]
    function = pytensor.function(values, outputs, mode=mode, on_unused_input="ignore")

    def evaluate(flat):
        parts = zip(np.split(flat, edges), shapes, values, strict=True)
        return function(*(part.reshape(shape).astype(v.dtype) for part, shape, v in parts))

    return evaluate, np.concatenate([point[value.name].ravel() for value in values])


def logp_and_gradient(model, mode="FAST_COMPILE"):
    """Build them as the samplers do."""
    logp = rewrite_pregrad(clone_replace(model.logp()))
    gradient = pt.concatenate([part.ravel() for part in pt.grad(logp, model.value_vars)])
    return on_flat_values(model, [logp, gradient], mode)


def central_differences(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in steps]).T


def draws_at(model, values):
    """Return a tree with one draw for each row of flat values, without running a sampler."""
    evaluate, _ = on_flat_values(model, model.replace_rvs_by_values(model.unobserved_RVs))
    columns = zip(*(evaluate(row) for row in values), strict=True)
    posterior = {
        rv.name: np.array(c)[None] for rv, c in zip(model.unobserved_RVs, columns, strict=True)
    }
    groups = {"constant_data": find_constants(model), "observed_data": find_observations(model)}
    coords, dims = coords_and_dims_for_inferencedata(model)
    return az.from_dict({"posterior": posterior, **groups}, coords=coords, dims=dims)


def transported_draws(model, draws=50):
    """Push normal draws through the transforms: exact for a regression with nothing else free."""
    size = sum(value.size for value in model.initial_point(0).values())
    return draws_at(model, np.random.default_rng(0).normal(size=(draws, size)))


def at_centre(model):
    """Return one draw: the pilot's mode, with f at its conditional mean."""
    return draws_at(model, [on_flat_values(model, [])[1]])
