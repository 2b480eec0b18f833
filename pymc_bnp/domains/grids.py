"""Grids of points."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from pymc_bnp.common.arrays import Array


def grid_of(sides: Iterable[Array], indexing: Literal["xy", "ij"] = "xy") -> Array:
    """Return a row for every combination of the sides' values, in `np.meshgrid`'s order."""
    return np.column_stack([one.ravel() for one in np.meshgrid(*sides, indexing=indexing)])
