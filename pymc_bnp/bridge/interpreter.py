"""Evaluate a graph as a list of NumPy calls.

PyTensor's Python mode spends about ten times as long around each small ufunc as in it, and is slow
to set up. It still serves the graphs that have control flow or overwrite their inputs.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import cache, cached_property, partial, reduce
from itertools import batched
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.link.c.op import COp
from pytensor.link.vm import VMLinker
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.type import discrete_dtypes
from pytensor.tensor.utils import import_func_from_string

from pymc_bnp.bridge.markers import Marker, drop_marker

_PYTHON = Mode(VMLinker(use_cloop=False, c_thunks=False), "merge")
_MAX_OPERANDS = 30  # of one NumPy call

# These have no ufunc, so Python would loop over their elements.
_IN_UFUNCS: dict[Op, Callable] = {
    pt.softplus: lambda x: pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x))),
    pt.log1mexp: lambda x: pt.log(-pt.expm1(x)),
    pt.second: lambda like, value: pt.switch(pt.eq(like, like), value, value),
}


class Interpreter:
    """A function from the values of `inputs` to a list of those of `outputs`."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.__setstate__((list(inputs), list(outputs)))
        self._function  # noqa: B018  # now, since a graph can be rewritten in place later

    def __getstate__(self) -> tuple:
        return self._inputs, self._outputs

    def __setstate__(self, state: tuple) -> None:
        self._inputs, self._outputs = state
        self._lock = threading.Lock()  # some Ops keep their arguments in themselves

    @cached_property
    def _function(self) -> Callable:
        try:
            return _Calls(self._inputs, self._outputs)
        except _NeedsPyTensorError:
            return _in_python_mode(self._inputs, self._outputs)

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        with self._lock:
            return self._function(*arguments)


class _NeedsPyTensorError(Exception):
    pass


class _Step(NamedTuple):
    function: Callable
    reads: list[int]
    writes: int | slice
    frees: list[int]  # the slots that nothing reads afterwards


class _Calls:
    """Each value has a slot in a list. Equal nodes share theirs, and constant ones start filled."""

    def __init__(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        self.types = [one.type for one in inputs]
        self.start: list[Any] = [None] * len(inputs)
        self.steps: list[_Step] = []
        self._slots = {one: slot for slot, one in enumerate(inputs)}
        self._by_definition: dict[object, int] = {}
        self._new_arrays: set[int] = set()
        self._add_ancestors(outputs)
        slots = [self._slots[one] for one in outputs]
        # The caller may write to a result, so none may share memory with another or with an input.
        self.results = [
            (slot, slot not in self._new_arrays or slot in slots[:i])
            for i, slot in enumerate(slots)
        ]
        needed = set(slots)
        for step in reversed(self.steps):
            step.frees.extend(set(step.reads) - needed)
            needed.update(step.reads)
        self.start = [value if slot in needed else None for slot, value in enumerate(self.start)]
        self._calls = [(step.function, _reader(step.reads), *step[2:]) for step in self.steps]
        del self._slots, self._by_definition, self._new_arrays

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        values = self.start.copy()
        for slot, (kind, argument) in enumerate(zip(self.types, arguments, strict=True)):
            values[slot] = kind.filter(argument, allow_downcast=True)
        with np.errstate(all="ignore"):
            for function, read, writes, frees in self._calls:
                values[writes] = function(*read(values))
                for slot in frees:
                    values[slot] = None
        return [deepcopy(values[slot]) if copies else values[slot] for slot, copies in self.results]

    def _add_ancestors(self, outputs: list[Variable]) -> None:
        pending, equivalent_of = list(outputs), cache(_equivalent)
        while pending:
            if (value := pending[-1]) in self._slots:
                pending.pop()
            elif (node := value.owner) is None:
                self._slots[value] = self._add_root(value)
            elif equivalent := equivalent_of(node):
                if (same := equivalent[value.index]) in self._slots:
                    self._slots[value] = self._slots[same]
                else:
                    pending.append(same)
            elif missing := [one for one in node.inputs if one not in self._slots]:
                pending += missing
            else:
                first = self._add_node(node)
                self._slots.update((one, first + i) for i, one in enumerate(node.outputs))

    def _add_root(self, value: Variable) -> int:
        slot = len(self.start)
        if isinstance(value, Constant):
            self.start.append(value.data)
            return self._by_definition.setdefault(_signature(value), slot)
        if not isinstance(value, SharedVariable) or value.default_update is not None:
            raise _NeedsPyTensorError
        self.start.append(None)
        self.steps.append(_Step(partial(value.get_value, borrow=True), [], slot, []))
        return slot

    def _add_node(self, node: Apply) -> int:
        """Return the slot of its first output."""
        reads, first = [self._slots[one] for one in node.inputs], len(self.start)
        if (found := self._by_definition.setdefault((node.op, *reads), first)) != first:
            return found
        if not _can_perform_alone(node.op):
            raise _NeedsPyTensorError
        self.start += [None] * len(node.outputs)
        if function := _elementwise(node) or _direct(node):
            step = _Step(function, reads, first, [])
        else:
            step = _Step(_performer(node), reads, slice(first, len(self.start)), [])
        if not self._fold(node, step):
            self.steps.append(step)
            self._new_arrays.update(() if node.op.view_map else range(first, len(self.start)))
        return first

    def _fold(self, node: Apply, step: _Step) -> bool:
        """Run a step now if its result cannot change. Only stock Ops are known to hold no state."""
        values = [self.start[slot] for slot in step.reads]
        module = type(getattr(node.op, "core_op", node.op)).__module__
        if not module.startswith("pytensor.tensor.") or any(one is None for one in values):
            return False
        try:
            with np.errstate(all="ignore"):
                self.start[step.writes] = step.function(*values)
        except Exception:
            return False  # each call will raise it
        return True


def _reader(slots: list[int]) -> Callable:
    """Return a function from all the values to a sequence of those in these slots."""
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _signature(constant: Constant) -> object:
    data = constant.data
    is_small = isinstance(data, np.ndarray) and data.size < 100
    return (data.dtype.str, data.shape, data.tobytes()) if is_small else constant.signature()


def _equivalent(node: Apply) -> list[Variable] | None:
    """Return a node's outputs in simpler Ops, if it is defined by those."""
    if isinstance(node.op, Marker):
        return node.inputs[:1]
    if isinstance(node.op, OpFromGraph):
        return node.op.fgraph.bind(node.inputs)
    if isinstance(getattr(node.op, "scalar_op", None), ps.Softplus | ps.Log1mexp):
        return [_IN_UFUNCS[node.op](*node.inputs)] if node.op in _IN_UFUNCS else None
    return None


def _can_perform_alone(op: Op) -> bool:
    core = getattr(op, "core_op", op)
    return type(core).make_thunk in (Op.make_thunk, COp.make_thunk) and not (
        op.destroy_map
        or isinstance(core, HasInnerGraph)
        or type(op).__module__.startswith("pytensor.xtensor.")
    )


def _performer(node: Apply) -> Callable:
    node = node.clone()  # an Op may keep a function in its node, which then would not pickle
    node.op.prepare_node(node, None, None, "py")

    def perform(*inputs: Any) -> list:
        storage = [[None] for _ in node.outputs]
        node.op.perform(node, list(inputs), storage)
        return [value for [value] in storage]

    return perform


def _direct(node: Apply) -> Callable | None:
    """Return one NumPy call for the commonest Ops that are not elementwise."""
    op = node.op
    if type(op) is Sum and node.inputs[0].dtype == node.outputs[0].dtype == "float64":
        return partial(np.add.reduce, axis=op.axis, out=...)
    if type(op) is DimShuffle and not node.inputs[0].ndim:
        return partial(np.array, ndmin=len(op.new_order))
    return None


def _elementwise(node: Apply) -> Callable | None:
    """Return what `Elemwise.perform` would compute, where one NumPy function gives it."""
    if type(node.op) is not Elemwise or len(node.outputs) > 1:
        return None
    dtypes = tuple(one.type.dtype for one in (*node.inputs, *node.outputs))
    if not (function := _numpy_function(node.op.scalar_op, dtypes)):
        return None
    dtype, asarray = np.dtype(dtypes[-1]), np.asarray
    unsure = [i for i, one in enumerate(node.inputs) if None in one.type.shape]
    if not unsure or len(node.inputs) == 1:
        if isinstance(function, np.ufunc) and set(dtypes) == {"float64"}:
            return partial(function, out=...)  # which returns an array, with no Python frame
        return lambda *inputs: asarray(function(*inputs), dtype)

    def checked(*inputs: np.ndarray) -> np.ndarray:
        for i in unsure:
            if 1 in inputs[i].shape:
                Elemwise._check_runtime_broadcast(node, inputs)
        return asarray(function(*inputs), dtype)

    return checked


def _numpy_function(op: ps.ScalarOp, dtypes: Sequence[str]) -> Callable | None:
    *inputs, output = dtypes
    if isinstance(op, ps.Cast | ps.Identity):
        return partial(np.array, dtype=output)
    if isinstance(op, ps.Second):
        return lambda like, value: np.full(np.broadcast(like, value).shape, value)
    if isinstance(op, ps.Switch):
        return np.where
    name, count, _ = getattr(op, "nfunc_spec", None) or (None, 0, 0)
    if not isinstance(ufunc := name and _named_function(name), np.ufunc):
        return None
    # NumPy would compute in float16 for small integers.
    if output.startswith("float") and inputs[0] in discrete_dtypes:
        ufunc = partial(ufunc, signature=(output,) * (count + 1))
    if len(inputs) == count:
        return ufunc
    is_variadic = isinstance(op, ps.Add | ps.Mul) and len(inputs) > count
    return (lambda *terms: reduce(ufunc, terms)) if is_variadic else None


_named_function = cache(import_func_from_string)


@node_rewriter(list(_IN_UFUNCS))
def _use_ufuncs(fgraph: Any, node: Apply) -> list[Variable]:
    return [_IN_UFUNCS[node.op](*node.inputs)]


@node_rewriter([pt.add, pt.mul])
def _split_wide(fgraph: Any, node: Any) -> list[Variable] | None:
    if len(node.inputs) <= _MAX_OPERANDS:
        return None
    parts = batched(node.inputs, _MAX_OPERANDS, strict=False)
    return [reduce(node.op, (node.op(*part) for part in parts))]


def _in_python_mode(inputs: list[Variable], outputs: Iterable[Variable]) -> Callable:
    rewrite = in2out(drop_marker, _use_ufuncs, _split_wide)
    outputs = rewrite_graph(clone_replace(list(outputs)), include=(), custom_rewrite=rewrite)
    options = {"on_unused_input": "ignore", "accept_inplace": True, "allow_input_downcast": True}
    return pytensor.function(inputs, outputs, mode=_PYTHON, **options)
