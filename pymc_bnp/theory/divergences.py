"""The losses in which posteriors contract."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import rel_entr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import call_on_columns
from pymc_bnp.domains.frames import as_pandas, check_same_points, check_same_rows
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.trapezoid import trapezoid_weights
from pymc_bnp.models.tempering import read_rho


def renyi_divergence(
    first: Any, second: Any, rho: float, *, x: Any = None, sigma: Any = None
) -> Any:
    """Return D = log(∫ first**rho · second**(1 - rho)) / (rho - 1); at `rho=1`, Kullback–Leibler.

    Parameters
    ----------
    first, second : `predict`'s result, an array whose last axis is the points, or a function
        Two densities or, with `sigma`, two regression functions. A function gets one argument for
        each column of `x`.
    rho : float in (0, 1]
    x : optional
        The points, by default those of a `predict` result. For densities they must be a grid that
        holds nearly all the mass, on which the trapezoid rule is used.
    sigma : number or DataArray, optional
        The standard deviation of Gaussian noise. The result is then for one observation, averaged
        over the points: rho · mean((first - second)²) / (2 sigma²).

    Returns
    -------
    float or DataArray
        One value for each draw.

    Examples
    --------
    >>> bnp.theory.renyi_divergence(np.zeros(50), np.ones(50), rho=0.5, x=x, sigma=1).item()
    0.25
    """
    rho = read_rho(rho)
    p, q, weights = _read_pair(first, second, x, sigma)
    if sigma is not None:
        result = rho * ((p - q) ** 2).mean("point") / (2 * sigma**2)
    elif rho == 1:
        result = (xr.apply_ufunc(rel_entr, p, q) * weights).sum("point")
    else:
        result = np.log((p**rho * q ** (1 - rho) * weights).sum("point")) / (rho - 1)
    return _like([first, second], result, "renyi_divergence")


def hellinger(first: Any, second: Any, *, x: Any = None, sigma: Any = None) -> Any:
    """Return h, where h² = ∫ (√first - √second)². It lies between 0 and √2.

    Parameters
    ----------
    first, second, x
        As for `renyi_divergence`.
    sigma : number or DataArray, optional
        The standard deviation of Gaussian noise around two regression functions. The distance is
        then between the laws of one observation, at one of the points chosen at random.

    Returns
    -------
    DataArray, array or float
        A value for each draw.

    Examples
    --------
    >>> grid = np.linspace(0, 1, 1001)
    >>> round(float(bnp.theory.hellinger(np.ones_like, lambda t: 2 * t, x=grid)), 3)
    0.338
    """
    p, q, weights = _read_pair(first, second, x, sigma)
    if sigma is None:
        squares = ((np.sqrt(p) - np.sqrt(q)) ** 2 * weights).sum("point")
    else:
        squares = -2 * np.expm1(-((p - q) ** 2) / (8 * sigma**2)).mean("point")
    return _like([first, second], np.sqrt(squares), "hellinger")


def _read_pair(first: Any, second: Any, x: Any, sigma: Any) -> tuple[Any, Any, Any]:
    """Return both at the points. Without `sigma`, normalise them and add the quadrature weights."""
    labelled = [one for one in (first, second) if isinstance(one, xr.DataArray)]
    if x is None and labelled:
        x = {name: c for name, c in labelled[0].coords.items() if c.dims == ("point",)} or None
    if len(labelled) == 2:
        check_same_points(second, first, "second")
    for argument, one in (("first", first), ("second", second)):
        check_same_rows(x, one, argument)
    if x is None and (sigma is None or callable(first) or callable(second)):
        raise ValueError("x is needed, unless one argument is a result of bnp.predict.")
    points = None if x is None else Schema.read(x).encode(x)
    p, q = (_on_points(one, x, points) for one in (first, second))
    if sigma is not None:
        return p, q, None
    assert points is not None
    if (rule := trapezoid_weights(list(points.T))) is None:
        raise ValueError("x must be a grid, with every combination of its values.")
    weights = xr.DataArray(rule, dims="point")
    masses = [(one * weights).sum("point") for one in (p, q)]
    if (p < 0).any() or (q < 0).any() or any((abs(mass - 1) > 0.05).any() for mass in masses):
        raise ValueError(
            "first and second must be densities that integrate to 1 on x. Widen or refine x, "
            "or pass sigma= for regression functions."
        )
    return p / masses[0], q / masses[1], weights


def _like(given: list[Any], result: xr.DataArray, name: str) -> Any:
    is_labelled = any(isinstance(one, xr.DataArray) for one in given)
    return result.rename(name) if is_labelled else result.to_numpy()[()]


def _on_points(values: Any, x: Any, points: Array | None) -> xr.DataArray:
    if isinstance(values, xr.DataArray):
        return values.drop_vars([name for name, c in values.coords.items() if "point" in c.dims])
    if callable(values) and points is not None:
        values = call_on_columns(values, Schema.read(x).columns, points)
    array = np.asarray(as_pandas(values), float)
    return xr.DataArray(array, dims=[*(f"dim_{i}" for i in range(array.ndim - 1, 0, -1)), "point"])
