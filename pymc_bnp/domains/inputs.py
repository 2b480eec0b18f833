"""Users' inputs and responses, as arrays of floats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.columns import Column, find_by_name, read_columns
from pymc_bnp.domains.frames import (
    as_frame,
    as_pandas,
    check_same_rows,
    column_names,
    kind_of,
    name_row,
    plainly_typed,
    quote_text,
)


@dataclass(frozen=True)
class Schema(Storable):
    """How the columns of x that a process uses were read, so that new inputs are read alike."""

    columns: Sequence[Column]
    width: int
    may_have_lost_names: bool = False  # since x came through `pm.Data`, which drops them

    @classmethod
    def read(cls, x: Any, selections: Sequence[Any] = (None,)) -> Schema:
        """Describe the columns that any of the selections names. `None` selects all but labels.

        A selection may also be a function that finds and describes its own columns in a frame.
        """
        frame = as_frame(x, "x")
        own = [column for keys in selections if callable(keys) for column in keys(frame)]
        labels = {column.position for column in own if column.kind == "labels"}
        plain = [
            column
            for keys in selections
            if not callable(keys)
            for column in read_columns(frame, keys)
            if keys is not None or column.position not in labels
        ]
        used = {(column.position, column.variant): column for column in (*plain, *own)}
        return cls([used[key] for key in sorted(used)], frame.shape[1])

    def keys_of(self, column: Column) -> tuple[Any, ...]:
        """Return the name and the positions that select a column."""
        return column.name, column.position, column.position - self.width

    def locate(self, keys: Sequence[int | str] | None) -> list[int]:
        """Return where the selected columns stand in an encoded array."""
        if keys is None:
            return [i for i, column in enumerate(self.columns) if not column.variant]
        index: dict[Any, int] = {}
        for i, column in sorted(enumerate(self.columns), key=lambda pair: not pair[1].variant):
            index |= dict.fromkeys([column.variant] if column.variant else self.keys_of(column), i)
        return [index[key] for key in keys]

    def only(self, axes: Sequence[int]) -> Schema:
        """Return the schema of some of the encoded columns."""
        return self.evolve(columns=[self.columns[axis] for axis in axes])

    def seeing(self, x: Any) -> Schema:
        """Return one that can also decode the new groups in x."""
        frame = self.table(x, "x")
        pairs = zip(self.columns, self.positions_in(frame, "x"), strict=True)
        return self.evolve(columns=[column.seeing(frame.iloc[:, i]) for column, i in pairs])

    @property
    def without_last(self) -> Schema:
        """The schema of a conditional density's covariates, which precede its response."""
        return self.evolve(columns=self.columns[:-1], width=self.width - 1)

    def table(self, x: Any, argument: str) -> pd.DataFrame:
        """Return x as a frame. A vector is one row if its length or its labels say so."""
        x = as_pandas(x)
        if isinstance(x, Mapping) or np.ndim(x) != 1:
            return as_frame(x, argument)
        is_row = 1 < self.width == len(x)
        if isinstance(x, pd.Series):
            is_row |= all(column.name and column.name in x.index for column in self.columns) and (
                x.index.inferred_type in ("string", "mixed", "mixed-integer")
            )
            return as_frame(x.to_frame().T if is_row else x, argument)
        cells = as_frame(x, argument)  # records, such as dictionaries, give several columns
        return as_frame([list(x)], argument) if is_row and cells.shape[1] == 1 else cells

    def positions_in(self, frame: pd.DataFrame, argument: str) -> list[int]:
        """Find each column by its name or its role, and else by its position."""
        names, found = column_names(frame), {}
        if names and sorted(names) == sorted(map(str, range(self.width))):  # numbered, but shuffled
            found = {int(name): i for i, name in enumerate(names)}
        elif names and max(self.width, len(names)) > 1:
            if self.may_have_lost_names and len(self.columns) > 1:
                raise ValueError(
                    f"{argument} has the columns {names}, but the model's came through pm.Data "
                    "without names, so their order is unknown. Pass an array in the fitted order, "
                    "or give pm.Data a dims= whose coords name the columns."
                )
            found = find_by_name(self.columns, names)
            if missing := [c.name for c in self.columns if c.name and c.position not in found]:
                raise ValueError(f"{argument} lacks the columns {missing}. It has {names[:20]}.")
        if any(column.position not in found for column in self.columns):
            if frame.shape[1] != self.width:
                raise ValueError(
                    f"{argument} has {frame.shape[1]} columns, and the model was built on "
                    f"{self.width}."
                )
            others = iter(sorted(set(range(self.width)) - set(found.values())))
            found |= {i: next(others) for i in range(self.width) if i not in found}
        return [found[column.position] for column in self.columns]

    def encode(self, x: Any, argument: str = "x") -> Array:
        """Return floats of shape (points, columns)."""
        frame = self.table(x, argument)
        pairs = zip(self.columns, self.positions_in(frame, argument), strict=True)
        return np.column_stack([column.encode(frame.iloc[:, i], argument) for column, i in pairs])

    def orders(self, derivative: Any) -> tuple[int, ...] | None:
        """Return a derivative's order for each column, or `None` for the function itself."""
        axes = [i for i, column in enumerate(self.columns) if column.takes_derivative]
        labels = [self.columns[axis].label for axis in axes]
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
        given = dict(zip(axes, orders.tolist(), strict=True))
        positions = [self.columns[axis].position for axis in axes]
        if any(given[i] and positions.count(self.columns[i].position) > 1 for i in axes):
            raise ValueError(f"The inputs {labels} move together, so derivative= needs one term=.")
        return tuple(given.get(axis, 0) for axis in range(len(self.columns)))

    def coordinates(self, points: Array) -> dict[str, tuple[str, Array]]:
        """Label the `point` dimension with the inputs, in the user's own types."""
        labels = [column.label for column in self.columns]
        if self.width == 1 and self.columns[0].name is None:
            labels = ["x"]
        # An array of Timestamps keeps its zone in `.values`, where an index would turn to UTC.
        return {
            f"{label}_" if label in ("chain", "draw", "point") else label: (
                "point",
                np.asarray(column.decode(values)),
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
        raise ValueError(
            f"{argument} must hold numbers; it holds {kind_of(column)}, such as "
            f"{quote_text(column)}. Convert it with pd.to_numeric."
        )
    values = column.to_numpy(float, na_value=np.nan)
    if (is_infinite := np.isinf(values)).any():
        raise ValueError(f"{argument} is infinite in {name_row(column, np.argmax(is_infinite))}.")
    return values


def read_by_row(values: Any, argument: str, x: Any = None) -> Any:
    """Return one number, or one for each row of x, with none missing."""
    check_same_rows(x, values, argument)
    values = as_pandas(values)
    numbers = read_response(values, argument)
    if (is_missing := np.isnan(numbers)).any():
        row = name_row(as_frame(values, argument).iloc[:, 0], np.argmax(is_missing))
        raise ValueError(f"{argument} is missing in {row}.")
    return numbers if np.ndim(values) else float(numbers[0])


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
