"""Integrals of a function, from its paths at the nodes of a quadrature rule."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import qmc

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import read_bounds
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.coordinates import east_and_north
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.manifold import Space, numeric_columns
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import Panels, interpolation_error
from pymc_bnp.domains.polygons import Region, are_vertices, geo_interface
from pymc_bnp.domains.sphere import Globe
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.manifolds import check_whole, on_axes
from pymc_bnp.posterior.quadrature import Axis, product_rule, weight_at

_PANELS = {1: (8, 16, 32, 64, 128, 256, 400), 2: (2, 3, 5)}  # to try, by number of inputs
_SOBOL_POINTS = 4096
_FUNCTIONS = 4096  # whose products the quadrature on a manifold integrates
# Shares of f's posterior standard deviation. A dense path costs the cube of its nodes.
_TOLERANCE, _DENSE_TOLERANCE = 1e-3, 2e-2
# A polygon's weights are taken on many cells, and f at the centroids of blocks of them.
_CELLS = 400_000
_FIRST_BLOCK, _FINEST_BLOCK = 32, 4  # cells along a side, which give 400 and 25,000 nodes
_DENSE_NODES = 3_000  # with a probe's coarser ones, within the limit on joint paths
# In the integral's posterior sds. The gap to a coarser rule is about thrice the finer one's error.
_REGION_TOLERANCE, _REGION_WARNING = 0.15, 1.0

type Rules = tuple[Array, Array]  # nodes, and for each weight a row r with ∫ weight · f = r · f
type Probe = Callable[[Array], xr.DataArray]  # a few paths at encoded inputs


def choose_rules(
    draws: Draws,
    axes: list[int],
    space: Space | None,
    domain: Any,
    weights: list,
    probe: Probe,
    copies: int,
) -> Rules:
    """Return the rules for the user's domain. f is wanted `copies` times at each node.

    The nodes, and what the weights take, are the encoded columns `axes`.
    """
    if (geometry := geo_interface(domain)) or (len(axes) == 2 and are_vertices(domain)):
        region = Region.read(geometry or domain, "domain")
        most = _DENSE_NODES / copies if draws.field.expansion.has_dense_paths else np.inf
        return _refined(_region_rules(draws, axes, space, region, weights), probe, most)
    if space and not space.is_flat:
        check_whole(space, domain)
        return _manifold_rules(draws, axes, space, weights)
    return _box_rules(draws, axes, domain, weights, probe)


def _manifold_rules(draws: Draws, axes: list[int], space: Space, weights: list) -> Rules:
    has_basis = draws.field.expansion.bases_by_term
    nodes, volumes = space.quadrature(_FUNCTIONS if has_basis else _FUNCTIONS // 4)
    points, columns = on_axes(draws, space, nodes)[:, axes], draws.field.schema.only(axes).columns
    return points, np.array([weight_at(one, columns, points) for one in weights]) * volumes


def _box_rules(draws: Draws, axes: list[int], domain: Any, weights: list, probe: Probe) -> Rules:
    """The box is by default the range of the fitted inputs."""
    columns, inputs = draws.field.schema.only(axes).columns, draws.inputs[:, axes]
    bounds = read_bounds(domain, columns, np.transpose([inputs.min(axis=0), inputs.max(axis=0)]))
    if len(columns) in _PANELS:
        sides = _resolving_axes(draws, columns, bounds, probe)
        return _nodes(sides), np.array([product_rule(sides, one) for one in weights])
    points = qmc.scale(qmc.Sobol(len(columns), rng=0).random(_SOBOL_POINTS), *bounds.T)
    cell = np.prod(np.diff(bounds)) / _SOBOL_POINTS
    return points, np.array([cell * weight_at(one, columns, points) for one in weights])


def _region_rules(
    draws: Draws, axes: list[int], space: Space | None, region: Region, weights: list
) -> Callable[[int], Rules]:
    """Return the rules for each size of block. No node has a negative share of the area."""
    columns = draws.field.schema.only(axes).columns
    if len(axes) != 2:
        raise ValueError(
            f"A polygon covers two inputs, and the integral is over {[c.label for c in columns]}. "
            "Hold the others fixed with given=, or leave their terms out with term= or exclude=."
        )
    numeric_columns(draws.field.schema, axes, "polygon")
    order = east_and_north(columns) or [0, 1]
    cells = region.cells(_CELLS)
    _check_overlap(region, draws.inputs[:, axes][:, order], [columns[i] for i in order], space)
    volumes = cells.areas
    if isinstance(space, Globe):
        volumes = volumes * np.radians(space.radius) ** 2 * np.cos(np.radians(cells.centres[:, 1]))
    masses = [volumes * weight_at(one, columns, cells.centres[:, order]) for one in weights]

    def rules(side: int) -> Rules:
        centroids, blocks = cells.merged(side)
        return centroids[:, order], np.array([np.bincount(blocks, one) for one in masses])

    return cache(rules)


def _refined(rules: Callable[[int], Rules], probe: Probe, most: float) -> Rules:
    """Halve the blocks until that changes the integrals little, or gives over `most` nodes."""
    side = _FIRST_BLOCK
    while len(rules(side)[0]) > max(most, 4):
        side *= 2
    while (gap := _gap(rules(2 * side), rules(side), probe)) > _REGION_TOLERANCE:
        if side == _FINEST_BLOCK or len(rules(side // 2)[0]) > most:
            break
        side //= 2
    if gap > _REGION_WARNING:
        _warn(
            f"The polygon's {len(rules(side)[0]):,} nodes may not resolve the function: a quarter "
            f"as many move the integral by {gap:.1f} posterior sds. Integrate over smaller "
            "polygons, or for fewer groups and rows of given at a time."
        )
    return rules(side)


def _gap(coarse: Rules, fine: Rules, probe: Probe) -> float:
    """Return the gap between two rules on the same paths, in the integral's posterior sd."""
    paths = probe(np.concatenate([coarse[0], fine[0]])).transpose("chain", "draw", ..., "point")
    first, second = np.split(paths.to_numpy(), [len(coarse[0])], axis=-1)
    found = second @ fine[1].T
    squares = np.mean((first @ coarse[1].T - found) ** 2, axis=(0, 1))
    # A floor, for a single draw and for an integral that is all but known.
    variances = found.var(axis=(0, 1)) + (1e-3 * np.abs(found).mean(axis=(0, 1))) ** 2
    return float(np.sqrt(np.max(squares / variances.clip(1e-300))))


def _check_overlap(region: Region, inputs: Array, columns: list[Column], space: Any) -> None:
    (low, high), own = region.bounds, slice(int(isinstance(space, Globe)), 2)  # longitudes wrap
    if ((low > inputs.max(axis=0)) | (high < inputs.min(axis=0)))[own].any():
        _warn(
            "The polygon lies beyond all the fitted inputs. Its vertices are read as "
            f"({columns[0].label}, {columns[1].label}), in the units of those columns."
        )


def _warn(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),))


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
