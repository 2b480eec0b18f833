"""An error that waits until a graph is run."""

from typing import Any

from pytensor.graph.basic import Apply

from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.common.arrays import Tensor


class Refusal(Interpreted):
    """Has the shape of its input, and raises `error` in place of a value."""

    __props__ = ("error",)

    def __init__(self, error: Exception) -> None:
        self.error = error

    def make_node(self, value: Tensor) -> Apply:
        return Apply(self, [value], [value.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        raise self.error
