"""Integrals over a whole manifold or graph, by its own quadrature."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.manifold import Space
from pymc_bnp.domains.sphere import Globe
from pymc_bnp.posterior.densities import node_masses
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.prediction import predict_at
from pymc_bnp.posterior.quadrature import weight_at
from pymc_bnp.processes.composite import leaves
from pymc_bnp.storage.records import DensityRecord

_FUNCTIONS = 4096  # whose products the quadrature of f integrates


def manifold_of(draws: Draws, terms: Sequence[int] | None = None) -> Space | None:
    """Return the manifold that these terms are functions of, if they have no other input."""
    every = draws.field.process.terms
    chosen = every if terms is None else [every[i] for i in terms]
    domains = [leaf.domain for term in chosen for leaf in leaves(term).values() if leaf.domain.axes]
    spaces = [getattr(domain, "space", None) or domain for domain in domains]
    if not spaces or not all(isinstance(space, Space) for space in spaces):
        return None
    first = spaces[0]
    alike = [
        list(one.axes) == list(first.axes) and np.allclose(one.span, first.span) for one in spaces
    ]
    return first if all(alike) else None


def is_curved(draws: Draws) -> bool:
    """Whether the inputs are on a manifold that no box of coordinates measures."""
    return not isinstance(manifold_of(draws), Ring | None)


def on_axes(draws: Draws, space: Space, nodes: Array) -> Array:
    """Return encoded inputs that have the manifold's own columns from `nodes`."""
    points = np.tile(draws.inputs[0, : len(draws.field.schema.columns)], (len(nodes), 1))
    points[:, space.axes] = nodes
    if isinstance(space, Globe) and draws.inputs[:, space.axes[0]].max() > 180:
        points[:, space.axes[0]] %= 360  # a weight reads longitudes as the user gave them
    return points


def manifold_integrals(
    draws: Draws, weights: list[Callable | None], domain: Any, given: Any, options: dict[str, Any]
) -> xr.DataArray:
    space = manifold_of(draws)
    assert space
    if domain is not None or given is not None:
        raise ValueError(
            f"An integral is over the whole {space.label}: drop domain= and given=. For a region, "
            "use a weight that is 0 outside it."
        )

    def rules(points: Array) -> Array:
        return np.array([weight_at(one, draws.field.schema.columns, points) for one in weights])

    if not isinstance(draws.record, DensityRecord):
        has_basis = hasattr(draws.field.expansion, "bases")
        nodes, volumes = space.quadrature(_FUNCTIONS if has_basis else _FUNCTIONS // 4)
        points = on_axes(draws, space, nodes)
        weighted = xr.DataArray(rules(points) * volumes, dims=("entry", "point"))
        return predict_at(draws, points, **options).dot(weighted)
    grid: Any = draws.record.space.refined()
    at_nodes = rules(grid.nodes).T
    found = np.concatenate([masses @ at_nodes for masses in node_masses(draws, grid, np.zeros(0))])
    return xr.DataArray(found.reshape(*draws.shape, -1), draws.coords, ("chain", "draw", "entry"))
