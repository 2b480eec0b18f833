"""Register a piece's hyperparameters in the model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pymc.model import Model
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_bnp.bridge.graphs import interpret, is_data, is_random
from pymc_bnp.common.arrays import Numeric
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.hyperpriors.mixing import Mixing
from pymc_bnp.inference.transforms import Standardise
from pymc_bnp.inference.variables import HyperparameterRV
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import joined, leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.sum import without_intercept
from pymc_bnp.solvers.base import Expansion

_DIMS = {"frame": ["input", "direction"], "projection": ["input", "other_input"]}


def is_dist(model: Model, value: Any) -> bool:
    """Return whether `value` is an unregistered `.dist()`."""
    return is_random(value) and value not in model.basic_RVs


def check_parameter(model: Model, argument: str, value: Any) -> None:
    """Refuse a random argument that the model could not register or read."""
    if not isinstance(value, Variable):
        return
    if is_dist(model, value):
        is_continuous = value.dtype.startswith("float") and not value.owner.op.ndim_supp
        wants_discrete = argument.endswith(("pattern", "dimension"))
        if value.name or is_continuous == wants_discrete:
            kind = "discrete" if wants_discrete else "continuous univariate"
            raise ValueError(f"{argument} must be a variable of this model, or a {kind} .dist().")
    elif any(is_dist(model, one) for one in ancestors([value], blockers=model.basic_RVs)):
        raise ValueError(
            f"{argument} is computed from a .dist() or from another model's variable. Give that "
            "variable a name in this model first."
        )


def register_parameter(model: Model, name: str, value: Any, dims: tuple | None = None) -> Any:
    """Return a number as it is, and anything else as a variable that the draws will hold."""
    if not isinstance(value, Variable) or model.named_vars.get(value.name) is value:
        return value
    if not is_dist(model, value):
        return pm.Deterministic(name, value, dims=dims, model=model)
    if value.owner.op.ndim_supp:  # a pattern, whose own type picks its step method
        return model.register_rv(change_dist_size(value, (), expand=True), name, dims=dims)
    transform = Standardise(value) if value.dtype.startswith("float") else None
    rv = HyperparameterRV.build(value)
    return model.register_rv(rv, name, dims=dims, default_transform=transform)


def stored(value: Any) -> Any:
    """Return a variable as its name in the draws, and a number as it is."""
    return Stored(value.name) if isinstance(value, Variable) else value


def _axes(schema: Schema, leaf: Process, key: str, value: Variable) -> dict[str, Any]:
    """Return the labels along each axis of a hyperparameter."""
    if isinstance(leaf, Warped):
        return leaf.axes(key)
    inputs = [schema.columns[axis].label for axis in leaf.domain.axes]
    sizes = zip(_DIMS.get(key, ["input"]), value.type.shape, strict=True)
    return {axis: inputs if axis.endswith("input") else np.arange(size) for axis, size in sizes}


def register_process(
    model: Model, name: str, process: Process, schema: Schema, amplitude: Numeric
) -> Process:
    """Register each hyperparameter as `{name}_{parameter}`, and then what the process reports."""

    def register(prefix: str, key: str, leaf: Process, value: Any) -> Any:
        dims = None
        if key == "mixing":  # its length waits for the basis: see `register_mixing`
            return None
        if isinstance(value, Variable) and value.ndim and not value.name:
            axes = _axes(schema, leaf, key, value)
            dims = tuple(model.name_for(joined(name, prefix, axis)) for axis in axes)
            model.add_coords(dict(zip(dims, axes.values(), strict=True)))
        return register_parameter(model, joined(name, prefix, key), value, dims)

    def register_all(process: Process) -> Process:
        owners = {
            joined(prefix, key): (prefix, key, leaf)
            for prefix, leaf in leaves(process).items()
            for key in leaf.hyperparameters
        }
        return process.map(lambda label, value: register(*owners[label], value))

    # The user's own come first, since a default prior may read them.
    process = register_all(register_all(process).with_default_priors(amplitude))
    for prefix, leaf in leaves(process).items():
        for key, value in leaf.reports().items():
            is_new = model.name_for(joined(name, prefix, key)) not in model.named_vars
            if isinstance(value, Variable) and is_new:
                unnamed = value.copy()
                unnamed.name = None
                register(prefix, key, leaf, unnamed)
    return process


def register_mixing(model: Model, name: str, process: Process, expansion: Expansion) -> Process:
    """Give each heavy-tailed term a variance for each of its features."""
    heavy = [
        label
        for label, leaf in leaves(without_intercept(process)).items()
        if "mixing" in leaf.hyperparameters
    ]
    pairs = zip(process.terms, expansion.bases_by_term, strict=False)
    terms = [(one, basis) for one, basis in pairs if basis and hasattr(one, "tails") and one.tails]
    if len(terms) != len(heavy):
        raise ValueError(
            "Series(tails=) is not Gaussian, so it needs solver='basis'. It can be a term of a "
            "sum, but cannot be in a product or take by=."
        )
    variances = []
    for label, (term, basis) in zip(heavy, terms, strict=True):
        prefix = joined(name, label)
        model.add_coord(dim := model.name_for(f"{prefix}_rank"), 1 + np.arange(basis.size))
        variances.append(Mixing(f"{prefix}_mixing", term.tails, dims=dim))
    supply = iter(variances)
    return process.map(lambda label, value: next(supply) if label.endswith("mixing") else value)


def log_prior(model: Model, parameter: Any) -> Callable[[Any], float]:
    """Return the log density of a scalar's logarithm, as a function of the scalar."""
    if not isinstance(parameter, Variable) or parameter.ndim:
        return lambda value: 0.0
    rv = parameter
    if rv.owner and isinstance(rv.owner.op, HyperparameterRV):
        rv = rv.owner.inputs[0]
    if parameter in model.free_RVs and all(map(is_data, rv.owner.op.dist_params(rv.owner))):
        stand_in = rv.type()
        density = interpret([stand_in], [pm.logp(rv, stand_in)])
        return lambda value: float(density(np.asarray(value, rv.dtype))[0] + np.log(value))
    logs = np.log(pm.draw(parameter, 200, random_seed=0, mode="FAST_COMPILE"))
    return lambda value: -0.5 * ((np.log(value) - logs.mean()) / max(logs.std(), 0.1)) ** 2
