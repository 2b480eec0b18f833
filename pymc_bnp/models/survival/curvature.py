"""The Hessian of a survival likelihood, for the pilot.

It is that of a Poisson regression with a row for every subject at every node. A few rows for each
subject stand for those, so its cost does not grow with the nodes. An error costs only speed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.model import BaseModel
from scipy.special import softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.follow_up import FollowUp
from pymc_bnp.domains.timeline import Timeline
from pymc_bnp.inference.snapshot import present_inputs
from pymc_bnp.models.survival.refits import present_follow_up
from pymc_bnp.solvers.base import read_weights, tangent_of
from pymc_bnp.solvers.field import Field

_ROWS, _FEWEST, _MOST = 8_000, 4, 32  # in all, and for each subject


@dataclass(frozen=True, eq=False)
class _SampledHessian:
    design: Any
    log_widths: Array  # a row for each subject, of the time that its nodes stand for
    rows: int  # at which the likelihood reads f, with the subjects first

    def __call__(
        self,
        weights: Array,
        factor: Array,
        deviations: Array | None,
        curvature: Callable[[Array], Array],
    ) -> Any:
        """Share each subject's exact curvature among its nodes, as its cumulative hazard is."""
        totals = curvature(np.ones(self.rows))[: len(self.log_widths)].clip(0)
        logs = read_weights(self.design, weights, factor).reshape(self.log_widths.shape)
        shares = softmax(logs + self.log_widths, axis=1)
        design = tangent_of(self.design, weights, factor, deviations, slice(None))
        return design.gram((totals[:, None] * shares).ravel(), design)


def _sampled_nodes(timeline: Timeline, follow_up: FollowUp) -> tuple[Array, Array]:
    """Return evenly spaced nodes in each subject's time at risk, and their widths."""
    nodes, subjects = timeline.nodes, len(follow_up.exit)
    count, ranks = np.clip(_ROWS // subjects, _FEWEST, _MOST), np.arange(len(nodes))
    ends = timeline.opening(follow_up.entry), follow_up.exit
    first, last = (np.interp(one, nodes, ranks)[:, None] for one in ends)
    shares = (np.arange(count) + np.random.default_rng(0).random((subjects, 1))) / count
    places = first + (last - first) * shares
    chosen = places.round().astype(int)
    widths = (np.gradient(nodes) * np.exp(timeline.plateaus.log_factors(nodes)))[chosen]
    if timeline.ties.size:  # the data see only a tied interval's total, so its middle stands for it
        (starts, _, stops), times = timeline.ties, np.interp(places, ranks, nodes)
        own = np.searchsorted(stops, times).clip(max=len(stops) - 1)
        middles = np.interp((starts + stops) / 2, nodes, ranks).round().astype(int)
        chosen = np.where((times > starts[own]) & (times <= stops[own]), middles[own], chosen)
    return chosen, widths


@dataclass(frozen=True)
class HessianFor:
    """The `hessian_for` of the piece `name`."""

    name: str
    node_rows: int

    def __call__(self, model: BaseModel, field: Field) -> _SampledHessian | None:
        if (follow_up := present_follow_up(model, self.name)) is None:
            return None
        coefficients = model[f"{self.name}_coef"]
        record, subjects = coefficients.owner.op.record, present_inputs(model, coefficients)
        chosen, widths = _sampled_nodes(record.timeline, follow_up)
        rows = subjects.repeat(chosen.shape[1], axis=0)
        try:
            readout = field.readout(
                record.schema.at_times(rows, record.timeline.read_at[chosen.ravel()])
            )
        except ValueError:  # a solver that has f only at the likelihood's own rows
            return None
        return _SampledHessian(readout.design, np.log(widths), len(subjects) + self.node_rows)
