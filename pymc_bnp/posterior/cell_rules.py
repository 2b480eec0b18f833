"""Rules for ∫ weight · intensity over a region, from the intensity in each cell."""

import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import read_bounds
from pymc_bnp.domains.cells import BoxCells, Partition
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import numeric_columns
from pymc_bnp.domains.polygons import Region, are_vertices, geo_interface
from pymc_bnp.domains.windows import Window
from pymc_bnp.posterior.manifolds import check_whole
from pymc_bnp.posterior.quadrature import weight_at

_PARTS = 400_000  # of all the cells, at most, on which a weight or a region's edge is followed
_OUTSIDE = 0.01  # the share of a region, past which a warning says that it is left out


def cell_rules(cells: Partition, coordinates: Schema, domain: Any, weights: list) -> Array:
    """Return, for each weight, its integral over the part of each cell in the user's domain."""
    columns = coordinates.columns
    if not isinstance(cells, BoxCells):
        check_whole(cells.space, domain)  # type: ignore[attr-defined]
        return np.array([weight_at(one, columns, cells.nodes) for one in weights]) * cells.volumes
    parts, homes = cells, np.arange(len(cells.shares))
    is_plain = domain is None and not any(weights)
    while not is_plain and len(homes) * 2 ** len(columns) <= _PARTS:
        parts, parents = parts.split(np.ones(len(homes), bool))
        homes = homes[parents]
    volumes = parts.volumes
    if domain is not None:
        volumes = _volumes_in(parts, _read_region(cells.window, coordinates, domain))
    nodes, homes, volumes = (one[volumes > 0] for one in (parts.nodes, homes, volumes))
    masses = [volumes * weight_at(one, columns, nodes) for one in weights]
    return np.array([np.bincount(homes, one, len(cells.shares)) for one in masses])


def reaches_beyond(cells: Partition, coordinates: Schema, domain: Any) -> bool:
    """Return whether the user's domain is an interval that passes an end of the fitted one."""
    if domain is None or not isinstance(cells, BoxCells) or cells.window.wraps != [False]:
        return False
    region = _read_region(cells.window, coordinates, domain)
    return not cells.contains(np.array([region.low, region.high])).all()


def _read_region(window: Window, coordinates: Schema, domain: Any) -> Window:
    ndim = len(window.low)
    if geo_interface(domain) or (ndim == 2 and are_vertices(domain)):
        if ndim != 2:
            raise ValueError(f"A polygon covers two coordinates, and the domain has {ndim}.")
        numeric_columns(coordinates, [0, 1], "polygon")
        region = Region.read(domain, "domain")
        region.check()
        low, high = region.bounds
        return Window(low, high, [False] * 2, region.rings, window.radius)
    # The user's pairs are in the order of the columns of observed.
    order = np.argsort([column.position for column in coordinates.columns]).tolist()
    whole = np.column_stack([window.low, window.high])[order]
    low, high = read_bounds(domain, coordinates.only(order).columns, whole)[np.argsort(order)].T
    return Window(low, high, [False] * ndim, (), window.radius)


def _volumes_in(parts: BoxCells, region: Window) -> Array:
    """Return the volume of each part in the region, which may run round a side that wraps."""
    window, low, high = parts.window, parts.at(0), parts.at(1)
    first, last = (np.floor((end - window.low) / window.spans) for end in (region.low, region.high))
    turns = [
        np.arange(start, end + 1) if wraps else [0]
        for start, end, wraps in zip(first, last, window.wraps, strict=True)
    ]
    shifts = np.array([*product(*turns)]) * window.spans
    shares = sum(np.minimum(region.shares(low + one, high + one), parts.shares) for one in shifts)
    [whole] = region.shares(region.low[None], region.high[None]) * region.spans.prod()
    if not (inside := shares @ (high - low).prod(axis=1) / whole):
        raise ValueError(
            "domain lies outside the fitted one. Check its units, and the order of its coordinates."
        )
    if inside < 1 - _OUTSIDE:
        warnings.warn(
            f"Only {inside:.0%} of domain lies within the fitted one, and the rest is left out.",
            skip_file_prefixes=(str(Path(__file__).parent),),
        )
    return shares * window.measure(low, high)
