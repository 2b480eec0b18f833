"""Inputs with a column of group labels, which is encoded last."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.backend.arrays import Array
from pymc_bnp.domains.columns import check_spacing
from pymc_bnp.domains.frames import as_frame, column_names, positions_of
from pymc_bnp.domains.inputs import Schema, check_same_rows


@dataclass(frozen=True)
class GroupedSchema(Schema):
    """`columns` are the inputs. The labels stand at `position` in a table of `width` columns."""

    position: int
    name: str | None
    labels: list[Any]

    @classmethod
    def read_with(cls, x: Any, selections: Any, by: Any) -> tuple["GroupedSchema", Array]:
        """Return the schema and the encoded x. `by` is a column of x, or a label for each row."""
        frame = as_frame(x, "x")
        names, width = column_names(frame), frame.shape[1]
        if isinstance(by, str | int):
            [position] = positions_of([by], names, width, "by")
            labels, name = frame.iloc[:, position], names[position] if names else None
        else:
            check_same_rows(x, by, "by")
            labels, position, name = _one_column(by, len(frame)), width, getattr(by, "name", None)
        others = [i for i in range(width) if i != position]
        inputs = Schema.read(frame, [others if keys is None else keys for keys in selections])
        if not others or any(column.position == position for column in inputs.columns):
            raise ValueError("The column that by= names cannot be an input too.")
        levels = pd.Categorical(labels).remove_unused_categories().categories
        stored = levels.tolist() if levels.dtype.kind in "biuf" else list(map(str, levels))
        check_spacing(stored, "by")
        name = name if isinstance(name, str) else None
        schema = cls(inputs.columns, len(others) + 1, position, name, stored)
        return schema, np.column_stack([inputs.encode(frame), schema.number(labels, len(frame))])

    @property
    def dim(self) -> str:
        taken = {"chain", "draw", "point", "x", *(column.label for column in self.columns)}
        return self.name if self.name and self.name not in taken else "group"

    @property
    def ungrouped(self) -> Schema:
        """For an x without the labels."""
        columns = [
            replace(c, position=c.position - (c.position > self.position)) for c in self.columns
        ]
        return Schema(columns, self.width - 1)

    def number(self, by: Any, rows: int) -> Array:
        """Return each row's group. Labels that were not fitted are numbered after the others."""
        labels = _one_column([by] * rows if np.isscalar(by) else by, rows)
        if labels.isna().any():
            raise ValueError(f"by is missing in row {labels.isna().argmax()}. Drop or label it.")
        if isinstance(self.labels[0], str):
            labels = labels.map(str)
        found, _ = pd.factorize(np.array([*self.labels, *labels], dtype=object))
        return found[len(self.labels) :].astype(float)

    def labels_in(self, x: Any) -> pd.Series | None:
        """Return the column of labels, if x has one."""
        frame = as_frame(x, "x")
        if names := column_names(frame):
            return frame.iloc[:, names.index(self.name)] if self.name in names else None
        return frame.iloc[:, self.position] if frame.shape[1] == self.width else None

    def encode(self, x: Any, argument: str = "x") -> Array:
        if (labels := self.labels_in(x)) is None:
            raise ValueError(f"{argument} needs a column of group labels, as the model has by=.")
        return np.column_stack([super().encode(x, argument), self.number(labels, len(labels))])

    def encode_inputs(self, x: Any) -> Array:
        """Encode all but the labels, whether x has them or not."""
        return self.ungrouped.encode(x) if self.labels_in(x) is None else super().encode(x)

    def coordinates(self, points: Array) -> dict[str, tuple[str, Array]]:
        return self.ungrouped.coordinates(points[:, : len(self.columns)])


def _one_column(by: Any, rows: int) -> pd.Series:
    frame = as_frame(list(by) if isinstance(by, tuple) else by, "by")
    if frame.shape != (rows, 1):
        raise ValueError(f"by must have one label for each of the {rows} rows of x.")
    return frame.iloc[:, 0]
