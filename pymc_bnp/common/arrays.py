"""Formulas that serve both NumPy arrays and PyTensor tensors."""

from types import ModuleType
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from scipy.special import gammaln

type Array = NDArray[Any]
type Tensor = Any
type Numeric = Any  # a number, an Array or a Tensor
type Seed = int | np.random.Generator | None


def namespace(*values: Numeric) -> ModuleType:
    """Return `pytensor.tensor` if any value is symbolic, and NumPy otherwise."""
    return pt if any(isinstance(value, Variable) for value in values) else np


def double(value: Numeric) -> Tensor:
    """Return a float64 tensor. PyTensor would store a bare Python number in fewer bits."""
    if isinstance(value, Variable):
        return value.astype("float64")
    return pt.constant(np.asarray(value, dtype="float64"))


def log_gamma(value: Numeric) -> Numeric:
    """Return log Γ of an array or a tensor."""
    return pt.gammaln(value) if isinstance(value, Variable) else gammaln(value)
