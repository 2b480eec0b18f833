"""Check a survival model's present times, which `pm.set_data` or `pm.observe` may change."""

from dataclasses import dataclass

import numpy as np
from pymc.model import BaseModel

from pymc_bnp.bridge.graphs import current
from pymc_bnp.domains.follow_up import FollowUp
from pymc_bnp.inference.snapshot import present_inputs

_SHORTEST = 1 / 20  # of the follow-up that the nodes were placed for
_MOST_BEYOND, _MOST_NEW_TIES = 0.05, 0.1  # shares of the subjects


def present_follow_up(model: BaseModel, name: str) -> FollowUp | None:
    """Return a piece's data, unless an intervention has replaced them."""
    if (rv := model.named_vars.get(name)) not in model.observed_RVs:
        return None
    *_, entry, event = rv.owner.inputs
    return FollowUp.read(*map(current, (model.rvs_to_values[rv], event, entry)))


@dataclass(frozen=True)
class SimilarFollowUp:
    """Refuse a fit to times that the nodes and the ties of the piece `name` do not suit."""

    name: str

    def __call__(self, model: BaseModel) -> None:
        if (follow_up := present_follow_up(model, self.name)) is None:
            return
        coefficients, exits = model[f"{self.name}_coef"], follow_up.exit
        if len(exits) != (rows := len(present_inputs(model, coefficients))):
            raise ValueError(f"observed has {len(exits)} values, and x has {rows} rows.")
        timeline = coefficients.owner.op.record.timeline
        start, end = timeline.nodes[0], timeline.nodes[-1]
        is_beyond = (exits > end) | (follow_up.entry < start)
        if is_beyond.mean() > _MOST_BEYOND or exits.max() < _SHORTEST * end:
            raise ValueError(
                f"{self.name!r} was built for times from {max(start, 0):.3g} to {end:.3g}, and the "
                f"present ones run from {follow_up.entry.min():.3g} to {exits.max():.3g}. Build "
                "the model anew on them."
            )
        if np.any(timeline.plateaus.log_factors(follow_up.event_times)):
            raise ValueError(
                f"{self.name!r} now has events in a long stretch of time that had none when it was "
                "built. Build the model anew on them."
            )
        if follow_up.event.any():
            times, present = follow_up.event_times, timeline.evolve(ties=follow_up.tied_times())
            is_new = (present.earliest(times) < times) & (timeline.earliest(times) == times)
            if np.sum(is_new) > _MOST_NEW_TIES * rows:
                raise ValueError(
                    f"The present events of {self.name!r} tie at other times than those that it "
                    "was built on. Build the model anew on them."
                )
