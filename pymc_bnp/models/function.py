"""The steps that every model piece takes to add a random function."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model import Model
from pytensor.graph.basic import Variable

from pymc_bnp.backend.arrays import Array, Tensor, double
from pymc_bnp.backend.graphs import current, is_data, mutable_data
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.models.parameters import check_parameter, register_mixing, register_process, stored
from pymc_bnp.models.record import store_constant
from pymc_bnp.processes import Process
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.sampling.transforms import Transport
from pymc_bnp.sampling.variables import CoefficientsRV, SeedRV
from pymc_bnp.solvers.base import Expansion
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.seeded import Seeded


@dataclass(frozen=True)
class Inputs:
    """x as the user gave it, how it is read, and its present value as numbers."""

    given: Any
    schema: Schema
    points: Array

    @classmethod
    def read(cls, x: Any, process: Process, by: Any = None) -> "Inputs":
        value, selections = read_data(x, "x"), check_process(process).selections
        if by is not None:
            if mutable_data([x, by]) and not isinstance(by, str | int):
                raise ValueError(
                    "With pm.Data, number the groups in a column of x, and give by= its position."
                )
            return cls(x, *GroupedSchema.read_with(value, selections, read_data(by, "by")))
        schema = Schema.read(value, selections)
        return cls(x, schema, schema.encode(value))

    def store(self, model: Model, name: str) -> tuple[str, bool]:
        """Return the name under which the draws hold x, and whether it is encoded there."""
        if mutable_data([self.given]) and self.given in model.data_vars:
            return self.given.name, False
        return store_constant(model, f"{name}_inputs", self.points), True


def check_process(process: Process) -> Process:
    if not isinstance(process, Process):
        raise TypeError(f"process must be a process such as bnp.SqExp(); got {process!r}.")
    return process


def rows_present(name: str, present: Array) -> Array:
    if not present.any():
        raise ValueError("observed is missing in every row.")
    if not present.all():
        warnings.warn(
            f"observed is missing in {(~present).sum()} of {len(present)} rows, which {name!r} "
            "leaves out.",
            stacklevel=3,
        )
    return present


def subset_dim(model: Model, name: str, dim: str, present: Array) -> tuple[str]:
    """Add a dimension for the rows that are present, with their own labels."""
    labels = model.coords.get(dim) or range(len(present))
    subset = model.name_for(f"{name}_{dim}")
    model.add_coord(subset, [label for label, kept in zip(labels, present, strict=True) if kept])
    return (subset,)


def read_data(value: Any, argument: str) -> Any:
    if isinstance(value, Variable) and not is_data(value):
        raise ValueError(f"{argument} must be data, but it depends on a random variable.")
    return current(value)


def check_dims(model: Model, dims: Any, rows: int) -> tuple[str] | None:
    if dims is None:
        return None
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    if len(dims) != 1:
        raise ValueError(f"dims must name one dimension, for the rows of x; got {dims}.")
    if dims[0] in model.dim_lengths and (size := current(model.dim_lengths[dims[0]])) != rows:
        raise ValueError(f"dims {dims[0]!r} has length {size}, and x has {rows} rows.")
    return dims


def add_process(
    model: Model, name: str, process: Process, inputs: Inputs, amplitude: float
) -> Process:
    """Place the process on the data and register its hyperparameters."""
    if not isinstance(name, str):
        raise TypeError(f"The first argument is the name, a string; got {name!r}.")
    placed = process.place(inputs.schema, inputs.points)
    for label, value in placed.hyperparameters.items():
        check_parameter(model, label, value)
    placed = register_process(model, name, placed, inputs.schema, amplitude)
    if isinstance(inputs.schema, GroupedSchema):
        return Grouped.wrap(placed, len(inputs.schema.labels))
    return placed


def add_coefficients(
    model: Model, name: str, process: Process, schema: Schema, expansion: Expansion, *shared: Tensor
) -> tuple[Field, Tensor]:
    """Register `{name}_coef`, under a transport. A seed also takes the `shared` mean and sigma."""
    process = register_mixing(model, name, process, expansion)
    field = Field(schema, process.map(lambda _, value: stored(value)), expansion)
    parameters = process.values(Variable)
    if isinstance(expansion, Seeded):
        # The pilot knows the hyperparameters as what the factor reads.
        factor = pt.concatenate([double([0]), *(double(one).ravel() for one in parameters)])
        rv = SeedRV.build(model.name_for(name), field, factor, [*parameters, *shared])
    else:
        factor = expansion.factor(process)
        rv = CoefficientsRV.build(model.name_for(name), field, factor, parameters)
    model.add_coord(dim := model.name_for(f"{name}_feature"), np.arange(expansion.size))
    rv = model.register_rv(rv, f"{name}_coef", dims=(dim,), default_transform=Transport())
    pm.Data(f"{name}_pilot", np.zeros(0, dtype=np.int16), model=model)
    return field, rv
