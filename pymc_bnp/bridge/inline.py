"""Emit LLVM code directly for arithmetic on single numbers, and for joins of vectors.

Those nodes gather all of a model's hyperparameters, so they differ from model to model and are
seldom in the cache. numba takes seconds to compile a wide one.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import Tuple
from numba.np.arrayobj import load_item
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor.basic import Join, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.rewriting.scalarize import ScalarizedElemwise, ScalarizedJoin

from pymc_bnp.bridge.caching import cached_jit
from pymc_bnp.bridge.linking import call

# Every number is held as a double, and a truth value as 0 or 1.
_DOUBLE = ir.DoubleType()
_ZERO, _ONE = _DOUBLE(0), _DOUBLE(1)
_COPIES = (ScalarFromTensor, TensorFromScalar, DimShuffle, ps.Identity, ps.Cast)
_FUNCTIONS = {ps.Exp: math.exp, ps.Log: math.log, ps.Log1p: math.log1p, ps.Sqrt: math.sqrt}
_ARITHMETIC: dict[type, Any] = {
    ps.Add: lambda b, *terms: reduce(b.fadd, terms),
    ps.Mul: lambda b, *factors: reduce(b.fmul, factors),
    ps.Sub: lambda b, x, y: b.fsub(x, y),
    ps.TrueDiv: lambda b, x, y: b.fdiv(x, y),
    ps.Neg: lambda b, x: b.fneg(x),
    ps.Sqr: lambda b, x: b.fmul(x, x),
    ps.Reciprocal: lambda b, x: b.fdiv(_ONE, x),
    ps.Switch: lambda b, test, x, y: b.select(b.fcmp_unordered("!=", test, _ZERO), x, y),
    ps.Maximum: lambda b, x, y: b.select(
        b.or_(b.fcmp_ordered(">", x, y), b.fcmp_unordered("uno", x, x)), x, y
    ),
}
_TESTS: dict[type, Any] = {
    ps.GT: lambda b, x, y: b.fcmp_ordered(">", x, y),
    ps.GE: lambda b, x, y: b.fcmp_ordered(">=", x, y),
    ps.LT: lambda b, x, y: b.fcmp_ordered("<", x, y),
    ps.LE: lambda b, x, y: b.fcmp_ordered("<=", x, y),
    ps.EQ: lambda b, x, y: b.fcmp_ordered("==", x, y),
    ps.AND: lambda b, *flags: b.fcmp_ordered("!=", reduce(b.fmul, flags), _ZERO),
    ps.OR: lambda b, *flags: b.fcmp_ordered("!=", reduce(b.fadd, flags), _ZERO),
}


@cached_jit(no_cfunc_wrapper=True)
def _empty(shape: tuple) -> np.ndarray:
    return np.empty(shape)


def can_inline(node: Apply) -> bool:
    """Return whether `Emitter` serves this node."""
    if isinstance(node.op, Join | ScalarizedJoin):
        return all(one.dtype == "float64" and one.ndim <= 1 for one in node.inputs)
    return (
        not isinstance(node.op, DimShuffle)  # alone it is a view, which allocates nothing
        and _is_known(node)
        and all(one.dtype == "float64" and _is_single(one) for one in node.outputs)
    )


def inline_type(value: Variable) -> Any:
    """Return the numba type of an inlined node's output."""
    is_scalar = isinstance(value.type, ps.ScalarType)
    return types.float64 if is_scalar else types.Array(types.float64, value.ndim, "C")


def _is_single(value: Variable) -> bool:
    return isinstance(value.type, ps.ScalarType) or all(value.type.broadcastable)


def _core(op: Op) -> Op:
    return op.scalar_op if type(op) is Elemwise else op


def _is_known(node: Apply) -> bool:
    op = _core(node.op)
    if isinstance(op, ps.Composite | ScalarizedElemwise):
        is_listed = all(map(_is_known, op.fgraph.toposort()))
    elif type(op) in _TESTS:
        is_listed = node.outputs[0].dtype == "bool"
    else:
        is_listed = type(op) in (*_COPIES, *_FUNCTIONS, *_ARITHMETIC)
        is_listed = is_listed and node.outputs[0].dtype == "float64"
    # A double does not hold every long integer.
    return is_listed and all(one.dtype.startswith(("float", "bool", "int8")) for one in node.inputs)


class Emitter:
    """Writes nodes into the function that `builder` is in."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def emit(self, node: Apply, values: list, kinds: Sequence) -> list:
        """Return a new reference to each output, from the inputs' values and numba types."""
        if isinstance(node.op, Join | ScalarizedJoin):
            return [self._join(node, values, kinds)]
        results = self._apply(node.op, list(map(self._number, values, kinds, strict=True)))
        for i, output in enumerate(node.outputs):
            if not isinstance(output.type, ps.ScalarType):
                array, data = self._allocate([cgutils.intp_t(1)] * output.ndim)
                self.builder.store(results[i], data)
                results[i] = array
        return results

    def _apply(self, op: Op, operands: list) -> list:
        op, builder = _core(op), self.builder
        if isinstance(op, ps.Composite | ScalarizedElemwise):
            return self._inner_graph(op.fgraph, operands)
        if type(op) in _FUNCTIONS:
            signature = types.float64(types.float64)
            return [self.context.get_function(_FUNCTIONS[type(op)], signature)(builder, operands)]
        if type(op) in _ARITHMETIC:
            return [_ARITHMETIC[type(op)](builder, *operands)]
        if type(op) in _TESTS:
            return [builder.uitofp(_TESTS[type(op)](builder, *operands), _DOUBLE)]
        return operands

    def _inner_graph(self, fgraph: Any, operands: list) -> list:
        values = dict(zip(fgraph.inputs, operands, strict=True))

        def read(one: Variable) -> Any:
            return _DOUBLE(float(one.data.item())) if isinstance(one, Constant) else values[one]

        for node in fgraph.toposort():
            results = self._apply(node.op, list(map(read, node.inputs)))
            values.update(zip(node.outputs, results, strict=True))
        return list(map(read, fgraph.outputs))

    def _number(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, types.Array):
            data = self._field(value, kind, "data")
            value, kind = load_item(self.context, self.builder, kind, data), kind.dtype
        return self.context.cast(self.builder, value, kind, types.float64)

    def _field(self, array: Any, kind: Any, name: str) -> Any:
        position = self.context.data_model_manager[kind].get_field_position(name)
        return self.builder.extract_value(array, position)

    def _allocate(self, shape: list) -> tuple[Any, Any]:
        """Return a new array, and the address of its entries."""
        kind = Tuple([types.intp] * len(shape))
        _empty.compile((kind,))
        compiled, sizes = (
            _empty.overloads[kind,],
            self.context.make_tuple(self.builder, kind, shape),
        )
        array = call(self.context, self.builder, compiled, [sizes], [kind])
        return array, self._field(array, compiled.signature.return_type, "data")

    def _join(self, node: Apply, values: list, kinds: Sequence) -> Any:
        builder, parts = self.builder, list(zip(node.inputs, values, kinds, strict=True))
        sizes = [
            cgutils.intp_t(1) if _is_single(one) else self._field(value, kind, "nitems")
            for one, value, kind in parts
        ]
        joined, cursor = self._allocate([reduce(builder.add, sizes)])
        for (one, value, kind), size in zip(parts, sizes, strict=True):
            if _is_single(one):
                builder.store(self._number(value, kind), cursor)
            elif kind.is_contig and kind.dtype == types.float64:
                cgutils.raw_memcpy(builder, cursor, self._field(value, kind, "data"), size, 8)
            else:
                self._copy_strided(value, kind, size, cursor)
            cursor = builder.gep(cursor, [size])
        return joined

    def _copy_strided(self, value: Any, kind: Any, size: Any, into: Any) -> None:
        context, builder = self.context, self.builder
        source = context.make_array(kind)(context, builder, value)
        with cgutils.for_range(builder, size) as loop:
            read = cgutils.get_item_pointer(context, builder, kind, source, [loop.index])
            entry = self._number(load_item(context, builder, kind, read), kind.dtype)
            builder.store(entry, builder.gep(into, [loop.index]))
