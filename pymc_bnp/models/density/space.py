"""The grid on which a density's f is computed, and what is read from f there.

The grid has a row for each row of `given` or, in two dimensions, for each node of the first
coordinate. Values of f elsewhere are interpolated, to about the accuracy of the basis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, roots_sh_legendre, softmax

from pymc_bnp.backend.arrays import Array
from pymc_bnp.backend.codec import Storable
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import ORDER, Panels

_CHUNK = 4_000_000  # interpolation weights held at once
_SAMPLING_CELLS = {1: 64, 2: 16}  # for each panel


@dataclass(frozen=True)
class Cells:
    """Observation i has log density logsumexp(log_weights[i] + f at its points) − log Z."""

    to_points: sparse.csr_array  # from f on the grid
    log_weights: Array
    group: Array  # which normaliser Z


@dataclass(frozen=True, eq=False)
class DensitySpace(Storable):
    margins: Sequence[Margin]
    panels: Sequence[Panels]
    cell_points: Sequence[int]  # across a rounding cell, for each coordinate
    is_conditional: bool

    def refined(self) -> "DensitySpace":
        return self.evolve(panels=[one.split(2) for one in self.panels])

    @property
    def size(self) -> int:
        """The nodes under one normaliser."""
        return int(np.prod([one.size for one in self.panels]))

    @property
    def log_weights(self) -> Array:
        return np.log(reduce(np.multiply.outer, [one.weights for one in self.panels])).ravel()

    def grid(self, given: Array) -> tuple[Array, Array]:
        """Return the grid's rows and nodes. Without covariates `given` is one empty row."""
        rows = given if len(self.panels) == 1 else self.panels[0].nodes[:, None]
        return rows, self.panels[-1].nodes

    def log_normalisers(self, f: Array) -> Array:
        return logsumexp(f.reshape(*f.shape[:-1], -1, self.size) + self.log_weights, axis=-1)

    def masses(self, f: Array) -> Array:
        return softmax(f.reshape(-1, self.size) + self.log_weights, axis=-1)

    def cells(self, y: Array) -> Iterator[tuple[slice, Cells]]:
        """Describe observations, in chunks."""
        rows, per_row = np.arange(len(y)), np.prod([ORDER * count for count in self.cell_points])
        step = 1 + _CHUNK // per_row
        for margin, values in zip(self.margins, y.T, strict=True):
            margin.check(values)
        for start in range(0, len(y), step):
            part = slice(start, start + step)
            yield part, self._cells(y[part], rows[part] * self.is_conditional)

    def _cells(self, y: Array, group: Array) -> Cells:
        count = len(y)
        columns, weights = group.reshape(-1, 1, 1), np.ones((count, 1, 1))
        log_weights = np.zeros((count, 1))
        for axis, (margin, panels) in enumerate(zip(self.margins, self.panels, strict=True)):
            fractions, shares = roots_sh_legendre(self.cell_points[axis])
            low, high = margin.cell(y[:, axis])
            points = low[:, None] + np.outer(high - low, fractions)
            nodes, stencil = panels.stencil(margin.level(points))
            shape = (count, log_weights.shape[1] * len(shares), -1)
            columns = (
                columns[:, :, None, :, None] * panels.size + nodes[:, None, :, None]
            ).reshape(shape)
            weights = (weights[:, :, None, :, None] * stencil[:, None, :, None]).reshape(shape)
            own = margin.log_base(points) + np.log(shares)
            log_weights = (log_weights[:, :, None] + own[:, None]).reshape(count, -1)
        offsets = np.arange(log_weights.size + 1) * weights.shape[-1]
        width = (group.max() + 1) * self.size
        to_points = sparse.csr_array(
            (weights.ravel(), columns.ravel(), offsets), (log_weights.size, width)
        )
        return Cells(to_points, log_weights, group)

    def draw(self, f: Array, uniforms: Array) -> Array:
        """Draw a point for each row of `uniforms`: one to choose a small cell, then one an axis."""
        fine = [panels.split(_SAMPLING_CELLS[len(self.panels)]).edges for panels in self.panels]
        logs = f.reshape(-1, *(panels.size for panels in self.panels))
        for axis, (panels, edges) in enumerate(zip(self.panels, fine, strict=True), start=1):
            nodes, stencil = panels.stencil((edges[1:] + edges[:-1]) / 2)
            values = np.einsum("...ck,ck->...c", np.moveaxis(logs, axis, -1)[..., nodes], stencil)
            logs = np.moveaxis(values + np.log(np.diff(edges)), -1, axis)
        cumulative = softmax(logs.reshape(len(logs), -1), axis=1).cumsum(axis=1)[:, :-1]
        if self.is_conditional:
            chosen = (cumulative < uniforms[:, :1]).sum(axis=1)
        else:
            chosen = np.searchsorted(cumulative[0], uniforms[:, 0])
        cells = np.unravel_index(chosen, logs.shape[1:])
        return np.column_stack(
            [
                margin.round(margin.value(edges[cell] + np.diff(edges)[cell] * within))
                for margin, edges, cell, within in zip(
                    self.margins, fine, cells, uniforms.T[1:], strict=True
                )
            ]
        )
