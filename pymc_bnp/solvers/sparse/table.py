"""A costly function of a few numbers, made piecewise linear on a lattice that is filled on demand.

The lattice is fixed, so the result does not depend on which of its points were needed before.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array

_MAX_BYTES = 400_000_000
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


class Table:
    """Each cube of the lattice is cut into Kuhn's simplices, so d arguments read d + 1 points."""

    def __init__(self, function: Callable[[Array], Array], spacing: float) -> None:
        self.function, self.spacing = function, spacing
        self._known: dict[tuple[int, ...], Array] = {}

    def __reduce__(self) -> tuple:
        return Table, (self.function, self.spacing)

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

    def add_to(self, total: Array, arguments: Array) -> Array:
        """Add the function's value to `total`, and return that."""
        corners, _, fractions = self._simplex(arguments)
        for corner, before, after in zip(
            corners, [1.0, *fractions], [*fractions, 0.0], strict=True
        ):
            add_multiple(total, before - after, corner)
        return total

    def pullback(self, arguments: Array, cotangent: Array) -> list[float]:
        """Return the gradient of `cotangent` times the value."""
        corners, axes, _ = self._simplex(arguments)
        totals = [dot(corner, cotangent) for corner in corners] if axes else []
        steps = dict(zip(axes, pairwise(totals), strict=True))
        return [(steps[axis][1] - steps[axis][0]) / self.spacing for axis in range(len(axes))]
