"""The table of a survival model: a user's columns, then any strata, and the time last."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.predictors import DerivedColumn

TIME = "time"


@dataclass(frozen=True, kw_only=True)
class SubjectSchema(Schema):
    """The user's x has `given` columns. New rows need the added ones only if those are read."""

    given: int

    def table(self, x: Any, argument: str) -> pd.DataFrame:
        return Schema(self.columns, self.given).table(x, argument)

    def positions_in(self, frame: pd.DataFrame, argument: str) -> list[int]:
        needed = max([self.given, *(column.position + 1 for column in self.columns)])
        width = frame.shape[1] if needed < frame.shape[1] < self.width else needed
        return Schema(self.columns, width, self.may_have_lost_names).positions_in(frame, argument)

    @property
    def time_axes(self) -> list[int]:
        """The encoded columns of the time, and then of any functions of it."""
        return [i for i, column in enumerate(self.columns) if column.position == self.width - 1]

    @property
    def covariate_axes(self) -> list[int]:
        """The other encoded columns, which come first."""
        return list(range(self.time_axes[0]))

    @property
    def time(self) -> Column:
        """The column of the time itself."""
        return self.columns[self.time_axes[0]]

    def within(self, points: Array, low: float, high: float) -> Array:
        """Return encoded rows whose times are moved between these."""
        times = points[:, self.time_axes[0]]
        moved, is_outside = points.copy(), (times < low) | (times > high)
        moved[is_outside] = self.at_times(points[is_outside], times[is_outside].clip(low, high))
        return moved

    def at_times(self, points: Array, times: Any) -> Array:
        """Return encoded rows with other times."""
        points = points.copy()
        for axis in self.time_axes:
            column = self.columns[axis]
            points[:, axis] = column.apply(times) if isinstance(column, DerivedColumn) else times
        return points
