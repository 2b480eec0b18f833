"""Keep the numbers that come from data out of the code of fused elementwise Ops.

PyTensor writes a scalar constant into that code, which it then compiles again for each data set.
Hidden while Ops are fused, the constant stays an argument, and the cached code serves.
"""

from typing import Any

import numpy as np
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, in2out, node_rewriter
from pytensor.tensor.elemwise import Elemwise

from pymc_bnp.bridge.fused import Fused, Interpreted
from pymc_bnp.bridge.markers import Marker


class _Hidden(Marker):
    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False


def _may_come_from_data(value: Variable) -> bool:
    """Round numbers are taken to belong to the formula, where the compiler can use them."""
    is_number = isinstance(value, Constant) and value.dtype == "float64" and value.data.size
    number = value.unique_value if is_number else None
    return number is not None and bool(np.isfinite(number) and number != round(float(number), 2))


class _Hide(GraphRewriter):
    """It changes only graphs that hold one of our Ops."""

    def apply(self, fgraph: FunctionGraph) -> None:
        if not any(isinstance(node.op, Fused | Interpreted) for node in fgraph.apply_nodes):
            return
        for node in fgraph.toposort():
            for i, value in enumerate(node.inputs if isinstance(node.op, Elemwise) else ()):
                if _may_come_from_data(value):
                    fgraph.change_node_input(node, i, _Hidden()(value), reason="bnp_hide_numbers")


@node_rewriter([_Hidden])
def _show(fgraph: Any, node: Apply) -> list[Variable]:
    return node.inputs


# On either side of PyTensor's "elemwise_fusion".
optdb.register("bnp_hide_numbers", _Hide(), "numba", position=48.95)
optdb.register("bnp_show_numbers", in2out(_show), "numba", position=49.05)
