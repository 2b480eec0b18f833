"""Read a survival model's covariates, strata and times into one table, and place its terms."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.bridge.graphs import mutable_data
from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.follow_up import FollowUp, read_elapsed
from pymc_bnp.domains.frames import as_frame, column_names, name_row, positions_of
from pymc_bnp.domains.groups import one_column
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.predictors import Predictor
from pymc_bnp.domains.subjects import TIME, SubjectSchema
from pymc_bnp.models.data import Inputs, read_data
from pymc_bnp.models.function import place_process
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.base import Process

_STRATA, _SHADOWED = "strata", "time in x"


class Subjects:
    """x as a `frame` that also has the strata, and as one that is `timed` by each exit too."""

    strata: Any  # the key of their column, if there is one

    def __init__(self, x: Any, follow_up: FollowUp, strata: Any) -> None:
        self.x, self.follow_up, rows = x, follow_up, len(follow_up.exit)
        frame = pd.DataFrame(index=range(rows)) if x is None else as_frame(read_data(x, "x"), "x")
        if len(frame) != rows:
            raise ValueError(f"observed has {rows} values, and x has {len(frame)} rows.")
        self.given = frame.shape[1]
        self.frame, self.strata = (frame, None) if strata is None else _with_strata(frame, strata)

    def timed(self, floor: float = 0.0) -> pd.DataFrame:
        """Return the frame with the time last. A missing one is filled, as its row is left out."""
        exits = self.follow_up.exit
        times = np.where(np.isnan(exits), np.nanmax(exits), exits).clip(floor)
        frame = self.frame.rename(columns={TIME: _SHADOWED})
        return frame.assign(**{TIME: self._time_column.decode(times)})

    @property
    def _time_column(self) -> Column:
        return Column(self.frame.shape[1], TIME, self.follow_up.kind)

    def read(self, covariates: Additive) -> tuple[Inputs, float]:
        """Return the encoded rows, and the least time at which the terms can be read."""
        time = self._time_column
        strata = [] if self.strata is None else [Predictor(self.strata, "factor")]
        selecting = covariates.evolve(derived=[*covariates.derived, *strata])
        is_process = _is_process(covariates)
        columns = Schema.read(self.frame if is_process else self.timed(), selecting.selections)
        of_time = [column for column in columns.columns if column.name == TIME]
        if is_process and of_time:
            raise ValueError(
                "process reads the column 'time' of x. Drop or rename it. For an effect that "
                "varies in time, use a formula such as 'z + z:s(time)'."
            )
        if mutable_data([self.x]) and (of_time or strata or time.kind != "numbers"):
            raise ValueError(
                "With strata, durations or a formula that reads time, x cannot be pm.Data. Pass "
                "a frame, and use bnp.survival_curve for new rows."
            )
        if of_time:
            self._check_own_times()
        # A function such as log(time) has no value at zero.
        exits = self.follow_up.exit
        floor = exits[exits > 0].min() / 2 * any(column.variant for column in of_time)
        if of_time or not columns.columns:
            selecting = selecting.evolve(derived=[*selecting.derived, Predictor(TIME)])
            inputs = Inputs.read(self.timed(floor), selecting, may_lack=True)
        else:
            x = self.x if mutable_data([self.x]) else self.frame
            inputs = Inputs.read(x, selecting, may_lack=True)
            schema = inputs.schema.evolve(columns=[*inputs.schema.columns, time])
            times = time.encode(self.timed()[TIME], "observed")
            inputs = replace(inputs, schema=schema, points=np.c_[inputs.points, times])
        own, lost = inputs.schema.columns, inputs.schema.may_have_lost_names
        schema = SubjectSchema(own, time.position + 1, lost, given=self.given)
        return replace(inputs, schema=schema), float(floor)

    def _check_own_times(self) -> None:
        """Refuse a column "time" of x that is not `observed`, since a formula might mean either."""
        if TIME not in self.frame:
            return
        own, exits = self.frame[TIME], self.follow_up.exit
        try:
            differs = np.abs(read_elapsed(own, TIME)[0] - exits) > 1e-6 * exits
        except ValueError:
            differs = np.ones(len(exits), bool)
        if differs.any():
            raise ValueError(
                "In the formula, time is the time that observed counts, but x has a column 'time' "
                f"that differs from it in {name_row(own, differs.argmax())}. Rename that column."
            )


def _with_strata(frame: pd.DataFrame, strata: Any) -> tuple[pd.DataFrame, str | int]:
    """Return a frame that holds the strata, and the key of their column."""
    names = column_names(frame)
    if isinstance(strata, str | int):
        return frame, positions_of([strata], names, frame.shape[1], "strata")[0]
    try:
        labels = one_column(read_data(strata, "strata"), len(frame)).set_axis(frame.index)
    except ValueError:
        raise ValueError(
            f"strata must be the name of one column of x, or a label for each of its {len(frame)} "
            "rows. For several columns, join their labels into one."
        ) from None
    name = labels.name if isinstance(labels.name, str) and labels.name else _STRATA
    if name in frame and frame[name].equals(labels):
        return frame, name
    while name in frame or name == TIME:
        name = _STRATA if name != _STRATA and not name.endswith("_") else f"{name}_"
    key = name if names or not frame.shape[1] else frame.shape[1]
    frame = frame.copy(deep=False)
    frame[key] = labels
    return frame, frame.shape[1] - 1


def _is_process(terms: Process) -> bool:
    """Return whether the user gave a process for the covariates, and not a formula."""
    return isinstance(terms, Additive) and "" in terms.parts


def place_in_time(process: Process, inputs: Inputs, present: Array, start: float) -> Any:
    """Fit the domains to the whole follow-up, and any means to the subjects at their exits."""
    schema: Any = inputs.schema
    if _is_process(process):  # which may read every column, and must not see the time
        return place_process(
            process, replace(inputs, schema=schema.only(schema.covariate_axes)), present
        )
    points = np.r_[inputs.points, schema.at_times(inputs.points, start)]
    return place_process(process, replace(inputs, points=points), np.r_[present, 0 * present] > 0)
