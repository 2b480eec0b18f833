"""Move a likelihood's exponentials and logarithms into loops of their own, which vectorise."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter

from pymc_bnp.backend import elementary
from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.backend.fused import Fused, Shape
from pymc_bnp.backend.linking import Nothing, kernel


@kernel
def _exp(_: Nothing, x: Array) -> Array:
    x, found = np.ascontiguousarray(x), np.empty(len(x))
    for i in range(len(x)):
        found[i] = elementary.exp(x[i])
    return found


@kernel
def _log(_: Nothing, x: Array) -> Array:
    x, found = np.ascontiguousarray(x), np.empty(len(x))
    for i in range(len(x)):
        found[i] = elementary.log(x[i])
    return found


@kernel
def _log1p(_: Nothing, x: Array) -> Array:
    x, found = np.ascontiguousarray(x), np.empty(len(x))
    for i in range(len(x)):
        found[i] = elementary.log1p(x[i])
    return found


class Loop(Fused):
    """A function of each entry of a vector. It enters a graph after the gradient is taken."""

    __props__ = ("forward",)

    def __init__(self, forward: Callable) -> None:
        super().__init__()
        self.forward = forward

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [inputs[0].type.shape]


def _decayed(x: Tensor) -> Tensor:
    """Return exp(−|x|), in one form for x and −x, so that a logit's four uses of it merge."""
    return Loop(_exp)(-pt.abs(x.owner.inputs[0] if x.owner and x.owner.op == pt.neg else x))


_FORMS: dict[object, Callable[[Tensor], Tensor]] = {
    pt.exp: Loop(_exp),
    pt.log: Loop(_log),
    pt.log1p: Loop(_log1p),
    pt.sigmoid: lambda x: pt.switch(x >= 0, 1.0, _decayed(x)) / (1 + _decayed(x)),
    pt.softplus: lambda x: pt.switch(x > 0, x, 0.0) + Loop(_log1p)(_decayed(x)),
}


class _UseLoops(GraphRewriter):
    """It changes only vectors that follow from one of our Ops."""

    def apply(self, fgraph: FunctionGraph) -> None:
        following: set[Tensor] = set()
        chosen = []
        for node in fgraph.toposort():
            if isinstance(node.op, Fused) or following.intersection(node.inputs):
                following.update(one for one in node.outputs if getattr(one, "ndim", 0))
                chosen += [node] if node.op in _FORMS else []
        for node in chosen:
            if (x := node.inputs[0]).ndim == 1 and x.dtype == "float64":
                fgraph.replace(node.outputs[0], _FORMS[node.op](x), reason="bnp_loops")


# After the rewrites that know these functions by name, and before they are fused with others.
optdb.register("bnp_loops", _UseLoops(), "numba", position=47)
