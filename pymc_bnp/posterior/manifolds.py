"""The manifold or graph that a piece's function is defined on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.graph import Nodes
from pymc_bnp.domains.manifold import Space
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.composite import leaves


def domains_of(draws: Draws, terms: Sequence[int] | None = None) -> list[Box]:
    """Return the domains of the simple processes in these terms that read some input."""
    every = draws.field.process.terms
    chosen = every if terms is None else [every[i] for i in terms]
    return [leaf.domain for term in chosen for leaf in leaves(term).values() if leaf.domain.axes]


def manifold_of(
    draws: Draws, terms: Sequence[int] | None = None, axes: Sequence[int] | None = None
) -> Space | None:
    """Return the manifold that these terms are functions of, if they have no other input.

    With `axes`, the inputs but those are held fixed.
    """
    domains = [one for one in domains_of(draws, terms) if axes is None or {*axes} & {*one.axes}]
    spaces = [domain.manifold for domain in domains]
    if not spaces or None in spaces:
        return None
    return spaces[0] if all(_is_alike(spaces[0], one) for one in spaces) else None


def _is_alike(first: Any, second: Any) -> bool:
    """Graphs on one column have the same nodes, whatever lengths their priors use."""
    if list(first.axes) != list(second.axes):
        return False
    return isinstance(first, Nodes) or np.allclose(first.span, second.span)


def curved_manifold(draws: Draws) -> Space | None:
    """Return the inputs' manifold, if it is one that no box of coordinates measures."""
    space = manifold_of(draws)
    return None if space is None or space.is_flat else space


def check_whole(space: Space, domain: Any) -> None:
    """Refuse an integral over a part of the manifold."""
    if domain is not None:
        raise ValueError(
            f"An integral is over the whole {space.label}: drop domain=. For a region, use a "
            "weight that is 0 outside it or, for a function on a Sphere, a polygon."
        )


def on_axes(draws: Draws, space: Space, nodes: Array) -> Array:
    """Return encoded inputs that have the manifold's own columns from `nodes`."""
    points = np.tile(draws.inputs[0, : len(draws.field.schema.columns)], (len(nodes), 1))
    points[:, space.axes] = space.in_convention_of(draws.inputs, nodes)
    return points
