"""Empirical Bayes: hyperparameters by marginal likelihood, and the rest given them."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import from_dict
from pymc.backends.arviz import coords_and_dims_for_inferencedata

from pymc_bnp.common.arrays import Seed
from pymc_bnp.inference.cloning import draws_at_estimates
from pymc_bnp.inference.fits import estimate_hyperparameters
from pymc_bnp.inference.flat_model import deep_terms_of
from pymc_bnp.posterior.nested_laplace import nested_tree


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
    likelihood is a Laplace approximation. Given the estimates, the rest is drawn as by `laplace`,
    which is exact where the noise is Gaussian. `options` of `pm.sample`, such as `cores`, are
    accepted and have no effect.

    No such approximation suits the hidden layers of `Deep`. There the estimates come from data
    cloning, so they have Monte Carlo error, and Markov chains draw the rest.

    Parameters
    ----------
    model : Model, optional
        By default the one in the context.
    draws, chains : int
        The result has `draws` for each of `chains`.
    random_seed : int or Generator, optional

    Returns
    -------
    DataTree
        As from `laplace`. The hyperparameters have the same value in every draw.

    Examples
    --------
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y)
    ...     quick = bnp.empirical_bayes(draws=100)
    >>> bnp.predict(quick, "y", [1.0, 2.0, 3.0]).shape
    (2, 100, 3)
    """
    model = pm.modelcontext(model)
    if deep_terms_of(model):
        return draws_at_estimates(model, chains, draws, random_seed)
    estimates = estimate_hyperparameters(model)
    given = pm.do(model, estimates, make_interventions_shared=False) if estimates else model
    tree = nested_tree(given, chains, draws, random_seed)
    coords, dims = coords_and_dims_for_inferencedata(model)
    repeated = {k: np.tile(v, (chains, draws, *[1] * v.ndim)) for k, v in estimates.items()}
    fixed = from_dict({"posterior": repeated}, coords=coords, dims=dims)["posterior"].to_dataset()
    tree["posterior"] = tree["posterior"].to_dataset().merge(fixed)
    tree["constant_data"] = (
        tree["constant_data"].to_dataset().drop_vars(list(estimates), errors="ignore")
    )
    return tree
