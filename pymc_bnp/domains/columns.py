"""One input's numbers, dates, durations or categories, to and from floats."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_bnp.backend.arrays import Array
from pymc_bnp.backend.codec import Storable
from pymc_bnp.domains.frames import column_names, kind_of, plainly_typed, positions_of

_DAY = pd.Timedelta(days=1)


def is_duration(value: Any) -> bool:
    return isinstance(value, datetime.timedelta | np.timedelta64)


def in_days(value: Any) -> Any:
    """Return a duration as a number of days. Anything else passes through."""
    return pd.Timedelta(value) / _DAY if is_duration(value) else value


def check_spacing(labels: Sequence[Any], argument: str) -> None:
    """Refuse labels that a stray space would silently split in two."""
    seen: dict[str, Any] = {}
    for label in labels:
        if (first := seen.setdefault(str(label).strip(), label)) != label:
            raise ValueError(
                f"{argument} holds both {first!r} and {label!r}. Remove the spaces with "
                ".str.strip(), or rename one."
            )


@dataclass(frozen=True)
class Column(Storable):
    """One input. Dates become days since `origin`, and durations become days.

    Text becomes a place among the `levels`. A categorical column of numbers has levels too, but
    keeps its values, since most processes can use their order.
    """

    position: int
    name: str | None
    kind: str
    origin: str | None = None
    zone: str | None = None
    levels: Sequence[Any] | None = None

    @classmethod
    def read(cls, values: pd.Series, position: int, name: str | None) -> "Column":
        zone = str(values.dt.tz) if isinstance(values.dtype, pd.DatetimeTZDtype) else None
        declared = values.cat.categories if values.dtype == "category" else None
        values = plainly_typed(values)
        kind = kind_of(values)
        levels: Any = None
        if kind == "text":
            found = values.dropna() if declared is None else declared
            levels = [*dict.fromkeys(map(str, found))]
            check_spacing(levels, f"Column {name or position!r} of x")
            if declared is None:
                # Mostly different strings are names, or numbers that were not parsed.
                levels = sorted(levels) if len(levels) <= max(len(values) // 2, 3) else None
        elif kind == "numbers" and declared is not None:
            levels = [float(level) for level in declared]
        origin = str(values.min()) if kind == "dates" else None
        return cls(position, name, kind, origin, zone, levels)

    @property
    def codes(self) -> Array | None:
        """The numbers that stand for the levels."""
        if self.levels is None:
            return None
        return np.arange(len(self.levels)) if self.kind == "text" else np.asarray(self.levels)

    def check_levels(self, numbers: Array, given: Any = None, argument: str = "x") -> None:
        if (is_new := ~np.isin(numbers, np.asarray(self.codes))).any():
            value = (numbers if given is None else given)[np.argmax(is_new)]
            raise ValueError(
                f"{self.describe(argument)} holds {value!s} in row {np.argmax(is_new)}, which is "
                "not one of its categories. Fill missing rows, and declare categories that the "
                "fitted rows lack with pd.Categorical."
            )

    def refuse_text(self, example: Any = None, argument: str = "x") -> None:
        example = self.levels[0] if example is None and self.levels else example
        raise ValueError(
            f"{self.describe(argument)} holds values such as {example!r}, which are not numbers "
            "or dates. Convert it with pd.to_numeric or pd.to_datetime. For categories, use by= "
            "or SqExp(select=)."
        )

    @property
    def label(self) -> str:
        return self.name or f"x{self.position}"

    def describe(self, argument: str = "x") -> str:
        return f"Column {self.name or self.position!r} of {argument}"

    def encode(self, values: Any, argument: str) -> Array:
        column = pd.Series(values)
        if self.kind == "text" and self.levels:
            places = pd.Index(self.levels).get_indexer(column.map(str, na_action="ignore"))
            self.check_levels(places, column.to_numpy(), argument)
            return places.astype(float)
        if self.kind == "dates" and types.infer_dtype(column) == "string":
            column = pd.to_datetime(column, format="ISO8601")
        if self.zone and types.is_datetime64_dtype(column):
            column = column.dt.tz_localize(self.zone)
        column = plainly_typed(column)
        kind = kind_of(column)
        if kind == "text":
            self.refuse_text(column.iloc[0], argument)
        if kind != self.kind:
            raise ValueError(f"{self.describe(argument)} holds {kind}; the model has {self.kind}.")
        if kind == "dates":
            column = column - pd.Timestamp(self.origin)
        numbers = (column if kind == "numbers" else column / _DAY).to_numpy(float, na_value=np.nan)
        if not np.isfinite(numbers).all():
            raise ValueError(
                f"{self.describe(argument)} is missing or infinite in row "
                f"{np.argmin(np.isfinite(numbers))}. Drop or fill such rows."
            )
        return numbers

    def decode(self, numbers: Array) -> Array:
        if self.kind == "numbers":
            return numbers
        if self.kind == "text":
            return np.asarray(self.levels)[numbers.astype(int)]
        days = pd.to_timedelta(numbers, unit="D").round("us").as_unit("us")
        return (days + pd.Timestamp(self.origin) if self.kind == "dates" else days).to_numpy()


def read_columns(frame: pd.DataFrame, keys: Sequence[int | str] | None) -> list[Column]:
    names = column_names(frame)
    positions = positions_of(keys, names, frame.shape[1])
    return [Column.read(frame.iloc[:, i], i, names[i] if names else None) for i in positions]
