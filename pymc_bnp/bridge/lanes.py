"""Eight neighbouring numbers at once. numba vectorises loops, but not such short ones."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector that holds one scalar in every lane."""
    first = builder.insert_element(ir.Constant(VECTOR, None), scalar, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
    return builder.shuffle_vector(first, first, everywhere)


def _addresses(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Point at `weights[row]` and at `line[start:]`."""
    weights, line = (
        context.make_array(signature.args[i])(context, builder, values[i]).data for i in (0, 2)
    )
    offsets = builder.mul(values[1], cgutils.intp_t(LANES)), values[3]
    pairs = zip((weights, line), offsets, strict=True)
    return [builder.bitcast(builder.gep(data, [at]), VECTOR.as_pointer()) for data, at in pairs]


@intrinsic
def gather(_: Any, weights: Any, row: Any, line: Any, start: Any) -> Any:
    """Return `weights[row] @ line[start : start + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (
            builder.load(at, align=8) for at in _addresses(context, builder, signature, values)
        )
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), VECTOR])
        total = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f64"
        )
        return builder.call(
            total, [ir.DoubleType()(0), builder.fmul(left, right)], fastmath=["reassoc"]
        )

    return numba.float64(weights, numba.intp, line, numba.intp), generate


@intrinsic
def scatter(_: Any, weights: Any, row: Any, line: Any, start: Any, multiple: Any) -> Any:
    """Add `multiple * weights[row]` to `line[start : start + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, target = _addresses(context, builder, signature, values)
        change = builder.fmul(builder.load(source, align=8), broadcast(builder, values[4]))
        builder.store(builder.fadd(builder.load(target, align=8), change), target, align=8)

    return numba.void(weights, numba.intp, line, numba.intp, numba.float64), generate
