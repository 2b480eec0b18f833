"""Compile a graph that holds our Ops as a list of calls.

PyTensor compiles and caches each Op, and then inlines them all, with the data, into one function.
LLVM optimises that three times before nutpie can run it, and again for every data set. Here each
Op's cached code is called by its address, which leaves next to nothing to compile. Any other
graph is compiled as PyTensor would.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.core.types.containers import BaseTuple
from numba.extending import intrinsic
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_ensure_cache,
    numba_funcify_FunctionGraph,
    numba_njit,
    numba_typify,
    register_funcify_and_cache_key,
)

from pymc_bnp.bridge.fused import Fused, Interpreted
from pymc_bnp.bridge.linking import array_in_place, call, specialise
from pymc_bnp.bridge.results import Result

_MAX_TUPLE = 1000  # numba's limit, and a node's inputs are passed as one


@register_funcify_and_cache_key(FunctionGraph)
def _link_graph(fgraph: FunctionGraph, node: Any = None, **options: Any) -> tuple[Any, str | None]:
    is_whole = "order" in options  # only the linker passes that
    is_ours = any(isinstance(one.op, Fused | Interpreted) for one in fgraph.apply_nodes)
    is_narrow = all(len(one.inputs) <= _MAX_TUPLE for one in fgraph.apply_nodes)
    if not (is_whole and is_ours and is_narrow):
        return numba_funcify_FunctionGraph(fgraph, node, **options)
    program = _Program(fgraph, options["order"], options["storage_map"])
    names = _names(len(fgraph.inputs))
    source = f"def run_graph({names}): return run(({names}))"
    scope = {"run": _runner(weakref.proxy(program)), "kept_alive": program}
    return numba_njit(compile_numba_function_src(source, "run_graph", scope)), None


def _runner(program: _Program) -> Any:
    """numba never frees an intrinsic, so `program` is a weak reference."""

    def emit_calls(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        inputs = cgutils.unpack_tuple(builder, values[0])
        outputs = program.emit(context, builder, inputs, signature.args[0])
        return context.make_tuple(builder, signature.return_type, outputs)

    @intrinsic
    def calls(_: Any, inputs: Any) -> Any:
        types, _ = program.compile(inputs)
        results = [Result.like(types[one]) for one in program.fgraph.outputs]
        return numba.types.Tuple(results)(inputs), emit_calls

    # Called by its address, the list is not compiled again as part of a sampler's wrapper.
    apart = numba_njit(lambda inputs: calls(inputs))

    @intrinsic
    def run(_: Any, inputs: Any) -> Any:
        apart.compile((inputs,))
        compiled = apart.overloads[inputs,]

        def emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return call(context, builder, compiled, values, signature.args)

        return compiled.signature.return_type(inputs), emit_call

    return run


class _Program:
    """A graph's Ops and constants. It keeps alive all that the compiled code has addresses of."""

    def __init__(self, fgraph: FunctionGraph, order: list[Apply], storage_map: dict) -> None:
        self.fgraph, self.order = fgraph, order
        options = {"storage_map": storage_map, "ofg_memo": {}}
        self.functions = {
            node: _function_of(node, **options) for node in order if not isinstance(node.op, Fused)
        }
        self.constants = {
            value: numba_typify(value.data, variable=value)
            for value in fgraph.variables
            if isinstance(value, Constant)
        }

    def compile(self, input_types: Sequence) -> tuple[dict[Variable, Any], dict[Apply, Any]]:
        """Return the numba type of every variable, and the compiled code of every node."""
        types = {value: _constant_type(data) for value, data in self.constants.items()}
        types.update(zip(self.fgraph.inputs, input_types, strict=True))
        compiled = {}
        for node in self.order:
            if isinstance(node.op, Fused):
                ndims = [value.ndim for value in node.inputs]
                compiled[node] = specialise(node.op.forward, node.op.held, ndims)
            else:
                arguments = (numba.types.StarArgTuple([types[value] for value in node.inputs]),)
                compiled[node] = self._compile_node(node, arguments)
            result_type = compiled[node].signature.return_type
            results = result_type if len(node.outputs) > 1 else [result_type]
            types.update(zip(node.outputs, map(numba.types.unliteral, results), strict=True))
        return types, compiled

    def _compile_node(self, node: Apply, arguments: tuple) -> Any:
        self.functions[node].compile(arguments)
        compiled = self.functions[node].overloads[arguments]
        if len(node.outputs) == 1 or isinstance(compiled.signature.return_type, BaseTuple):
            return compiled
        # PyTensor only unpacks a result, so some Ops return a list or an array.
        names = _names(len(node.outputs))
        source = f"def as_tuple(*args): {names} = function(*args); return {names}"
        scope = {"function": self.functions[node]}
        self.functions[node] = numba_njit(compile_numba_function_src(source, "as_tuple", scope))
        return self._compile_node(node, arguments)

    def emit(self, context: Any, builder: Any, inputs: list, input_types: Sequence) -> list:
        """Emit the calls, and return a new reference to each output."""
        types, compiled = self.compile(input_types)
        values = dict(zip(self.fgraph.inputs, inputs, strict=True))
        for value, data in self.constants.items():
            if isinstance(data, np.ndarray):
                values[value] = array_in_place(context, builder, data)
            else:
                values[value] = context.get_constant_generic(builder, types[value], data)
        last_use = {value: node for node in self.order for value in (*node.inputs, *node.outputs)}
        for node in self.order:
            arguments = [values[value] for value in node.inputs]
            first = compiled[node].signature.args[0]
            if isinstance(node.op, Fused):
                arguments = [node.op.held.emit(context, builder), *arguments]
                kinds = [first, *(types[value] for value in node.inputs)]
            else:
                arguments, kinds = [context.make_tuple(builder, first, arguments)], [first]
            result = call(context, builder, compiled[node], arguments, kinds)
            results = cgutils.unpack_tuple(builder, result) if len(node.outputs) > 1 else [result]
            values.update(zip(node.outputs, results, strict=True))
            for value in dict.fromkeys([*node.inputs, *node.outputs]):
                if value.owner and last_use[value] is node and value not in self.fgraph.outputs:
                    context.nrt.decref(builder, types[value], values[value])
        for i, value in enumerate(self.fgraph.outputs):
            if not value.owner or value in self.fgraph.outputs[:i]:
                context.nrt.incref(builder, types[value], values[value])
        return [values[value] for value in self.fgraph.outputs]


def _names(count: int) -> str:
    return "".join(f"x{i}, " for i in range(count))


def _function_of(node: Apply, **options: Any) -> Any:
    """Return a node's function of `*args`, which is the form in which PyTensor caches it."""
    function, key = numba_funcify_ensure_cache(node.op, node, **options)
    return function if key else numba_njit(lambda *args: function(*args))


def _constant_type(data: Any) -> Any:
    kind = numba.typeof(data)
    return kind.copy(readonly=True) if isinstance(data, np.ndarray) else kind
