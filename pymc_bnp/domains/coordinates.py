"""Which columns are a map's coordinates, and which are times, as far as their names tell."""

import re
from collections.abc import Sequence
from itertools import permutations

from pymc_bnp.domains.columns import Column, names_for_role

_TIMES = {"t", "time", "year", "yr", "month", "week", "day", "date", "hour", "period", "season"}


def longitude_and_latitude(columns: Sequence[Column]) -> list[int] | None:
    """Return their places among the columns, if both are there."""
    names = [column.role or _plain_name(column) for column in columns]
    east, north = (names_for_role(role, names) for role in ("longitude", "latitude"))
    return east + north if len(east) == len(north) == 1 and east != north else None


def east_and_north(columns: Sequence[Column]) -> list[int] | None:
    """Return the places of a pair such as lon and lat, X and Y, or easting and northing."""
    names = [_plain_name(column).lower() for column in columns]
    pairs = [
        [i, j]
        for i, j in permutations(range(len(names)), 2)
        if names[i] != names[j]
        and names[j] in (names[i].replace("x", "y"), names[i].replace("east", "north"))
    ]
    return longitude_and_latitude(columns) or (pairs[0] if len(pairs) == 1 else None)


def is_time(column: Column) -> bool:
    """Return whether it holds dates or durations, or has a name such as year."""
    words = re.findall("[a-z]+", (column.name or "").lower())
    return column.kind in ("dates", "durations") or not _TIMES.isdisjoint(words)


def _plain_name(column: Column) -> str:
    return (column.name or "") if column.kind == "numbers" and not column.variant else ""
