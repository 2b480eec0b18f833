"""One input's numbers, dates, durations or categories, to and from floats."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.frames import (
    column_names,
    kind_of,
    name_row,
    plainly_typed,
    positions_of,
    quote_cell,
    quote_text,
)
from pymc_bnp.domains.labels import check_distinct, match_labels
from pymc_bnp.domains.times import DAY, as_durations, read_times, utc_offsets, zone_name

_ROLES = {"longitude": {"lon", "long", "lng", "longitude"}, "latitude": {"lat", "latitude"}}


@dataclass(frozen=True)
class Column(Storable):
    """One input. Dates become days since `origin`, and durations become days.

    Text becomes a place among the `levels`. A categorical column of numbers has levels too, but
    keeps its values, since most processes can use their order.
    """

    position: int
    name: str | None
    kind: str
    origin: str | None = None  # in UTC, if there is a zone
    zone: str | None = None
    levels: Sequence[Any] | None = None
    role: str | None = None  # "longitude" or "latitude", by which it is found under other names
    has_mixed_zones: bool = False  # so that `zone` is UTC, and no local clock is known
    counts_clock_time: bool = False  # in place of the time that has passed

    @classmethod
    def read(cls, values: pd.Series, position: int, name: str | None) -> Column:
        """Describe a column by its values: their kind, and any origin, zone or levels."""
        declared = values.cat.categories if values.dtype == "category" else None
        values = plainly_typed(values)
        column = cls(position, name, kind_of(values))
        if column.kind == "dates":
            return column._with_times(values)
        if column.kind == "numbers" and declared is not None:
            return column.evolve(levels=[float(level) for level in declared])
        if column.kind != "text":
            return column
        found = values.dropna().unique().tolist() if declared is None else declared.tolist()
        # Mostly different strings are names, or numbers that were not parsed.
        if declared is None and len(found) > max(len(values) // 2, 3):
            return column
        check_distinct(found, column.describe())
        levels = list(map(str, found))
        return column.evolve(levels=sorted(levels) if declared is None else levels)

    def _with_times(self, values: pd.Series) -> Column:
        times, is_zoned = read_times(values, self.describe())
        if not is_zoned.any():
            return self.evolve(origin=str(times.min()))
        if (lacks_zone := ~is_zoned & times.notna()).any():
            raise ValueError(
                f"{self.describe()} holds {quote_cell(values, lacks_zone.argmax())} without a time "
                "zone, beside times that have one. Give all of them a zone, or none."
            )
        zone = zone_name(values)
        return self.evolve(origin=str(times.min()), zone=zone or "UTC", has_mixed_zones=not zone)

    @property
    def codes(self) -> Array | None:
        """The numbers that stand for the levels."""
        if self.levels is None:
            return None
        return np.arange(len(self.levels)) if self.kind == "text" else np.asarray(self.levels)

    def check_levels(self, numbers: Array, given: Any = None, argument: str = "x") -> None:
        """Refuse numbers that stand for no level, quoting the cell of `given` if there is one."""
        if (is_new := ~np.isin(numbers, np.asarray(self.codes))).any():
            cell = quote_cell(pd.Series(numbers if given is None else given), np.argmax(is_new))
            raise ValueError(f"{self.describe(argument)} holds {cell}, {self._not_a_level}")

    @property
    def _not_a_level(self) -> str:
        return (
            "which is not one of its categories. Declare categories that the fitted rows lack "
            "with pd.Categorical."
        )

    def refuse_text(self, values: Any, argument: str = "x") -> NoReturn:
        """Raise the error for text where numbers or dates are needed."""
        raise ValueError(
            f"{self.describe(argument)} holds {quote_text(pd.Series(values))}, which is not a "
            "number or a date. Convert the column with pd.to_numeric or pd.to_datetime. For "
            "categories, use by= or SqExp(select=)."
        )

    @property
    def label(self) -> str:
        """Its name in results, which for an unnamed column is x0, x1, …."""
        return self.name or f"x{self.position}"

    @property
    def variant(self) -> str:
        """What tells it from the plain reading of the same column, which has none."""
        return ""

    @property
    def takes_derivative(self) -> bool:
        """Whether `derivative=` counts it among the inputs."""
        return True

    def seeing(self, values: pd.Series) -> Column:
        """Return one that can also decode whatever these values encode to."""
        return self

    def describe(self, argument: str = "x") -> str:
        """Return how an error message refers to it."""
        return f"Column {self.name or self.position!r} of {argument}"

    def encode(self, values: Any, argument: str) -> Array:
        """Return finite floats, or name the first cell that has none."""
        given, subject = pd.Series(values), self.describe(argument)
        if self.kind == "text" and self.levels:
            places, _ = match_labels(self.levels, given, subject)
            self.check_levels(places, given, argument)
            return places.astype(float)
        column = plainly_typed(given)
        kind = kind_of(column)
        if self.kind == "dates" and types.infer_dtype(column) == "string":
            kind = "dates"
        if kind == "text":
            self.refuse_text(column, argument)
        if kind != self.kind and column.notna().any():
            raise ValueError(
                f"{subject} holds {kind}; the model has {self.kind}. It has "
                f"{quote_cell(given, column.notna().argmax())}."
            )
        if kind == "dates":
            column = self._in_fitted_zone(column, subject) - pd.Timestamp(self.origin)
        numbers = (column if kind == "numbers" else column / DAY).to_numpy(float, na_value=np.nan)
        if not np.isfinite(numbers).all():
            row = np.argmin(np.isfinite(numbers))
            raise ValueError(
                f"{subject} is missing or infinite in {name_row(given, row)}, which holds "
                f"{given.iloc[row]}. Drop or fill such rows."
            )
        return numbers + self.clock_shift(numbers) if self.counts_clock_time else numbers

    def _in_fitted_zone(self, column: pd.Series, subject: str) -> pd.Series:
        """Return times that compare with `origin`. Those without a zone take the fitted one."""
        times, is_zoned = read_times(column, subject)
        if self.zone is None and is_zoned.any():
            raise ValueError(
                f"{subject} holds {quote_cell(column, is_zoned.argmax())}, but the model's times "
                "have no zone. Convert these to the zone that those were in, and drop it with "
                ".tz_localize(None)."
            )
        if self.zone is None or is_zoned.all():
            return times
        local = times.dt.tz_localize(self.zone, ambiguous="NaT", nonexistent="NaT")
        is_unclear = ~is_zoned & times.notna() & (local.isna() | self.has_mixed_zones)
        if is_unclear.any():
            zone = "the model's several zones" if self.has_mixed_zones else self.zone
            raise ValueError(
                f"{subject} holds {quote_cell(column, is_unclear.argmax())}, which is not one "
                f"instant in {zone}. Give it a zone or an offset from UTC."
            )
        return times.where(is_zoned, local.dt.tz_convert(None).array)

    def clock_shift(self, days: Array) -> Array:
        """Return how many days the zone's clocks have been put forward since `origin`."""
        offsets = utc_offsets(self._instants(np.r_[0, days])) / DAY
        return offsets.to_numpy()[1:] - offsets[0]

    def _instants(self, days: Array) -> pd.DatetimeIndex:
        times = pd.TimedeltaIndex(as_durations(days)) + pd.Timestamp(self.origin)
        return times.tz_localize("UTC").tz_convert(self.zone) if self.zone else times

    def decode(self, numbers: Array) -> Any:
        """Return an array in the user's type, or an index for times with a zone."""
        if self.kind == "numbers":
            return numbers
        if self.kind == "text":
            return np.asarray(self.levels)[numbers.astype(int)]
        if self.kind == "durations":
            return as_durations(numbers)
        if self.counts_clock_time:
            numbers = numbers - self.clock_shift(numbers - self.clock_shift(numbers))
        return self._instants(numbers) if self.zone else self._instants(numbers).to_numpy()


def read_columns(frame: pd.DataFrame, keys: Sequence[int | str] | None) -> list[Column]:
    """Describe the columns that `keys` select, or all of them for `None`."""
    names = column_names(frame)
    positions = positions_of(keys, names, frame.shape[1])
    return [Column.read(frame.iloc[:, i], i, names[i] if names else None) for i in positions]


def names_for_role(role: str, names: Sequence[str | None]) -> list[int]:
    """Return the positions of the names that have a word such as "lat" in them."""
    spaced = (re.sub("(?<=[a-z])(?=[A-Z])", " ", name or "").lower() for name in names)
    return [i for i, name in enumerate(spaced) if _ROLES[role] & set(re.findall("[a-z]+", name))]


def find_by_name(columns: Sequence[Column], names: Sequence[str]) -> dict[int, int]:
    """Map a column's position to its place among `names`, where its name or its role tells."""
    found, places = {}, {name: i for i, name in enumerate(names)}
    for column in columns:
        if column.name in places:
            found[column.position] = places[str(column.name)]
        elif column.role and len(alike := names_for_role(column.role, names)) == 1:
            found[column.position] = alike[0]
    return found if len(set(found.values())) == len(found) else {}


def call_on_columns(function: Callable, columns: Sequence[Column], points: Array) -> Any:
    """Call a user's function with an array for each input, in the user's types.

    They come in the order of the fitted table, unless the function's parameters name them all.
    """
    names: list[str] = []
    with suppress(ValueError):  # a built-in may have no signature
        names = list(inspect.signature(function).parameters)[: len(columns)]
    places = find_by_name(columns, names)
    if len(places) < len(columns):
        places = {column.position: column.position for column in columns}
    pairs = sorted(zip(columns, points.T, strict=True), key=lambda pair: places[pair[0].position])
    return function(*(column.decode(values) for column, values in pairs))
