"""Differentiable Ops that Python steps through, for work that dwarfs the cost of a call.

Unlike a fused Op, one can use threads and BLAS. Its kernels release the interpreter's lock.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply

from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.common.arrays import Array, Tensor, double


class Stepped(Interpreted):
    """`forward` returns the results, and then whatever else `reverse` needs."""

    results: ClassVar[int] = 1
    ranks: tuple[int, ...]  # of every output

    @property
    def saved(self) -> tuple[int, ...]:  # type: ignore[override]
        """The ranks of the arrays that are kept for the gradient."""
        return self.ranks[self.results :]

    def forward(self, *inputs: Array) -> Sequence[Array | float]:
        raise NotImplementedError

    def reverse(self, *arguments: Array) -> Sequence[Array | float]:
        """Return a cotangent for each input, from the inputs, outputs and results' cotangents."""
        raise NotImplementedError

    def make_node(self, *inputs: Tensor) -> Apply:
        outputs = [pt.tensor(dtype="float64", shape=(None,) * rank) for rank in self.ranks]
        return Apply(self, [double(value) for value in inputs], outputs)

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        # A copy is writable and contiguous, so that numba compiles each kernel once.
        arrays = [one if one.flags.carray else one.copy() for one in map(np.asarray, inputs)]
        with np.errstate(all="ignore"):
            for cell, output in zip(storage, self.forward(*arrays), strict=True):
                cell[0] = np.asarray(output, dtype=float, order="C")

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        filled = [
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs[: self.results], cotangents, strict=False)
        ]
        found = _Reverse(self, inputs)(*inputs, *outputs, *filled, return_list=True)
        pairs = zip(found, inputs, strict=True)
        return [pt.specify_shape(one, like.type.shape) for one, like in pairs]

    def __str__(self) -> str:
        return type(self).__name__


class _Reverse(Stepped):
    saved = ()

    def __init__(self, op: Stepped, inputs: list[Tensor]) -> None:
        self.reverses, self.ranks = op, tuple(value.ndim for value in inputs)

    def forward(self, *inputs: Array) -> Sequence[Array | float]:
        return self.reverses.reverse(*inputs)


class ValueAndGradient(Stepped):
    """`forward` returns a number and then its gradient in each input."""

    saved = ()

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        pairs = zip(outputs[1:], inputs, strict=True)
        return [cotangents[0] * pt.specify_shape(one, like.type.shape) for one, like in pairs]
