"""Move a density's exponentials and logarithms into loops of their own, which vectorise."""

from collections.abc import Callable

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter

from pymc_bnp.bridge import elementary
from pymc_bnp.bridge.fused import Fused, Shape
from pymc_bnp.bridge.linking import Nothing, kernel
from pymc_bnp.common.arrays import Array, Tensor

_LONG = 32  # entries, from which a loop repays its call


@numba.njit(inline="always")
def _mapped(function: Callable, x: Array) -> Array:
    entries, found = np.ascontiguousarray(x), np.empty(len(x))
    for i in range(len(x)):
        found[i] = function(entries[i])
    return found


@kernel
def _exp(_: Nothing, x: Array) -> Array:
    return _mapped(elementary.exp, x)


@kernel
def _log(_: Nothing, x: Array) -> Array:
    return _mapped(elementary.log, x)


@kernel
def _log1p(_: Nothing, x: Array) -> Array:
    return _mapped(elementary.log1p, x)


class Loop(Fused):
    """A function of each entry of a vector. It enters a graph after the gradient is taken."""

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [inputs[0].type.shape]

    def over(self, x: Tensor) -> Tensor:
        """Apply it to a tensor of any rank."""
        if x.ndim == 1:
            return self(x)
        return pt.specify_shape(self(x.ravel()).reshape(x.shape, ndim=x.ndim), x.type.shape)


class Exp(Loop):
    """`exp` as a loop that vectorises."""

    forward = staticmethod(_exp)


class Log(Loop):
    """`log` as a loop that vectorises."""

    forward = staticmethod(_log)


class Log1p(Loop):
    """`log1p` as a loop that vectorises."""

    forward = staticmethod(_log1p)


def _decayed(x: Tensor) -> Tensor:
    """Return exp(−|x|), in one form for x and −x, so that a logit's four uses of it merge."""
    return Exp().over(-pt.abs(x.owner.inputs[0] if x.owner and x.owner.op == pt.neg else x))


_FORMS: dict[object, Callable[[Tensor], Tensor]] = {
    pt.exp: Exp().over,
    pt.log: Log().over,
    pt.log1p: Log1p().over,
    pt.sigmoid: lambda x: pt.switch(x >= 0, 1.0, _decayed(x)) / (1 + _decayed(x)),
    pt.softplus: lambda x: pt.switch(x > 0, x, 0.0) + Log1p().over(_decayed(x)),
}


class _UseLoops(GraphRewriter):
    """It changes only graphs that hold one of our Ops."""

    def apply(self, fgraph: FunctionGraph) -> None:
        if any(isinstance(node.op, Fused) for node in fgraph.apply_nodes):
            for node in fgraph.toposort():
                if node.op in _FORMS and _is_long(x := node.inputs[0]):
                    fgraph.replace(node.outputs[0], _FORMS[node.op](x), reason="bnp_loops")


def _is_long(x: Tensor) -> bool:
    return x.dtype == "float64" and any(size is None or size >= _LONG for size in x.type.shape)


# After the rewrites that know these functions by name, and before they are fused with others.
optdb.register("bnp_loops", _UseLoops(), "numba", position=47)
