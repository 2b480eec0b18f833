"""The observed variable of a survival model: a term for each subject, and draws of event times."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.graph.basic import Apply

from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.common.arrays import Tensor, double
from pymc_bnp.domains.timeline import Hazards, Timeline

_LOG_LIMIT = 200  # keeps a draw finite, however wild the prior


class _EventTimes(Interpreted):
    """From `(levels, changes, curve, entry, standard exponential variables)`."""

    __props__ = ("timeline",)

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [pt.dvector()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        levels, changes, curve, entry, exponentials = inputs
        if entry.size > 1 and len(entry) != len(levels):
            raise ValueError(
                f"entry has {len(entry)} values, and x has {len(levels)} rows. Give entry as "
                "pm.Data too, or use bnp.survival_curve."
            )
        risks, values = (np.exp(one.clip(-_LOG_LIMIT, _LOG_LIMIT)) for one in (levels, changes))
        hazards = Hazards(self.timeline, values)
        totals = hazards.cumulative(curve, self.timeline.opening(entry)) + exponentials / risks
        storage[0][0] = np.maximum(hazards.inverse(curve, totals), entry)

    def __str__(self) -> str:
        return "EventTimes"


class SurvivalRV(SymbolicRandomVariable):
    """Event times, from `(rng, levels, changes, curve, entry, event)`.

    A subject's log hazard at the nodes is its level plus the row `curve` of the changes. A draw is
    never censored. In the density, a value whose `event` is 0 is only a lower bound.
    """

    name = "survival"
    extended_signature = "[rng],(),(p,k),(),(),(j)->[rng],()"
    _print_name = ("Survival", "\\operatorname{Survival}")
    timeline: Timeline

    @classmethod
    def build(cls, timeline: Timeline, *parameters: Tensor) -> Tensor:
        """Return the variable, from the inputs that follow `rng`."""
        rng, inputs = normalize_rng_param(None), [one.type() for one in parameters]
        next_rng, exponentials = pt.random.exponential(
            size=inputs[0].shape, rng=rng, return_next_rng=True
        )
        op = cls([rng, *inputs], [next_rng, _EventTimes(timeline)(*inputs[:-1], exponentials)])
        op.timeline = timeline
        return op(rng, *parameters)


@_logprob.register(SurvivalRV)
def _survival_logp(op: SurvivalRV, values: list, _: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    """A tied event has the average density over its interval, so all terms are on one scale."""
    (levels, changes, curve, entry, event), timeline = inputs, op.timeline
    exit, is_event = double(values[0]), pt.eq(event, 1)
    hazards, risks = Hazards(timeline, pt.exp(changes)), pt.exp(levels)
    opening, start = timeline.opening(entry), exit
    total = survived = hazards.cumulative(curve, exit)
    density = risks * hazards.at(curve, exit)
    if timeline.ties.size:
        start = pt.where(is_event, pt.maximum(timeline.earliest(exit), opening), exit)
        survived, is_interval = hazards.cumulative(curve, start), start < exit
        within = -pt.expm1(risks * (survived - total)) / pt.where(is_interval, exit - start, 1)
        density = pt.where(is_interval, within, density)
    if entry.ndim:
        survived -= hazards.cumulative(curve, opening)
    impossible = pt.where(exit >= entry, 0, -np.inf)
    return pt.log(pt.where(is_event, density, 1)) - risks * survived + impossible


@_support_point.register(SurvivalRV)
def _survival_support(op: SurvivalRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    return pt.full_like(rv, op.timeline.nodes[-1])
