"""In-place LAPACK calls for numba kernels, on the lower triangle of C-ordered matrices.

They are called by symbol name: a kernel that holds a ctypes pointer cannot be cached on disk.
"""

from typing import Any

import numba
import numpy as np
from llvmlite.binding import add_symbol
from numba.extending import get_cython_function_address

from pymc_bnp.backend.arrays import Array


def _routine(name: str, arguments: int) -> Any:
    add_symbol(f"bnp_{name}", get_cython_function_address("scipy.linalg.cython_lapack", name))
    signature = numba.void(*[numba.types.voidptr] * arguments)
    return numba.types.ExternalFunction(f"bnp_{name}", signature)


_potrf = _routine("dpotrf", 5)
_potri = _routine("dpotri", 5)
_trtri = _routine("dtrtri", 6)

# Fortran reads a C-ordered lower triangle as an upper one.
_UPPER = np.frombuffer(b"U", np.uint8).copy()
_NON_UNIT = np.frombuffer(b"N", np.uint8).copy()


@numba.njit
def _size_and_status(matrix: Array) -> Array:
    return np.full(2, matrix.shape[0], np.int32)


@numba.njit
def cholesky(matrix: Array) -> bool:
    """Overwrite with the Cholesky factor, and return whether there is one."""
    if matrix.shape[0] == 0:
        return True
    ints = _size_and_status(matrix)
    _potrf(_UPPER.ctypes, ints.ctypes, matrix.ctypes, ints.ctypes, ints[1:].ctypes)
    return ints[1] == 0


@numba.njit
def invert_triangle(factor: Array) -> bool:
    """Overwrite a triangular matrix with its inverse."""
    if factor.shape[0] == 0:
        return True
    ints = _size_and_status(factor)
    _trtri(
        _UPPER.ctypes, _NON_UNIT.ctypes, ints.ctypes, factor.ctypes, ints.ctypes, ints[1:].ctypes
    )
    return ints[1] == 0


@numba.njit
def invert_from_cholesky(factor: Array) -> bool:
    """Overwrite a Cholesky factor with the inverse of the matrix that it came from."""
    ints = _size_and_status(factor)
    _potri(_UPPER.ctypes, ints.ctypes, factor.ctypes, ints.ctypes, ints[1:].ctypes)
    return ints[1] == 0


# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
helper = numba.njit(fastmath=FAST_MATH, error_model="numpy")


@helper
def dot(a: Array, b: Array, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total


@helper
def add_multiple(target: Array, multiple: float, source: Array, length: int) -> None:
    for i in range(length):
        target[i] += multiple * source[i]


@helper
def solve_lower(factor: Array, vector: Array) -> None:
    """Overwrite `vector` with factor⁻¹ vector."""
    for i in range(len(vector)):
        vector[i] = (vector[i] - dot(factor[i], vector, i)) / factor[i, i]


@helper
def solve_lower_transposed(factor: Array, vector: Array) -> None:
    """Overwrite `vector` with factor⁻ᵀ vector."""
    for i in range(len(vector) - 1, -1, -1):
        vector[i] /= factor[i, i]
        add_multiple(vector, -vector[i], factor[i], i)
