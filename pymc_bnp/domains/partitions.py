"""A Dask frame and its response, read one partition at a time."""

import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import reporting
from pymc_bnp.domains.frames import as_frame, check_same_rows
from pymc_bnp.domains.inputs import Schema, read_response

RESPONSE = "__response__"  # the label of a partition's last column
CHUNK_ROWS = 2**17
CHANGED = (
    "The Dask frame gave other rows than when the model was built. Build the model again, and "
    "call .persist() first if the frame is random or its source changes."
)
_UNPAIRED = "x and observed are not columns of one frame, and their partitions differ"
_FIRST_ROWS = 5_000
_MERGED_AT_ONCE = 4


class RowsNeededError(ValueError):
    """Sums over the rows cannot serve this model or this call."""


def rows_needed(name: str, call: str, remedy: str) -> RowsNeededError:
    """Return the refusal of a call on a piece that was fitted to a Dask frame."""
    return RowsNeededError(
        f"{call} needs each row, but {name!r} has only sums over the rows of a Dask frame. {remedy}"
    )


def first_rows(x: Any) -> pd.DataFrame:
    """Return enough rows to tell the kind of each column, from as few partitions as possible."""
    found: list[pd.DataFrame] = []
    start = 0
    while start < x.npartitions and sum(map(len, found)) < _FIRST_ROWS:
        batch = x.partitions[start : (start := 2 * start + 1)]
        found.append(batch.map_partitions(pd.DataFrame.head, _FIRST_ROWS, meta=x).compute())
    return as_frame(concatenated(found), "x")


def concatenated(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack the rows. Categories stay categories, in their order, even if the tables' differ."""
    tables = [table for table in tables if len(table)] or tables[:1]
    kinds = {
        label: pd.CategoricalDtype(
            reduce(pd.Index.append, (table[label].cat.categories for table in tables)).unique()
        )
        for label in tables[0]
        if all(table[label].dtype == "category" for table in tables)
    }
    plain = dict.fromkeys(kinds, object)
    return pd.concat([table.astype(plain) for table in tables], ignore_index=True).astype(kinds)


def with_gaps_filled(table: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    """Return where no input is missing, after giving the other rows a complete row's values.

    Each row keeps its place, so that an error can name it.
    """
    is_complete = np.logical_and.reduce([table[key].notna().to_numpy() for key in table][:-1])
    if is_complete.all():
        return table, is_complete
    rows = np.where(is_complete, np.arange(len(table)), np.argmax(is_complete))
    return table.iloc[rows].set_axis(table.index), is_complete


class Partitions:
    """Some columns of a Dask frame, with the response as the last."""

    def __init__(self, x: Any, observed: Any, positions: Sequence[int]) -> None:
        if observed.ndim > 1:
            if len(observed.columns) != 1:
                raise ValueError(f"observed must be one column; it has {len(observed.columns)}.")
            observed = observed[observed.columns[0]]
        if observed.npartitions != x.npartitions:
            raise RowsNeededError(_UNPAIRED)
        x = x[x.columns[sorted(set(positions))].tolist()]
        # Dask's own alignment goes by the index, which often starts again in each partition.
        options = {"align_dataframes": False, "enforce_metadata": False}
        meta = pd.DataFrame(columns=[*x.columns, RESPONSE])
        self._tables = x.map_partitions(_paired, observed, meta=meta, **options).to_delayed()

    def fold[T](
        self, step: str, function: Callable[[pd.DataFrame, int], T | None], merge: Callable
    ) -> T | None:
        """Make one pass, on Dask's present scheduler, and merge the results in a fixed order.

        `function` gets a partition that has rows, and its number. `merge` gets a list of results.
        """
        delayed = sys.modules["dask"].delayed  # an optional extra, which the user's frame loaded
        shared = delayed(function, traverse=False)
        level = [delayed(_on_partition)(shared, one, i) for i, one in enumerate(self._tables)]
        merging = delayed(partial(_merged, merge))
        while len(level) > 1:
            starts = range(0, len(level), _MERGED_AT_ONCE)
            level = [merging(*level[start : start + _MERGED_AT_ONCE]) for start in starts]
        with reporting(step):
            return level[0].compute()


def _paired(x: pd.DataFrame, observed: pd.Series) -> pd.DataFrame:
    if len(x) != len(observed):
        raise RowsNeededError(_UNPAIRED)
    check_same_rows(x, observed)
    return x.assign(**{RESPONSE: observed.array})


def _on_partition(function: Callable, table: pd.DataFrame, number: int) -> Any:
    try:
        return function(as_frame(table, "x"), number) if len(table) else None
    except RowsNeededError:
        raise
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None


def _merged(merge: Callable, *results: Any) -> Any:
    found = [one for one in results if one is not None]
    return merge(found) if found else None


def added(results: Sequence[Sequence[Any]]) -> list[Any]:
    """Merge lists of sums, entry by entry."""
    return [sum(each[1:], each[0]) for each in zip(*results, strict=True)]


class FittedRows:
    """The `count` rows that have every input and a response, as numbers."""

    def __init__(self, partitions: Partitions, schema: Schema, count: int) -> None:
        self.partitions, self.schema, self.count = partitions, schema, count

    def fold(
        self,
        step: str,
        function: Callable[[Array, Array], Any],
        merge: Callable = added,
        rows: int = CHUNK_ROWS,
    ) -> Any:
        """Make one pass, in which `function` gets up to `rows` encoded inputs and responses."""
        each = partial(_on_chunks, function, merge, self.schema, min(rows, CHUNK_ROWS))
        count, result = self.partitions.fold(step, each, partial(_counted, merge)) or (0, None)
        if count != self.count:
            raise RuntimeError(CHANGED)
        return result


def _on_chunks(
    function: Callable, merge: Callable, schema: Schema, rows: int, table: pd.DataFrame, _: int
) -> tuple[int, Any] | None:
    table, is_fitted = with_gaps_filled(table)
    y = read_response(table[RESPONSE])
    if not (is_fitted := is_fitted & ~np.isnan(y)).any():
        return None
    points = schema.encode(table)
    if not is_fitted.all():
        points, y = points[is_fitted], y[is_fitted]
    count = -(-len(y) // rows)
    results = map(function, np.array_split(points, count), np.array_split(y, count), strict=True)
    return len(y), reduce(lambda *pair: merge(pair), results)


def _counted(merge: Callable, results: Sequence[tuple[int, Any]]) -> tuple[int, Any]:
    counts, values = zip(*results, strict=True)
    return sum(counts), merge(values)
