"""Numbers computed from an unknown function or density, one for each draw."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import qmc

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.domains.box import read_bounds
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import Panels, interpolation_error
from pymc_bnp.models.tempering import read_rho
from pymc_bnp.posterior.densities import node_masses
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.manifolds import is_curved, manifold_integrals
from pymc_bnp.posterior.prediction import predict_at
from pymc_bnp.posterior.quadrature import Axis, product_rule, weight_at
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.storage.records import DensityRecord

_PANELS = {1: (8, 16, 32, 64, 128, 256, 400), 2: (2, 3, 5)}  # to try, by number of inputs
_SOBOL_POINTS = 4096
_PROBED_DRAWS = 16
# Shares of f's posterior standard deviation. A dense path costs the cube of its nodes.
_TOLERANCE, _DENSE_TOLERANCE = 1e-3, 2e-2


def integral(
    idata: xr.DataTree,
    name: str,
    weight: Callable | Mapping[str, Callable] | None = None,
    *,
    domain: Any = None,
    given: Any = None,
    progressbar: bool = True,
    model: Any = None,
    **options: Any,
) -> Any:
    """Return draws of ∫ weight(x) · f(x) dx, in the user's units. Dates count in days.

    For a density it is the expectation of `weight`: `lambda y: y` gives the mean, and
    `lambda y: y > 3` a tail probability.

    Parameters
    ----------
    idata, name, progressbar, model
        As for `predict`.
    weight : function, or a mapping of names to functions, optional
        It gets an array for each input, in the user's types and zone, and may jump. They come in
        the fitted order, unless its parameters have the inputs' names. A mapping gives a Dataset,
        whose integrals are of the same paths.
    domain : (low, high), or one pair for each input, optional
        By default, and for an end that is `None`, the range of the fitted inputs or the density's
        support.
    given : optional
        The covariates of a conditional density. The result has a `point` for each row.
    **options
        For `predict`, such as `derivative`, `center` or `random_seed`.

    Examples
    --------
    >>> area = bnp.integral(idata, "y", domain=(0, np.pi))
    >>> round(float(area.mean()))
    2
    >>> tail = bnp.integral(idata, "wait", lambda wait: wait > 5)
    """
    draws = Draws(idata, name, model)
    weights = weight if isinstance(weight, Mapping) else {f"{name}_integral": weight}
    if not weights or not all(one is None or callable(one) for one in weights.values()):
        raise TypeError("weight must be a function of the inputs, or a mapping of names to such.")
    is_density, functions = isinstance(draws.record, DensityRecord), list(weights.values())
    if is_density and options:
        raise ValueError(f"{sorted(options)} do not apply to the density {name!r}.")
    if options.get("noise", False) is not False or not options.get("joint", True):
        raise ValueError("An integral is of whole paths without noise: drop noise= and joint=.")
    with progress_bars(progressbar):
        if is_curved(draws):
            results = manifold_integrals(draws, functions, domain, given, options)
        elif is_density:
            results = _expectations(draws, functions, domain, given)
        elif given is not None:
            raise ValueError(f"given= needs a conditional density, and {name!r} is not one.")
        else:
            results = _integrals(draws, functions, domain, options)
    named = xr.Dataset({label: results.isel(entry=i) for i, label in enumerate(weights)})
    return named if isinstance(weight, Mapping) else named[f"{name}_integral"]


def quantile(
    idata: xr.DataTree,
    name: str,
    q: Any,
    *,
    column: int | str | None = None,
    given: Any = None,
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

    Examples
    --------
    >>> bnp.quantile(idata, "wait", [0.1, 0.5, 0.9]).dims
    ('chain', 'draw', 'q')
    """
    draws, probs = Draws(idata, name, model), np.asarray(q, dtype=float)
    if not isinstance(draws.record, DensityRecord):
        raise ValueError(f"name must be a density from LogisticGP, and {name!r} is not one.")
    if is_curved(draws):
        raise ValueError(f"{name!r} is on a domain with no order, so it has no quantiles.")
    if probs.ndim > 1 or not probs.size or not ((probs > 0) & (probs < 1)).all():
        raise ValueError(f"q must be one or more probabilities between 0 and 1; got {q!r}.")
    space = _space(draws)
    axes = _density_axes(draws, space, None)
    labels = [axis.column.label for axis in axes]
    places: dict[Any, int] = {key: i for i, label in enumerate(labels) for key in (i, label)}
    if column not in places and (column is not None or len(axes) > 1):
        raise ValueError(f"column must be one of {labels}, or its position; got {column!r}.")
    place = places.get(column, 0)
    axis = axes[place]

    def statistic(masses: Array) -> Array:
        grid = masses.reshape(len(masses), *(one.panels.size for one in axes))
        margin = np.moveaxis(grid, 1 + place, 1).reshape(len(masses), axis.panels.size, -1).sum(2)
        return axis.values(axis.panels.quantiles(margin, np.atleast_1d(probs)))

    result = _of_masses(draws, space, given, statistic).rename(entry="q").rename(f"{name}_quantile")
    result = result.assign_coords(q=np.atleast_1d(probs))
    if axis.column.kind != "numbers":
        [origin] = pd.Index(axis.column.decode(np.zeros(1)))
        result.attrs["units"] = f"days since {origin}" if axis.column.origin else "days"
    return result if probs.ndim else result.squeeze("q")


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


def _integrals(draws: Draws, weights: list, domain: Any, options: dict[str, Any]) -> xr.DataArray:
    columns = draws.field.schema.columns
    inputs = draws.inputs[:, : len(columns)]  # without the groups
    bounds = read_bounds(domain, columns, np.transpose([inputs.min(axis=0), inputs.max(axis=0)]))
    if len(columns) in _PANELS:
        axes = _resolving_axes(draws, bounds, options)
        points, rules = _nodes(axes), [product_rule(axes, one) for one in weights]
    else:
        points = qmc.scale(qmc.Sobol(len(columns), rng=0).random(_SOBOL_POINTS), *bounds.T)
        cell = np.prod(np.diff(bounds)) / _SOBOL_POINTS
        rules = [cell * weight_at(one, columns, points) for one in weights]
    paths = predict_at(draws, points, **options)
    return paths.dot(xr.DataArray(rules, dims=("entry", "point")))


def _resolving_axes(draws: Draws, bounds: Array, options: dict[str, Any]) -> list[Axis]:
    """Return the fewest panels on which a few paths leave little unresolved."""
    few = draws.thinned(_PROBED_DRAWS)
    tolerance = _DENSE_TOLERANCE if draws.field.expansion.has_dense_paths else _TOLERANCE
    options = options | ({} if options.get("mean") is None else {"mean": 0.0})
    for count in _PANELS[len(bounds)]:
        axes = []
        for column, (low, high) in zip(draws.field.schema.columns, bounds, strict=True):
            panels = Panels(np.linspace(low, high, count + 1))
            axes.append(Axis(column, Margin(low, high, None, 0, 0), panels, np.r_[low, high]))
        paths = predict_at(few, _nodes(axes), **options).transpose("chain", "draw", ..., "point")
        values = paths.to_numpy().reshape(few.count, -1, *(axis.panels.size for axis in axes))
        left = max(interpolation_error(values.swapaxes(-1, -1 - i)) for i in range(len(axes)))
        # The panels' errors are independent, and average out.
        if left <= tolerance * np.sqrt(count * values.var(axis=0).mean()):
            break
    return axes


def _nodes(axes: Sequence[Axis]) -> Array:
    return grid_of((axis.panels.nodes for axis in axes), "ij")


def _expectations(draws: Draws, weights: list, domain: Any, given: Any) -> xr.DataArray:
    space = _space(draws)
    axes = _density_axes(draws, space, domain)
    rules = np.array([product_rule(axes, one) for one in weights]) / np.exp(space.log_weights)
    return _of_masses(draws, space, given, lambda masses: masses @ rules.T)


def _space(draws: Draws) -> DensitySpace:
    """exp(f) is interpolated here, which takes more nodes than to integrate it."""
    space = draws.record.space.refined()
    return space.refined() if len(space.margins) == 1 else space


def _density_axes(draws: Draws, space: DensitySpace, domain: Any) -> list[Axis]:
    columns = draws.field.schema.columns[-len(space.margins) :]
    support = np.array([[margin.low, margin.high] for margin in space.margins])
    whole = np.tile([-np.inf, np.inf], (len(columns), 1))
    bounds = read_bounds(domain, columns, whole).clip(support[:, :1], support[:, 1:])
    axes = [Axis(*each) for each in zip(columns, space.margins, space.panels, bounds, strict=True)]
    if not all(np.ptp(axis.margin.level(axis.bounds)) for axis in axes):
        raise ValueError(f"domain must overlap the density's support; got {domain}.")
    return axes


def _of_masses(draws: Draws, space: DensitySpace, given: Any, statistic: Callable) -> xr.DataArray:
    """Apply a statistic of the nodes' masses, for each row of `given` if there are any."""
    schema, rows, labels = draws.field.schema, np.zeros((1, 0)), {}
    if space.is_conditional != (given is not None):
        kind = "is" if space.is_conditional else "is not"
        raise ValueError(f"A conditional density needs given=, and {draws.name!r} {kind} one.")
    if space.is_conditional:
        covariates = schema.without_last
        rows = covariates.encode(given, "given")
        labels = covariates.coordinates(rows)
    values = np.stack(
        [np.concatenate([*map(statistic, node_masses(draws, space, row))]) for row in rows], axis=1
    )
    result = xr.DataArray(
        values.reshape(*draws.shape, len(rows), -1),
        dims=("chain", "draw", "point", "entry"),
        coords=draws.coords | labels,
    )
    return result if space.is_conditional else result.squeeze("point")
