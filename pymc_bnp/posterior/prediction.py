"""Draws of an unknown function at new inputs."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.backend.arrays import Array, Seed
from pymc_bnp.models.density.piece import DensityRecord
from pymc_bnp.models.record import RegressionRecord
from pymc_bnp.posterior.densities import density_at
from pymc_bnp.posterior.draws import Draws

_CENTRING_INPUTS = 2_000


def predict(
    idata: xr.DataTree,
    name: str,
    x: Any = None,
    *,
    noise: Any = False,
    derivative: Any = 0,
    joint: bool = True,
    center: bool = False,
    mean: Any = None,
    random_seed: Seed = None,
    model: Any = None,
) -> xr.DataArray:
    """Return draws of the function that `name` introduced, with dimensions (chain, draw, point).

    Parameters
    ----------
    idata : DataTree
        From `pm.sample`, or from `pm.sample_prior_predictive` for prior draws.
    name : str
        Of a `Latent` or `SequenceModel`, which give f; a `Regression`, which gives f with its level
        or mean; or a `LogisticGP`, which gives the density.
    x : optional
        In any form that the model piece accepts. By default, the inputs that were fitted. For a
        conditional density, the columns of `given` and then the value.
    noise : bool or array
        For a `Regression`, draw new observations. Where sigma varies by row, give its values.
    derivative : int, sequence or mapping
        The order; with several inputs, one for each, or by column name. Dates count in days.
    joint : bool
        Where the draws leave f open, as under the exact solver, whether to draw whole paths or
        each point on its own. Pointwise draws have the same marginals and no size limit.
    center : bool
        Subtract each draw's average over the fitted inputs. Beside an intercept, f's own level
        is not identified.
    mean : number, array or DataArray, optional
        A `Regression`'s mean at `x`. Needed where it was given for each row.
    random_seed : int or Generator, optional
        Without it, paths depend only on the draws and on x, and noise is fresh.
    model : Model, optional
        Read only if `idata` has lost its `constant_data`.
    """
    draws = Draws(idata, name, model)
    points = draws.inputs if x is None else draws.field.schema.encode(x)
    return predict_at(draws, points, noise, derivative, joint, center, mean, random_seed)


def predict_at(
    draws: Draws,
    points: Array,
    noise: Any = False,
    derivative: Any = 0,
    joint: bool = True,
    center: bool = False,
    mean: Any = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    record, orders = draws.record, draws.field.schema.orders(derivative)
    is_regression, has_noise = isinstance(record, RegressionRecord), noise is not False
    if not is_regression and (has_noise or mean is not None):
        raise ValueError(f"noise= and mean= need a Regression, and {draws.name!r} is not one.")
    if isinstance(record, DensityRecord):
        if orders or center:
            raise ValueError(f"derivative= and center= do not apply to the density {draws.name!r}.")
        return draws.label(density_at(draws, points), points).assign_attrs(joint=1)
    if has_noise and orders:
        raise ValueError("noise= applies to observations, not to a derivative.")
    level: Any = 0.0
    if is_regression and not center:
        level = _by_point(draws, "mean", mean, record.mean, len(points))
        level = 0.0 if orders and mean is None else level
    if has_noise:
        sigma = _by_point(
            draws, "noise", None if noise is True else noise, record.sigma, len(points)
        )

    rng = np.random.default_rng(random_seed)
    values = draws.paths(points, orders, joint, None if random_seed is None else rng)
    values += level
    if center and not orders:
        values -= draws.paths(draws.typical_inputs(_CENTRING_INPUTS)).mean(axis=1, keepdims=True)
    if has_noise:
        values += sigma * rng.standard_normal(values.shape)
    return draws.label(values, points).assign_attrs(joint=int(joint))


def _by_point(draws: Draws, argument: str, given: Any, recorded: Any, points: int) -> Array:
    """Return the user's values, or else the recorded ones, to broadcast against the paths."""
    if given is None:
        if recorded is None:
            raise ValueError(
                f"{draws.name!r} was fitted with a value for each row, which is unknown at x. "
                f"Pass {argument}= with the values there."
            )
        return draws[recorded][:, None]
    if isinstance(given, xr.DataArray):
        given = given.expand_dims([dim for dim in ("chain", "draw") if dim not in given.dims])
        given = given.transpose("chain", "draw", ...).to_numpy()
        given = given[..., None] if given.ndim == 2 else given
    try:
        values = np.broadcast_to(np.asarray(given, dtype=float), (*draws.shape, points))
    except ValueError:
        raise ValueError(
            f"{argument} must be a number, one for each of the {points} points, or draws of those."
        ) from None
    return values.reshape(draws.count, points)
