"""A few rows of a Dask frame that have all its levels, ranges and long gaps.

A process that is placed on them has the domain that all the rows would give it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.extent import long_gaps
from pymc_bnp.domains.graph import NodeColumn
from pymc_bnp.domains.inputs import read_response
from pymc_bnp.domains.partitions import (
    RESPONSE,
    Partitions,
    RowsNeededError,
    concatenated,
    with_gaps_filled,
)
from pymc_bnp.domains.predictors import DerivedColumn

_SAMPLED_ROWS = 20_000
_MOST_LEVELS = 5_000
_CELLS, _STORED_CELLS = 1_024, 16  # along an input, each of which keeps a row


def holds_labels(column: Column) -> bool:
    """Return whether a column's codes have no order or distance."""
    return column.kind in ("labels", "text") or isinstance(column, NodeColumn)


@dataclass(frozen=True)
class Survey:
    """`table` holds a random sample of the fitted rows, and the rows that span each input.

    Those with the lowest `keys` are the sample. The counts are of all the rows.
    """

    table: pd.DataFrame
    keys: Array
    total: int
    fitted: int
    lacks_response: bool
    lacks_input: bool


@dataclass(frozen=True)
class Surveyor:
    """It spans each of the `columns`, and the combinations of levels of each set in `crossed`."""

    columns: Sequence[Column]
    crossed: Sequence[Sequence[int]]  # places among the columns

    def survey(self, partitions: Partitions) -> Survey | None:
        """Make one pass over the rows."""
        return partitions.fold("Finding each input's levels and range", self._of, self._merged)

    def stored_rows(self, survey: Survey) -> Array:
        """Return the sample and as few other fitted rows as show each level and range."""
        rows = self._rows(survey.table, survey.keys, np.isfinite(survey.keys), _STORED_CELLS)
        return rows[np.isfinite(survey.keys[rows])]

    def _of(self, table: pd.DataFrame, number: int) -> Survey:
        has_response = ~np.isnan(read_response(table[RESPONSE]))
        table, is_complete = with_gaps_filled(table)
        is_fitted = has_response & is_complete
        keys = np.where(is_fitted, np.random.default_rng(number).random(len(table)), np.inf)
        rows = self._rows(table, keys, is_complete, _CELLS)
        counts = len(table), int(is_fitted.sum()), not has_response.all(), not is_complete.all()
        return Survey(table.iloc[rows], keys[rows], *counts)

    def _merged(self, surveys: Sequence[Survey]) -> Survey:
        table = concatenated([one.table for one in surveys])
        keys = np.concatenate([one.keys for one in surveys])
        rows = self._rows(table, keys, np.ones(len(keys), bool), _CELLS)
        return Survey(
            table.iloc[rows],
            keys[rows],
            sum(one.total for one in surveys),
            sum(one.fitted for one in surveys),
            any(one.lacks_response for one in surveys),
            any(one.lacks_input for one in surveys),
        )

    def _rows(self, table: pd.DataFrame, keys: Array, is_usable: Array, cells: int) -> Array:
        if not is_usable.any():
            return np.zeros(0, int)
        sample = np.argpartition(keys, min(_SAMPLED_ROWS, len(keys)) - 1)[:_SAMPLED_ROWS]
        found = [sample[np.isfinite(keys[sample])]]
        # Rows without a response widen the domain, but must not displace fitted ones.
        kinds = [np.flatnonzero(is_usable & one) for one in (np.isfinite(keys), np.isinf(keys))]
        for values, choose in self._readings(table, cells):
            found += [rows[choose(values[rows])] for rows in kinds if len(rows)]
        return np.unique(np.concatenate(found))

    def _readings(self, table: pd.DataFrame, cells: int) -> Iterator[tuple[Array, partial]]:
        """Yield a number for each row, and the function that chooses among such numbers."""
        names, codes = list(map(str, table.columns)), {}
        for place, column in enumerate(self.columns):
            values = table.iloc[:, names.index(str(column.name))]
            if not (holds_labels(column) or isinstance(column, DerivedColumn)):
                column = Column.read(values, column.position, column.name)  # with its own origin
            if not holds_labels(column):
                yield column.encode(values, "x"), partial(_spanning, cells=cells)
                continue
            codes[place] = pd.factorize(values)[0]
            yield codes[place], partial(_one_of_each, subject=column.describe())
        for places in self.crossed:
            own = [codes[place] for place in places]
            joint = np.ravel_multi_index(own, [one.max() + 1 for one in own])
            yield joint, partial(_one_of_each, subject="An interaction of factors")


def _one_of_each(codes: Array, subject: str) -> Array:
    if len(rows := np.flatnonzero(~pd.Index(codes).duplicated())) > _MOST_LEVELS:
        raise RowsNeededError(f"{subject} has over {_MOST_LEVELS:,} levels")
    return rows


def _spanning(values: Array, cells: int) -> Array:
    """Return rows for the ends, for both sides of each wide gap, and for each of some cells.

    The cells share the extent that the values occupy, so thinning opens no long gap.
    """
    sites = np.unique(values)
    if len(sites) > cells:
        steps = np.diff(sites)
        is_long = steps >= long_gaps(sites).min(initial=np.inf)
        along = np.cumsum(np.where(is_long, 0, steps))
        width = along[-1] / cells
        is_new = is_long | (np.diff(along // width, prepend=0) > 0)
        is_kept = np.r_[True, is_new] | np.r_[is_long | (steps > width), True]
        # A heavy tail also needs cells that widen with the distance from the bulk.
        low, middle, high = sites[np.arange(1, 4) * len(sites) // 4]
        ends = np.arcsinh((sites[[0, -1]] - middle) / (high - low))
        edges = middle + (high - low) * np.sinh(np.linspace(ends[0], ends[1], cells // 4 + 1))
        is_kept[sites.searchsorted(edges[:-1])] = True
        sites = sites[is_kept]
    rows = np.flatnonzero(pd.Index(values).isin(sites))
    return rows[~pd.Index(values[rows]).duplicated()]
