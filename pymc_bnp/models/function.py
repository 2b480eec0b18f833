"""The steps that every model piece takes to add a random function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.model import Model
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Numeric, Tensor, double
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.inference.transforms import Transport
from pymc_bnp.inference.variables import CoefficientsRV, SeedRV
from pymc_bnp.models.data import Inputs
from pymc_bnp.models.parameters import check_parameter, register_mixing, register_process, stored
from pymc_bnp.processes import Process
from pymc_bnp.processes.additive import formula_of
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.solvers.auto import Auto
from pymc_bnp.solvers.base import Expansion, Solver
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.marginalized import Marginalized
from pymc_bnp.solvers.resolution import Growth
from pymc_bnp.storage.trees import PILOT


def add_process(
    model: Model, name: str, process: Process, inputs: Inputs, amplitude: Numeric
) -> Process:
    """Place the process on the data and register its hyperparameters."""
    return register_placed(model, name, place_process(process, inputs), inputs.schema, amplitude)


def place_process(process: Process, inputs: Inputs, is_fitted: Any = True) -> Process:
    """Fit the domain to every row, and any means to the rows that are fitted."""
    placed = process.place(inputs.schema, inputs.points)
    return placed if np.all(is_fitted) else placed.standardised(inputs.points[is_fitted])


def register_placed(
    model: Model, name: str, placed: Process, schema: Schema, amplitude: Numeric
) -> Process:
    """Register the hyperparameters, and give each group of `by=` a copy."""
    if not isinstance(name, str):
        raise TypeError(f"The first argument is the name, a string; got {name!r}.")
    for label, value in placed.hyperparameters.items():
        check_parameter(model, label, value)
    placed = register_process(model, name, placed, schema, amplitude)
    return Grouped.wrap(placed, len(schema.labels)) if isinstance(schema, GroupedSchema) else placed


def growth_of(solver: Solver, process: Process, expansion: Expansion) -> Growth | None:
    """Let a fit choose a basis or neighbours, unless a size was given or each has a variance."""
    may_stretch = expansion.has_learnt_metric(process)
    if not (expansion.bases_by_term or may_stretch) or getattr(solver, "is_by_hand", False):
        return None
    if any("mixing" in leaf.hyperparameters for leaf in leaves(process).values()):
        return None
    may_leave_basis = isinstance(solver, Auto) and process.is_linear and not formula_of(process)
    return Growth(may_leave_basis, may_stretch)


def add_coefficients(
    model: Model,
    name: str,
    process: Process,
    schema: Schema,
    expansion: Expansion,
    *shared: Tensor,
    growth: Growth | None = None,
    kind: Callable[..., Field] = Field,
) -> tuple[Field, Tensor]:
    """Register `{name}_coef`, under a transport. A seed also takes the `shared` mean and sigma."""
    process = register_mixing(model, name, process, expansion)
    field = kind(schema, process.map(lambda _, value: stored(value)), expansion)
    # Under floatX="float32" the sampler's variables are single, but no covariance can be.
    parameters = [
        double(one) if one.dtype == "float32" else one for one in process.values(Variable)
    ]
    process = process.fill(parameters, Variable)
    if isinstance(expansion, Marginalized):
        # The pilot knows the hyperparameters as what the factor reads.
        factor = pt.concatenate([double([0]), *(double(one).ravel() for one in parameters)])
        rv = SeedRV.build(model.name_for(name), field, factor, [*parameters, *shared])
    else:
        factor = expansion.factor(process)
        rv = CoefficientsRV.build(model.name_for(name), field, factor, parameters, growth)
    # Unpickling a model then imports this package, which registers its checks and step methods.
    rv.owner.op.added_by = add_coefficients
    model.add_coord(dim := model.name_for(f"{name}_feature"), np.arange(expansion.size))
    rv = model.register_rv(rv, f"{name}_coef", dims=(dim,), default_transform=Transport())
    model.register_data_var(pytensor.shared(np.zeros(0, np.int16), model.name_for(name + PILOT)))
    return field, rv
