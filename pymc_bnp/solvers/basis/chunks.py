"""A design for each chunk of rows, from tables of the features that all the chunks share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.input_grid import InputGrid
from pymc_bnp.domains.inputs import Schema, distinct_rows
from pymc_bnp.domains.survey import holds_labels
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.protocols import is_finite
from pymc_bnp.solvers.basis.design import Design, Features
from pymc_bnp.solvers.basis.parts import CHUNK, GroupedPart, Part, row_chunks

_INTERVALS = (256 * 1.5 ** np.arange(11)).astype(int)
# The largest error of an interpolated sum of features, as `Part` allows at the top frequency.
_TOLERANCE = 2e-4


@dataclass(frozen=True, eq=False)
class _Table:
    """A part's features at the nodes of a grid. Without one, they are computed for each chunk."""

    grid: InputGrid | None = None
    sites: Array | None = None
    values: Array | None = None
    is_by_row: bool = False  # whether too few rows repeat to be worth sorting

    @classmethod
    def of(cls, part: Part, schema: Schema) -> _Table:
        """Take the coarsest grid that interpolates the features at the part's own rows."""
        points, cores = part.points, [term.core for term in part.terms]
        is_line = len(part.axes) == 1 and not holds_labels(schema.columns[part.axes[0]])
        if is_line and not all(map(is_finite, cores)):
            [axis], weights = part.axes, np.random.default_rng(0).standard_normal(part.width)
            domains = [leaf.domain for core in cores for leaf in leaves(core).values()]
            chunks = row_chunks(len(points), part.width)
            exact = np.concatenate([weights @ _features(part, points[rows]) for rows in chunks])
            for intervals in _INTERVALS[_INTERVALS > part.width]:
                grid = InputGrid.for_domains(domains, points, axis, intervals)
                sites = np.tile(points[0], (grid.size, 1))
                sites[:, axis], (start, stencil) = grid.nodes, grid.interpolation(points[:, axis])
                line = weights @ (values := _features(part, sites))
                found = (line[start[:, None] + np.arange(stencil.shape[1])] * stencil).sum(axis=1)
                if np.abs(found - exact).max() <= _TOLERANCE * np.abs(exact).max():
                    return cls(grid, sites, values)
        distinct = len(distinct_rows(points[:, part.axes])[0]) if part.axes else 1
        return cls(is_by_row=2 * distinct > len(points))

    def serving(self, part: Part) -> Part:
        """Return the part with this table in place of one that it would make from its rows."""
        if part.groups is not None and part.width == 1:
            part = _Effects(part.terms, part.points, None)
        multipliers = part.terms[0].multipliers
        if self.grid and self.sites is not None and self.values is not None:
            sites, part.values = self.sites, self.values
            start, stencil = self.grid.interpolation(part.points[:, part.axes[0]])
        elif self.is_by_row:
            sites, start, stencil = part.points, np.arange(part.rows), np.ones((part.rows, 1))
        else:
            return part
        part.layout = (
            sites,
            start,
            stencil if multipliers is None else stencil * multipliers[:, None],
        )
        return part


def _features(part: Part, points: Array) -> Array:
    return np.concatenate([term.shared(points) for term in part.terms])


class _Effects(GroupedPart):
    """With one feature for each group, a smooth's features are not needed at the rows."""

    def _by_group(self, precision: Array, other: Part) -> Array:
        if not other.is_interpolated:
            return super()._by_group(precision, other)
        cells = self.matrix.T @ (sparse.diags_array(precision) @ other.spread)
        return (cells @ other.values.T)[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedFeatures(Features):
    """Features whose designs take at most `rows` rows, and need no table of their own."""

    tables: Sequence[_Table]
    rows: int

    @classmethod
    def of(cls, features: Features, schema: Schema, points: Array) -> SharedFeatures:
        """Tabulate them for rows whose inputs `points` span."""
        parts = features.parts(points)
        tables = [_Table.of(part, schema) for part in parts]
        has_curves = any(part.groups is not None and part.width > 1 for part in parts)
        pairs = zip(parts, tables, strict=True)
        width = sum(part.width for part, table in pairs if has_curves or not table.grid)
        return cls(features.terms, features.bases, tables=tables, rows=CHUNK // max(width, 1))

    def parts(self, points: Array) -> list[Part]:
        pairs = zip(self.tables, super().parts(points), strict=True)
        return [table.serving(part) for table, part in pairs]

    def design(self, points: Array) -> Design:
        """Return the design of one chunk."""
        design = Design(self, points)
        del design.held  # which only a sampler reads, and whose cycle would keep each chunk alive
        return design
