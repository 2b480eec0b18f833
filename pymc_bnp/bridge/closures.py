"""An Op from a NumPy function that also returns its own gradient, for shapes that vary by call."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph.basic import Apply

from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.common.memo import Memo

# Results, and a function from their cotangents to those of the inputs.
type WithPullback = tuple[Sequence[Array], Callable[..., Sequence[Array]]]

_THREADS = 4  # that may be between a value and its gradient


class NumpyOp(Interpreted):
    """Each result is as long as the input that `lengths` names, or for `None` is a scalar.

    The first `data` inputs have no cotangents.
    """

    def __init__(
        self, function: Callable[..., WithPullback], lengths: Sequence[int | None], data: int = 0
    ) -> None:
        self.function, self.lengths, self.data = function, lengths, data
        self._calls, self._reverse = Memo(_THREADS), _Pullback(self)

    def make_node(self, *inputs: Tensor) -> Apply:
        tensors = [double(value) for value in inputs]
        shapes = [() if i is None else tensors[i].type.shape[:1] for i in self.lengths]
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=one) for one in shapes])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [() if i is None else shapes[i][:1] for i in self.lengths]

    def run(self, *inputs: Array) -> WithPullback:
        """Evaluate on copies of the arrays, since a graph may later overwrite its own."""
        with np.errstate(all="ignore"):
            return self._calls.get(inputs, lambda: self.function(*map(np.array, inputs)))

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        for cell, result in zip(storage, self.run(*inputs)[0], strict=True):
            cell[0] = np.array(result, dtype=float)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        filled = [
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
        ]
        undefined = [grad_undefined(self, i, inputs[i]) for i in range(self.data)]
        return [*undefined, *self._reverse(*inputs, *filled, return_list=True)]

    def __str__(self) -> str:
        return self.function.__qualname__


class _Pullback(Interpreted):
    """The cotangents of a `NumpyOp`'s inputs, from those inputs and its results' cotangents."""

    def __init__(self, op: NumpyOp) -> None:
        self.op, self.moving = op, slice(op.data, -len(op.lengths))

    def make_node(self, *inputs: Tensor) -> Apply:
        tensors = [double(value) for value in inputs]
        return Apply(self, tensors, [one.type() for one in tensors[self.moving]])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[self.moving]

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        _, pullback = self.op.run(*inputs[: self.moving.stop])
        with np.errstate(all="ignore"):
            for cell, found in zip(storage, pullback(*inputs[self.moving.stop :]), strict=True):
                cell[0] = np.array(found, dtype=float)

    def __str__(self) -> str:
        return f"Reverse{self.op}"
