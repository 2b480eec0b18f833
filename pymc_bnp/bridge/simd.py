"""A numba type for eight numbers, so that scalar code works on eight problems at once.

`load` and `store` see any contiguous array as a sequence of such vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from pymc_bnp.bridge.lanes import LANES, VECTOR, broadcast
from pymc_bnp.bridge.linalg import helper
from pymc_bnp.common.arrays import Array


class _Vector(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("bnp_vector")


vector = _Vector()
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def _widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == vector:
        return value
    return broadcast(builder, context.cast(builder, value, kind, numba.float64))


def _define(operators: list[Callable], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            operands = [_widened(context, builder, *pair) for pair in pairs]
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return vector(left, right), generate

    for one in operators:
        overload(one)(lambda a, b: (lambda a, b: apply(a, b)) if vector in (a, b) else None)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub, operator.isub], "fsub")
_define([operator.mul], "fmul")
_define([operator.truediv], "fdiv")


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Emit the address of an array's vector at `index`, counted in vectors."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, VECTOR.as_pointer()), [index])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read the vector at `index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, array, *values), align=8)

    return vector(array, numba.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or a scalar in every lane, at `index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide = _widened(context, builder, values[2], value)
        builder.store(wide, address(context, builder, array, *values[:2]), align=8)

    return numba.void(array, numba.intp, value), generate


@intrinsic
def zeros(_: Any) -> Any:
    """Return a vector of zeros."""
    return vector(), lambda *_: ir.Constant(VECTOR, None)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Return the square root of each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, name = ir.FunctionType(VECTOR, [VECTOR]), f"llvm.sqrt.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return vector(vector), generate


def transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Return the columns of eight vectors, by swapping ever larger blocks."""
    rows, mask = list(rows), ir.VectorType(ir.IntType(32), LANES)
    for bit in (1, 2, 4):
        low = [LANES + j - bit if j & bit else j for j in range(LANES)]
        for i in (i for i in range(LANES) if not i & bit):
            pair = rows[i], rows[i + bit]
            rows[i] = builder.shuffle_vector(*pair, mask(low))
            rows[i + bit] = builder.shuffle_vector(*pair, mask([j + bit for j in low]))
    return rows


@helper
def scratch(count: int) -> Array:
    """Return `count` vectors of zeros, flat, none of which straddles a cache line."""
    memory = np.zeros(LANES * (count + 1))
    return memory[-(np.int64(memory.ctypes.data) // 8) % LANES :]
