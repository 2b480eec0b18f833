"""Call a separately compiled numba kernel, with its data, from a PyTensor graph.

A graph that inlines a kernel has LLVM optimise it again for every model, and one that embeds an
array copies it. Here the graph holds only addresses: of the kernel, which is compiled once and
cached on disk, and of its arrays.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from pytensor.link.numba.dispatch.basic import numba_njit

from pymc_bnp.bridge.caching import cached_jit
from pymc_bnp.bridge.linalg import FAST_MATH
from pymc_bnp.common.arrays import Array

kernel = cached_jit(fastmath=FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)

_building = threading.RLock()
_specialised: dict[tuple, Any] = {}


class Held:
    """A named tuple of C-ordered arrays that a kernel reads in place."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build
        self._arrays: Any = None
        self._is_linked = False

    @property
    def arrays(self) -> Any:
        """The arrays, built on first use: most graphs are rewritten without being run."""
        if self._arrays is None:
            with _building:  # a second copy would free the one that compiled code points to
                self._arrays = self._arrays or self._build()
        return self._arrays

    def rebuild(self, build: Callable[[], Any]) -> None:
        """Change the arrays under a graph that Python evaluates."""
        assert not self._is_linked, "compiled code holds the addresses of the old arrays"
        self._build, self._arrays = build, None

    def emit(self, context: Any, builder: Any) -> Any:
        """Return the arrays as a value in compiled code, which must not outlive this object."""
        self._is_linked = True
        arrays = [array_in_place(context, builder, array) for array in self.arrays]
        return context.make_tuple(builder, numba.typeof(self.arrays), arrays)

    def __reduce__(self) -> tuple:
        return Held, (self._build,)


class Nothing(NamedTuple):
    """What an Op holds if it needs no arrays, since numba cannot type an empty tuple of them."""

    unused: Array


def _nothing() -> Nothing:
    return Nothing(np.zeros(1))


NOTHING = Held(_nothing)  # for a kernel that reads only its inputs


def specialise(function: Any, held: Held, ndims: Sequence[int]) -> Any:
    """Compile `function(held.arrays, *float_arrays)`, or load it from the disk cache."""
    # This stands for the numba types, which take longer to find than a small kernel to run.
    forms = [(array.dtype, array.ndim, array.flags.num) for array in held.arrays]
    key = function, type(held.arrays), *forms, *ndims
    if key not in _specialised:
        # glibc returns freed memory to the system until it has seen a larger block freed. Each
        # gradient would fault its matrices in again, which takes nearly as long as computing them.
        np.empty(31 * 2**20, dtype=np.uint8)
        inputs = (numba.types.Array(numba.float64, ndim, "A", True) for ndim in ndims)
        function.compile(arguments := (numba.typeof(held.arrays), *inputs))
        _specialised[key] = function.overloads[arguments]
    return _specialised[key]


def link(function: Any, held: Held, ndims: Sequence[int]) -> tuple[Any, Any]:
    """Return a jitted caller of the kernel. It holds addresses, so it has no cache key."""
    # numba never frees an intrinsic, which must not keep the arrays for good.
    compiled, held = specialise(function, held, ndims), weakref.proxy(held)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [held.emit(context, builder), *cgutils.unpack_tuple(builder, values[0])]
        types = [compiled.signature.args[0], *signature.args[0]]
        return call(context, builder, compiled, arguments, types)

    @intrinsic
    def invoke(_: Any, inputs: Any) -> Any:
        return compiled.signature.return_type(inputs), generate

    return numba_njit(lambda *inputs: invoke(inputs)), None


def call(context: Any, builder: Any, compiled: Any, values: list, types: Sequence) -> Any:
    """Emit a call to a compiled function by its address, and pass on any exception."""
    convention, wanted = context.call_conv, compiled.signature.args
    result_type = compiled.signature.return_type
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    pointer_type = convention.get_function_type(result_type, wanted).as_pointer()
    callee = builder.inttoptr(cgutils.intp_t(address), pointer_type)
    arguments = [context.cast(builder, *one) for one in zip(values, types, wanted, strict=True)]
    status, result = convention.call_function(builder, callee, result_type, wanted, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


def array_in_place(context: Any, builder: Any, array: np.ndarray) -> Any:
    """Emit a view of an array that Python keeps alive."""
    view = context.make_array(numba.typeof(array))(context, builder)
    populate_array(
        view,
        data=builder.inttoptr(cgutils.intp_t(array.ctypes.data), view.data.type),
        shape=[*map(cgutils.intp_t, array.shape)],
        strides=[*map(cgutils.intp_t, array.strides)],
        itemsize=array.itemsize,
        meminfo=None,
    )
    return view._getvalue()
