"""Merge the copies of our Ops that PyTensor's own merging leaves.

PyMC applies a transform once for the value and once for the Jacobian. PyTensor forgets a node that
waits to be merged if one of its inputs is replaced first. All that follows such a node then stays
twice in the graph, and each copy gets a gradient of its own.
"""

from typing import Any

from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.rewriting.basic import graph_rewriter

from pymc_bnp.bridge.fused import Fused


@graph_rewriter
def merge_copies(fgraph: Any) -> None:
    """Eliminate common subexpressions in one pass, if the graph holds one of our Ops twice."""
    ours = [node.op for node in fgraph.apply_nodes if isinstance(node.op, Fused)]
    if len(set(ours)) == len(ours):
        return
    seen: dict[tuple, Apply] = {}
    for node in fgraph.toposort():
        inputs = [one.signature() if isinstance(one, Constant) else one for one in node.inputs]
        first = seen.setdefault((node.op, *inputs, *(one.type for one in node.outputs)), node)
        if first is not node:
            pairs = list(zip(node.outputs, first.outputs, strict=True))
            fgraph.replace_all_validate(pairs, reason="bnp_merge_copies")


optdb["canonicalize"].register("bnp_merge_copies", merge_copies, "fast_run", final_rewriter=True)
