"""Inputs with a column of group labels, which is encoded last."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.frames import (
    as_frame,
    as_pandas,
    check_same_rows,
    column_names,
    positions_of,
)
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.labels import is_alike, match_labels, read_levels


@dataclass(frozen=True, kw_only=True)
class GroupedSchema(Schema):
    """`columns` are the inputs. The labels stand at `position` in a table of `width` columns.

    Labels other than numbers are kept as text, and `label_dtype` restores dates and the like.
    """

    position: int
    name: str | None
    labels: list[Any]
    label_dtype: str | None = None

    @classmethod
    def read_with(cls, x: Any, selections: Any, by: Any) -> tuple[GroupedSchema, Array]:
        """Return the schema and the encoded x. `by` is a column of x, or a label for each row."""
        frame = as_frame(x, "x")
        names, width = column_names(frame), frame.shape[1]
        if isinstance(by, str | int):
            [position] = positions_of([by], names, width, "by")
            labels, name = frame.iloc[:, position], names[position] if names else None
        else:
            check_same_rows(x, by, "by")
            labels, position = one_column(by, len(frame)), width
            name = labels.name if isinstance(labels.name, str) and labels.name else None
        others = [i for i in range(width) if i != position]
        inputs = Schema.read(frame, [others if keys is None else keys for keys in selections])
        if not others or any(column.position == position for column in inputs.columns):
            raise ValueError("The column that by= names cannot be an input too.")
        levels, dtype = read_levels(labels, "by")
        schema = cls(
            inputs.columns,
            len(others) + 1,
            position=position,
            name=name,
            labels=levels,
            label_dtype=dtype,
        )
        return schema, np.column_stack([inputs.encode(frame), schema.number(labels, len(frame))[0]])

    @property
    def dim(self) -> str:
        """The name of the groups' dimension in results, which no input has."""
        taken = {"chain", "draw", "point", "x", *(column.label for column in self.columns)}
        return self.name if self.name and self.name not in taken else "group"

    @property
    def groups(self) -> pd.Index:
        """The fitted labels, in the user's type."""
        return pd.Index(self.labels, dtype=self.label_dtype, name=self.dim)

    @property
    def ungrouped(self) -> Schema:
        """For an x without the labels."""
        columns = [
            c.evolve(position=c.position - (c.position > self.position)) for c in self.columns
        ]
        return Schema(columns, self.width - 1, self.may_have_lost_names)

    def number(self, by: Any, rows: int) -> tuple[Array, pd.Index]:
        """Return each row's group and its label. New groups are numbered after the fitted ones."""
        is_one = not isinstance(by, list | tuple) and np.ndim(as_pandas(by)) == 0
        if isinstance(by, str) and by == self.name and by not in self.labels:
            raise ValueError(f"by={by!r} names the column of groups, which x lacks. Give a label.")
        column = one_column([by] * rows if is_one else by, rows)
        places, new = match_labels(self.labels, column, "by")
        labels = pd.Index([*self.groups, *new], tupleize_cols=False) if new else self.groups
        return places.astype(float), labels[places].infer_objects()

    def labels_in(self, x: Any) -> pd.Series | None:
        """Return the column of labels, if x has one."""
        frame = self.ungrouped.table(x, "x")
        if names := column_names(frame):
            # Were a misspelt name passed over, every row would silently get every group.
            alike = [i for i, name in enumerate(names) if self.name and is_alike(name, self.name)]
            alike = [names.index(self.name)] if self.name in names else alike
            return frame.iloc[:, alike[0]] if alike else None
        return frame.iloc[:, self.position] if frame.shape[1] == self.width else None

    def encode(self, x: Any, argument: str = "x") -> Array:
        if (labels := self.labels_in(x)) is None:
            raise ValueError(f"{argument} needs a column of group labels, as the model has by=.")
        return np.column_stack([super().encode(x, argument), self.number(labels, len(labels))[0]])

    def encode_inputs(self, x: Any) -> Array:
        """Encode all but the labels, whether x has them or not."""
        return self.ungrouped.encode(x) if self.labels_in(x) is None else super().encode(x)

    def coordinates(self, points: Array) -> dict[str, tuple[str, Array]]:
        return self.ungrouped.coordinates(points[:, : len(self.columns)])


def one_column(by: Any, rows: int) -> pd.Series:
    """Return a label for each row, from any container."""
    if isinstance(by, list | tuple):
        by = pd.Series([as_pandas(one) if isinstance(one, xr.DataArray) else one for one in by])
    frame = as_frame(by, "by")
    if frame.shape != (rows, 1):
        raise ValueError(f"by must have one label for each of the {rows} rows of x.")
    return frame.iloc[:, 0]
