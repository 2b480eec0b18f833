"""One random function in a model, and its value at inputs that `pm.set_data` can change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, pullback
from pytensor.graph.basic import Apply
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.backend.fused import Interpreted
from pymc_bnp.backend.gaussian import seeded_by
from pymc_bnp.backend.graphs import current, mutable_data
from pymc_bnp.backend.memo import Memo
from pymc_bnp.backend.staleness import while_unchanged
from pymc_bnp.backend.storable import Storable
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.solvers.base import Expansion, Readout, Target


@dataclass(frozen=True, eq=False)
class Field(Storable):
    """How to read inputs, the process with `Stored` for what is learnt, and its expansion."""

    schema: Schema
    process: Process
    expansion: Expansion

    @property
    def values_per_row(self) -> int:
        return 1

    def encode(self, x: Array) -> Array:
        return self.schema.encode(x)

    def readout(self, points: Array, derivative: Orders = None) -> Readout:
        """Return the Op for f at `points`, or raise `ValueError` if the draws leave it open."""
        self.process.check_points(points)
        return self.expansion.readout(self.process, points, derivative)

    def versions(self, hyperparameters: Sequence[Array], count: int) -> list[Process]:
        """Return the process at each of `count` draws."""
        columns = [np.asarray(values, dtype=float) for values in hyperparameters]
        return [self.process.fill([values[i] for values in columns]) for i in range(count)]

    def paths(
        self,
        hyperparameters: Sequence[Array],
        coefficients: Array,
        points: Array,
        derivative: Orders = None,
        joint: bool = True,
        rng: np.random.Generator | None = None,
        terms: Sequence[int] | None = None,
    ) -> Array:
        """Return f at `points`, a row for each draw.

        Without `rng`, what the coefficients leave open is seeded by them and by the points.
        """
        draws = self.versions(hyperparameters, len(coefficients))
        draws[0].check_points(points)
        for draw in draws if derivative else []:
            for term in [draw] if terms is None else [draw.terms[i] for i in terms]:
                term.check_points(points[:1], derivative)
        target = Target(points, derivative, joint, terms)
        return self.expansion.paths(
            draws, coefficients, target, rng or seeded_by(coefficients, points)
        )


class AtInputs(Interpreted):
    """f from `(coefficients, factor, x, *hyperparameters)`, wherever x is at the time.

    Predictive sampling runs it as it is. A sampler's graph has it replaced by a `Readout` of the
    present x.
    """

    __props__ = ("field", "derivative")

    def __init__(self, field: Field, derivative: tuple[int, ...] | None = None) -> None:
        self.field, self.derivative = field, derivative
        self._last = Memo()

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [pt.dvector()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [(shapes[2][0] * self.field.values_per_row,)]

    def _prepare(self, x: Array) -> tuple[Array, Readout | ValueError]:
        def prepare() -> tuple[Array, Readout | ValueError]:
            points = self.field.encode(x)
            try:
                return points, self.field.readout(points, self.derivative)
            except ValueError as error:
                return points, error

        return self._last.get((x,), prepare)

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        u, factor, x, *hyperparameters = inputs
        points, readout = self._prepare(x)
        if isinstance(readout, Readout):
            storage[0][0] = readout.design.apply(self.field.expansion.weights(u, factor))
        else:
            draw = [value[None] for value in hyperparameters]
            storage[0][0] = self.field.paths(draw, u[None], points, self.derivative)[0]

    def at_present_inputs(self, u: Tensor, factor: Tensor, x: Tensor, *_: Tensor) -> Tensor:
        readout = self._prepare(current(x))[1]
        if isinstance(readout, ValueError):
            raise readout
        return readout(while_unchanged(u, [x]), factor)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i < 2] for i in range(len(node.inputs))]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        u, factor, *others = inputs
        stand_ins = [u.type(), factor.type()]
        gradients = pullback(self.at_present_inputs(*stand_ins, *others), stand_ins, cotangents[0])
        gradients = graph_replace(gradients, dict(zip(stand_ins, [u, factor], strict=True)))
        return [*gradients, *(DisconnectedType()() for _ in others)]

    def __str__(self) -> str:
        return "AtInputs"


@register_canonicalize
@node_rewriter([AtInputs])
def _fix_inputs_for_sampler(fgraph: Any, node: Apply) -> list[Tensor] | None:
    # Predictive sampling takes the coefficients from a trace or a random draw.
    source = node.inputs[0].owner
    if source is None or isinstance(source.op, RNGConsumerOp):
        return None
    if isinstance(node.op._prepare(current(node.inputs[2]))[1], ValueError):
        return None
    return [node.op.at_present_inputs(*node.inputs)]


def field_at(
    field: Field, coefficients: Tensor, x: Any, points: Array, derivative: Orders = None
) -> Tensor:
    """Return f at `x`, whose present encoding is `points`."""
    _, factor, *hyperparameters = coefficients.owner.inputs
    if mutable_data([x]):
        op = AtInputs(field, None if derivative is None else tuple(derivative))
        return op(coefficients, factor, x, *hyperparameters)
    return field.readout(points, derivative)(coefficients, factor)
