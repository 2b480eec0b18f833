"""When each subject entered a study and left it, and whether an event ended their stay."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.frames import (
    as_frame,
    as_pandas,
    kind_of,
    name_row,
    plainly_typed,
    quote_cell,
)
from pymc_bnp.domains.inputs import read_response
from pymc_bnp.domains.times import DAY

SAME = 1e-7  # the relative difference up to which two times tie, which allows for float32
_FAR = 3  # lengths of an interval


@dataclass(frozen=True, eq=False)
class FollowUp:
    """A value for each subject, or NaN. Durations are in days, and `event` is 0 or 1."""

    exit: Array
    event: Array
    entry: Array
    kind: str = "numbers"  # or "durations"

    @classmethod
    def read(cls, observed: Any, event: Any, entry: Any = None) -> Self:
        """Check a user's columns. One value of `event` or of `entry` serves every subject."""
        given = _column(observed, "observed")
        exits, kind = read_elapsed(given, "observed")
        flags = _column(event, "event", len(exits))
        if kind_of(plainly_typed(flags)) != "numbers":
            raise ValueError(
                f"event must hold numbers or booleans; it holds {quote_cell(flags, 0)}. Compare "
                "the labels with the event's, as in status == 'dead'."
            )
        events = read_response(flags, "event")
        if (is_other := ~(np.isin(events, (0, 1)) | np.isnan(events))).any():
            raise ValueError(
                f"event holds {quote_cell(flags, is_other.argmax())}. It must be 1 or True for an "
                "event, and 0 or False for a censored time. Compare other codes with the event's, "
                "as in status == 2."
            )
        starts = _column(0 if entry is None else entry, "entry", len(exits))
        entries, own_kind = read_elapsed(starts, "entry")
        if own_kind != kind and (entries > 0).any():
            raise ValueError(f"entry holds {own_kind}, and observed holds {kind}. Give both alike.")
        if (is_late := entries > exits).any():
            row = is_late.argmax()
            raise ValueError(
                f"entry is after the exit in {name_row(given, row)}: it is {starts.iloc[row]}, and "
                f"observed is {given.iloc[row]}. Count both from the same origin."
            )
        return cls(exits, events, entries, kind)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.exit[rows], self.event[rows], self.entry[rows], self.kind)

    def within(self, low: float, high: float) -> Self:
        """Return it as if the study had run only between these times, which hold every event."""
        return replace(self, exit=self.exit.clip(low, high), entry=self.entry.clip(low, high))

    @property
    def event_times(self) -> Array:
        """In order, with their ties."""
        return np.sort(self.exit[self.event == 1])

    def exposure(self, time: float) -> float:
        """Return the time at risk of all subjects together, up to this one."""
        return float(np.sum(self.exit.clip(max=time) - self.entry.clip(max=time)))

    def tied_times(self) -> Array:
        """Return a column for each event time that ties: the start of its interval, and its bounds.

        An interval starts at the event time before. The first starts at the origin or, if it is
        there or far from there, as long before as keeps the hazard level.
        """
        times, origin = self.event_times, self.entry.min()
        firsts = np.flatnonzero(np.diff(times, prepend=-np.inf) > SAME * times)
        counts = np.diff(firsts, append=len(times))
        lows, highs = times[firsts], times[firsts + counts - 1]
        ends, estimate = self.kaplan_meier()
        totals = -np.log(estimate.clip(1 / (1 + len(self.exit))))
        doubled = np.interp(2 * np.interp(highs[0], ends, totals), totals, ends)
        length = max(doubled, np.r_[lows, self.exit.max()][1]) - lows[0]
        is_own = lows[0] == 0 or 0 < _FAR * length < lows[0] - origin
        starts = np.r_[lows[0] - length if is_own else origin, highs[:-1]]
        return np.array([starts, lows * (1 - SAME), highs * (1 + SAME)])[:, counts > 1]

    def kaplan_meier(self) -> tuple[Array, Array]:
        """Return the distinct event times, and the product-limit estimate at each."""
        times, events = np.unique(self.event_times, return_counts=True)
        # A subject is at risk after its entry, and at its exit or the origin even if that is then.
        is_at_once = (self.entry == self.exit) | (self.entry == 0)
        entries = np.where(is_at_once, np.nextafter(self.entry, -np.inf), self.entry)
        entered, left = (np.searchsorted(np.sort(one), times) for one in (entries, self.exit))
        return times, np.cumprod(1 - events / (entered - left))


def _column(values: Any, argument: str, rows: int | None = None) -> pd.Series:
    if isinstance(values, str):
        raise ValueError(f"{argument} takes the values themselves, as in x[{values!r}].")
    is_one = rows is not None and np.ndim(values := as_pandas(values)) == 0
    frame = as_frame([values] * (rows or 0) if is_one else values, argument)
    if frame.shape[1] != 1:
        raise ValueError(f"{argument} must be one column; it has {frame.shape[1]}.")
    if rows not in (None, len(frame)):
        raise ValueError(f"{argument} has {len(frame)} values, and observed has {rows}.")
    return frame.iloc[:, 0]


def read_elapsed(given: pd.Series, argument: str) -> tuple[Array, str]:
    """Return times since an origin as numbers, with NaN where one is missing, and their kind."""
    column = plainly_typed(given)
    if (kind := kind_of(column)) == "dates":
        raise ValueError(
            f"{argument} holds dates, such as {quote_cell(given, 0)}. Subtract each subject's "
            "origin, such as the date of diagnosis or of birth."
        )
    times = read_response(column / DAY if kind == "durations" else column, argument)
    if (is_negative := times < 0).any():
        raise ValueError(f"{argument} is negative: {quote_cell(given, is_negative.argmax())}.")
    return times, kind
