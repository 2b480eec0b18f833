"""Rules for ∫ weight · f, where f is costly and the weight is cheap but may jump.

f is known at the nodes of a few panels. The weight is integrated against their interpolating
polynomials on a far finer grid, so that a step costs no further value of f.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column, call_on_columns
from pymc_bnp.domains.frames import as_pandas
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import ORDER, Panels

_FINE_CELLS = {1: 16_384, 2: 96}  # along each axis, by number of inputs
# Cells shrink like this towards an end, where a base's quantile function is unbounded.
_GRADES = 4.0 ** -np.arange(1, 23)
_DIVERGENT = 5e-3  # share of an integral in the outermost cells


@dataclass(frozen=True)
class Axis:
    """One input, the panels over its levels, and the values between which to integrate."""

    column: Column
    margin: Margin
    panels: Panels
    bounds: Array

    def fine(self, cells: int) -> Panels:
        """Return about `cells` small panels within the bounds, none across an edge of `panels`."""
        low, high = self.margin.level(self.bounds)
        edges = np.unique(self.panels.edges.clip(low, high))
        edges = Panels(edges).split(1 + cells // len(edges)).edges
        if self.margin.base:
            steps = (high - low) * _GRADES
            edges = np.unique(np.r_[edges, low + steps, high - steps])
        return Panels(edges)

    def values(self, levels: Array) -> Array:
        """Return the input's finite values at these levels."""
        # A level that rounds to an end of the range would be an infinite value.
        inner = np.nextafter(self.margin.levels, self.margin.levels[::-1])
        return self.margin.value(levels.clip(*inner))


def product_rule(axes: Sequence[Axis], weight: Callable | None) -> Array:
    """Return r, for which ∫ weight · f over the levels is r · (f at the grid of nodes)."""
    fine = [axis.fine(1 if weight is None else _FINE_CELLS[len(axes)]) for axis in axes]
    points = grid_of((a.values(one.nodes) for a, one in zip(axes, fine, strict=True)), "ij")
    terms = reduce(np.multiply.outer, [one.weights for one in fine])
    terms = terms * weight_at(weight, [axis.column for axis in axes], points).reshape(terms.shape)
    for axis, one in zip(axes, fine, strict=True):
        if axis.margin.base:
            _check_tails(terms)
        nodes, stencil = axis.panels.stencil(one.nodes)
        entries = stencil.ravel(), nodes.ravel(), ORDER * np.arange(one.size + 1)
        # The next axis comes to the front, and after the last all are back in order.
        terms = (sparse.csr_array(entries, (one.size, axis.panels.size)).T @ terms).T
    return terms.ravel()


def weight_at(weight: Callable | None, columns: Sequence[Column], points: Array) -> Array:
    """Return the user's weight at encoded points, checked. `None` is 1 everywhere."""
    values: Any = 1.0 if weight is None else as_pandas(call_on_columns(weight, columns, points))
    if np.shape(values) not in ((), (len(points),)) or np.asarray(values).dtype.kind not in "biuf":
        raise ValueError(
            "weight must take an array for each input, and return one number for each entry. Wrap "
            "a function of single values in np.vectorize."
        )
    if not np.isfinite(values).all():
        raise ValueError("weight is missing or infinite in places. Keep them out with domain=.")
    return np.broadcast_to(np.asarray(values, dtype=float), len(points))


def _check_tails(terms: Array) -> None:
    sizes = np.abs(terms).reshape(len(terms), -1).sum(axis=1)
    if sizes[:ORDER].sum() + sizes[-ORDER:].sum() > _DIVERGENT * sizes.sum():
        raise ValueError(
            "weight grows too fast for the tails of the density's base, so the integral diverges. "
            "The default base has two moments. Bound the integral with domain=, or fit with a "
            "lighter base=."
        )
