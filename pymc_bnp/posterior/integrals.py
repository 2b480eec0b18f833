"""Integrals of a function, from its paths at the nodes of a quadrature rule."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import qmc

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import read_bounds
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.manifold import Space
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import Panels, interpolation_error
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.manifolds import on_axes
from pymc_bnp.posterior.quadrature import Axis, product_rule, weight_at

_PANELS = {1: (8, 16, 32, 64, 128, 256, 400), 2: (2, 3, 5)}  # to try, by number of inputs
_SOBOL_POINTS = 4096
_FUNCTIONS = 4096  # whose products the quadrature on a manifold integrates
# Shares of f's posterior standard deviation. A dense path costs the cube of its nodes.
_TOLERANCE, _DENSE_TOLERANCE = 1e-3, 2e-2

type Probe = Callable[[Array], xr.DataArray]  # a few paths at encoded inputs


def manifold_rules(
    draws: Draws, axes: list[int], space: Space, weights: list
) -> tuple[Array, Array]:
    """Return nodes over the manifold, and for each weight a row r with ∫ weight · f = r · f.

    The nodes, and what the weights take, are the encoded columns `axes`.
    """
    has_basis = draws.field.expansion.bases_by_term
    nodes, volumes = space.quadrature(_FUNCTIONS if has_basis else _FUNCTIONS // 4)
    points, columns = on_axes(draws, space, nodes)[:, axes], draws.field.schema.only(axes).columns
    return points, np.array([weight_at(one, columns, points) for one in weights]) * volumes


def box_rules(
    draws: Draws, axes: list[int], domain: Any, weights: list, probe: Probe
) -> tuple[Array, Array]:
    """Return the same over a box, which by default is the range of the fitted inputs."""
    columns, inputs = draws.field.schema.only(axes).columns, draws.inputs[:, axes]
    bounds = read_bounds(domain, columns, np.transpose([inputs.min(axis=0), inputs.max(axis=0)]))
    if len(columns) in _PANELS:
        sides = _resolving_axes(draws, columns, bounds, probe)
        return _nodes(sides), np.array([product_rule(sides, one) for one in weights])
    points = qmc.scale(qmc.Sobol(len(columns), rng=0).random(_SOBOL_POINTS), *bounds.T)
    cell = np.prod(np.diff(bounds)) / _SOBOL_POINTS
    return points, np.array([cell * weight_at(one, columns, points) for one in weights])


def _resolving_axes(
    draws: Draws, columns: Sequence[Column], bounds: Array, probe: Probe
) -> list[Axis]:
    """Return the fewest panels on which a few paths leave little unresolved."""
    tolerance = _DENSE_TOLERANCE if draws.field.expansion.has_dense_paths else _TOLERANCE
    for count in _PANELS[len(bounds)]:
        axes = []
        for column, (low, high) in zip(columns, bounds, strict=True):
            panels = Panels(np.linspace(low, high, count + 1))
            axes.append(Axis(column, Margin(low, high, None, 0, 0), panels, np.r_[low, high]))
        paths = probe(_nodes(axes)).transpose("chain", "draw", ..., "point")
        sizes = (axis.panels.size for axis in axes)
        values = paths.to_numpy().reshape(paths.shape[0] * paths.shape[1], -1, *sizes)
        left = max(interpolation_error(values.swapaxes(-1, -1 - i)) for i in range(len(axes)))
        # The panels' errors are independent, and average out.
        if left <= tolerance * np.sqrt(count * values.var(axis=0).mean()):
            break
    return axes


def _nodes(axes: Sequence[Axis]) -> Array:
    return grid_of((axis.panels.nodes for axis in axes), "ij")
