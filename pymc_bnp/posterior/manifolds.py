"""The manifold or graph that a piece's function is defined on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.manifold import Space
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.composite import leaves


def manifold_of(draws: Draws, terms: Sequence[int] | None = None) -> Space | None:
    """Return the manifold that these terms are functions of, if they have no other input."""
    every = draws.field.process.terms
    chosen = every if terms is None else [every[i] for i in terms]
    domains = [leaf.domain for term in chosen for leaf in leaves(term).values() if leaf.domain.axes]
    spaces = [domain.manifold for domain in domains]
    if not spaces or None in spaces:
        return None
    first = spaces[0]
    alike = [
        list(one.axes) == list(first.axes) and np.allclose(one.span, first.span) for one in spaces
    ]
    return first if all(alike) else None


def curved_manifold(draws: Draws) -> Space | None:
    """Return the inputs' manifold, if it is one that no box of coordinates measures."""
    space = manifold_of(draws)
    return None if space is None or space.is_flat else space


def check_whole(space: Space, domain: Any, given: Any) -> None:
    """Refuse an integral over a part of the manifold."""
    if domain is not None or given is not None:
        raise ValueError(
            f"An integral is over the whole {space.label}: drop domain= and given=. For a region, "
            "use a weight that is 0 outside it."
        )


def on_axes(draws: Draws, space: Space, nodes: Array) -> Array:
    """Return encoded inputs that have the manifold's own columns from `nodes`."""
    points = np.tile(draws.inputs[0, : len(draws.field.schema.columns)], (len(nodes), 1))
    points[:, space.axes] = space.in_convention_of(draws.inputs, nodes)
    return points
