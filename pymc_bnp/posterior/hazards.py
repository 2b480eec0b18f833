"""What the draws of a `Survival` say about each subject's hazard."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.follow_up import FollowUp
from pymc_bnp.domains.timeline import Hazards
from pymc_bnp.posterior.functions import FunctionPosterior
from pymc_bnp.posterior.sections import Section
from pymc_bnp.processes.hazard import curves_of, hazard_rows, split_rows
from pymc_bnp.solvers.base import Target

_HELD_VALUES = 10_000_000  # at once
_LOG_LIMIT = 300  # keeps the prior's wildest draws finite
_CHECKED_DRAWS, _BINS, _FEWEST_IN_BIN = 50, (8, 40), 10
_SURPRISE, _EXCESS = 4.5, 1.25  # standard deviations, and a ratio of counts


@dataclass(frozen=True, eq=False)
class SubjectHazards:
    """For each draw and subject, a factor and the number of the curve that it multiplies."""

    risks: Array
    curve: Array
    hazards: Hazards

    def cumulative(self, times: Array) -> Array:
        """Return each subject's up to its own time or, for a row of times, up to each."""
        if times.ndim == 1:
            return self.risks * self.hazards.cumulative(self.curve, times)
        curves = np.arange(self.curve.max() + 1)[:, None]
        return self.risks[..., None] * self.hazards.cumulative(curves, times)[self.curve]


class SurvivalPosterior(FunctionPosterior):
    """The posterior of a log hazard. Its `terms` leave out the baseline unless that is named."""

    @property
    def follow_up(self) -> FollowUp:
        """The data that the draws were fitted to."""
        draws, record = self.draws, self.draws.record
        if draws.name not in draws.constants:
            raise ValueError(f"idata has no observed times for {draws.name!r}.")
        keys = draws.name, record.event, record.entry
        exits, events, entries = (np.ravel(draws.constants[key]).astype(float) for key in keys)
        return FollowUp(exits, events, entries)

    def hazards(
        self, points: Array, width: int = 1, rng: np.random.Generator | None = None
    ) -> Iterator[SubjectHazards]:
        """Yield those of encoded rows for consecutive draws of every chain.

        A part is small enough to hold `width` values for each of its draws and rows.
        """
        draws, record = self.draws, self.draws.record
        formula: Any = draws.field.process
        timeline, (curves, curve) = record.timeline, curves_of(formula, record.schema, points)
        times = timeline.nodes.clip(timeline.floor)  # the terms allow for any plateau
        rows = hazard_rows(record.schema, points, curves, draws.inputs[0], times)
        count = 1 + draws.count * max(len(rows), len(points) * width) // _HELD_VALUES
        for part in draws.split(count):
            terms: Any = type(self)(part).terms
            f = split_rows(terms.values(None, Target(rows), rng), len(curves), len(timeline.nodes))
            risks, values = (np.exp(one.clip(-_LOG_LIMIT, _LOG_LIMIT)) for one in f)
            numbers = len(curves) * np.arange(part.count)[:, None] + curve
            yield SubjectHazards(risks, numbers, Hazards(timeline, values))

    def is_plotted_centred(self, section: Section, mean: Any) -> bool:
        """The baseline's level is that of covariates at zero, so its own panel leaves that out."""
        terms: Any = section.terms
        return section.labels == [terms.baseline] or super().is_plotted_centred(section, mean)

    def findings(self) -> Iterator[str]:
        """Yield the span of time in which the events differ most from the fit, if they do."""
        if self.draws.name not in self.draws.constants:
            return
        follow_up, found = self.follow_up, list[tuple]()
        times, fewer = follow_up.event_times, type(self)(self.draws.thinned(_CHECKED_DRAWS))
        counts = {min(count, len(times) // _FEWEST_IN_BIN) for count in _BINS} - {0}
        ends = [np.unique([part[-1] for part in np.array_split(times, count)]) for count in counts]
        every = np.unique(np.concatenate([times[:0], *ends]))
        expected = fewer._expected_events(follow_up, every) if ends else every
        for own in ends:
            seen = np.diff(np.searchsorted(times, own, side="right"), prepend=0)
            wanted = np.diff(expected[np.searchsorted(every, own)], prepend=0).clip(1e-9)
            scores = 2 * np.abs(np.sqrt(seen) - np.sqrt(wanted))
            scores *= np.abs(np.log(seen / wanted)) > np.log(_EXCESS)
            found += zip(scores, np.r_[follow_up.entry.min(), own], own, seen, wanted, strict=False)
        if found and (worst := max(found))[0] > _SURPRISE:
            days = " days" * (self.draws.record.schema.time.kind == "durations")
            yield (
                f"{self.draws.name} has {worst[3]:,} events between the times {worst[1]:.4g} and "
                f"{worst[2]:.4g}{days}, where the fit expects {worst[4]:,.0f}. Its baseline hazard "
                "is too smooth there. Pass a rougher one, such as baseline=bnp.Matern(0.5)."
            )

    def _expected_events(self, follow_up: FollowUp, times: Array) -> Array:
        """Return the posterior mean of the summed cumulative hazard of those at risk."""
        timeline, total = self.draws.record.timeline, np.zeros(len(times))
        opening, exits = timeline.opening(follow_up.entry), follow_up.exit
        start = np.where(follow_up.event == 1, timeline.earliest(exits).clip(opening), exits)
        for own in self.hazards(self.draws.inputs, len(times)):
            first, before, last = map(own.cumulative, (opening, start, exits))
            # A subject whose event ties was at risk for only part of its interval.
            mass = (last - before).clip(1e-8, _LOG_LIMIT)
            last = before + 1 - mass / np.expm1(mass)
            reached = own.cumulative(times[None]).clip(first[..., None], last[..., None])
            total += (reached - first[..., None]).sum(axis=(0, 1))
        return total / self.draws.count
