"""Evaluate small graphs without compiling them, and read the data in a graph."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import batched
from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.pytensorf import rvs_in_graph
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs
from pytensor.link.vm import VMLinker
from pytensor.tensor.math import Sum
from pytensor.tensor.random.op import RandomVariable

from pymc_bnp.bridge.markers import drop_marker
from pymc_bnp.common.arrays import Array, Tensor

_PYTHON = Mode(VMLinker(use_cloop=False, c_thunks=False), "merge")
_MAX_OPERANDS = 30  # of one NumPy call


@node_rewriter([pt.softplus, pt.log1mexp, pt.second])
def _use_ufuncs(fgraph: Any, node: Any) -> list[Tensor]:
    # These have no ufunc, so Python would loop over their elements.
    if node.op == pt.second:
        like, value = node.inputs
        return [pt.switch(pt.eq(like, like), value, value)]
    [x] = node.inputs
    if node.op == pt.softplus:
        return [pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x)))]
    return [pt.log(-pt.expm1(x))]


@node_rewriter([pt.add, pt.mul])
def _split_wide(fgraph: Any, node: Any) -> list[Tensor] | None:
    if len(node.inputs) <= _MAX_OPERANDS:
        return None
    return [
        reduce(
            node.op, (node.op(*part) for part in batched(node.inputs, _MAX_OPERANDS, strict=False))
        )
    ]


class _OneAtATime:
    """A PyTensor function keeps its arguments in itself, so threads must take turns."""

    def __init__(self, function: Callable) -> None:
        self.function, self._lock = function, threading.Lock()

    def __call__(self, *arguments: Any) -> list[Array]:
        with self._lock:
            return self.function(*arguments)

    def __reduce__(self) -> tuple:
        return _OneAtATime, (self.function,)


def interpret(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[Array]]:
    """Return a function that NumPy evaluates: slower per call than numba, but ready at once."""
    rewrite = in2out(drop_marker, _use_ufuncs, _split_wide)
    outputs = rewrite_graph(clone_replace(list(outputs)), include=(), custom_rewrite=rewrite)
    options = {"on_unused_input": "ignore", "accept_inplace": True, "allow_input_downcast": True}
    return _OneAtATime(pytensor.function(list(inputs), outputs, mode=_PYTHON, **options))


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
