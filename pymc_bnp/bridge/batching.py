"""Our Ops over a batch of inputs, as `vectorize_graph` asks for them.

`Blockwise` needs each output to have one shape, and what an Op saves for its gradient does not.
So a batch saves nothing, and its gradient runs the Op again.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, pullback
from pytensor.graph.basic import Apply
from pytensor.graph.replace import _vectorize_node, graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors

from pymc_bnp.bridge.fused import Fused, Interpreted
from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.bridge.markers import Marker
from pymc_bnp.common.arrays import Tensor


class Batched(Interpreted):
    """Runs a small graph for each entry of the leading axes, which its inputs share."""

    def __init__(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self.inputs, self.outputs = inputs, outputs

    @cached_property
    def _function(self) -> Callable:
        return interpret(self.inputs, self.outputs)

    def _batch_shapes(self, inputs: Any) -> list[tuple]:
        pairs = zip(inputs, self.inputs, strict=True)
        return [tuple(one.shape)[: one.ndim - core.ndim] for one, core in pairs]

    def make_node(self, *inputs: Tensor) -> Apply:
        pairs = zip(inputs, self.inputs, strict=True)
        ranks = [one.ndim - core.ndim for one, core in pairs]
        leading = inputs[np.argmax(ranks)].type.shape[: max(ranks)]
        outputs = [pt.tensor(dtype=o.dtype, shape=leading + o.type.shape) for o in self.outputs]
        return Apply(self, inputs, outputs)

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        inputs = list(map(np.asarray, inputs))
        shapes = self._batch_shapes(inputs)
        batch = np.broadcast_shapes(*shapes)
        pairs = zip(inputs, shapes, strict=True)
        wide = [np.broadcast_to(one, batch + one.shape[len(own) :]) for one, own in pairs]
        rows = [self._function(*(one[at] for one in wide)) for at in np.ndindex(batch)]
        for cell, column in zip(storage, zip(*rows, strict=True), strict=True):
            cell[0] = np.reshape(column, batch + np.shape(column[0]))

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        """Return the same results from stock Ops, for JAX."""
        outputs = self.outputs
        while ours := [v.owner for v in ancestors(outputs) if v.owner and _has_plain(v.owner.op)]:
            node = ours[0]  # the nearest to the outputs, so that nothing reads what it saved
            stock = dict(zip(node.outputs, node.op.plain(*node.inputs), strict=False))
            outputs = graph_replace(outputs, stock, strict=False)
        return vectorize_graph(outputs, dict(zip(self.inputs, inputs, strict=True)))

    @property
    def has_plain(self) -> bool:
        ops = [one.owner.op for one in ancestors(self.outputs) if one.owner]
        return all(op.has_plain for op in ops if isinstance(op, Fused | Interpreted))

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        used = [i for i, one in enumerate(cotangents) if not isinstance(one.type, DisconnectedType)]
        seeds = [self.outputs[i].type() for i in used]
        results = [self.outputs[i] for i in used]
        slopes = pullback(results, self.inputs, seeds, disconnected_inputs="ignore")
        reverse = Batched([*self.inputs, *seeds], slopes)
        found = reverse(*inputs, *(cotangents[i] for i in used), return_list=True)
        # An input that the batch shares collects all of its cotangents.
        pairs = zip(found, inputs, strict=True)
        return [one.sum(tuple(range(one.ndim - given.ndim))) for one, given in pairs]

    def __str__(self) -> str:
        return "Batched"


def _has_plain(op: Any) -> bool:
    return isinstance(op, Fused | Interpreted) and op.has_plain


@_vectorize_node.register(Fused)
@_vectorize_node.register(Interpreted)
def _vectorize(op: Any, node: Apply, *inputs: Tensor) -> Any:
    if all(one.ndim == own.ndim for one, own in zip(inputs, node.inputs, strict=True)):
        return op.make_node(*inputs)
    cores = [one.type() for one in node.inputs]
    arguments, needed = list(cores), list(range(len(cores)))
    if forward := getattr(op, "reverses", None):
        # Its inputs are the forward Op's, then that Op's outputs, and then the cotangents.
        again = forward.make_node(*cores[: len(node.outputs)]).outputs
        replaced = slice(len(node.outputs), len(node.outputs) + len(again))
        arguments[replaced] = again
        del needed[replaced]
    outputs = op.make_node(*arguments).outputs
    results = outputs[: len(outputs) - len(op.saved)]
    batched = Batched([cores[i] for i in needed], results)
    found = batched(*(inputs[i] for i in needed), return_list=True)
    return [*found, *(pt.zeros((0,) * rank, "float64") for rank in op.saved)]


@_vectorize_node.register(Marker)
def _vectorize_marker(op: Marker, node: Apply, *inputs: Tensor) -> list[Tensor]:
    return [inputs[0]]
