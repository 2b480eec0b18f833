"""A readout that is written in other Ops."""

from typing import Any

from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_bnp.bridge.fused import plain_pullback
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.base import Readout, read_weights


class ComposedReadout(Readout):
    """The pilot meets it as one readout. A compiled graph has its `plain` definition instead."""

    def __init__(self, expansion: Any, design: Any) -> None:
        super().__init__(design)
        self.expansion = expansion

    def run(self, *inputs: Any) -> Array:
        u, factor = inputs
        return read_weights(self.design, self.expansion.weights(u, factor), factor)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        return plain_pullback(self, inputs, cotangents)


@register_canonicalize("fast_compile")
@node_rewriter([ComposedReadout])
def _write_out(fgraph: Any, node: Apply) -> list[Tensor]:
    return node.op.plain(*node.inputs)
