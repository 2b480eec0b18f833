"""Columns that a term reads as labels, or through a function such as log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.columns import Column, read_columns
from pymc_bnp.domains.frames import column_names, positions_of, quote_cell
from pymc_bnp.domains.labels import match_labels, read_levels

# Saved draws name these, so each keeps its meaning. A step is a name, and a number if it takes one.
FUNCTIONS = ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt")
_ARITHMETIC: dict[str, Callable] = {
    "add": lambda x, number: x + number,
    "multiply": lambda x, number: x * number,
    "power": lambda x, number: x**number,
}
type Steps = Sequence[Sequence[Any]]


@dataclass(frozen=True, kw_only=True)
class DerivedColumn(Column):
    """A column of numbers after some `steps`, which `text` spells, as in "log(x + 1)"."""

    steps: Steps
    text: str

    @property
    def label(self) -> str:
        return self.text

    @property
    def variant(self) -> str:
        return self.text

    def apply(self, values: Numeric) -> Numeric:
        """Take the steps, on an array or a tensor."""
        for name, *number in self.steps:
            function = _ARITHMETIC.get(name) or getattr(namespace(values), _checked(name))
            values = function(values, *number)
        return values

    def encode(self, values: Any, argument: str) -> Array:
        with np.errstate(all="ignore"):
            numbers = self.apply(super().encode(values, argument))
        if not np.isfinite(numbers).all():
            cell = quote_cell(pd.Series(values), np.argmin(np.isfinite(numbers)))
            raise ValueError(f"{self.describe(argument)} holds {cell}, which has no {self.text}.")
        return numbers


def _checked(name: str) -> str:
    if name not in FUNCTIONS:
        raise ValueError(f"These draws name an unknown function, {name!r}.")
    return name


@dataclass(frozen=True, kw_only=True)
class LabelColumn(Column):
    """Labels of any type, as places among the `levels`. New ones follow, if it `is_open`."""

    levels: Sequence[Any]
    label_dtype: str | None
    is_open: bool

    @property
    def variant(self) -> str:
        return "groups" if self.is_open else "factor"

    @property
    def takes_derivative(self) -> bool:
        return False

    @property
    def codes(self) -> Array:
        return np.arange(len(self.levels))

    def encode(self, values: Any, argument: str) -> Array:
        given = pd.Series(values)
        places, _ = match_labels(self.levels, given, self.describe(argument))
        if not self.is_open:
            self.check_levels(places, given, argument)
        return places.astype(float)

    @property
    def _not_a_level(self) -> str:
        return f"which is not a fitted level. To predict for new levels, fit re({self.label})."

    def decode(self, numbers: Array) -> Any:
        return pd.Index(self.levels, dtype=self.label_dtype)[numbers.astype(int)].to_numpy()

    def seeing(self, values: pd.Series) -> LabelColumn:
        new = match_labels(self.levels, values, self.describe())[1] if self.is_open else []
        if not new:
            return self
        return self.evolve(levels=[*self.decode(self.codes).tolist(), *new], label_dtype="object")


@dataclass(frozen=True)
class Predictor:
    """A column of x by its name or position, and how to read it. It is one of `selections`."""

    key: int | str
    role: str = "numbers"  # or "factor", or "groups", which takes new levels too
    steps: tuple[tuple[Any, ...], ...] = ()
    text: str = ""  # of the steps

    def __call__(self, frame: pd.DataFrame) -> list[Column]:
        """Describe the column."""
        names = column_names(frame)
        [position] = positions_of([self.key], names, frame.shape[1], "A term")
        name = names[position] if names else None
        if self.role != "numbers":
            subject = Column(position, name, "labels").describe()
            levels, dtype = read_levels(frame.iloc[:, position], subject)
            options: Any = {"label_dtype": dtype, "is_open": self.role == "groups"}
            return [LabelColumn(position, name, "labels", levels=levels, **options)]
        [column] = read_columns(frame, [position])
        if column.kind == "text":
            column.refuse_text(frame.iloc[:, position])
        if self.steps and column.kind != "numbers":
            raise ValueError(f"{self.text} needs numbers, and {name!r} holds {column.kind}.")
        if self.steps:
            return [DerivedColumn(position, name, "numbers", steps=self.steps, text=self.text)]
        return [column]

    def axis(self, schema: Any) -> int:
        """Return where it stands in an encoded array."""
        variant = self.text if self.role == "numbers" else self.role
        return next(
            axis
            for axis, column in enumerate(schema.columns)
            if column.variant == variant and self.key in schema.keys_of(column)
        )
