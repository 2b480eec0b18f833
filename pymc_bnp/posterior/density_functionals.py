"""Expectations and quantiles of a density, from the masses of its grid's nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import read_bounds
from pymc_bnp.domains.polygons import geo_interface
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.manifolds import check_whole, curved_manifold
from pymc_bnp.posterior.normalisation import node_masses
from pymc_bnp.posterior.quadrature import Axis, product_rule, weight_at
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.storage.records import JointDensityRecord


def expectations(draws: Draws, weights: list, domain: Any, given: Any) -> xr.DataArray:
    """Return the mean of each weight under the density, along the dimension `entry`."""
    if geo_interface(domain):
        raise ValueError("A density takes no polygon. Use a weight that is 0 outside it.")
    if manifold := curved_manifold(draws):
        check_whole(manifold, domain)
        space = draws.record.space.refined()
        columns, nodes = draws.field.schema.columns, space.nodes
        rules = np.array([weight_at(one, columns, nodes) for one in weights])
    else:
        space = _space(draws)
        axes = _density_axes(draws, space, domain)
        rules = np.array([product_rule(axes, one) for one in weights]) / np.exp(space.log_weights)
    return _of_masses(draws, space, given, lambda masses: masses @ rules.T)


def quantiles(draws: Draws, q: Any, column: int | str | None, given: Any) -> xr.DataArray:
    """Return `quantile`'s result."""
    if curved_manifold(draws):
        raise ValueError(f"{draws.name!r} is on a domain with no order, so it has no quantiles.")
    probs = np.asarray(q, dtype=float)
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

    result = _of_masses(draws, space, given, statistic).rename(entry="q")
    result = result.rename(f"{draws.name}_quantile").assign_coords(q=np.atleast_1d(probs))
    if axis.column.kind != "numbers":
        [origin] = pd.Index(axis.column.decode(np.zeros(1)))
        result.attrs["units"] = f"days since {origin}" if axis.column.origin else "days"
    return result if probs.ndim else result.squeeze("q")


def _space(draws: Draws) -> DensitySpace:
    """exp(f) is interpolated here, which takes more nodes than to integrate it."""
    if isinstance(draws.record, JointDensityRecord):
        raise ValueError(
            "integral and quantile serve densities of one or two columns, where f selects none of "
            f"them. For {draws.name!r}, summarise the rows of pm.sample_posterior_predictive."
        )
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
