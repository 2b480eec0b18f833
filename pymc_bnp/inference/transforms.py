"""The PyMC transforms that apply the pilot's fit."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point, support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pymc.model import BaseModel

from pymc_bnp.bridge.callers import calling_model, variable_started_at
from pymc_bnp.bridge.graphs import current
from pymc_bnp.bridge.refusal import Refusal
from pymc_bnp.bridge.staleness import while_unchanged
from pymc_bnp.common.arrays import Tensor, double
from pymc_bnp.hyperpriors import SparsityPattern, Subspace
from pymc_bnp.hyperpriors.mixing import MixingRV
from pymc_bnp.inference.blocks import Block
from pymc_bnp.inference.calls import Call, ConstrainingCall, DensityCall, FittedTransform, StartCall
from pymc_bnp.inference.fits import fit_of, watched_data
from pymc_bnp.inference.transport import Fit
from pymc_bnp.inference.variables import CoefficientsRV, HyperparameterRV
from pymc_bnp.solvers.evaluation import Refined


def _refuse_prior_draw(value: Tensor) -> Tensor:
    # PyMC also passes a variable itself just to learn the shape of its value.
    message = (
        "pymc_bnp's variables cannot start from prior draws, as pm.sample_smc and "
        "initval='prior' need: their transforms are fitted to the posterior. Use pm.sample."
    )
    return Refusal(NotImplementedError(message))(value)


def _guarded(backward: Callable) -> Callable:
    """Serve two habits of PyMC's around a transform's `backward`.

    It logs an error there and goes on without the transform, to a wrong density. So the error
    waits for `log_jac_det`, which meets it again, or for the graph to be run.

    It takes an initial value that is given under the transformed name backward alone, and later
    forward. So the result remembers where it came from.
    """

    @wraps(backward)
    def guarded(self: Transform, value: Any, *inputs: Tensor) -> Tensor:
        if (rv := variable_started_at(value)) is not None:
            # The pilot's start only stands in, for any support point that reads this variable.
            start = _start(rv.name)
            stand_in = pt.constant(np.ones(np.shape(value), rv.dtype) if start is None else start)
            stand_in.tag.bnp_value = pt.constant(np.asarray(current(value), dtype=rv.dtype))
            return stand_in
        try:
            return backward(self, value, *inputs)
        except Exception as error:
            return Refusal(error)(value)

    return guarded


def _is_prior_draw(value: Tensor) -> bool:
    return bool(value.owner) and isinstance(value.owner.op, CoefficientsRV | HyperparameterRV)


class _Usual(Transform):
    """A distribution's own transform, for the `HyperparameterRV` that wraps it."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform

    def forward(self, value: Tensor, dist: Tensor) -> Tensor:
        return self.transform.forward(value, *dist.owner.inputs).astype(value.dtype)

    def backward(self, value: Tensor, dist: Tensor) -> Tensor:
        return self.transform.backward(value, *dist.owner.inputs)

    def log_jac_det(self, value: Tensor, dist: Tensor) -> Tensor:
        return self.transform.log_jac_det(value, *dist.owner.inputs)


class Standardise(FittedTransform):
    """A hyperparameter's usual transform, then bent to make its posterior standard normal."""

    ndim_supp = 0
    name = "standard"

    def __init__(self, dist: Tensor) -> None:
        usual = _default_transform(dist.owner.op, dist)
        self.usual = usual and _Usual(usual)

    def forward(self, value: Tensor, dist: Tensor) -> Tensor:
        if _is_prior_draw(value):
            return _refuse_prior_draw(value)
        call = Call.of(self, value, constraining=False)
        if isinstance(call, StartCall):
            if (z := call.given_value(call.name)) is not None:
                return z
            if getattr(value.tag, "is_mode", False):
                return call.at_mode(call.name)
        placement, leaders = call.placement(call.name)
        free = self.usual.forward(value, dist) if self.usual else value
        return placement.invert(free, leaders).astype(value.dtype)

    @_guarded
    def backward(self, z: Tensor, dist: Tensor) -> Tensor:
        call = Call.of(self, z, constraining=True)
        value, _ = call.place(call.name, z)
        return (self.usual.backward(value, dist) if self.usual else value).astype(z.dtype)

    def log_jac_det(self, z: Tensor, dist: Tensor) -> Tensor:
        call = Call.of(self, z, constraining=True)
        value, log_slope = call.place(call.name, z)
        return log_slope + (self.usual.log_jac_det(value, dist) if self.usual else 0)


class Transport(FittedTransform):
    """Maps z, close to standard normal under the posterior, to a function's coefficients."""

    ndim_supp = 1
    name = "transport"

    def forward(self, u: Tensor, _: Tensor, factor: Tensor, *hyperparameters: Tensor) -> Tensor:
        if _is_prior_draw(u):
            return _refuse_prior_draw(u)
        if getattr(u.tag, "is_mode", False):
            return pt.zeros_like(u)
        call = Call.of(self, u, constraining=False)
        if isinstance(call, StartCall) and (z := call.given_value(call.name)) is not None:
            return z
        if (block := call.fit.blocks.get(call.name)) is None:
            return u.copy()
        parts = [u if name == call.name else call.coefficients(name) for name in block.columns]
        factor, *conditioning = call.resolve([block.factor, *block.conditioning])
        z = block.conditional.whiten(double(_join(parts)), factor, conditioning)
        return z[block.columns[call.name]].astype(u.dtype)

    @_guarded
    def backward(self, z: Tensor, _: Tensor, factor: Tensor, *hyperparameters: Tensor) -> Tensor:
        return self._apply(z, factor, hyperparameters)[0]

    def log_jac_det(self, z: Tensor, _: Tensor, factor: Tensor, *hyperparameters: Tensor) -> Tensor:
        return self._apply(z, factor, hyperparameters)[1]

    def _apply(self, z: Tensor, factor: Tensor, hyperparameters: tuple) -> tuple[Tensor, Tensor]:
        call = Call.of(self, z, constraining=True)
        built = call.model[call.name].owner.op.field
        if (field := call.fit.fields.get(call.name, built)) is not built:
            factor = field.factor(hyperparameters)
        u, log_det = self._unwhiten(call, z, factor)
        u = u.astype(z.dtype)
        return u if field is built else Refined(field)(u, factor), log_det

    def _unwhiten(self, call: Call, z: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
        if (block := call.fit.blocks.get(call.name)) is None:
            return z.copy(), double(0)
        joined = _join([z if name == call.name else call.value(name) for name in block.columns])
        joined = pt.specify_shape(joined, block.size)
        if isinstance(call, DensityCall):
            # A density compiled for other data would disagree with the draws stored under this fit.
            joined = while_unchanged(joined, watched_data(call.model))
        # Otherwise the variable's own factor serves, which the likelihood shares.
        if len(block.columns) > 1 or isinstance(call, ConstrainingCall):
            [factor] = call.resolve([block.factor])
        u, log_det = block.conditional.unwhiten(
            double(joined), factor, call.resolve(block.conditioning)
        )
        columns = block.columns[call.name]
        return u[columns] if len(block.columns) > 1 else u, double(0) if columns.start else log_det


def transport_of(model: BaseModel, rv: Tensor) -> tuple[Block, list[Tensor], Tensor, list[Tensor]]:
    """Return the coefficients' block, and its z, factor and conditioning as value variables."""
    call = DensityCall(model, rv.name)
    block = call.fit.blocks[rv.name]
    factor, *conditioning = call.resolve([block.factor, *block.conditioning])
    return block, [call.value(name) for name in block.columns], factor, conditioning


def _join(parts: list[Any]) -> Tensor:
    return pt.concatenate(parts) if len(parts) > 1 else parts[0]


def _fit_holding(name: str) -> Fit:
    return fit_of(calling_model(lambda model: name in model.named_vars))


def _start(name: str) -> Any:
    return _fit_holding(name).starts.get(name)


def _at_mode(start: Any, rv: Tensor) -> Tensor:
    mode = pt.constant(np.asarray(start, rv.dtype))
    mode.tag.is_mode = True  # so that it follows the other variables, wherever they start
    return mode


def _start_at_pilot(rv_type: type) -> None:
    """Start a distribution's named variables at the pilot's mode, if there is one."""
    usual = _support_point.dispatch(rv_type)

    @_support_point.register(rv_type)
    def _(op: Any, rv: Tensor, *inputs: Tensor) -> Tensor:
        with suppress(NotImplementedError):  # outside a model
            if (start := _start(rv.name)) is not None:
                return pt.constant(np.asarray(start, rv.dtype))
        return usual(op, rv, *inputs)


_start_at_pilot(SparsityPattern.rv_type)
_start_at_pilot(Subspace.rv_type)
_start_at_pilot(MixingRV)


@_support_point.register(CoefficientsRV)
def _coefficients_start(op: CoefficientsRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    fit = _fit_holding(rv.name)
    size = fit.fields.get(rv.name, op.field).expansion.size
    return _at_mode(fit.starts.get(rv.name, np.zeros(size)), rv)


@_support_point.register(HyperparameterRV)
def _hyperparameter_start(op: HyperparameterRV, rv: Tensor, dist: Tensor) -> Tensor:
    start = _start(rv.name)
    return support_point(dist).astype(rv.dtype) if start is None else _at_mode(start, rv)
