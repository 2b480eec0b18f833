"""The observed variable of a point process: its events, counted in cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.bridge.graphs import current, is_data
from pymc_bnp.bridge.staleness import while_unchanged
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.common.memo import Memo

# A half-Cauchy scale gives some draws from the prior more events than a 64-bit integer can count.
_LARGEST_LOG_MEAN = 28.0


class CellCountsRV(SymbolicRandomVariable):
    """The counts of a Poisson process, from `(rng, log intensity, volume)` for each cell.

    A cell's log density is that of its events' positions: it leaves out the terms of the Poisson
    mass function that depend only on how the domain was cut.
    """

    name = "point_process"
    extended_signature = "[rng],(),()->[rng],()"
    _print_name = ("PointProcess", "\\operatorname{PointProcess}")

    @classmethod
    def build(cls, log_intensity: Tensor, volumes: Array) -> Tensor:
        """Return the counts."""
        rng, parameters = normalize_rng_param(None), (log_intensity, double(volumes))
        logs, sizes = (pt.tensor(dtype="float64", shape=one.type.shape) for one in parameters)
        means = pt.exp(pt.minimum(logs + pt.log(sizes), _LARGEST_LOG_MEAN))
        next_rng, counts = pt.random.poisson(means, rng=rng, return_next_rng=True)
        return cls([rng, logs, sizes], [next_rng, counts])(rng, *parameters)


@_logprob.register(CellCountsRV)
def _counts_logp(
    op: CellCountsRV, values: list, _: Any, log_intensity: Tensor, volumes: Tensor, **kwargs: Any
) -> Tensor:
    return double(values[0]) * log_intensity - volumes * pt.exp(log_intensity)


@_support_point.register(CellCountsRV)
def _counts_support(op: CellCountsRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    return pt.zeros_like(rv)


class CountEvents(Interpreted):
    """The count in each of `size` cells, from events that `pm.set_data` may change."""

    __props__ = ("count", "size")

    def __init__(self, count: Callable[[Array], Array], size: int) -> None:
        self.count, self.size, self._last = count, size, Memo()

    def make_node(self, events: Tensor) -> Apply:
        return Apply(self, [events], [pt.tensor(dtype="int64", shape=(self.size,))])

    def of(self, events: Array) -> Array:
        """Evaluate on an array."""
        return self._last.get((events,), lambda: self.count(events)).copy()

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        storage[0][0] = self.of(inputs[0])

    def __str__(self) -> str:
        return "CountEvents"


@register_canonicalize("fast_compile")
@node_rewriter([CountEvents])
def _count_once(fgraph: Any, node: Apply) -> list[Tensor] | None:
    if not is_data(events := node.inputs[0]):
        return None
    return [while_unchanged(pt.constant(node.op.of(np.asarray(current(events)))), [events])]
