"""Credible sets for a whole function."""

from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.frames import check_same_points
from pymc_bnp.domains.inputs import read_response
from pymc_bnp.domains.trapezoid import trapezoid_weights

_ROUNDING = 1e-13  # of a value; a spread below this is not uncertainty


def credible_band(draws: Any, prob: float | None = None, blowup: float = 1.0) -> xr.DataArray:
    """Return a band that holds the whole function, at all its points at once.

    It is mean ± blowup · c · sd, where c is the `prob` quantile of a draw's largest
    abs(f − mean) / sd. The result has `ci_bound` in place of `chain` and `draw`, and c in
    `attrs["multiplier"]`.

    Parameters
    ----------
    draws : DataArray
        From `predict`, or computed from its result. Or an array whose last axis is the points.
    prob : float, optional
        By default ArviZ's `rcParams["stats.ci_prob"]`.
    blowup : float
        Multiplies the width, so that the set covers a fixed truth as often as `prob` says. For a
        function that may be rough, use 1.5 after `Series()` or `Matern()`, and 3 after `SqExp()`.
        The manual's page on coverage has the measurements. No such factor makes a band hold a jump.

    Returns
    -------
    DataArray
        The lower and the upper bound at each point.

    References
    ----------
    Szabó, van der Vaart and van Zanten (2015), *Frequentist coverage of adaptive nonparametric
    Bayesian credible sets*.

    Examples
    --------
    >>> bnp.credible_band(bnp.predict(idata, "y", x), 0.95).dims
    ('ci_bound', 'point')
    """
    prob, blowup = read_level(prob, blowup)
    values, layout = _read_paths(draws)
    center, sd = values.mean(axis=0), values.std(axis=0)
    varies = sd > _ROUNDING * np.abs(center)
    scores = np.abs(values - center)
    scores /= np.where(varies, sd, np.inf)
    multiplier = float(np.quantile(scores.reshape(len(values), -1).max(axis=1), prob))
    # Where f is fixed, the band holds every draw's rounding error.
    half = blowup * np.maximum(multiplier, ~varies * np.sqrt(len(values))) * sd
    return xr.DataArray(
        [center - half, center + half],
        dims=("ci_bound", *layout.dims),
        coords={**layout.coords, "ci_bound": ["lower", "upper"]},
        name=layout.name,
        attrs={"prob": prob, "blowup": blowup, "multiplier": multiplier},
    )


def credible_ball(
    draws: Any, prob: float | None = None, blowup: float = 1.0, *, weights: Any = None
) -> xr.Dataset:
    """Return the L² ball about the posterior mean that holds a share `prob` of the draws.

    Distance is the root mean square over the points' range, so it is in the units of f whatever
    those of x. The result holds `center`, `radius` and each point's `weight`: a function g is in
    the ball if `np.sqrt((weight * (g - center) ** 2).sum()) <= radius`.

    Parameters
    ----------
    draws, prob, blowup
        As for `credible_band`.
    weights : vector, optional
        Of the points. By default the trapezoid rule's, for one input or a grid; otherwise equal.

    Returns
    -------
    Dataset
        The ball.

    References
    ----------
    Szabó, van der Vaart and van Zanten (2015), *Frequentist coverage of adaptive nonparametric
    Bayesian credible sets*.

    Examples
    --------
    >>> list(bnp.credible_ball(bnp.predict(idata, "y", x), 0.95))
    ['center', 'radius', 'weight']
    """
    prob, blowup = read_level(prob, blowup)
    values, layout = _read_paths(draws)
    center = values.mean(axis=0)
    weight = np.broadcast_to(_read_weights(weights, layout), center.shape)
    weight = weight / weight.sum()
    distances = np.sqrt(((values - center) ** 2).reshape(len(values), -1) @ weight.ravel())
    parts = {
        "center": (layout.dims, center),
        "radius": blowup * np.quantile(distances, prob),
        "weight": (layout.dims, weight),
    }
    return xr.Dataset(parts, layout.coords, {"prob": prob, "blowup": blowup})


def read_interval(ci_prob: float | None, ci_kind: str | None) -> tuple[float, str]:
    """Check a pointwise interval's probability and kind, by default ArviZ's."""
    prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    kind = ci_kind or rcParams["stats.ci_kind"]
    if kind not in ("eti", "hdi") or not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise ValueError("ci_kind must be 'eti' or 'hdi', and ci_prob between 0 and 1.")
    return float(prob), kind


def pointwise_interval(values: xr.DataArray, prob: float, kind: str) -> Array:
    """Return the lower and the upper bounds."""
    from arviz_stats import eti, hdi

    return (eti if kind == "eti" else hdi)(values, prob=prob).transpose("ci_bound", ...).to_numpy()


def read_level(prob: float | None, blowup: float) -> tuple[float, float]:
    """Check a credible set's probability, by default ArviZ's, and its blow-up factor."""
    prob = rcParams["stats.ci_prob"] if prob is None else prob
    if not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise ValueError(f"prob must be between 0 and 1, such as 0.95; got {prob!r}.")
    if not (isinstance(blowup, Real) and 1 <= float(blowup) < np.inf):
        raise ValueError(f"blowup must be a finite number, 1 or more; got {blowup!r}.")
    return float(prob), float(blowup)


def _read_paths(draws: Any) -> tuple[Array, xr.DataArray]:
    """Return the paths along one leading axis, and one of them with its labels."""
    if isinstance(draws, xr.DataTree | xr.Dataset):
        raise TypeError("draws must be one function's draws: pass the result of bnp.predict.")
    if not isinstance(draws, xr.DataArray):
        array = np.atleast_2d(np.asarray(draws, dtype=float))
        draws = xr.DataArray(array.reshape(-1, array.shape[-1]), dims=("draw", "point"))
    if not draws.attrs.get("joint", 1):
        raise ValueError("draws are independent at each point. Predict with joint=True.")
    samples = [dim for dim in ("chain", "draw", "sample") if dim in draws.dims]
    if np.prod([draws.sizes[dim] for dim in samples]) < 2 or len(samples) == draws.ndim:
        raise ValueError(
            "draws must hold several draws at one or more points, as from bnp.predict; its "
            f"dimensions are {dict(draws.sizes)}."
        )
    draws = draws.transpose(*samples, ..., *["point"] * ("point" in draws.dims))
    layout = draws.isel(dict.fromkeys(samples, 0), drop=True)
    values = np.asarray(draws, dtype=float).reshape(-1, *layout.shape)
    if not np.isfinite(values).all():
        raise ValueError("draws has missing or infinite values. Drop those points.")
    return values, layout


def _read_weights(weights: Any, layout: xr.DataArray) -> Array:
    if weights is None:
        columns = [c.data for c in layout.coords.values() if c.dims == layout.dims[-1:]]
        found = trapezoid_weights(columns) if columns else None
        return np.ones(layout.shape[-1]) if found is None else found
    check_same_points(weights, layout, "weights")
    given = read_response(weights, "weights")
    if given.shape != layout.shape[-1:] or not ((given >= 0).all() and 0 < given.sum() < np.inf):
        raise ValueError(
            f"weights must be finite and not negative, one for each of the {layout.shape[-1]} "
            "points, and not all zero."
        )
    return given
