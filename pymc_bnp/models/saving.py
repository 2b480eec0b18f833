"""Put a piece's record into the model, from where PyMC copies it to the draws."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.model import Model

from pymc_bnp.solvers.resolution import feature_labels
from pymc_bnp.storage.codec import encode
from pymc_bnp.storage.records import LatentRecord
from pymc_bnp.storage.specs import fingerprint
from pymc_bnp.storage.trees import RECORD


def store_constant(model: Model, name: str, value: Any) -> str:
    """Add data that `pm.set_data` cannot change, and return its full name."""
    constant = pt.constant(np.asarray(value), name=model.name_for(name))
    model.register_data_var(constant)
    return constant.name


def store_record(model: Model, name: str, record: LatentRecord) -> None:
    """Also mark the coefficients with its fingerprint, so that their draws can be told apart."""
    op, size = model[record.coefficients].owner.op, record.field.expansion.size
    op.record = record.evolve(fingerprint=fingerprint(record))
    for variable, values in encode(op.record, name + RECORD).items():
        store_constant(model, variable, values)
    [dim] = model.named_vars_to_dims[record.coefficients]
    model.set_dim(dim, size, feature_labels(size, op.record.fingerprint))
