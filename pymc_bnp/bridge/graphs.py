"""Evaluate small graphs without compiling them, and read the data in a graph."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.pytensorf import rvs_in_graph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs
from pytensor.tensor.math import Sum
from pytensor.tensor.random.op import RandomVariable

from pymc_bnp.bridge.interpreter import Interpreter
from pymc_bnp.common.arrays import Array, Tensor


def interpret(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[Array]]:
    """Return a function that NumPy evaluates: slower per call than numba, but ready at once."""
    return Interpreter(inputs, outputs)


def is_data(value: Any) -> bool:
    """Return whether a tensor is computed from constants and `pm.Data` alone."""
    return not rvs_in_graph([value]) and not any(True for _ in explicit_graph_inputs([value]))


def current(value: Any) -> Any:
    """Return the present value of a data tensor. Anything else passes through."""
    if isinstance(value, Constant):
        return value.data
    if isinstance(value, SharedVariable):
        return value.get_value(borrow=True)
    return interpret([], [value])()[0] if isinstance(value, Variable) else value


def length(vector: Any) -> int:
    """Return the present length of an array or a tensor."""
    if not isinstance(vector, Variable):
        return len(vector)
    return vector.type.shape[0] or int(vector.shape[0].eval(mode="FAST_COMPILE"))


def mutable_data(graphs: Iterable[Any]) -> list[Tensor]:
    """Return the `pm.Data` variables that the graphs read."""
    roots = graph_inputs([graph for graph in graphs if isinstance(graph, Variable)])
    return [
        root
        for root in roots
        if isinstance(root, SharedVariable) and isinstance(root.type, pt.TensorType)
    ]


def totals_of(fgraph: Any, terms: Tensor) -> list[Tensor]:
    """Return the sums over all of `terms` that a graph takes."""
    sums = (client for client, _ in fgraph.clients[terms] if isinstance(client.op, Sum))
    return [node.outputs[0] for node in sums if not node.outputs[0].ndim]


def is_random(value: Any) -> bool:
    """Return whether this is a random variable itself, named or not."""
    op = isinstance(value, Variable) and value.owner and value.owner.op
    return isinstance(op, RandomVariable | SymbolicRandomVariable)
