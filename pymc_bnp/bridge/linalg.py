"""Cholesky factors and their inverses, for numba kernels.

A gradient factorises one matrix of 50 to 500 rows. LAPACK spends most of its time on overhead at
that size, so these routines are built on one register-tiled product. They work in place on a
`workspace`, whose padding lets every tile be whole.
"""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_bnp.bridge import elementary
from pymc_bnp.bridge.lanes import LANES, VECTOR, broadcast
from pymc_bnp.common.arrays import Array

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
helper = numba.njit(fastmath=FAST_MATH, error_model="numpy")

_ROWS, _VECTORS = 4, 2
_COLUMNS = LANES * _VECTORS
_PANEL = 64  # rows finished together, so that a strip of earlier rows is reused from the cache


@intrinsic
def _subtract_tile(
    _: Any, out: Any, a: Any, b: Any, row: Any, column: Any, start: Any, stop: Any
) -> Any:
    """out[row + i, column + j] -= Σ a[p, row + i] · b[p, column + j], over p in start:stop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, a, b = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], values, strict=False)
        )
        row, column, start, stop = values[3:]
        stride, index = builder.extract_value(out.shape, 1), cgutils.intp_t

        def address(array: Any, i: Any, j: Any, offset: int) -> Any:
            flat = builder.add(builder.add(builder.mul(i, stride), j), index(offset))
            return builder.gep(array.data, [flat])

        def lanes(array: Any, i: Any, k: int) -> Any:
            return builder.bitcast(address(array, i, column, k * LANES), VECTOR.as_pointer())

        tile = [(i, k) for i in range(_ROWS) for k in range(_VECTORS)]
        targets = {(i, k): lanes(out, builder.add(row, index(i)), k) for i, k in tile}
        sums = {
            at: cgutils.alloca_once_value(builder, builder.load(targets[at], align=8))
            for at in tile
        }
        with cgutils.for_range(builder, stop, start=start) as loop:
            right = [builder.load(lanes(b, loop.index, k), align=8) for k in range(_VECTORS)]
            for i, k in tile:
                left = broadcast(builder, builder.load(address(a, loop.index, row, i)))
                product = builder.fmul(left, right[k], flags=["contract"])
                builder.store(
                    builder.fsub(builder.load(sums[i, k]), product, flags=["contract"]), sums[i, k]
                )
        for at in tile:
            builder.store(builder.load(sums[at]), targets[at], align=8)

    return numba.void(out, a, b, *[numba.intp] * 4), generate


@helper
def dot(a: Array, b: Array, start: int, stop: int) -> float:
    """Return the inner product of the entries from `start` to `stop`."""
    total = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        total += a[i] * b[i]
    return total


@helper
def add_multiple(target: Array, multiple: float, source: Array, start: int, stop: int) -> None:
    """Add a multiple of `source` to `target`, from `start` to `stop`."""
    for i in range(np.uint64(start), np.uint64(stop)):
        target[i] += multiple * source[i]


@helper
def workspace(size: int) -> Array:
    """Return a padded identity matrix."""
    rows = -(-size // _ROWS) * _ROWS
    # An odd number of cache lines in a row keeps a column from evicting itself.
    matrix = np.zeros((rows, -(-size // _COLUMNS) * _COLUMNS + LANES))
    for i in range(rows):
        matrix[i, i] = 1.0
    return matrix


@helper
def _eliminate(out: Array, upper: Array, row: int, start: int, stop: int) -> None:
    """Finish four rows of `out` by forward substitution with their block of `upper`."""
    r0, r1, r2, r3 = out[row], out[row + 1], out[row + 2], out[row + 3]
    u0, u1, u2 = upper[row], upper[row + 1], upper[row + 2]
    u01, u02, u03, u12, u13, u23 = (
        u0[row + 1],
        u0[row + 2],
        u0[row + 3],
        u1[row + 2],
        u1[row + 3],
        u2[row + 3],
    )
    d0, d1, d2, d3 = 1 / u0[row], 1 / u1[row + 1], 1 / u2[row + 2], 1 / upper[row + 3, row + 3]
    for j in range(np.uint64(start), np.uint64(stop)):
        x0 = r0[j] * d0
        x1 = (r1[j] - u01 * x0) * d1
        x2 = (r2[j] - u02 * x0 - u12 * x1) * d2
        x3 = (r3[j] - u03 * x0 - u13 * x1 - u23 * x2) * d3
        r0[j], r1[j], r2[j], r3[j] = x0, x1, x2, x3


@helper
def cholesky(matrix: Array) -> None:
    """Overwrite the upper triangle with U, where UᵀU = matrix. Without such a U it holds NaN."""
    size = len(matrix)
    for panel in range(0, size, _PANEL):
        end = min(panel + _PANEL, size)
        for column in range(panel, size if panel else 0, _COLUMNS):
            for row in range(panel, min(end, column + _COLUMNS), _ROWS):
                _subtract_tile(matrix, matrix, matrix, row, column, 0, panel)
        for row in range(panel, end, _ROWS):
            for column in range(row - row % _COLUMNS, size, _COLUMNS):
                _subtract_tile(matrix, matrix, matrix, row, column, panel, row)
            for i in range(row, row + _ROWS):
                for j in range(i, row + _ROWS):
                    value = matrix[i, j]
                    for p in range(row, i):
                        value -= matrix[p, i] * matrix[p, j]
                    matrix[i, j] = np.sqrt(value) if i == j else value / matrix[i, i]
            _eliminate(matrix, matrix, row, row + _ROWS, size)


@helper
def inverse_transpose(upper: Array) -> Array:
    """Return U⁻ᵀ, which is lower triangular."""
    size = len(upper)
    lower = workspace(size)
    for panel in range(0, size, _PANEL):
        end = min(panel + _PANEL, size)
        for column in range(0, panel, _COLUMNS):
            for row in range(panel, end, _ROWS):
                _subtract_tile(lower, upper, lower, row, column, column, panel)
        for row in range(panel, end, _ROWS):
            for column in range(0, row, _COLUMNS):
                _subtract_tile(lower, upper, lower, row, column, max(column, panel), row)
            _eliminate(lower, upper, row, 0, row + _ROWS)
    return lower


@helper
def subtract_gram(matrix: Array, lower: Array) -> None:
    """Subtract lowerᵀ lower from the upper triangle."""
    size = len(matrix)
    for panel in range(0, size, _PANEL):
        for column in range(panel, size, _COLUMNS):
            for row in range(panel, min(panel + _PANEL, size, column + _COLUMNS), _ROWS):
                _subtract_tile(matrix, lower, lower, row, column, column, size)


@helper
def solve_transposed(upper: Array, vector: Array) -> None:
    """Overwrite `vector` with U⁻ᵀ vector."""
    for i in range(len(vector)):
        vector[i] /= upper[i, i]
        add_multiple(vector, -vector[i], upper[i], i + 1, len(vector))


@helper
def solve(upper: Array, vector: Array) -> None:
    """Overwrite `vector` with U⁻¹ vector."""
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = (vector[i] - dot(upper[i], vector, i + 1, len(vector))) / upper[i, i]


@helper
def mirror(matrix: Array) -> None:
    """Copy the upper triangle to the lower one, in strips that stay in the cache."""
    for strip in range(0, len(matrix), LANES):
        for i in range(strip, len(matrix)):
            for j in range(strip, min(strip + LANES, i)):
                matrix[i, j] = matrix[j, i]


@helper
def decay(x: float) -> float:
    """Return exp(−x) for x ≥ 0."""
    # Products of smaller results would be subnormal, which is slow.
    return elementary.exp(-200.0 if x > 200 else -x)
