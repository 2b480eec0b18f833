"""The PyMC transforms that apply the pilot's fit."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point, support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pymc.model import BaseModel
from pytensor.graph.basic import Apply
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import explicit_graph_inputs

from pymc_bnp.backend.arrays import Tensor, double
from pymc_bnp.backend.fused import Interpreted
from pymc_bnp.backend.graphs import while_unchanged
from pymc_bnp.hyperpriors import SparsityPattern, Subspace
from pymc_bnp.hyperpriors.mixing import MixingRV
from pymc_bnp.sampling.blocks import Block
from pymc_bnp.sampling.fits import calling_model, fit_of, watched_data
from pymc_bnp.sampling.placement import Affine, Warp
from pymc_bnp.sampling.variables import CoefficientsRV, HyperparameterRV


class _Caller:
    """The calling model's fit, and its other variables in the form that this call can use.

    PyMC applies a transform to a value variable in a density, to a stand-in for the variable
    itself in `unconstrain_values`, and to a constant in an initial point.
    """

    def __init__(self, transform: Transform, value: Tensor, constraining: bool = True) -> None:
        self.model = calling_model(lambda model: transform in model.rvs_to_transforms.values())
        self.fit = fit_of(self.model)
        self.name = next(
            rv.name for rv, one in self.model.rvs_to_transforms.items() if one is transform
        )
        self.in_density = value in self.model.values_to_rvs
        self.at_start = not any(True for _ in explicit_graph_inputs([value]))
        if constraining and not (self.in_density or self.at_start):
            raise NotImplementedError(
                "pymc_bnp's transforms read each other's values, so they cannot be undone one at "
                "a time. Evaluate model.unobserved_value_vars, or use the stored draws."
            )

    def unconstrained(self, name: str) -> Tensor:
        """Return a variable on its ordinary unconstrained scale."""
        rv = self.model[name]
        transform = self.model.rvs_to_transforms[rv]
        if self.at_start:
            return pt.constant(self.fit.unconstrained[name])
        if self.in_density:
            value = self.model.rvs_to_values[rv]
            return self.place(name, value)[0] if isinstance(transform, Standardise) else value
        if isinstance(transform, Standardise):
            return transform.unconstrain(rv, *rv.owner.inputs)
        return transform.forward(rv, *rv.owner.inputs) if transform else rv

    def placement(self, name: str) -> tuple[Warp | Affine, list[Tensor]]:
        placement = self.fit.placements.get(name, Affine())
        return placement, [self.unconstrained(leader) for leader in placement.leaders]

    def place(self, name: str, z: Tensor) -> tuple[Tensor, Tensor]:
        placement, leaders = self.placement(name)
        value, log_slope = placement.apply(z, leaders)
        return value.astype(z.dtype), log_slope

    def resolve(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        """Rewrite the pilot's graphs in terms of this call's variables."""
        read = set(explicit_graph_inputs(graphs))
        stand_ins = self.fit.stand_ins.items()
        replacements = {one: self.unconstrained(name) for name, one in stand_ins if one in read}
        # PyMC rewrites a copy in place, but must meet the model's own variables.
        return graph_replace(clone_replace(list(graphs)), replacements, strict=False)


class _Refusal(Interpreted):
    """Has the shape of its input, and raises `error` in place of a value."""

    __props__ = ("error",)

    def __init__(self, error: Exception) -> None:
        self.error = error

    def make_node(self, value: Tensor) -> Apply:
        return Apply(self, [value], [value.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        raise self.error


def _refuse_prior_draw(value: Tensor) -> Tensor:
    # PyMC also passes a variable itself just to learn the shape of its value.
    message = (
        "pymc_bnp's variables cannot start from prior draws, as pm.sample_smc and "
        "initval='prior' need: their transforms are fitted to the posterior. Use pm.sample."
    )
    return _Refusal(NotImplementedError(message))(value)


def _deferring_errors(backward: Callable) -> Callable:
    """PyMC logs an error in `backward` and goes on without the transform, to a wrong density.

    So the error waits for `log_jac_det`, which meets it again, or for the graph to be run.
    """

    @wraps(backward)
    def guarded(self: Transform, value: Tensor, *inputs: Tensor) -> Tensor:
        try:
            return backward(self, value, *inputs)
        except Exception as error:
            return _Refusal(error)(value)

    return guarded


def _is_prior_draw(value: Tensor) -> bool:
    return bool(value.owner) and isinstance(value.owner.op, CoefficientsRV | HyperparameterRV)


class Standardise(Transform):
    """A hyperparameter's usual transform, then bent to make its posterior standard normal."""

    ndim_supp = 0
    name = "standard"

    def __init__(self, dist: Tensor) -> None:
        self.usual = _default_transform(dist.owner.op, dist)

    def unconstrain(self, value: Tensor, dist: Tensor) -> Tensor:
        return self.usual.forward(value, *dist.owner.inputs) if self.usual else value

    def forward(self, value: Tensor, dist: Tensor) -> Tensor:
        if _is_prior_draw(value):
            return _refuse_prior_draw(value)
        caller = _Caller(self, value, constraining=False)
        placement, leaders = caller.placement(caller.name)
        return placement.invert(self.unconstrain(value, dist), leaders).astype(value.dtype)

    @_deferring_errors
    def backward(self, z: Tensor, dist: Tensor) -> Tensor:
        caller = _Caller(self, z)
        value, _ = caller.place(caller.name, z)
        return self.usual.backward(value, *dist.owner.inputs) if self.usual else value

    def log_jac_det(self, z: Tensor, dist: Tensor) -> Tensor:
        caller = _Caller(self, z)
        value, log_slope = caller.place(caller.name, z)
        return log_slope + (self.usual.log_jac_det(value, *dist.owner.inputs) if self.usual else 0)


class Transport(Transform):
    """Maps z, close to standard normal under the posterior, to a function's coefficients."""

    ndim_supp = 1
    name = "transport"

    def forward(self, u: Tensor, _: Tensor, factor: Tensor, *hyperparameters: Tensor) -> Tensor:
        if _is_prior_draw(u):
            return _refuse_prior_draw(u)
        if getattr(u.tag, "is_mode", False):
            return pt.zeros_like(u)
        caller = _Caller(self, u, constraining=False)
        if (block := caller.fit.blocks.get(caller.name)) is None:
            return u.copy()
        others = caller.fit.starts if caller.at_start else caller.model
        parts = [u if name == caller.name else others[name] for name in block.columns]
        z = block.map.whiten(_join(parts), *_parameters(caller, block, factor))
        return z[block.columns[caller.name]]

    @_deferring_errors
    def backward(self, z: Tensor, _: Tensor, factor: Tensor, *hyperparameters: Tensor) -> Tensor:
        return self._apply(z, factor)[0]

    def log_jac_det(self, z: Tensor, _: Tensor, factor: Tensor, *hyperparameters: Tensor) -> Tensor:
        return self._apply(z, factor)[1]

    def _apply(self, z: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
        caller = _Caller(self, z)
        model, block = caller.model, caller.fit.blocks.get(caller.name)
        if block is None:
            return z.copy(), double(0)
        parts = [
            z if name == caller.name
            else model.rvs_to_values[model[name]] if caller.in_density
            else np.zeros(columns.stop - columns.start)
            for name, columns in block.columns.items()
        ]  # fmt: skip
        joined = _join(parts)
        if caller.in_density:
            # A density compiled for other data would disagree with the draws stored under this fit.
            joined = while_unchanged(joined, watched_data(model))
        u, log_det = block.map.unwhiten(joined, *_parameters(caller, block, factor))
        columns = block.columns[caller.name]
        return u[columns] if len(parts) > 1 else u, double(0) if columns.start else log_det


def transport_of(model: BaseModel, rv: Tensor) -> tuple[Block, list[Tensor], Tensor, list[Tensor]]:
    """Return some coefficients' block, and its z, factor and drivers in the model's values."""
    caller = _Caller(model.rvs_to_transforms[rv], model.rvs_to_values[rv])
    block = caller.fit.blocks[rv.name]
    factor, *drivers = caller.resolve([block.factor, *block.drivers])
    return block, [model.rvs_to_values[model[name]] for name in block.columns], factor, drivers


def _join(parts: list[Any]) -> Tensor:
    return pt.concatenate(parts) if len(parts) > 1 else parts[0]


def _parameters(caller: _Caller, block: Block, factor: Tensor) -> tuple[Tensor, list[Tensor]]:
    if len(block.columns) > 1:
        [factor] = caller.resolve([block.factor])
    return factor, caller.resolve(block.drivers)


def _start(name: str) -> Any:
    model: BaseModel = calling_model(lambda model: name in model.named_vars)
    return fit_of(model).starts.get(name)


def _start_at_pilot(rv_type: type) -> None:
    """Start a distribution's named variables at the pilot's mode, if there is one."""
    usual = _support_point.dispatch(rv_type)

    @_support_point.register(rv_type)
    def _(op: Any, rv: Tensor, *inputs: Tensor) -> Tensor:
        with suppress(NotImplementedError):  # outside a model
            if (start := _start(rv.name)) is not None:
                return pt.constant(start)
        return usual(op, rv, *inputs)


_start_at_pilot(SparsityPattern.rv_type)
_start_at_pilot(Subspace.rv_type)
_start_at_pilot(MixingRV)


@_support_point.register(CoefficientsRV)
def _coefficients_start(op: CoefficientsRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    start = _start(rv.name)
    mode = pt.constant(np.zeros(rv.type.shape) if start is None else start)
    mode.tag.is_mode = True  # so that z starts at zero wherever the other variables start
    return mode


@_support_point.register(HyperparameterRV)
def _hyperparameter_start(op: HyperparameterRV, rv: Tensor, dist: Tensor) -> Tensor:
    start = _start(rv.name)
    return support_point(dist) if start is None else pt.constant(start)
