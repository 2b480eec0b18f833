"""What a model piece leaves in `constant_data`, so that its draws need no model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.model import Model

from pymc_bnp.backend.codec import Storable, encode
from pymc_bnp.solvers.field import Field


@dataclass(frozen=True, eq=False)
class LatentRecord(Storable):
    """The function, and the names of its coefficients and of its inputs in `constant_data`."""

    field: Field
    coefficients: str
    inputs: str
    inputs_are_encoded: bool


@dataclass(frozen=True, eq=False)
class RegressionRecord(LatentRecord):
    """`mean` and `sigma` are numbers, `Stored` names, or `None` where they vary by row."""

    mean: Any
    sigma: Any


@dataclass(frozen=True, eq=False)
class IntegratedRecord(RegressionRecord):
    """f is drawn from the data. Where mean or sigma varies by row, these name its values."""

    means: str | None
    sigmas: str | None


def store_constant(model: Model, name: str, value: Any) -> str:
    """Add data that `pm.set_data` cannot change, and return its full name."""
    constant = pt.constant(np.asarray(value), name=model.name_for(name))
    model.register_data_var(constant)
    return constant.name


def store_record(model: Model, name: str, record: Storable) -> None:
    store_constant(model, f"{name}_record", encode(record))
