"""Users' arrays, lists and tables, as pandas frames."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import xarray as xr
from pandas.api import types

_MOST_COLLECTED = 5_000_000  # rows of a Dask frame


def is_partitioned(x: Any) -> bool:
    """Return whether this is a Dask frame or series, without importing Dask."""
    dask = sys.modules.get("dask.dataframe")
    return dask is not None and isinstance(x, dask.DataFrame | dask.Series)


def collected(x: Any, cause: str = "") -> Any:
    """Return a Dask frame's rows in memory, unless they are too many. `cause` needs them."""
    if (rows := len(x)) > _MOST_COLLECTED:
        raise ValueError(
            f"{cause + ', so this model' if cause else 'This call'} needs each row in memory, and "
            f"the Dask frame has {rows:,}. Past {_MOST_COLLECTED:,}, only a Regression serves, "
            "with a formula of basis terms and a Dask series as observed. Otherwise take a "
            ".sample(), or call .compute() if the rows fit."
        )
    return x.compute()


def as_pandas(x: Any) -> Any:
    """Convert a table or a column that has names, types or a mask. The rest passes through."""
    if isinstance(x, pd.Series | pd.DataFrame):
        return x
    if is_partitioned(x):
        return collected(x)
    if isinstance(x, xr.Dataset):
        return dict(x.data_vars)
    if isinstance(x, xr.DataArray):
        if x.ndim == 0:
            return x.to_numpy()[()]
        if x.ndim == 1:
            return pd.Series(x.data, row_index(x), name=x.name)
        return x.to_pandas() if x.ndim == 2 else x
    if isinstance(x, np.ma.MaskedArray) and x.ndim < 3:
        return pd.DataFrame(x) if x.ndim == 2 else pd.Series(x) if x.ndim else pd.Series(x[None])[0]
    table = nw.from_native(x, allow_series=True, pass_through=True)
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    return table.to_pandas() if hasattr(table, "to_pandas") else x


def as_frame(x: Any, argument: str) -> pd.DataFrame:
    """Return a frame with a row for each point. Columns without a name are numbered."""
    x = as_pandas(x)
    if isinstance(x, Mapping):
        frame = _from_columns(x, argument)
    elif np.ndim(x) > 2:
        raise ValueError(f"{argument} must be a vector or a table; its shape is {np.shape(x)}.")
    else:
        frame = pd.DataFrame([np.asarray(x)[()]] if np.ndim(x) == 0 else x)
    if frame.empty:
        raise ValueError(f"{argument} is empty.")
    if frame.columns.has_duplicates:
        raise ValueError(f"{argument} has two columns with the same name. Rename one.")
    arrow = [label for label, kind in frame.dtypes.items() if isinstance(kind, pd.ArrowDtype)]
    frame = frame.copy(deep=False) if arrow else frame
    for label in arrow:
        frame[label] = frame[label].array.__arrow_array__().to_pandas().array
    return frame


def _from_columns(x: Mapping, argument: str) -> pd.DataFrame:
    """Pair the columns by position, as x and y are. Scalars alone make one row."""
    for name, column in x.items():
        check_same_rows(x, column, f"its column {name!r}", argument)
    columns = {name: as_pandas(column) for name, column in x.items()}
    lengths = {name: len(column) for name, column in columns.items() if np.ndim(column)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of {argument} have different lengths: {lengths}.")
    index = row_index(x)
    return pd.DataFrame(
        {name: one.array if isinstance(one, pd.Series) else one for name, one in columns.items()},
        pd.RangeIndex(max(lengths.values(), default=1)) if index is None else index,
    )


def row_index(x: Any) -> pd.Index | None:
    """Return the labels of the rows, if x has any."""
    if isinstance(x, pd.Series | pd.DataFrame):
        return x.index
    if isinstance(x, xr.DataArray):
        rows = [dim for dim in x.dims if dim not in ("chain", "draw")]
        return x.indexes.get(rows[0]) if rows else None
    if isinstance(x, Mapping):
        return next((index for index in map(row_index, x.values()) if index is not None), None)
    return None


def check_same_rows(x: Any, y: Any, argument: str = "observed", first: str = "x") -> None:
    """Refuse objects whose rows have the same labels in different orders."""
    one, other = row_index(x), row_index(y)
    if one is None or other is None or len(one) != len(other) or one.equals(other):
        return
    if set(one) == set(other):
        raise ValueError(
            f"{first} and {argument} list the same index in different orders. Align them, or "
            "pass .to_numpy() to pair the rows by position."
        )


def check_same_points(given: Any, result: Any, argument: str) -> None:
    """Refuse an xarray object that has a result's points, by its coordinates, in another order."""
    shared = [
        name
        for name, own in getattr(given, "coords", {}).items()
        if name in result.coords and own.ndim == 1 and name not in ("chain", "draw")
    ]
    if shared and all(given[name].shape == result[name].shape for name in shared):
        one, other = (
            pd.MultiIndex.from_arrays([labelled[name].data for name in shared]).to_series()
            for labelled in (given, result)
        )
        check_same_rows(one, other, argument, "The points")


def column_names(frame: pd.DataFrame) -> list[str] | None:
    """Return `None` where the columns are only numbered in order."""
    labels = frame.columns.tolist()
    is_lone = len(labels) == 1 and (labels == [""] or types.is_integer_dtype(frame.columns))
    return None if is_lone or labels == list(range(len(labels))) else list(map(str, labels))


def positions_of(
    keys: Sequence[int | str] | None,
    names: list[str] | None,
    width: int,
    argument: str = "active_dims",
) -> list[int]:
    """Return the position of each name or number in `keys`. `None` selects every column."""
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


def plainly_typed(column: pd.Series) -> pd.Series:
    """Give a column of categories, periods or Python's numbers a plain dtype."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = column.infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    numeric = ("decimal", "boolean", "integer", "floating", "mixed-integer-float", "empty")
    if column.dtype == object and types.infer_dtype(column, skipna=True) in numeric:
        return column.where(column.notna(), np.nan).astype(float)
    return column


def kind_of(column: pd.Series) -> str:
    """Return "numbers", "dates", "durations" or "text", for a plainly typed column."""
    is_listed = column.dtype == object and types.infer_dtype(column) in ("date", "datetime")
    if is_listed or types.is_datetime64_any_dtype(column):
        return "dates"
    if types.is_timedelta64_dtype(column):
        return "durations"
    is_real = types.is_numeric_dtype(column) and not types.is_complex_dtype(column)
    return "numbers" if is_real else "text"


def name_row(column: pd.Series, row: Any) -> str:
    """Give a row's position, and its label if that differs."""
    [label] = column.index[[row]].tolist()
    return f"row {row}" if str(label) == str(row) else f"row {row} (labelled {label})"


def quote_cell(column: pd.Series, row: Any) -> str:
    """Return a cell's value and its row, for an error message."""
    [value] = column.iloc[[row]].tolist()
    return f"{repr(value) if isinstance(value, str) else value} in {name_row(column, row)}"


def quote_text(column: pd.Series) -> str:
    """Quote the cell most to blame that a column holds neither numbers nor dates."""
    text, present = column.astype(str), column.notna().to_numpy()
    numbers = pd.to_numeric(text, errors="coerce")
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    is_unread = present & max(numbers, dates, key=pd.Series.count).isna().to_numpy()
    is_text = column.map(lambda value: isinstance(value, str)).to_numpy(bool)
    return quote_cell(column, np.argmax(2 * is_unread + is_text))
