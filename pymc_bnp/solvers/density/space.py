"""The grid on which a density's f is computed, and what is read from f there.

The grid has a row for each row of `given` or, in two dimensions, for each node of the first
coordinate. Values of f elsewhere are interpolated, to about the accuracy of the basis.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.domains.margins import Margin, default_base
from pymc_bnp.domains.panels import ORDER, Panels
from pymc_bnp.processes import Process
from pymc_bnp.solvers.basis.grid import GridDesign, GridFactors
from pymc_bnp.solvers.density.base import CellRule, DensityGrid

_CHUNK = 4_000_000  # interpolation weights held at once
_SAMPLING_CELLS = {1: 64, 2: 16, 3: 16}  # for each panel
_MAX_CELL_POINTS = 32
# A cell under this many radians of the top frequency is as good as a point.
_POINT_PHASE = 0.5


def cell_points(phase: float) -> int:
    """Return how many points average over a rounding cell this many radians wide."""
    return 1 if phase < _POINT_PHASE else min(2 + int(phase / 2), _MAX_CELL_POINTS)


def telling_sites(levels: Array) -> int:
    """A sample shows far less detail than as many measurements would."""
    return int(
        min(5 * np.sqrt(len(levels)), max(len(distinct_rows(levels)[0]), 50)) ** levels.shape[1]
    )


@dataclass(frozen=True, eq=False)
class DensitySpace(DensityGrid):
    """A product of panels over the levels of each margin."""

    margins: Sequence[Margin]
    panels: Sequence[Panels]
    cell_points: Sequence[int]
    is_conditional: bool

    @property
    def width(self) -> int:
        return len(self.margins)

    @property
    def origin(self) -> Array:
        """An observation."""
        return np.array([margin.origin for margin in self.margins])

    def contains(self, y: Array) -> Array:
        return np.all([m.contains(values) for m, values in zip(self.margins, y.T, strict=True)], 0)

    def log_base(self, y: Array) -> Array:
        return np.sum([m.log_base(values) for m, values in zip(self.margins, y.T, strict=True)], 0)

    def gain_from_new_base(self, y: Array, is_default: Sequence[bool]) -> float:
        """Return the nats for each row that a default base gains by being fitted to `y`."""
        gains = [
            np.mean(default_base(values, m.resolution).logpdf(values) - m.log_base(values))
            for m, values, is_own in zip(self.margins, y.T, is_default, strict=True)
            if is_own and m.base and np.ptp(values)
        ]
        return max([0.0, *gains])

    def levels(self, y: Array) -> Array:
        return np.column_stack([m.level(x) for m, x in zip(self.margins, y.T, strict=True)])

    def design(self, process: Process, bases: Sequence[Any], given: Array) -> GridDesign:
        factors = GridFactors.of(process, bases, *self.grid(given))
        return GridDesign(factors, self._plain_masses, self.width > 1)

    @property
    def _plain_masses(self) -> Callable | None:
        # Coarse rounding hides detail that the information of exact values would count.
        is_plain = self.width > 1 or self.is_conditional or self.cell_points[0] == 1
        return self.masses if is_plain else None

    def _log_lengths(self, axis: int, edges: Array) -> Array:
        """Return the measure of the cells between `edges`."""
        return np.log(np.diff(edges))

    def refined(self) -> Self:
        return self.evolve(panels=[one.split(2) for one in self.panels])

    @property
    def size(self) -> int:
        return int(np.prod([one.size for one in self.panels]))

    @property
    def log_weights(self) -> Array:
        return np.log(reduce(np.multiply.outer, [one.weights for one in self.panels])).ravel()

    def grid(self, given: Array) -> tuple[Array, Array]:
        """Return the grid's rows and nodes. Without covariates `given` is one empty row."""
        rows = given if len(self.panels) == 1 else self.panels[0].nodes[:, None]
        return rows, self.panels[-1].nodes

    def cells(self, y: Array, groups: Array) -> Iterator[tuple[slice, CellRule]]:
        groups = np.arange(len(y)) if self.is_conditional else groups
        per_row = np.prod([ORDER * count for count in self.cell_points])
        step = 1 + _CHUNK // (per_row * max(len(m.rounding.steps) for m in self.margins))
        for margin, values in zip(self.margins, y.T, strict=True):
            margin.check(values)
        for start in range(0, len(y), step):
            part = slice(start, start + step)
            yield part, self._cells(y[part], groups[part])

    def _cells(self, y: Array, group: Array) -> CellRule:
        count = len(y)
        columns, weights = group.reshape(-1, 1, 1), np.ones((count, 1, 1))
        log_weights = np.zeros((count, 1))
        for axis, (margin, panels) in enumerate(zip(self.margins, self.panels, strict=True)):
            levels, own = margin.cell_rule(y[:, axis], self.cell_points[axis])
            nodes, stencil = panels.stencil(levels)
            shape = (count, log_weights.shape[1] * own.shape[1], -1)
            columns = (
                columns[:, :, None, :, None] * panels.size + nodes[:, None, :, None]
            ).reshape(shape)
            weights = (weights[:, :, None, :, None] * stencil[:, None, :, None]).reshape(shape)
            log_weights = (log_weights[:, :, None] + own[:, None]).reshape(count, -1)
        return CellRule.of(columns, weights, log_weights, group, self.size)

    def draw(self, f: Array, uniforms: Array) -> Array:
        pairs = zip(self.margins, self._draw_levels(f, uniforms), strict=True)
        return np.column_stack([margin.round(margin.value(levels)) for margin, levels in pairs])

    def _draw_levels(self, f: Array, uniforms: Array) -> list[Array]:
        fine = [panels.split(_SAMPLING_CELLS[len(self.panels)]).edges for panels in self.panels]
        logs = f.reshape(-1, *(panels.size for panels in self.panels))
        for axis, (panels, edges) in enumerate(zip(self.panels, fine, strict=True), start=1):
            nodes, stencil = panels.stencil((edges[1:] + edges[:-1]) / 2)
            values = np.einsum("...ck,ck->...c", np.moveaxis(logs, axis, -1)[..., nodes], stencil)
            logs = np.moveaxis(values + self._log_lengths(axis - 1, edges), -1, axis)
        cumulative = softmax(logs.reshape(len(logs), -1), axis=1).cumsum(axis=1)[:, :-1]
        if self.is_conditional:
            chosen = (cumulative < uniforms[:, :1]).sum(axis=1)
        else:
            chosen = np.searchsorted(cumulative[0], uniforms[:, 0])
        cells = np.unravel_index(chosen, logs.shape[1:])
        return [
            edges[cell] + np.diff(edges)[cell] * within
            for edges, cell, within in zip(fine, cells, uniforms.T[1:], strict=True)
        ]
