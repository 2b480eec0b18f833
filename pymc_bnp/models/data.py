"""Read a model piece's data, whether plain or `pm.Data`."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.model import BaseModel, Model
from pytensor.graph.basic import Variable

from pymc_bnp.bridge.graphs import current, is_data, mutable_data
from pymc_bnp.bridge.staleness import check_complete
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.frames import as_frame, check_same_rows, column_names
from pymc_bnp.domains.groups import GroupedSchema, one_column
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.predictors import Predictor
from pymc_bnp.inference.variables import Check
from pymc_bnp.models.saving import store_constant
from pymc_bnp.processes import Process


@dataclass(frozen=True)
class Inputs:
    """x as the user gave it, how it is read, and its present value as numbers."""

    given: Any
    schema: Schema
    points: Array
    is_complete: Any = True  # or for each row. One that is not holds another's values

    @classmethod
    def read(cls, x: Any, process: Process, by: Any = None, may_lack: bool = False) -> Inputs:
        """Read the columns of x that the process uses, and any groups.

        Rows with a missing value are refused, unless x `may_lack` some.
        """
        value, selections = read_data(x, "x"), check_process(process).selections
        frame = as_frame(value, "x")
        gaps = _gaps(frame, selections, by)
        if gaps.empty or mutable_data([x, by]):
            return cls._read_whole(x, value, selections, by)
        is_complete = ~gaps.any(axis=1).to_numpy()
        if not (may_lack and is_complete.any()):
            try:
                return cls._read_whole(x, value, selections, by)
            except ValueError as error:
                raise ValueError(
                    f"{error} In all, {np.sum(~is_complete):,} rows lack a value. Drop them from x "
                    f"and from the response alike, as with .dropna(subset={list(gaps)})."
                ) from None
        rows = np.where(is_complete, np.arange(len(frame)), np.argmax(is_complete))
        if by is not None and not isinstance(by, str | int):
            check_same_rows(frame, by, "by")
            by = one_column(by, len(frame)).iloc[rows].set_axis(frame.index)
        whole = cls._read_whole(x, frame.iloc[rows].set_axis(frame.index), selections, by)
        return replace(whole, is_complete=is_complete)

    @classmethod
    def _read_whole(cls, x: Any, value: Any, selections: list[Any], by: Any) -> Inputs:
        schema: Schema
        if by is None:
            schema = Schema.read(value, selections)
            points = schema.encode(value)
        elif mutable_data([x, by]) and not isinstance(by, str | int):
            raise ValueError(
                "With pm.Data, number the groups in a column of x, and give by= its position."
            )
        else:
            schema, points = GroupedSchema.read_with(value, selections, read_data(by, "by"))
        return cls(x, schema.evolve(may_have_lost_names=is_unnamed_table(x)), points)

    def store(self, model: Model, name: str) -> tuple[str, bool]:
        """Return the name under which the draws hold x, and whether it is encoded there."""
        if mutable_data([self.given]) and self.given in model.data_vars:
            return self.given.name, False
        return store_constant(model, f"{name}_inputs", self.points), True


def _gaps(frame: pd.DataFrame, selections: list[Any], by: Any) -> pd.DataFrame:
    """Return where the columns that are read lack a value, for those that do."""
    gaps = frame.isna()
    if gaps.any(axis=None):
        own = [Predictor(by, "groups")] if isinstance(by, str | int) else []
        read = Schema.read(frame, [*selections, *own]).columns
        gaps = gaps.iloc[:, sorted({column.position for column in read})]
    if by is not None and not isinstance(by, str | int):
        labels = one_column(read_data(by, "by"), len(frame))
        gaps = gaps.assign(**{str(labels.name or "by"): labels.isna().to_numpy()})
    return gaps.loc[:, gaps.any()]


def check_process(process: Process) -> Process:
    """Refuse what is not a process."""
    if not isinstance(process, Process):
        raise TypeError(f"process must be a process such as bnp.SqExp(); got {process!r}.")
    return process


def read_data(value: Any, argument: str) -> Any:
    """Return a tensor's present value, as a frame if the model's coords name its columns."""
    if isinstance(value, Variable) and not is_data(value):
        raise ValueError(f"{argument} must be data, but it depends on a random variable.")
    labels = _is_table(value) and _column_labels(pm.modelcontext(None), value.name)
    return pd.DataFrame(current(value), columns=labels) if labels else current(value)


def _is_table(value: Any) -> bool:
    is_table = isinstance(value, Variable) and value.ndim == 2
    return is_table and value in pm.modelcontext(None).data_vars


def _column_labels(model: BaseModel, name: str) -> list[Any]:
    return list(model.coords.get(model.named_vars_to_dims.get(name, [None])[-1]) or [])


def is_unnamed_table(value: Any) -> bool:
    """Return whether this is a `pm.Data` whose columns have no names, or have lost them."""
    return _is_table(value) and not column_names(as_frame(read_data(value, "x"), "x"))


@dataclass(frozen=True)
class _StillReadable:
    data: str
    labels: list[Any]

    def __call__(self, model: BaseModel) -> None:
        if mutable_data([data := model.named_vars.get(self.data)]):
            check_complete(data)
        if self.labels and (labels := _column_labels(model, self.data)) not in ([], self.labels):
            raise ValueError(
                f"{self.data!r} now has the columns {labels}, and the model was built on "
                f"{self.labels}. pm.set_data goes by position, so give them in that order."
            )


def data_checks(*inputs: Any) -> list[Check]:
    """Return checks that `pm.set_data` leaves no gap, and named columns in their order."""
    model = pm.modelcontext(None)
    return [
        _StillReadable(data.name, _column_labels(model, data.name) if data.ndim == 2 else [])
        for data in mutable_data(inputs)
    ]


def rows_present(name: str, has_response: Array, has_inputs: Any = True) -> Array:
    """Warn of the rows that lack a response or an input, or refuse if all do."""
    present = has_response & has_inputs
    report_missing(
        name, not has_response.all(), not np.all(has_inputs), present.sum(), len(present)
    )
    return present


def report_missing(name: str, in_response: bool, in_inputs: bool, left: int, total: int) -> None:
    """Warn that only some of the rows are left, or refuse if none is."""
    lacking = " or ".join(["observed"] * in_response + ["an input"] * in_inputs)
    if not left:
        raise ValueError(f"{lacking} is missing in every row.")
    if left < total:
        warnings.warn(
            f"{lacking} is missing in {total - left} of {total} rows, which {name!r} leaves out.",
            skip_file_prefixes=(str(Path(__file__).parent),),
        )


def is_as_built(x: Tensor) -> Tensor:
    """Return a tensor that is true until `pm.set_data` changes x."""
    original = np.array(current(x))
    size = pt.minimum(x.shape[0], len(original))
    return pt.eq(x.shape[0], len(original)) & pt.eq(x[:size], pt.constant(original)[:size]).all()


def subset_dim(model: Model, name: str, dim: str, present: Array) -> tuple[str]:
    """Add a dimension for the rows that are present, with their own labels."""
    labels = model.coords.get(dim) or range(len(present))
    subset = model.name_for(f"{name}_{dim}")
    model.add_coord(subset, [label for label, kept in zip(labels, present, strict=True) if kept])
    return (subset,)


def check_dims(model: Model, dims: Any, rows: int, *data: Any) -> tuple[str] | None:
    """Return `dims` as a tuple, if it fits the rows of the `data`."""
    if dims is None:
        return None
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    if len(dims) != 1:
        raise ValueError(f"dims must name one dimension, for the rows of x; got {dims}.")
    if dims[0] in model.dim_lengths and (size := current(model.dim_lengths[dims[0]])) != rows:
        raise ValueError(f"dims {dims[0]!r} has length {size}, and x has {rows} rows.")
    labels = model.coords.get(dims[0])
    if labels and labels != tuple(range(rows)):  # which only count the rows
        for one in data:
            check_same_rows(one, pd.Series(np.zeros(rows), list(labels)), f"dims {dims[0]!r}")
    return dims
