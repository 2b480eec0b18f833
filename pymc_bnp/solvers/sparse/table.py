"""A costly function of a few numbers, made piecewise linear on a lattice that is filled on demand.

The lattice is fixed, so the result does not depend on which of its points were needed before.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array

_MAX_BYTES, _PIECE = 400_000_000, 2_048
_MAX_LOG = 200.0  # past any hyperparameter, so that an infinite one has a lattice point


@unlocked
def add_multiple(total: Array, multiple: float, values: Array) -> None:
    """Add single-precision values, in double precision."""
    for i in range(len(total)):
        total[i] += multiple * values[i]


@unlocked
def dot(values: Array, other: Array) -> float:
    """Multiply single-precision values, in double precision."""
    total = 0.0
    for i in range(len(values)):
        total += values[i] * other[i]
    return total


@unlocked
def _combine(total: Array, corners: tuple, shares: Array) -> None:
    """By pieces that stay in the cache, since a large table's cost is in reading it."""
    for start in range(0, len(total), _PIECE):
        piece = total[start : start + _PIECE]
        piece[:] = 0.0
        for k in range(len(corners)):
            add_multiple(piece, shares[k], corners[k][start : start + _PIECE])


@unlocked
def _dots(corners: tuple, other: Array) -> Array:
    totals = np.zeros(len(corners))
    for start in range(0, len(other), _PIECE):
        for k in range(len(corners)):
            totals[k] += dot(corners[k][start : start + _PIECE], other[start : start + _PIECE])
    return totals


class LatticeTable:
    """Each cube of the lattice is cut into Kuhn's simplices, so d arguments read d + 1 points."""

    def __init__(self, function: Callable[[Array], Array], spacing: float) -> None:
        self.function, self.spacing = function, spacing
        self._known: dict[tuple[int, ...], Array] = {}

    def __reduce__(self) -> tuple:
        return LatticeTable, (self.function, self.spacing)

    def _at(self, point: tuple[int, ...]) -> Array:
        if (found := self._known.pop(point, None)) is None:
            found = self.function(self.spacing * np.array(point, dtype=float))
            found = found.astype(np.float32) if point else found
            if len(self._known) * found.nbytes > _MAX_BYTES:  # the least recently used go
                for old in list(self._known)[: len(self._known) // 4]:
                    self._known.pop(old, None)
        self._known[point] = found
        return found

    def _simplex(self, arguments: Array) -> tuple[list[Array], list[int], list[float]]:
        """Return its corners, the axis of the step to each next one, and how far along that."""
        places = [
            divmod((one if abs(one) < _MAX_LOG else _MAX_LOG) / self.spacing, 1)
            for one in arguments.tolist()
        ]
        axes = sorted(range(len(places)), key=lambda axis: -places[axis][1])
        point = [int(whole) for whole, _ in places]
        corners = [self._at(tuple(point))]
        for axis in axes:
            point[axis] += 1
            corners.append(self._at(tuple(point)))
        return corners, axes, [places[axis][1] for axis in axes]

    def write(self, found: Array, arguments: Array) -> Array:
        """Put the function's value in `found`, and return that."""
        corners, _, fractions = self._simplex(arguments)
        shares = [before - after for before, after in pairwise([1.0, *fractions, 0.0])]
        _combine(found, tuple(corners), np.array(shares))
        return found

    def pullback(self, arguments: Array, cotangent: Array) -> list[float]:
        """Return the gradient of `cotangent` times the value."""
        corners, axes, _ = self._simplex(arguments)
        totals = _dots(tuple(corners), cotangent).tolist() if axes else []
        steps = dict(zip(axes, pairwise(totals), strict=True))
        return [(steps[axis][1] - steps[axis][0]) / self.spacing for axis in range(len(axes))]
