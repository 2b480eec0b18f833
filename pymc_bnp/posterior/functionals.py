"""Numbers computed from an unknown function or density, one for each draw."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.models.tempering import read_rho
from pymc_bnp.posterior.density_functionals import quantiles
from pymc_bnp.posterior.density_groups import by_group
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.outputs import as_function
from pymc_bnp.storage.records import DensityRecord


def integral(
    idata: xr.DataTree,
    name: str,
    weight: Callable | Mapping[str, Callable] | None = None,
    *,
    domain: Any = None,
    given: Any = None,
    transform: Callable[[Array], Array] | None = None,
    progressbar: bool = True,
    model: Any = None,
    **options: Any,
) -> Any:
    """Return draws of ∫ weight(x) · f(x) dx, in the user's units. Dates count in days.

    For a density it is the expectation of `weight`: `lambda y: y` gives the mean, and
    `lambda y: y > 3` a tail probability. For a `PointProcess` it is an expected number of events.

    Parameters
    ----------
    idata, name, progressbar, model
        As for `predict`.
    weight : function, or a mapping of names to functions, optional
        It gets an array for each input, in the user's types and zone, and may jump. They come in
        the fitted order, unless its parameters have the inputs' names. A mapping gives a Dataset,
        whose integrals are of the same paths.
    domain : (low, high), one such pair for each input, or a polygon, optional
        By default, and for an end that is `None`, the range of the fitted inputs or the density's
        support. A polygon, for a function of two inputs, is a shapely geometry, anything with
        `__geo_interface__`, or an array of vertices. Inputs with names such as x and y, or lon and
        lat, are read in that order, and others in the fitted one.
    given : dictionary or table, optional
        Inputs to hold fixed, such as `{"year": [2019, 2020]}`, or the covariates of a conditional
        density. The result has a `point` for each row, and all are of the same paths.
    transform : function, optional
        It is applied to each path before it is integrated: `np.exp` gives a total under a log link.
    **options
        For `predict`, such as `derivative`, `center`, `by` or `random_seed`.

    Returns
    -------
    DataArray or Dataset
        With the dimensions chain and draw, and any for `given` and for groups.

    Examples
    --------
    >>> area = bnp.integral(idata, "y", domain=(0, np.pi))
    >>> round(float(area.mean()))
    2
    >>> tail = bnp.integral(idata, "wait", lambda wait: wait > 5)
    """
    draws = as_function(Draws(idata, name, model))
    weights = weight if isinstance(weight, Mapping) else {f"{name}_integral": weight}
    if not weights or not all(one is None or callable(one) for one in weights.values()):
        raise TypeError("weight must be a function of the inputs, or a mapping of names to such.")
    options |= {} if transform is None else {"transform": transform}
    with progress_bars(progressbar):
        results = posterior_of(draws).integrals(list(weights.values()), domain, given, options)
    named = xr.Dataset({label: results.isel(entry=i) for i, label in enumerate(weights)})
    return named if isinstance(weight, Mapping) else named[f"{name}_integral"]


def quantile(
    idata: xr.DataTree,
    name: str,
    q: Any,
    *,
    column: int | str | None = None,
    given: Any = None,
    by: Any = None,
    random_seed: Seed = None,
    model: Any = None,
) -> xr.DataArray:
    """Return draws of the quantiles of a `LogisticGP`'s density.

    Quantiles of dates or durations are numbers of days, as `attrs["units"]` says, so that
    `az.summary` takes them.

    Parameters
    ----------
    idata, name, given, model
        As for `integral`.
    q : float or vector
        Probabilities. A vector becomes the dimension `q`.
    column : position or name, optional
        Which margin of a density of two columns.
    by : label or list of them, optional
        For a density with `by=`; by default every fitted group. A new label draws from the prior.
    random_seed : int or Generator, optional
        For a new label.

    Returns
    -------
    DataArray
        With the dimensions chain and draw, and any for `q`, `given` and groups.

    Examples
    --------
    >>> bnp.quantile(idata, "wait", [0.1, 0.5, 0.9]).dims
    ('chain', 'draw', 'q')
    """
    draws = Draws(idata, name, model)
    if not isinstance(draws.record, DensityRecord):
        raise ValueError(f"name must be a density from LogisticGP, and {name!r} is not one.")
    return by_group(draws, by, random_seed, lambda own: quantiles(own, q, column, given))


def shift_and_rescale(draws: Any, rho: float, *, center: str = "mean") -> Any:
    """Undo the widening that tempering gives a functional: ψ̄ + √rho · (ψ − ψ̄).

    It is right for a functional that satisfies Bernstein–von Mises, such as an integral with a
    smooth weight, or a quantile. It is not justified for f at a point, or for a band.

    Parameters
    ----------
    draws : DataArray or Dataset
        From `integral` or `quantile`, or computed from their results. Or a vector of draws.
    rho : float
        The power of the likelihood in the fit.
    center : "mean" or "median"
        ψ̄.

    Returns
    -------
    DataArray, Dataset or array
        Like `draws`.

    References
    ----------
    L'Huillier, Travis, Castillo and Ray (2023), *Semiparametric inference using fractional
    posteriors*.

    Examples
    --------
    >>> bnp.shift_and_rescale(np.array([0.0, 4.0]), rho=0.25).tolist()
    [1.0, 3.0]
    """
    rho = read_rho(rho)
    if center not in ("mean", "median"):
        raise ValueError(f"center must be 'mean' or 'median'; got {center!r}.")
    if isinstance(draws, xr.DataArray | xr.Dataset):
        samples = [dim for dim in ("chain", "draw", "sample") if dim in draws.dims]
        if samples:
            return draws - (1 - rho**0.5) * (draws - getattr(draws, center)(samples))
    elif not isinstance(draws, xr.DataTree) and np.ndim(draws) == 1:
        return shift_and_rescale(xr.DataArray(draws, dims="draw"), rho, center=center).to_numpy()
    raise ValueError("draws must be a vector, or have a `draw` dimension, as from bnp.integral.")
