"""Users' inputs and responses, as arrays of floats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.backend.arrays import Array
from pymc_bnp.backend.codec import Storable
from pymc_bnp.domains.columns import Column, read_columns
from pymc_bnp.domains.frames import as_frame, column_names, kind_of, plainly_typed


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


def read_response(y: Any, argument: str = "observed") -> Array:
    """Return a vector of floats, with NaN where the response is missing."""
    frame = as_frame(y, argument)
    if frame.shape[1] != 1:
        raise ValueError(f"{argument} must be one column; it has {frame.shape[1]}.")
    column = plainly_typed(frame.iloc[:, 0])
    if kind_of(column) != "numbers":
        raise ValueError(f"{argument} must hold numbers; it holds {kind_of(column)}.")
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


def find_rows(sites: Array, points: Array) -> Array:
    """Return each point's place among the distinct `sites`, or -1."""
    _, index = distinct_rows(np.concatenate([sites, points]))
    site_of = np.full(index.max() + 1, -1)
    site_of[index[: len(sites)]] = np.arange(len(sites))
    return site_of[index[len(sites) :]]
