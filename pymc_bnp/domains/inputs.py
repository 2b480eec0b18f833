"""Users' inputs and responses, as arrays of floats."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api import types

from pymc_bnp.backend.arrays import Array
from pymc_bnp.backend.codec import Storable

DAY = pd.Timedelta(days=1)


def is_duration(value: Any) -> bool:
    return isinstance(value, datetime.timedelta | np.timedelta64)


def as_frame(x: Any, argument: str) -> pd.DataFrame:
    """Return a frame with a row for each point. Columns without a name are numbered."""
    if isinstance(x, xr.Dataset):
        x = {name: column.to_numpy() for name, column in x.data_vars.items()}
    elif isinstance(x, xr.DataArray) and x.ndim in (1, 2):
        x = x.to_pandas().rename(x.name) if x.ndim == 1 else x.to_pandas()
    if not isinstance(x, Mapping):
        if np.ndim(x) > 2:
            raise ValueError(f"{argument} must be a vector or a table; its shape is {np.shape(x)}.")
        if np.ndim(x) == 0:
            x = [x.to_numpy()[()] if isinstance(x, xr.DataArray) else np.asarray(x)[()]]
    frame = pd.DataFrame(x)
    if frame.empty:
        raise ValueError(f"{argument} is empty.")
    if frame.columns.has_duplicates:
        raise ValueError(f"{argument} has two columns with the same name. Rename one.")
    return frame


def column_names(frame: pd.DataFrame) -> list[str] | None:
    return None if types.is_integer_dtype(frame.columns) else [str(name) for name in frame]


def _typed(column: pd.Series) -> pd.Series:
    """Give a column of Python objects, periods or zoned times a plain dtype."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = column.infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype == object:
        held = types.infer_dtype(column, skipna=True)
        if held in ("date", "datetime"):
            column = pd.to_datetime(column, utc=True)
        elif held in ("decimal", "boolean", "integer", "floating", "mixed-integer-float", "empty"):
            return column.where(column.notna(), np.nan).astype(float)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    return column


def _kind(column: pd.Series) -> str:
    if types.is_datetime64_dtype(column):
        return "dates"
    if types.is_timedelta64_dtype(column):
        return "durations"
    is_real = types.is_numeric_dtype(column) and not types.is_complex_dtype(column)
    return "numbers" if is_real else "text"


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
        values = _typed(values)
        kind = _kind(values)
        levels: Any = None
        if kind == "text":
            found = values.dropna() if declared is None else declared
            levels = [*dict.fromkeys(map(str, found))]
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
        column = _typed(column)
        kind = _kind(column)
        if kind == "text":
            self.refuse_text(column.iloc[0], argument)
        if kind != self.kind:
            raise ValueError(f"{self.describe(argument)} holds {kind}; the model has {self.kind}.")
        if kind == "dates":
            column = column - pd.Timestamp(self.origin)
        numbers = (column if kind == "numbers" else column / DAY).to_numpy(float, na_value=np.nan)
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


@dataclass(frozen=True)
class Schema(Storable):
    """How the columns of x that a process uses were read, so that new inputs are read alike."""

    columns: Sequence[Column]
    width: int

    @classmethod
    def read(cls, x: Any, selections: Sequence[Any] = (None,)) -> "Schema":
        """Describe the columns that any of the selections names. `None` selects them all.

        A selection may also be a function that finds and describes its own columns in a frame.
        """
        frame = as_frame(x, "x")
        used: dict[int, Column] = {}
        for keys in sorted(selections, key=callable):
            columns = keys(frame) if callable(keys) else read_columns(frame, keys)
            used |= {column.position: column for column in columns}
        return cls([used[position] for position in sorted(used)], frame.shape[1])

    def locate(self, keys: Sequence[int | str] | None) -> list[int]:
        """Return where the selected columns stand in an encoded array."""
        if keys is None:
            return list(range(len(self.columns)))
        index: dict[Any, int] = {}
        for i, column in enumerate(self.columns):
            index |= {column.name: i, column.position: i, column.position - self.width: i}
        return [index[key] for key in keys]

    def encode(self, x: Any, argument: str = "x") -> Array:
        """Return floats of shape (points, columns)."""
        if self.width > 1 and not isinstance(x, Mapping) and np.shape(x) == (self.width,):
            x = x.to_frame().T if isinstance(x, pd.Series) else [list(x)]
        frame = as_frame(x, argument)
        names = column_names(frame)
        wanted = [column.name for column in self.columns]
        if names and None not in wanted and max(self.width, len(names)) > 1:
            if missing := [name for name in wanted if name not in names]:
                raise ValueError(f"{argument} lacks the columns {missing}.")
            positions = [names.index(str(name)) for name in wanted]
        elif frame.shape[1] == self.width:
            positions = [column.position for column in self.columns]
        else:
            raise ValueError(
                f"{argument} has {frame.shape[1]} columns, and the model was built on {self.width}."
            )
        pairs = zip(self.columns, positions, strict=True)
        return np.column_stack([column.encode(frame.iloc[:, i], argument) for column, i in pairs])

    def orders(self, derivative: Any) -> tuple[int, ...] | None:
        """Return a derivative's order for each column, or `None` for the function itself."""
        labels = [column.label for column in self.columns]
        if isinstance(derivative, Mapping):
            if unknown := set(derivative) - set(labels):
                raise ValueError(f"derivative names {sorted(unknown)}; the inputs are {labels}.")
            derivative = [derivative.get(label, 0) for label in labels]
        orders = np.atleast_1d(derivative)
        if orders.dtype.kind not in "iu" or (orders < 0).any():
            raise ValueError(f"derivative must be whole and not negative; got {derivative!r}.")
        if not orders.any():
            return None
        if orders.shape != (len(labels),):
            raise ValueError(f"derivative must give one order for each of the inputs {labels}.")
        return tuple(orders.tolist())

    def coordinates(self, points: Array) -> dict[str, tuple[str, Array]]:
        """Label the `point` dimension with the inputs, in the user's own types."""
        labels = [column.label for column in self.columns]
        if self.width == 1 and self.columns[0].name is None:
            labels = ["x"]
        return {
            f"{label}_" if label in ("chain", "draw", "point") else label: (
                "point",
                column.decode(values),
            )
            for label, column, values in zip(labels, self.columns, points.T, strict=True)
        }


def read_columns(frame: pd.DataFrame, keys: Sequence[int | str] | None) -> list[Column]:
    names = column_names(frame)
    positions = positions_of(keys, names, frame.shape[1])
    return [Column.read(frame.iloc[:, i], i, names[i] if names else None) for i in positions]


def positions_of(
    keys: Sequence[int | str] | None,
    names: list[str] | None,
    width: int,
    argument: str = "active_dims",
) -> list[int]:
    if keys is None:
        return list(range(width))
    positions = []
    for key in keys:
        if isinstance(key, str) and names and key in names:
            positions.append(names.index(key))
        elif not isinstance(key, str) and -width <= key < width:
            positions.append(key % width)
        else:
            raise ValueError(f"{argument} names {key!r}, but x has {names or width} columns.")
    return positions


def read_response(y: Any, argument: str = "observed") -> Array:
    """Return a vector of floats, with NaN where the response is missing."""
    frame = as_frame(y, argument)
    if frame.shape[1] != 1:
        raise ValueError(f"{argument} must be one column; it has {frame.shape[1]}.")
    column = _typed(frame.iloc[:, 0])
    if _kind(column) != "numbers":
        raise ValueError(f"{argument} must hold numbers; it holds {_kind(column)}.")
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise ValueError(f"{argument} is infinite in row {np.argmax(np.isinf(values))}.")
    return values


def check_same_rows(x: Any, y: Any, argument: str = "observed") -> None:
    """Refuse pandas objects that hold the same labels in different orders."""
    if all(isinstance(value, pd.Series | pd.DataFrame) for value in (x, y)):
        if not x.index.equals(y.index) and set(x.index) == set(y.index):
            raise ValueError(
                f"x and {argument} list the same index in different orders. Align them, or "
                "pass .to_numpy() to pair the rows by position."
            )


def distinct_rows(points: Array) -> tuple[Array, Array]:
    """Return the distinct rows in order, and each row's place among them."""
    order = np.lexsort(points.T[::-1])
    ordered = points[order]
    is_new = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
    index = np.empty(len(points), dtype=np.int64)
    index[order] = np.cumsum(is_new) - 1
    return ordered[is_new], index
