"""A costly function of one variable, as polynomials on panels.

A covariance matrix needs it at n² points, and a table at a few hundred. The table may be a tensor,
which gives gradients in a parameter, such as a smoothness, that special functions lack.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from numpy.polynomial import legendre

from pymc_bnp.bridge.fused import Fused
from pymc_bnp.bridge.linalg import helper
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.common.arrays import Array, Numeric, Tensor, namespace
from pymc_bnp.common.storable import Storable
from pymc_bnp.numerics.legendre import PanelRule

TERMS = 16
RULE = PanelRule(TERMS)
_TO_POWERS = np.array(
    [np.pad(legendre.leg2poly(row), (0, TERMS - 1 - n)) for n, row in enumerate(np.eye(TERMS))]
)
_MAX_HALVINGS, _MAX_PANELS = 40, 4_000


def nodes(edges: Array) -> Array:
    """Return where each panel needs the function, with shape (panels, TERMS)."""
    return RULE.nodes(edges[:-1], edges[1:])


class IrregularError(ValueError):
    """A function needs more panels than a table may have."""


@dataclass(frozen=True, eq=False)
class Piecewise(Storable):
    """A Legendre series on each panel between `edges`, and constant beyond them."""

    edges: Array
    series: Numeric

    @classmethod
    def through(cls, edges: Array, values: Numeric) -> Self:
        """Interpolate the values at `nodes(edges)`."""
        return cls(edges, RULE.series(values))

    @classmethod
    def fit(
        cls,
        function: Callable[[Array], Array],
        edges: Array,
        tolerance: Callable[[Array, Array], Array | float],
    ) -> Self:
        """Halve each panel until its error is under `tolerance(its nodes, their values)`."""
        low, high, rows = edges[:-1], edges[1:], []
        starts: list[Array] = []
        for halvings in range(_MAX_HALVINGS + 1):
            if len(low) + sum(map(len, starts)) > _MAX_PANELS:
                raise IrregularError
            points = RULE.nodes(low, high)
            values = function(points)
            series = RULE.series(values)
            is_coarse = np.abs(series[:, -3:]).max(axis=1) > tolerance(points, values)
            if halvings == _MAX_HALVINGS:  # a jump, about which a polynomial would overshoot
                series[is_coarse, 1:], is_coarse[:] = 0, False
            starts.append(low[~is_coarse])
            rows.append(series[~is_coarse])
            if not is_coarse.any():
                break
            middle = (low + high)[is_coarse] / 2
            low, high = np.r_[low[is_coarse], middle], np.r_[middle, high[is_coarse]]
        order = np.argsort(found := np.concatenate(starts))
        return cls(np.r_[found[order], edges[-1]], np.concatenate(rows)[order])

    def __call__(self, x: Numeric) -> Numeric:
        op, powers = Horner(Held(partial(Edges, self.edges))), self.series @ _TO_POWERS
        if namespace(x, powers) is pt:
            return op(powers, x.ravel()).reshape(x.shape, ndim=x.ndim)
        return op.run(powers, np.ravel(x))[0].reshape(np.shape(x))


class Edges(NamedTuple):
    """The panels' edges, in the form that a kernel's constants take."""

    values: Array


@helper
def _locate(edges: Array, x: float) -> tuple[int, float, float]:
    """Return the panel, the place in it from −1 to 1, and that place's slope in x."""
    low, high = 0, len(edges) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if x >= edges[middle] else (low, middle)
    slope = 2 / (edges[high] - edges[low])
    place = (x - edges[low]) * slope - 1
    if abs(place) > 1:
        return low, np.sign(place), 0.0
    return low, place, slope


@kernel
def _horner(edges: Edges, powers: Array, x: Array) -> tuple[Array, Array]:
    values, slopes = np.empty(len(x)), np.empty(len(x))
    for i in range(len(x)):
        panel, place, stretch = _locate(edges.values, x[i])
        value = slope = 0.0
        for n in range(TERMS - 1, -1, -1):
            slope = slope * place + value
            value = value * place + powers[panel, n]
        values[i], slopes[i] = value, slope * stretch
    return values, slopes


@kernel
def _horner_reverse(
    edges: Edges, powers: Array, x: Array, values: Array, slopes: Array, d_values: Array
) -> tuple[Array, Array]:
    d_powers, d_x = np.zeros(powers.shape), np.empty(len(x))
    for i in range(len(x)):
        panel, place, _ = _locate(edges.values, x[i])
        term = d_values[i]
        d_x[i] = term * slopes[i]
        for n in range(TERMS):
            d_powers[panel, n] += term
            term *= place
    return d_powers, d_x


class Horner(Fused):
    """Piecewise polynomials from `(powers, x)`."""

    forward, reverse = staticmethod(_horner), staticmethod(_horner_reverse)
    saved = (1,)
    default_output = 0

    def result_shapes(self, *inputs: Tensor) -> list[tuple[int | None]]:
        return [inputs[1].type.shape]

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        (powers, x), edges = inputs, pt.constant(self.held.arrays.values)
        panel = (x[:, None] >= edges[1:-1]).sum(axis=1)
        place = pt.clip(2 * (x - edges[panel]) / (edges[panel + 1] - edges[panel]) - 1, -1, 1)
        value = powers[panel, -1]
        for n in range(TERMS - 2, -1, -1):
            value = value * place + powers[panel, n]
        return [value]
