"""Empirical Bayes: hyperparameters by marginal likelihood, and the rest given them."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import from_dict
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.inference.fits import estimate_hyperparameters, fit_of


def empirical_bayes(
    model: Any = None,
    draws: int = 1000,
    *,
    chains: int = 2,
    random_seed: Seed = None,
    **options: Any,
) -> xr.DataTree:
    """Return a tree like `pm.sample`'s, with the hyperparameters at their estimates.

    The estimates maximise the marginal likelihood, over all the modes that a scan of each
    roughness finds. Hyperpriors set only the range. With noise that is not Gaussian the
    likelihood is a Laplace approximation. Given the estimates, f is drawn exactly where the noise
    is Gaussian and nothing else is unknown; otherwise `pm.sample` draws it, with `options`.

    Examples
    --------
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y)
    ...     quick = bnp.empirical_bayes(draws=100)
    >>> bnp.predict(quick, "y", [1.0, 2.0, 3.0]).shape
    (2, 100, 3)
    """
    model = pm.modelcontext(model)
    estimates = estimate_hyperparameters(model)
    given = pm.do(model, estimates, make_interventions_shared=False) if estimates else model
    blocks = fit_of(given).blocks
    if all(rv.name in blocks and blocks[rv.name].is_exact for rv in given.free_RVs):
        tree = _draw_exactly(given, (chains, draws), np.random.default_rng(random_seed))
    else:
        tree = pm.sample(draws, chains=chains, random_seed=random_seed, model=given, **options)
    coords, dims = coords_and_dims_for_inferencedata(model)
    sizes = tree["posterior"].sizes
    repeated = {
        k: np.tile(v, (sizes["chain"], sizes["draw"], *[1] * v.ndim)) for k, v in estimates.items()
    }
    fixed = from_dict({"posterior": repeated}, coords=coords, dims=dims)["posterior"].to_dataset()
    tree["posterior"] = tree["posterior"].to_dataset().merge(fixed)
    tree["constant_data"] = (
        tree["constant_data"].to_dataset().drop_vars(list(estimates), errors="ignore")
    )
    return tree


def _draw_exactly(model: Any, shape: tuple[int, int], rng: np.random.Generator) -> xr.DataTree:
    """Under an exact transport, the sampler's variables are independent standard normals."""
    variables = model.unobserved_RVs
    sizes = [fit_of(model).fields[rv.name].expansion.size for rv in model.free_RVs]
    evaluate = interpret(model.value_vars, model.replace_rvs_by_values(variables))

    def draw() -> list[Array]:
        return evaluate(*map(rng.standard_normal, sizes))

    columns = zip(*(draw() for _ in np.ndindex(shape)), strict=True)
    groups = {
        "posterior": {
            variable.name: np.reshape(column, (*shape, *column[0].shape))
            for variable, column in zip(variables, columns, strict=True)
        },
        "constant_data": find_constants(model),
        "observed_data": find_observations(model),
    }
    coords, dims = coords_and_dims_for_inferencedata(model)
    return from_dict(groups, coords=coords, dims=dims)
