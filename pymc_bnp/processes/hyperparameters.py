"""The forms that a hyperparameter takes, and the checks on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.common.storable import Storable


@dataclass(frozen=True)
class Stored(Storable):
    """A hyperparameter whose values are found in the draws, under `name`."""

    name: str


def read_positive(name: str, value: Any) -> Any:
    """Return a fixed hyperparameter as floats. Tensors and `None` pass through."""
    if value is None or isinstance(value, Variable):
        return value
    try:
        numbers = np.asarray(value, dtype=float)
    except TypeError, ValueError:
        raise ValueError(
            f"{name} must be a number, a model variable or a .dist(); got {value!r}."
        ) from None
    if not (np.isfinite(numbers) & (numbers > 0)).all():
        raise ValueError(f"{name} must be positive and finite; got {value!r}.")
    return numbers if numbers.ndim else float(numbers)


def check_single(name: str, value: Any) -> None:
    """Refuse a vector where a scalar is needed."""
    if getattr(value, "ndim", 0):
        raise ValueError(f"{name} must be a single value.")


def require_value(name: str, value: Any) -> Any:
    """Refuse a hyperparameter that was left out."""
    if value is None:
        raise ValueError(f"A covariance needs a value for {name}: pass {name}= to the process.")
    return value
