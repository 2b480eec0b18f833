"""Dates and durations as days, and the zones that dates are in."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.frames import quote_cell

DAY = pd.Timedelta(days=1)
_OFFSET = r"[T ]\d.*(?:Z|[+-]\d\d(?::?\d\d)?)\s*$"


def is_duration(value: Any) -> bool:
    """Return whether it is a duration of Python's, pandas' or NumPy's."""
    return isinstance(value, datetime.timedelta | np.timedelta64)


def in_days(value: Any) -> Any:
    """Return a duration as a number of days. Anything else passes through."""
    return pd.Timedelta(value) / DAY if is_duration(value) else value


def as_durations(days: Array) -> Array:
    """Return numbers of days as durations, to the microsecond."""
    return np.round(np.asarray(days) * 86_400e6).astype("timedelta64[us]")


def read_times(column: pd.Series, subject: str) -> tuple[pd.Series, Array]:
    """Return dates without a zone, and which of them had one. Those are now in UTC."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None), column.notna().to_numpy()
    if types.is_datetime64_dtype(column):
        return column, np.zeros(len(column), dtype=bool)
    text = column.map(str, na_action="ignore").astype("string")
    is_zoned = text.str.contains(_OFFSET, na=False).to_numpy(bool)
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if (is_unread := times.isna() & column.notna()).any():
        raise ValueError(
            f"{subject} holds {quote_cell(column, is_unread.argmax())}, which is not a date such "
            "as '2024-03-01 08:00'. Convert it with pd.to_datetime."
        )
    return times.dt.tz_convert(None), is_zoned


def zone_name(column: pd.Series) -> str | None:
    """Return the name that pandas knows a column's one zone by, if there is one."""
    if not isinstance(column.dtype, pd.DatetimeTZDtype):
        return None
    name = str(column.dt.tz)
    if found := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(\w.*)'\)", name):  # dateutil's
        return found[1]
    if re.fullmatch(r"[\w/:+-]+", name):
        return name
    offsets = utc_offsets(pd.DatetimeIndex(column.dropna())).unique()
    return str(datetime.timezone(offsets[0])) if len(offsets) == 1 else None


def utc_offsets(times: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    """Return how far each time's local clock is ahead of UTC."""
    return times.tz_localize(None) - times.tz_convert(None)
