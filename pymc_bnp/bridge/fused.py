"""Ops that run as one numba kernel and are defined by a plain PyTensor graph."""

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn
from weakref import WeakValueDictionary

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, pullback
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.link.numba.dispatch.basic import (
    numba_njit,
    register_funcify_and_cache_key,
)

from pymc_bnp.bridge.linking import NOTHING, Held, link, specialise
from pymc_bnp.common.arrays import Tensor, double

type Shape = tuple[int | None, ...]

_linked: WeakValueDictionary[int, Apply] = WeakValueDictionary()


class Fused(Op):
    """A differentiable float64 Op.

    `forward(held, *inputs)` returns the results and then `saved` arrays for the gradient.
    `reverse(held, *inputs, *outputs, *cotangents of the results)` returns one cotangent an input.
    `plain` gives the same results from stock Ops, for tests and for other backends.
    """

    __props__ = ("held",)
    forward: Any
    reverse: ClassVar[Any]
    saved: ClassVar[tuple[int, ...]] = ()  # the rank of each saved array

    def __init__(self, held: Held = NOTHING) -> None:
        self.held = held

    def result_shapes(self, *inputs: Tensor) -> Sequence[Shape]:
        """Return the static shape of each result."""
        raise NotImplementedError

    def plain(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Return the same results from stock Ops."""
        raise NotImplementedError(
            f"{self} is a loop over the rows, with no form in stock Ops and no second derivative. "
            "Use solver='basis' or 'exact'."
        )

    @property
    def has_plain(self) -> bool:
        """Whether `plain` is defined."""
        return type(self).plain is not Fused.plain

    def make_node(self, *inputs: Tensor) -> Apply:
        tensors = [double(value) for value in inputs]
        shapes = [*self.result_shapes(*tensors), *((None,) * rank for rank in self.saved)]
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def run(self, *inputs: Any) -> Any:
        """Evaluate on arrays."""
        arrays = [np.asarray(value, dtype=float) for value in inputs]
        compiled = specialise(self.forward, self.held, [array.ndim for array in arrays])
        return compiled.entry_point(self.held.arrays, *arrays)

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        outputs = self.run(*inputs)
        for cell, output in zip(storage, outputs if len(storage) > 1 else [outputs], strict=True):
            cell[0] = output

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        results = len(outputs) - len(self.saved)
        filled = [
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs[:results], cotangents, strict=False)
        ]
        return Reverse(self, len(inputs), results)(*inputs, *outputs, *filled, return_list=True)

    def __str__(self) -> str:
        return type(self).__name__


class Reverse(Fused):
    """The gradient of a fused Op."""

    __props__ = ("reverses",)

    def __init__(self, op: Fused, inputs: int, results: int) -> None:
        super().__init__(op.held)
        self.reverses, self.inputs, self.results = op, inputs, results

    @property
    def forward(self) -> Any:
        return self.reverses.reverse

    @property
    def has_plain(self) -> bool:
        return self.reverses.has_plain

    def result_shapes(self, *arguments: Tensor) -> list[Shape]:
        return [value.type.shape for value in arguments[: self.inputs]]

    def plain(self, *arguments: Tensor) -> list[Tensor]:
        inputs = list(arguments[: self.inputs])
        return plain_pullback(self.reverses, inputs, list(arguments[-self.results :]))

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        return plain_pullback(self, inputs, cotangents)

    def __str__(self) -> str:
        return f"Reverse{self.reverses}"


def plain_pullback(op: Fused, inputs: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
    """Return the gradient of an Op's plain definition."""
    # Stand-ins make these partial derivatives, even where one input is computed from another.
    stand_ins = [value.type() for value in inputs]
    pairs = [
        (result, cotangent)
        for result, cotangent in zip(op.plain(*stand_ins), cotangents, strict=True)
        if not isinstance(cotangent.type, DisconnectedType)
    ]
    results, seeds = zip(*pairs, strict=True)
    gradients = pullback(list(results), stand_ins, list(seeds), disconnected_inputs="ignore")
    return graph_replace(gradients, dict(zip(stand_ins, inputs, strict=True)), strict=False)


@register_funcify_and_cache_key(Fused)
def _link_fused(op: Fused, node: Apply, **_: Any) -> tuple[Any, str]:
    return link(op.forward, op.held, [value.ndim for value in node.inputs])


class Interpreted(Op):
    """An Op whose `perform` runs as Python under numba too. `saved` is as for `Fused`."""

    saved: tuple[int, ...] = ()

    @property
    def has_plain(self) -> bool:
        """Whether it has a `plain` definition in stock Ops."""
        return hasattr(self, "plain")


@register_funcify_and_cache_key(Interpreted)
def _link_interpreted(op: Interpreted, node: Apply, **_: Any) -> tuple[Any, None]:
    kinds = [
        numba.types.Array(numba.from_dtype(np.dtype(o.dtype)), o.ndim, "A") for o in node.outputs
    ]
    result_type = numba.types.Tuple(kinds) if len(kinds) > 1 else kinds[0]

    key = id(node)

    @numba_njit
    def run(*inputs: Any) -> Any:
        with numba.objmode(result=result_type):
            result = _perform(key, inputs)
        return result

    # numba would copy a pickle of the node, with all its arrays, in every call.
    run.node = _linked[key] = node
    return run, None


def _perform(key: int, inputs: tuple) -> Any:
    node = _linked[key]
    storage: list[list] = [[None] for _ in node.outputs]
    node.op.perform(node, list(inputs), storage)
    return (
        tuple(np.asarray(value) for [value] in storage) if storage[1:] else np.asarray(*storage[0])
    )


class Copy(Interpreted):
    """Returns its input as a new NumPy array."""

    def make_node(self, value: Tensor) -> Apply:
        return Apply(self, [value], [value.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes

    def plain(self, value: Tensor) -> list[Tensor]:
        """Return the input itself, since JAX has no views."""
        return [value]

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        storage[0][0] = np.array(inputs[0])


def _refuse_jax(op: Op, **_: Any) -> NoReturn:
    raise NotImplementedError(
        f"This model does not run under JAX, because of its Op {op}. JAX serves the densities of "
        "solver='basis' and solver='exact', but not 'markov', 'sparse', 'vecchia' or 'inducing', "
        "which 'auto' may take. Pass one of the first two, or use PyMC's default backend and "
        "sampler."
    )


@node_rewriter([Fused, Interpreted])
def _use_plain_definition(fgraph: Any, node: Apply) -> list[Tensor] | None:
    # JAX is optional, and is known to be present only here.
    from pytensor.link.jax.dispatch import jax_funcify

    # PyTensor only logs an error in a rewrite, so the refusal waits for the conversion.
    jax_funcify.register(Fused | Interpreted, _refuse_jax)
    if not node.op.has_plain:
        return None
    return [*node.op.plain(*node.inputs), *(pt.zeros((0,) * rank) for rank in node.op.saved)]


optdb.register("bnp_plain", in2out(_use_plain_definition), "jax", position=1.65)
