"""Long stretches without an event at the ends of a follow-up: a latency, or a cure.

The data only bound the hazard there, and a smooth curve that is free to rise into that bound
cannot be sampled. So a default baseline keeps its nearest value, times a known factor.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.follow_up import FollowUp

# The events whose rate is continued, those that it must bring in vain, and those left to a plateau.
_NEAREST, _MISSED, _LEFT = 5, 5.0, 0.5


@dataclass(frozen=True)
class Plateaus(Storable):
    """One ends at `low` and one starts at `high`, unless that is `None`. Each has a log factor."""

    low: float | None = None
    high: float | None = None
    log_before: float = 0.0
    log_after: float = 0.0

    @classmethod
    def find(cls, follow_up: FollowUp) -> Self:
        """Return those where the rate of the nearest events would have brought clearly more."""
        times, start, end = follow_up.event_times, follow_up.entry.min(), follow_up.exit.max()
        ties, exposure = follow_up.tied_times(), follow_up.exposure
        first = ties[0, 0] if ties.size and ties[1, 0] <= times[0] else times[0]

        def time_at(wanted: float) -> float:
            return brentq(lambda t: exposure(t) - wanted, start, end, xtol=1e-300, maxiter=2_000)

        found, until = cls(), times[:_NEAREST][-1]
        each = (exposure(until) - exposure(first)) / np.sum(times <= until)
        if (quiet := exposure(first) - _MISSED * each) > _LEFT * each > 0:
            found = found.evolve(low=time_at(quiet), log_before=float(np.log(_LEFT * each / quiet)))
        earlier = times[times < times[-_NEAREST:][0]]
        since = earlier[-1] if len(earlier) else first
        each = (exposure(times[-1]) - exposure(since)) / (len(times) - len(earlier))
        wanted = exposure(times[-1]) + _MISSED * each
        if (quiet := exposure(end) - wanted) > _LEFT * each > 0:
            found = found.evolve(
                high=time_at(wanted), log_after=float(np.log(_LEFT * each / quiet))
            )
        return found

    @property
    def bounds(self) -> tuple[float, float]:
        """The times between which the baseline is free."""
        return self.low or -np.inf, self.high or np.inf

    def log_factors(self, times: Array) -> Array:
        """Return the known part of the log hazard."""
        low, high = self.bounds
        return self.log_before * (times < low) + self.log_after * (times > high)
