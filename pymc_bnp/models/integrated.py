"""The variables of a `Regression` whose f is integrated out."""

from typing import Any

import numpy as np
from pymc.model import Model
from pytensor.graph.basic import Variable

from pymc_bnp.bridge.graphs import current, is_data, mutable_data
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.inference.integrated import ConditionalDraw, IntegratedRV, read_observations
from pymc_bnp.inference.tempering import RHO
from pymc_bnp.models.data import Inputs
from pymc_bnp.models.function import add_coefficients
from pymc_bnp.models.parameters import stored
from pymc_bnp.models.saving import store_constant, store_record
from pymc_bnp.processes import Process
from pymc_bnp.solvers.marginalized import Marginalized
from pymc_bnp.storage.records import IntegratedRecord


def can_integrate(parameter: Any) -> bool:
    """The draws must hold all that f is drawn from, and a random vector would swell them."""
    return not (isinstance(parameter, Variable) and parameter.ndim) or is_data(parameter)


def add_integrated(
    model: Model,
    name: str,
    process: Process,
    expansion: Marginalized,
    x: Any,
    inputs: Inputs,
    mean: Any,
    sigma: Any,
    y: Array,
) -> Tensor:
    """Register the seed as `{name}_coef`, and return the response, yet to be registered."""
    expansion.remember(read_observations(inputs.points, y, double(mean), double(sigma)))
    shared = [double(usual if np.ndim(one) else one) for one, usual in ((mean, 0), (sigma, 1))]
    field, seed = add_coefficients(model, name, process, inputs.schema, expansion, *shared)
    if expansion.rho < 1:
        store_constant(model, name + RHO, expansion.rho)

    constants = [None if np.ndim(one) else stored(one) for one in (mean, sigma)]
    by_row = _store_rows(model, f"{name}_means", mean), _store_rows(model, f"{name}_sigmas", sigma)
    entries: list[Any] = [*inputs.store(model, name), *constants, *by_row]
    store_record(model, name, IntegratedRecord(field, seed.name, *entries))
    is_encoded, parameters = not mutable_data([x]), seed.owner.inputs[2:]
    f = ConditionalDraw(field, is_encoded)(
        double(inputs.points) if is_encoded else x, seed, *parameters
    )
    return IntegratedRV.build(model.name_for(name), f, double(mean), double(sigma))


def _store_rows(model: Model, name: str, value: Any) -> str | None:
    if not np.ndim(value):
        return None
    if isinstance(value, Variable) and value in model.data_vars:
        return value.name
    return store_constant(model, name, current(value))
