"""A costly function of a few numbers, made piecewise linear on a lattice that is filled on demand.

The lattice is fixed, so the result does not depend on which of its points were needed before.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array

_MAX_BYTES = 400_000_000
_MAX_LOG = 200.0  # past any hyperparameter, so that an infinite one has a lattice point


@unlocked
def _add(total: Array, share: float, values: Array) -> None:
    for i in range(len(total)):
        total[i] += share * values[i]


@unlocked
def _dot(values: Array, other: Array) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] * other[i]
    return total


class Interpolant(NamedTuple):
    """The value within one simplex. Each of its `corners` is a step further along one of `axes`."""

    value: Array
    corners: list[Array]
    axes: list[int]
    spacing: float

    def pullback(self, cotangent: Array) -> Array:
        """Return the gradient of `cotangent · value` in the arguments."""
        gradient = np.zeros(len(self.axes))
        totals = [_dot(corner, cotangent) for corner in self.corners] if self.axes else []
        for k, axis in enumerate(self.axes):
            gradient[axis] = (totals[k + 1] - totals[k]) / self.spacing
        return gradient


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

    def __call__(self, arguments: Array) -> Interpolant:
        places = [
            divmod((one if abs(one) < _MAX_LOG else _MAX_LOG) / self.spacing, 1)
            for one in arguments.tolist()
        ]
        axes = sorted(range(len(places)), key=lambda axis: -places[axis][1])
        point = [int(whole) for whole, _ in places]
        corners = [self._at(tuple(point))]
        if not axes:
            return Interpolant(corners[0], corners, axes, self.spacing)
        for axis in axes:
            point[axis] += 1
            corners.append(self._at(tuple(point)))
        fractions, value = (
            [1.0, *(places[axis][1] for axis in axes), 0.0],
            np.zeros(len(corners[0])),
        )
        for k, corner in enumerate(corners):
            _add(value, fractions[k] - fractions[k + 1], corner)
        return Interpolant(value, corners, axes, self.spacing)
