"""A numba type for what our compiled graphs return, which nutpie's wrappers can store cheaply.

For `out[...] = gradient` numba compiles the string handling of an error message, in each process,
which takes longer than all of a model's graph. Arrays of other types are assigned as before.
"""

import operator
from typing import Any

from numba.core import cgutils, types
from numba.extending import lower_builtin, lower_cast, models, register_model
from numba.np.arrayobj import load_item, setitem_array, store_item


class Result(types.Array):
    """A scalar or a vector that shares its memory with no other array."""

    @classmethod
    def like(cls, kind: Any) -> Any:
        """Return the type under which a graph returns a value of this one."""
        is_small = isinstance(kind, types.Array) and kind.ndim <= 1
        return cls(kind.dtype, kind.ndim, kind.layout, not kind.mutable) if is_small else kind


register_model(Result)(models.ArrayModel)


@lower_cast(Result, types.Float)
def _as_number(context: Any, builder: Any, kind: Result, wanted: Any, value: Any) -> Any:
    data = context.make_array(kind)(context, builder, value).data
    return context.cast(builder, load_item(context, builder, kind, data), kind.dtype, wanted)


@lower_builtin(operator.setitem, types.Array, types.EllipsisType, Result)
def _assign(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    into, _, given = signature.args
    if (into.ndim, given.ndim) != (1, 1):
        return setitem_array(context, builder, signature, values)
    target = context.make_array(into)(context, builder, values[0])
    source = context.make_array(given)(context, builder, values[2])
    is_single = builder.icmp_signed("==", source.nitems, cgutils.intp_t(1))
    fits = builder.or_(is_single, builder.icmp_signed("==", source.nitems, target.nitems))
    with cgutils.if_unlikely(builder, builder.not_(fits)):
        message = "cannot assign slice from input of different size"
        context.call_conv.return_user_exc(builder, ValueError, (message,))
    with cgutils.for_range(builder, target.nitems) as loop:
        index = builder.select(is_single, cgutils.intp_t(0), loop.index)
        read = cgutils.get_item_pointer(context, builder, given, source, [index])
        written = cgutils.get_item_pointer(context, builder, into, target, [loop.index])
        entry = load_item(context, builder, given, read)
        entry = context.cast(builder, entry, given.dtype, into.dtype)
        store_item(context, builder, into, entry, written)
    return context.get_dummy_value()
