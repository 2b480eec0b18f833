"""Labels on a graph, for rewrites to find."""

from typing import Any, ClassVar

from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter

from pymc_bnp.common.arrays import Tensor


class Marker(Op):
    """Returns its first input. The others ride along until the graph is compiled."""

    __props__: tuple[str, ...] = ()
    view_map: ClassVar = {0: [0]}

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        storage[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] for i in range(len(node.inputs))]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        return [cotangents[0], *(DisconnectedType()() for _ in inputs[1:])]


@node_rewriter([Marker])
def drop_marker(fgraph: Any, node: Apply) -> list[Tensor]:
    """Replace a marker by the value that it marks."""
    return node.inputs[:1]


# After canonicalisation, where the rewrites that look for markers run.
optdb.register("bnp_drop_markers", in2out(drop_marker), "fast_run", "fast_compile", position=1.6)
