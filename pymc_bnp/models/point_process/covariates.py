"""Covariates on a grid: where its pixels meet, and which row holds at each cell."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from pymc_bnp.bridge.graphs import mutable_data
from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.cells import NodeCells
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.frames import as_frame, column_names, name_row
from pymc_bnp.domains.inputs import Schema, distinct_rows
from pymc_bnp.domains.windows import Window
from pymc_bnp.models.point_process.events import Recording

_REACH = 1.6  # pixels, so that a cell on a boundary may take the values of the next pixel
_ALIKE = 1e-7  # of a side: coordinates this close differ by rounding error
_EMPTIEST = 50  # a lattice's pixels for each row, past which the rows count as scattered
_CELLS_PER_ROW = 4  # of scattered covariates


def read_table(covariates: Any, events: pd.DataFrame) -> tuple[pd.DataFrame, list[int]]:
    """Return the covariates after a column for each coordinate, and which of those they gave."""
    if covariates is None:
        return events, []
    if mutable_data([covariates]):
        raise ValueError("covariates cannot be pm.Data. Give other values to bnp.predict instead.")
    if isinstance(covariates, xr.Dataset | xr.DataArray):
        covariates = covariates.to_dataframe()
    table, names = as_frame(covariates, "covariates"), column_names(events) or []
    levels = [one for one in table.index.names if str(one) in names and one not in table]
    table = (table.reset_index(levels) if levels else table).rename(columns=str)
    if not (given := [i for i, name in enumerate(names) if name in table]):
        raise ValueError(
            "covariates must have its cells' coordinates, under the names that observed gives "
            f"them. It has {table.columns.tolist()[:20]}, and observed has {names or 'no names'}."
        )
    first = events.iloc[np.zeros(len(table), int)].set_axis(names, axis=1).set_axis(table.index)
    table = table.assign(**{name: first[name].array for name in names if name not in table})
    return table[names + [name for name in table if name not in names]], given


class _Side(NamedTuple):
    """A lattice along one coordinate: where pixels meet, their middles, and how far they serve."""

    edges: Array
    middles: Array
    reach: float

    @classmethod
    def of(cls, column: Column, values: Array, low: float, high: float) -> _Side:
        """A date starts its pixel. So does a number, if the pixels then fill the side exactly."""
        values = np.unique(values)
        values = values[np.r_[True, np.diff(values) > _ALIKE * (high - low)]]
        if not len(gaps := np.diff(values)):
            return cls(gaps, values, high - low)
        usual = np.median(gaps)
        width = usual if np.mean(np.abs(gaps / usual - 1) < 0.15) > 0.7 else gaps.max()
        fills = np.allclose([values[0], values[-1] + usual], [low, high], 0, usual / 100)
        if column.kind == "numbers" and not fills:
            return cls(values[:-1] + gaps / 2, values, _REACH * width)
        return cls(values[1:], values + np.r_[gaps, usual].clip(max=width) / 2, _REACH * width)

    def pixels(self, values: Array) -> Array:
        """Return the pixel that holds each value."""
        return np.searchsorted(self.edges, values, "right")


@dataclass(frozen=True)
class Covariates:
    """The complete `rows` of the table, and their `places` along the recording's `axes`.

    On a lattice, `sides` describes each of those.
    """

    schema: Schema  # of the places
    domain: Window | NodeCells
    axes: list[int]
    rows: Array
    places: Array
    sides: list[_Side]

    @classmethod
    def read(
        cls, table: pd.DataFrame, given: list[int], used: list[int], recording: Recording
    ) -> Covariates:
        """`given` are the positions of its coordinates, and `used` of the columns that are read."""
        columns, domain = recording.schema.columns, recording.domain
        axes = [axis for axis, column in enumerate(columns) if column.position in given]
        schema = recording.schema.only(axes)
        places = schema.encode(table.iloc[:, : len(columns)], "covariates")
        _check_distinct(table, places)
        is_complete = table.iloc[:, used].notna().all(axis=1).to_numpy()
        _check_complete(table, used, ~is_complete, _are_inside(domain, axes, places[~is_complete]))
        rows = np.flatnonzero(is_complete)
        if isinstance(domain, NodeCells):
            return cls(schema, domain, axes, rows, places[rows], [])
        rows, places = _across_periods(domain, axes, rows, places[rows])
        each = zip(schema.columns, places.T, domain.low[axes], domain.high[axes], strict=True)
        sides = [_Side.of(*one) for one in each]
        is_lattice = prod(len(side.middles) for side in sides) <= _EMPTIEST * len(rows)
        return cls(schema, domain, axes, rows, places, sides if is_lattice else [])

    @property
    def edges(self) -> dict[int, Array]:
        """Where a lattice's pixels meet, by axis."""
        return {axis: side.edges for axis, side in zip(self.axes, self.sides, strict=False)}

    @property
    def fewest_cells(self) -> int:
        """How many cells it takes to follow rows that lie on no lattice."""
        return 0 if self.sides else _CELLS_PER_ROW * len(self.rows)

    def rows_at(self, nodes: Array) -> Array:
        """Return the table's row for each cell, or name a cell that it does not cover."""
        nodes, sides = nodes[:, self.axes], self.sides
        if sides:
            own, wanted = (
                np.transpose([*map(_Side.pixels, sides, one.T, strict=True)])
                for one in (self.places, nodes)
            )
            nearest = KDTree(own).query(wanted)[1]
            middles = np.transpose([side.middles[i] for side, i in zip(sides, own.T, strict=True)])
            is_far = (np.abs(nodes - middles[nearest]) > [side.reach for side in sides]).any(axis=1)
        else:
            distances, nearest = (tree := KDTree(self.places)).query(nodes)
            is_graph = self.schema.columns[0].kind == "text"
            gaps = tree.query(self.places, [2])[0]
            is_far = distances > (0 if is_graph else _REACH * gaps.max())
        if is_far.any():
            place = self.schema.coordinates(nodes[[np.argmax(is_far)]]).items()
            raise ValueError(
                f"covariates must cover the domain, and has no row near "
                f"{', '.join(f'{name} = {values[0]}' for name, (_, values) in place)}. Add rows, "
                "or leave that part out of domain=."
            )
        return self.rows[nearest]


def _check_distinct(table: pd.DataFrame, places: Array) -> None:
    index = distinct_rows(places)[1]
    if (is_repeated := pd.Index(index).duplicated()).any():
        second = np.argmax(is_repeated)
        rows = (name_row(table.iloc[:, 0], i) for i in (np.argmax(index == index[second]), second))
        raise ValueError(
            f"covariates has the same coordinates in {' and '.join(rows)}. Keep one row for each "
            "cell."
        )


def _are_inside(domain: Window | NodeCells, axes: list[int], places: Array) -> Array:
    if isinstance(domain, Window) and len(axes) < len(domain.low):
        domain = Window(domain.low[axes], domain.high[axes], [domain.wraps[i] for i in axes])
    return domain.contains(places)


def _check_complete(table: pd.DataFrame, used: list[int], lacks: Array, inside: Array) -> None:
    """A raster is often empty outside the domain, which does no harm."""
    if inside.any() or lacks.all():
        row = np.flatnonzero(lacks)[np.argmax(inside)]
        gaps = table.iloc[row, used].isna()
        raise ValueError(
            f"Column {gaps.idxmax()!r} of covariates is missing in "
            f"{name_row(table.iloc[:, 0], row)}. In all, {inside.sum():,} rows in the domain lack "
            "a value. Fill them, or leave that part out of domain=."
        )


def _across_periods(
    window: Window, axes: list[int], rows: Array, places: Array
) -> tuple[Array, Array]:
    """Along a side that wraps, move places into the window, and repeat them beyond each end."""
    for i, axis in enumerate(axes):
        if window.wraps[axis]:
            low, span = window.low[axis], window.spans[axis]
            places = np.tile(places, (3, 1))
            places[:, i] = (
                low + (places[:, i] - low) % span + span * np.repeat([-1, 0, 1], len(rows))
            )
            rows = np.tile(rows, 3)
    return rows, places
