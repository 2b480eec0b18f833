"""Places where we step into PyMC's work, for want of a public hook."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from pymc.model import BaseModel
from pymc.model.core import FrozenModel
from pymc.sampling.forward import sample_posterior_predictive, sample_prior_predictive
from pytensor.compile import optdb
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, in2out, node_rewriter
from pytensor.tensor.shape import Shape

from pymc_bnp.bridge.callers import locals_of
from pymc_bnp.bridge.fused import Copy
from pymc_bnp.bridge.graphs import current
from pymc_bnp.common.arrays import Tensor
from pymc_bnp.common.memo import Memo


class _FrozenCache(defaultdict):
    def __init__(self, cache: defaultdict, data: list[Tensor]) -> None:
        super().__init__(cache.default_factory, cache)
        self.data, self.seen = data, [*map(current, data)]

    def __getitem__(self, method: str) -> Any:
        now = [*map(current, self.data)]
        if any(old is not new for old, new in zip(self.seen, now, strict=True)):
            self.seen = now
            for name in set(self) - {"_compiled_fn"}:
                del self[name]
        return super().__getitem__(method)


def forget_densities_on_change(model: BaseModel, data: Callable[[], list[Tensor]]) -> None:
    """Make a frozen model drop its cached densities when these data change.

    They hold the transport and sums over the data. The predictives' functions do not, and stay.
    """
    if isinstance(model, FrozenModel) and type(cache := vars(model).get("_cache")) is defaultdict:
        vars(model)["_cache"] = _FrozenCache(cache, data())


class _CheckEachCall(Copy):
    """A frozen model compiles once for many calls, so this checks as it runs."""

    def __init__(self, check: Callable[[], None]) -> None:
        self.check, self._checked = check, Memo()

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        if call := locals_of(sample_posterior_predictive):
            self._checked.get((call["progress"],), self.check)  # one object for each call
        elif locals_of(sample_prior_predictive):
            self.check()
        super().perform(node, inputs, storage)


class _CheckCaller(GraphRewriter):
    def __init__(self, check: Callable[[], None], watched: Callable[[BaseModel], list]) -> None:
        self.check, self.watched = check, watched

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        self.check()  # not in `apply`, whose errors PyTensor only logs

    def _frozen_names(self, predictive: Callable) -> set[str]:
        model = (locals_of(predictive) or {}).get("model")
        return {rv.name for rv in self.watched(model)} if isinstance(model, FrozenModel) else set()

    def apply(self, fgraph: FunctionGraph) -> None:
        names = self._frozen_names(sample_posterior_predictive)
        values = [one for one in fgraph.inputs if one.name in names]
        if self._frozen_names(sample_prior_predictive):
            values = fgraph.outputs
        for value in values[:1]:
            fgraph.replace(value, _CheckEachCall(self.check)(value), reason="bnp_check_draws")


def check_before_use(check: Callable[[], None], watched: Callable[[BaseModel], list]) -> None:
    """Run `check` as any graph is compiled, while the arguments of PyMC's call are on the stack.

    It also runs in each predictive call on a frozen model that has `watched` variables.
    """
    rewriter = _CheckCaller(check, watched)
    optdb.register("bnp_check_draws", rewriter, "fast_run", "fast_compile", position=1.62)


def replace_in_shape_graphs(op_type: type, replacements: Callable[[Apply], dict | None]) -> None:
    """Replace an Op's outputs in the graphs from which samplers learn the shapes of draws."""

    @node_rewriter([op_type])
    def replace(fgraph: FunctionGraph, node: Apply) -> dict | None:
        is_shapes = all(isinstance(one.owner_op, Shape) for one in fgraph.outputs)
        return replacements(node) if is_shapes else None

    optdb.register("bnp_fitted_length", in2out(replace), "fast_compile", position=-1)
