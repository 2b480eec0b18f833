"""Products of matrices whose size is known when a kernel is compiled, so that loops unroll."""

from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from pymc_bnp.bridge.linalg import FAST_MATH
from pymc_bnp.common.arrays import Array

inlined = numba.njit(fastmath=FAST_MATH, error_model="numpy", forceinline=True, _nrt=False)


def _zeros_on_stack(rank: int) -> Any:
    @intrinsic
    def zeros(_: Any, token: Any) -> Any:
        kind, size = numba.types.Array(numba.float64, rank, "C"), token.ndim

        def generate(context: Any, builder: Any, *_: Any) -> Any:
            array, index = context.make_array(kind)(context, builder), cgutils.intp_t
            data = cgutils.alloca_once(builder, context.get_value_type(kind.dtype), size**rank)
            cgutils.memset(builder, data, index(8 * size**rank), 0)
            strides = [index(8 * size**power) for power in reversed(range(rank))]
            populate_array(array, data, [index(size)] * rank, strides, index(8), None)
            return array._getvalue()

        return kind(token), generate

    return zeros


# Their side is the *rank* of the argument. They must not outlive the kernel that made them.
vector, matrix = _zeros_on_stack(1), _zeros_on_stack(2)


@inlined
def inner(a: Array, b: Array) -> float:
    """Return a · b."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inlined
def load(out: Array, source: Array, row: int) -> None:
    """Copy a square from the first rows of `source[row]`."""
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = source[row, i, j]


@inlined
def apply(out: Array, a: Array, x: Array) -> None:
    """Set `out` to a @ x."""
    for i in range(len(out)):
        total = 0.0
        for j in range(len(out)):
            total += a[i, j] * x[j]
        out[i] = total


@inlined
def multiply(out: Array, a: Array, b: Array) -> None:
    """Set `out` to a @ b."""
    for i in range(len(out)):
        for j in range(len(out)):
            total = 0.0
            for k in range(len(out)):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@inlined
def multiply_symmetric(out: Array, a: Array, b: Array) -> None:
    """For a product known to be symmetric, which rounding must not undo."""
    for i in range(len(out)):
        for j in range(i + 1):
            total = 0.0
            for k in range(len(out)):
                total += a[i, k] * b[k, j]
            out[i, j] = out[j, i] = total
