"""Checks on users' plain numbers."""

from numbers import Real
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array


def read_number(argument: str, value: Any) -> float:
    """Return a positive, finite number, or refuse it by the argument's name."""
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{argument} must be a positive number; got {value!r}.")
    return float(value)


def read_numbers(argument: str, value: Any) -> Array:
    """Return one or more positive, finite numbers as an array."""
    numbers = np.asarray(value)
    is_numeric = numbers.dtype.kind in "iuf" and numbers.size
    if not (is_numeric and ((numbers > 0) & (numbers < np.inf)).all()):
        raise ValueError(f"{argument} must be one or more positive numbers; got {value!r}.")
    return numbers.astype(float)


def read_count(argument: str, value: Any, low: int = 1, high: float = np.inf) -> int:
    """Return a whole number from `low` to `high`."""
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()
    if not (is_whole and low <= int(value) <= high):
        limits = f", {low} or more" if np.isinf(high) else f" from {low} to {high:,}"
        raise ValueError(f"{argument} must be a whole number{limits}; got {value!r}.")
    return int(value)
