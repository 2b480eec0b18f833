"""Standardise a placed formula by all the rows of a Dask frame, from sums over their chunks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.input_grid import InputGrid, cycle_of
from pymc_bnp.domains.inputs import Schema, distinct_rows
from pymc_bnp.domains.partitions import RowsNeededError, added
from pymc_bnp.domains.survey import holds_labels
from pymc_bnp.numerics.interpolation import STENCIL
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.centred import Average, Centred
from pymc_bnp.processes.composite import Composite, leaves
from pymc_bnp.processes.parametric import VALUE, Parametric
from pymc_bnp.processes.varying import Varying

_INTERVALS = {1: 1_024, 2: 64}  # of the grid for an average, by number of inputs
_PER_CYCLE, _MOST_INTERVALS = 64, 2**16


class _Statistic:
    """What one term needs from the rows. `width` counts the values that it holds for each."""

    width = 1

    def of(self, points: Array) -> list[Any]:
        raise NotImplementedError

    def merged(self, results: Sequence[list[Any]]) -> list[Any]:
        return added(results)

    def applied(self, result: list[Any], count: int) -> Process:
        raise NotImplementedError


class _MeanSquare(_Statistic):
    def __init__(self, term: Varying) -> None:
        self.term = term

    def of(self, points: Array) -> list[Any]:
        return [np.sum(points[:, self.term.weight] ** 2)]

    def applied(self, result: list[Any], count: int) -> Process:
        return self.term.evolve(unit=float(np.sqrt(result[0] / count)) or 1.0)


class _Shares(_Statistic):
    """The rows' weights on the nodes of a grid, which then averages any smooth function."""

    def __init__(self, term: Centred, schema: Schema, points: Array) -> None:
        self.term, self.axes = term, term.input_axes
        if len(self.axes) not in _INTERVALS:
            raise RowsNeededError("A smooth has over two inputs")
        domains = [leaf.domain for leaf in leaves(term).values()]
        self.grids: list[InputGrid | None] = []
        self.nodes = []
        for axis in self.axes:
            is_labels = holds_labels(schema.columns[axis])
            grid = None if is_labels else self._grid(domains, points, axis)
            self.grids.append(grid)
            self.nodes.append(grid.nodes if grid else np.unique(points[:, axis]))
        self.width = STENCIL ** len(self.axes)

    def _grid(self, domains: list[Any], points: Array, axis: int) -> InputGrid:
        intervals = _INTERVALS[len(self.axes)]
        grid = InputGrid.for_domains(domains, points, axis, intervals)
        cycles = [cycle_of(domain, axis) for domain in domains if axis in domain.axes]
        if grid.period or len(self.axes) > 1 or not any(cycles):
            return grid
        # A season that changes with time needs nodes in each of its cycles.
        step = min(cycle[0] for cycle in cycles if cycle) / _PER_CYCLE
        needed = np.clip(intervals * grid.step / step, intervals, _MOST_INTERVALS)
        return InputGrid.over(points[:, axis], int(needed))

    def of(self, points: Array) -> list[Any]:
        places, weights = np.zeros((len(points), 1), int), np.ones((len(points), 1))
        for x, grid, nodes in zip(points.T[self.axes], self.grids, self.nodes, strict=True):
            start, own = grid.interpolation(x) if grid else (nodes.searchsorted(x), np.ones((1, 1)))
            start = places * len(nodes) + start[:, None]
            places = (start[:, :, None] + np.arange(own.shape[1])).reshape(len(x), -1)
            weights = (weights[:, :, None] * own[:, None]).reshape(len(x), -1)
        size = int(np.prod([len(nodes) for nodes in self.nodes]))
        return [np.bincount(places.ravel(), weights.ravel(), size)]

    def applied(self, result: list[Any], count: int) -> Process:
        is_used = result[0] != 0
        nodes, shares = grid_of(self.nodes, "ij")[is_used], result[0][is_used] / count
        return self.term.evolve(average=Average(self.axes, nodes, shares))


class _Root(_Statistic):
    """The model matrix's triangular factor, which shows aliased columns where its square cannot."""

    def __init__(self, term: Parametric) -> None:
        self.term, self.width = term, 4 * len(term.labels)

    def of(self, points: Array) -> list[Any]:
        counts: Array = np.ones(len(points))
        if not (self.term.readings == VALUE).any():
            _, index = distinct_rows(points[:, self.term.domain.axes])
            first, counts = np.unique(index, return_index=True, return_counts=True)[1:]
            points = points[first]
        columns = self.term.matrix(points) * np.sqrt(counts)
        return [np.linalg.qr(columns.T, "r"), (columns != 0) @ counts]

    def merged(self, results: Sequence[list[Any]]) -> list[Any]:
        roots, counts = zip(*results, strict=True)
        return [np.linalg.qr(np.concatenate(roots), "r"), sum(counts)]

    def applied(self, result: list[Any], count: int) -> Process:
        return self.term.standardised_by(result[0].T, result[1], count)


class Pooling:
    """The statistics of every term that takes a mean or a spread from the rows.

    `points` are rows that have each input's levels, range and long gaps.
    """

    def __init__(self, process: Additive, schema: Schema, points: Array) -> None:
        self.process = process
        self.statistics: list[_Statistic] = []
        for term in filter(_is_standardised, _nested(process)):
            match term:
                case Centred():
                    self.statistics.append(_Shares(term, schema, points))
                case Parametric():
                    self.statistics.append(_Root(term))
                case Varying():
                    self.statistics.append(_MeanSquare(term))

    @property
    def width(self) -> int:
        """The most values that are held for each row."""
        return max((one.width for one in self.statistics), default=1)

    def of(self, points: Array) -> list[Any]:
        """Return the statistics of some rows."""
        return [one.of(points) for one in self.statistics]

    def merged(self, results: Sequence[list[Any]]) -> list[Any]:
        """Return those of several sets of rows together."""
        each = zip(self.statistics, zip(*results, strict=True), strict=True)
        return [one.merged(own) for one, own in each]

    def standardised(self, result: list[Any], count: int) -> Any:
        """Return the process that all `count` rows would give."""
        supply = zip(self.statistics, result, strict=True)

        def replaced(term: Process) -> Process:
            if _is_standardised(term):
                statistic, own = next(supply)
                term = statistic.applied(own, count)
            return term.each(replaced) if isinstance(term, Composite) else term

        return replaced(self.process)


def _is_standardised(term: Process) -> bool:
    return isinstance(term, Centred | Parametric | Varying)


def _nested(process: Process) -> Iterator[Process]:
    yield process
    for part in process.parts.values() if isinstance(process, Composite) else ():
        yield from _nested(part)
