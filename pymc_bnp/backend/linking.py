"""Call a separately compiled numba kernel, with its data, from a PyTensor graph.

A graph that inlines a kernel has LLVM optimise it again for every model, and one that embeds an
array over 1 MB cannot be cached. Here the graph holds two symbol names instead: one for the
kernel, which is compiled once and cached on disk, and one for the addresses of its arrays.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from llvmlite.binding import add_symbol
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit

from pymc_bnp.backend.linalg import FAST_MATH

kernel = numba.njit(cache=True, fastmath=FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)

_symbol_numbers = itertools.count()


class Held:
    """A named tuple of C-ordered arrays that a kernel reads in place."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build
        self._arrays: Any = None
        self._symbol: str | None = None

    @property
    def arrays(self) -> Any:
        """The arrays, built on first use: most graphs are rewritten without being run."""
        if self._arrays is None:
            self._arrays = self._build()
        return self._arrays

    def rebuild(self, build: Callable[[], Any]) -> None:
        """Change the arrays under a graph that Python evaluates."""
        assert self._symbol is None, "compiled code holds the addresses of the old arrays"
        self._build, self._arrays = build, None

    def symbol(self) -> str:
        """Name a table of each array's address, shape and strides."""
        if self._symbol is None:
            rows = [(array.ctypes.data, *array.shape, *array.strides) for array in self.arrays]
            self._table = np.array([*itertools.chain(*rows)], dtype=np.intp)
            self._symbol = f"bnp_held_{next(_symbol_numbers)}"
            add_symbol(self._symbol, self._table.ctypes.data)
        return self._symbol

    def __reduce__(self) -> tuple:
        return Held, (self._build,)


def specialise(function: Any, held: Held, ndims: Sequence[int]) -> Any:
    """Compile `function(held.arrays, *float_arrays)`, or load it from the disk cache."""
    return _specialise(function, numba.typeof(held.arrays), tuple(ndims))


@cache
def _specialise(function: Any, held_type: Any, ndims: tuple[int, ...]) -> Any:
    arguments = (held_type, *(numba.types.Array(numba.float64, n, "A", True) for n in ndims))
    function.compile(arguments)
    return function.overloads[arguments]


def link(function: Any, held: Held, ndims: Sequence[int]) -> tuple[Any, str]:
    """Return a small jitted caller of the kernel, and its cache key."""
    compiled = specialise(function, held, ndims)
    held_type, *input_types = compiled.signature.args
    result_type = compiled.signature.return_type
    digest = sha256(f"{function.__module__}{compiled.signature}".encode()).hexdigest()[:16]
    kernel_symbol, table_symbol = f"bnp_{function.__name__}_{digest}", held.symbol()
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    add_symbol(kernel_symbol, address)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        inputs = [
            context.cast(builder, value, given, wanted)
            for value, given, wanted in zip(
                cgutils.unpack_tuple(builder, values[0]),
                signature.args[0],
                input_types,
                strict=True,
            )
        ]
        arguments = [_load_held(context, builder, table_symbol, held_type), *inputs]
        convention, types = context.call_conv, compiled.signature.args
        callee = cgutils.get_or_insert_function(
            builder.module, convention.get_function_type(result_type, types), kernel_symbol
        )
        status, result = convention.call_function(builder, callee, result_type, types, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    @intrinsic
    def invoke(_: Any, inputs: Any) -> Any:
        return result_type(inputs), generate

    names = ", ".join(f"x{i}" for i in range(len(input_types)))
    caller = compile_numba_function_src(
        f"def call_kernel({names}): return invoke(({names},))", "call_kernel", {"invoke": invoke}
    )
    return numba_njit(caller), f"{kernel_symbol}_{table_symbol}"


def _load_held(context: Any, builder: Any, symbol: str, held_type: Any) -> Any:
    table = ir.GlobalVariable(builder.module, ir.ArrayType(cgutils.intp_t, 0), symbol)
    entries = (builder.load(cgutils.gep(builder, table, 0, i)) for i in itertools.count())
    arrays = []
    for array_type in held_type:
        array = context.make_array(array_type)(context, builder)
        populate_array(
            array,
            data=builder.inttoptr(next(entries), array.data.type),
            shape=[*itertools.islice(entries, array_type.ndim)],
            strides=[*itertools.islice(entries, array_type.ndim)],
            itemsize=context.get_abi_sizeof(context.get_data_type(array_type.dtype)),
            meminfo=None,
        )
        arrays.append(array._getvalue())
    return context.make_tuple(builder, held_type, arrays)
