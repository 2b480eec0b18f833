"""Users' arrays, lists and tables, as pandas frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api import types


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


def plainly_typed(column: pd.Series) -> pd.Series:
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


def kind_of(column: pd.Series) -> str:
    if types.is_datetime64_dtype(column):
        return "dates"
    if types.is_timedelta64_dtype(column):
        return "durations"
    is_real = types.is_numeric_dtype(column) and not types.is_complex_dtype(column)
    return "numbers" if is_real else "text"
