"""f in a model's graph, at inputs that `pm.set_data` can change and a resolution that a fit can."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, pullback
from pytensor.graph.basic import Apply
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.bridge.graphs import current, interpret, mutable_data
from pymc_bnp.bridge.markers import Marker
from pymc_bnp.bridge.staleness import while_unchanged
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.common.memo import Memo
from pymc_bnp.processes.base import Orders
from pymc_bnp.solvers.base import Readout, read_weights
from pymc_bnp.solvers.field import Field


class Refined(Marker):
    """Marks `(coefficients, factor)` as those of a finer `field` than the model was built with."""

    __props__ = ("field",)

    def __init__(self, field: Field) -> None:
        self.field = field


def _refinement(u: Tensor) -> Apply | None:
    """Find the marker, behind the copies and casts that PyMC puts on a transform's result."""
    while u.owner and u.ndim == 1:
        if isinstance(u.owner.op, Refined):
            return u.owner
        u = u.owner.inputs[0] if u.owner.inputs else pt.constant(0)
    return None


class AtInputs(Interpreted):
    """f from `(coefficients, factor, x, *hyperparameters)`, wherever x is at the time.

    Predictive sampling can run it as it is, on draws of `field` or of any in `finer`, which goes
    by their number of coefficients. A sampler's graph has it replaced by a `Readout`.
    """

    __props__ = ("field", "derivative", "is_encoded")

    def __init__(
        self,
        field: Field,
        finer: dict[int, Field] | None = None,
        derivative: Orders = None,
        is_encoded: bool = False,
    ) -> None:
        self.field, self.finer, self.is_encoded = field, {} if finer is None else finer, is_encoded
        self.derivative = None if derivative is None else tuple(derivative)
        self._readouts, self._factors = Memo(2), Memo()

    def make_node(self, *inputs: Tensor) -> Apply:
        rows = inputs[2].type.shape[0] if self.is_encoded else None
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=(rows,))])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [(shapes[2][0] * (1 if self.is_encoded else self.field.values_per_row),)]

    def points(self, x: Array) -> Array:
        """Return the inputs as numbers."""
        return x if self.is_encoded else self.field.encode(x)

    def _prepare(self, field: Field, x: Array) -> tuple[Array, Readout | ValueError]:
        def prepare() -> tuple[Array, Readout | ValueError]:
            points = self.points(x)
            try:
                return points, field.readout(points, self.derivative)
            except ValueError as error:
                return points, error

        return self._readouts.get((field, x), prepare)

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        u, factor, x, *hyperparameters = inputs
        field = self.finer.get(len(u), self.field)
        points, readout = self._prepare(field, x)
        if not isinstance(readout, Readout):
            draw = [value[None] for value in hyperparameters]
            storage[0][0] = field.paths(draw, u[None], points, self.derivative)[0]
            return
        if field is not self.field:
            [factor] = self._factors.get((field,), lambda: _factor_of(field, node))(*inputs[3:])
        storage[0][0] = read_weights(readout.design, field.expansion.weights(u, factor), factor)

    def can_read(self, field: Field, x: Tensor) -> bool:
        """Return whether a version's coefficients fix f at the present x."""
        return isinstance(self._prepare(field, current(x))[1], Readout)

    def _read(self, field: Field, u: Tensor, factor: Tensor, x: Tensor) -> Tensor:
        readout = self._prepare(field, current(x))[1]
        if isinstance(readout, ValueError):
            raise readout
        return readout(while_unchanged(pt.specify_shape(u, field.expansion.size), [x]), factor)

    def at_present_inputs(self, u: Tensor, factor: Tensor, x: Tensor, *_: Tensor) -> Tensor:
        """Return f as a `Readout`, which fails once x changes."""
        if marker := _refinement(u):
            return self._read(marker.op.field, u, marker.inputs[1], x)
        return self._read(self.field, u, factor, x)

    def field_of(self, u: Tensor) -> Field:
        """Return the version of the function that these coefficients belong to."""
        return marker.op.field if (marker := _refinement(u)) else self.field

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        is_refined = bool(_refinement(node.inputs[0]))
        return [[True], [not is_refined], [False], *[[is_refined]] * len(node.inputs[3:])]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        marker = _refinement(inputs[0])
        moving = [0, *range(3, len(inputs))] if marker else [0, 1]
        u, *others = stand_ins = [inputs[i].type() for i in moving]
        field = self.field_of(inputs[0])
        f = self._read(field, u, field.factor(others) if marker else others[0], inputs[2])
        gradients = pullback(f, stand_ins, cotangents[0], disconnected_inputs="ignore")
        given = {one: inputs[i] for one, i in zip(stand_ins, moving, strict=True)}
        found = dict(zip(moving, graph_replace(gradients, given, strict=False), strict=True))
        return [found.get(i, DisconnectedType()()) for i in range(len(inputs))]

    def __str__(self) -> str:
        return "AtInputs"


def _factor_of(field: Field, node: Apply) -> Callable:
    stand_ins = [one.type() for one in node.inputs[3:]]
    return interpret(stand_ins, [field.factor(stand_ins)])


@register_canonicalize("fast_compile")
@node_rewriter([AtInputs])
def _fix_inputs_for_sampler(fgraph: Any, node: Apply) -> list[Tensor] | None:
    op, u = node.op, node.inputs[0]
    # Predictive sampling takes the coefficients from a trace or a random draw.
    is_predictive = u.owner is None or isinstance(u.owner.op, RNGConsumerOp)
    if is_predictive and (not op.is_encoded or (op.finer and u.owner is None)):
        return None
    try:
        return [op.at_present_inputs(*node.inputs)]
    except ValueError:  # at these inputs only `perform` can draw f
        return None


def field_at(coefficients: Tensor, x: Any, points: Array, derivative: Orders = None) -> Tensor:
    """Return f at `x`, whose present encoding is `points`."""
    op, (_, factor, *hyperparameters) = coefficients.owner.op, coefficients.owner.inputs
    if mutable_data([x]):
        at_x = AtInputs(op.field, op.finer, derivative, is_encoded=False)
        return at_x(coefficients, factor, x, *hyperparameters)
    readout = op.field.readout(points, derivative)  # which refuses points that it cannot serve
    if not op.growth:
        return readout(coefficients, factor)
    at_points = AtInputs(op.field, op.finer, derivative, is_encoded=True)
    return at_points(coefficients, factor, double(np.asarray(points)), *hyperparameters)
