"""The terms in which a solver asks for a process, and in which it answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric


@dataclass(frozen=True)
class BasisRequest:
    """What a basis must serve: a number of distinct inputs, and the user's own limits."""

    sites: int
    size: int | None = None
    min_bandwidth: float | None = None
    max_bandwidth: float | None = None


@dataclass(frozen=True)
class StateBlock:
    """A term as the first of `size` states along one input, each the integral of the next.

    White noise drives the last. With an `origin`, the states start there as independent normals.
    Without one they also decay at the common rate, and are stationary.
    """

    size: int
    axis: int | None = None  # of the encoded input; a constant has none
    origin: float | None = 0.0
    free: int | None = None  # how many of the last states start random, if not all


@dataclass(frozen=True, eq=False)
class RadialForm:
    """A term as variance · correlation(‖rates ∘ (coordinates(s) − coordinates(t))‖²).

    The correlation must be smooth in the logarithm of its argument, and nothing beyond 256².
    """

    coordinates: Callable[[Array], Array]  # of encoded inputs; they read no hyperparameter
    rates: Numeric  # one for each coordinate
    variance: Numeric
    correlation: Callable[[Array], Numeric]
    smoothness: Numeric = np.inf
    # What the correlation reads in their place, if hyperparameters move the points. The
    # coordinates then serve only to find neighbours.
    warp: Callable[[Array], Numeric] | None = None

    def width(self, points: Array) -> int:
        """Return the number of coordinates that the correlation reads."""
        return len(self.rates) if self.warp else self.coordinates(points[:1]).shape[1]
