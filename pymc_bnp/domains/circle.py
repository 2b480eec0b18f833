"""An input that repeats: a season, or an angle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.backend.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.inputs import DAY, Schema, is_duration


@dataclass(frozen=True)
class Circle:
    """The domain of a function of one input that repeats exactly.

    Parameters
    ----------
    period : number or Timedelta, default 2π
        In the units of x. With dates, a `Timedelta`, such as `pd.Timedelta(days=365.25)`.
    """

    period: Any = 2 * np.pi

    def __post_init__(self) -> None:
        if not (isinstance(self.length, float) and 0 < self.length < np.inf):
            raise ValueError(f"period must be a positive number or Timedelta; got {self.period!r}.")

    @property
    def length(self) -> Any:
        if is_duration(self.period):
            return pd.Timedelta(self.period) / DAY
        return float(self.period) if isinstance(self.period, int | float | np.number) else None

    def fit(self, schema: Schema, keys: Sequence[int | str] | None) -> "Ring":
        axes = schema.locate(keys)
        if len(axes) != 1:
            raise ValueError(f"A Circle takes one input, not {len(axes)}. Pick it by active_dims=.")
        column = schema.columns[axes[0]]
        if column.kind == "text":
            column.refuse_text()
        if is_duration(self.period) == (column.kind == "numbers"):
            wanted = "a number" if column.kind == "numbers" else "a Timedelta"
            raise ValueError(f"period must be {wanted}, as x holds {column.kind}.")
        return Ring(axes, np.zeros(1), np.array([self.length]))


class Ring(Box):
    """One period, which every value of the input wraps into."""

    def to_unit(self, points: Array) -> Array:
        return super().to_unit(points) % 1

    def phases(self, points: Array) -> int:
        """Count the distinct places in the period, up to rounding error."""
        return len(np.unique(self.to_unit(points).round(9) % 1))
