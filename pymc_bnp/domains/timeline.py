"""The time axis of a survival model: the nodes of its quadrature, and its tied event times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.follow_up import SAME, FollowUp
from pymc_bnp.domains.plateaus import Plateaus

# The shares of the nodes that are even in log time, in the events' ranks, and in time.
_SHARES = 0.45, 0.4, 0.15
_FINE = 2_000
_BINNED_EVENTS, _MOST_BINS, _FIRST_EVENTS = 8, 40, 5
_BANDWIDTHS, _SCALES, _TRIED_UNITS = 2.0 ** np.arange(6), 4.0 ** np.arange(-1, 2), 7


def log_time(times: Array, unit: float) -> Array:
    """Return a scale that is time itself below `unit`, and logarithmic above."""
    return unit * np.arcsinh(times / unit)


def from_log_time(values: Array, unit: float) -> Array:
    """Invert `log_time`."""
    return unit * np.sinh(values / unit)


def choose_unit(follow_up: FollowUp) -> float:
    """Return the `unit` on whose scale the crude log hazard is smoothest.

    That is small for a power of time, and large for a hazard with a late peak. Each candidate is
    weighted by the evidence of a Gaussian process through the log rates in some bins.
    """
    times = follow_up.event_times
    if not (times := times[times > follow_up.entry.min()]).size:
        return float(follow_up.exit.max())
    ends = np.array([follow_up.entry.min(), follow_up.exit.max()])
    parts = np.array_split(times, np.clip(len(times) // _BINNED_EVENTS, 1, _MOST_BINS))
    edges = np.unique([*ends, *(part[-1] for part in parts[:-1] if part[-1] < times[-1])])
    bins = np.searchsorted(edges, times) - 1
    events, exposures = np.bincount(bins), np.diff([*map(follow_up.exposure, edges)])
    places = np.bincount(bins, times) / events
    rates = np.log(events / exposures.clip(SAME * np.diff(edges)))
    rates -= rates.mean()

    def log_evidence(unit: float) -> float:
        scaled = log_time(places, unit) / np.ptp(log_time(ends, unit))
        gaps = _BANDWIDTHS[:, None, None] * np.subtract.outer(scaled, scaled)
        covariances = np.multiply.outer(_SCALES**2, np.exp(-(gaps**2))) + np.diag(1 / events) + 100
        logs = np.linalg.slogdet(covariances)[1] + np.linalg.solve(covariances, rates) @ rates
        return logsumexp(-logs / 2)

    units = np.geomspace(times[:_FIRST_EVENTS][-1], times[-1], _TRIED_UNITS)
    return float(np.exp(softmax([*map(log_evidence, units)]) @ np.log(units)))


@dataclass(frozen=True, eq=False)
class Timeline(Storable):
    """A hazard is linear between the `nodes`, and constant past the last.

    The log hazard is read at the nodes, or at `floor` for those before it. `ties` are as from
    `FollowUp.tied_times`.
    """

    nodes: Array
    floor: float
    ties: Array
    plateaus: Plateaus

    @classmethod
    def over(
        cls, follow_up: FollowUp, unit: float, count: int, floor: float, plateaus: Plateaus
    ) -> Self:
        """Place about `count` nodes, most densely where the events are."""
        ends, ties = np.array([follow_up.entry.min(), follow_up.exit.max()]), follow_up.tied_times()
        start, end = ends.clip(*plateaus.bounds)
        logs = np.linspace(log_time(start, unit), log_time(end, unit), _FINE)
        fine = np.r_[start, from_log_time(logs[1:-1], unit), end]
        events = np.unique(np.r_[start, follow_up.event_times])
        ranks = np.interp(fine, events, np.linspace(0, 1, len(events)))
        scales = np.c_[np.linspace(0, 1, _FINE), ranks, (fine - start) / (end - start)]
        levels = scales @ _SHARES
        nodes = np.interp(np.linspace(0, levels[-1], count), levels, fine)
        # A very short cell lets the hazard step down to a plateau.
        steps = np.multiply(plateaus.bounds, [1 - SAME, 1 + SAME])
        others = np.r_[ties[0, ties[0] < 0], ends, steps[np.isfinite(steps)]]
        return cls(np.union1d(nodes, others), floor, ties, plateaus)

    @property
    def read_at(self) -> Array:
        """The time at which each node takes its value."""
        return self.nodes.clip(self.floor).clip(*self.plateaus.bounds)

    @cached_property
    def trapezoid(self) -> Array:
        """The matrix that takes a row of hazards at the nodes to its integral up to each."""
        cells = np.tri(len(self.nodes), len(self.nodes) - 1, -1).T * np.diff(self.nodes)[:, None]
        return (np.pad(cells, [(0, 1), (0, 0)]) + np.pad(cells, [(1, 0), (0, 0)])) / 2

    def opening(self, entry: Numeric) -> Numeric:
        """Return when a subject's risk begins. An entry at zero precedes the events at zero."""
        return namespace(entry).where(entry > 0, entry, self.nodes[0])

    def earliest(self, times: Numeric) -> Numeric:
        """Return the start of the interval that a tied time stands for, or else the time."""
        if not self.ties.size:
            return times
        xp = namespace(times)
        place = xp.minimum(xp.searchsorted(self.ties[2], times), self.ties.shape[1] - 1)
        before, low, high = (xp.take(row, place) for row in self.ties)
        return xp.where((times >= low) & (times <= high), before, times)


class Hazards:
    """Curves with a row of `values` at a timeline's nodes, as an array or a tensor.

    The methods take the number of a curve for each time.
    """

    def __init__(self, timeline: Timeline, values: Numeric) -> None:
        self.nodes, self.widths = timeline.nodes, np.diff(timeline.nodes)
        self.values, self.totals = values.ravel(), (values @ timeline.trapezoid).ravel()
        self.xp = namespace(values)

    def _locate(self, curve: Numeric, times: Numeric) -> tuple[Numeric, Numeric, Numeric]:
        """Return the entry of each time's left node, its cell's width, and its share of that."""
        xp, nodes = self.xp, self.nodes
        cell = xp.clip(xp.searchsorted(nodes, times) - 1, 0, len(nodes) - 2)
        width = xp.take(self.widths, cell)
        share = xp.clip((times - xp.take(nodes, cell)) / width, 0, 1)
        return curve * len(nodes) + cell, width, share

    def at(self, curve: Numeric, times: Numeric) -> Numeric:
        """Return the hazard."""
        left, _, share = self._locate(curve, times)
        return (1 - share) * self.values[left] + share * self.values[left + 1]

    def cumulative(self, curve: Numeric, times: Numeric) -> Numeric:
        """Return its integral from the first node."""
        left, width, share = self._locate(curve, times)
        later = width * share**2 / 2
        earlier, beyond = width * share - later, self.xp.maximum(times - self.nodes[-1], 0)
        added = earlier * self.values[left] + (later + beyond) * self.values[left + 1]
        return self.totals[left] + added

    def inverse(self, curve: Array, totals: Array) -> Array:
        """Return when the cumulative hazard reaches these totals. It takes only arrays."""
        count = len(self.nodes)
        # Complex numbers sort by their real part first, so one search serves all the curves.
        keys = np.arange(len(self.totals)) // count + 1j * self.totals
        left = np.searchsorted(keys, curve + 1j * totals, side="right") - 1
        cell, value, rest = left % count, self.values[left], totals - self.totals[left]
        slope = np.diff(self.values, append=0)[left] / np.r_[self.widths, np.inf][cell]
        return self.nodes[cell] + 2 * rest / (value + np.sqrt(np.abs(value**2 + 2 * slope * rest)))
