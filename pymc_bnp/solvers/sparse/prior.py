"""The joint prior of all the terms' nodes, as one triangular system.

A *factor* holds, for each grid of nodes in turn, the log of its scale and then the logs of its
margins' learnt hyperparameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.common.storable import Storable
from pymc_bnp.solvers.sparse.margins import Margin, Regressions
from pymc_bnp.solvers.sparse.sweeps import Messages, Nodes, reverse_sweep, sweep
from pymc_bnp.solvers.sparse.table import Interpolant


@dataclass(frozen=True, eq=False)
class Grid(Storable):
    """The nodes of a part of one `term`: every pair from an outer and any inner margin."""

    term: int
    margins: Sequence[Margin]
    weights: Sequence[int]  # the columns of the inputs that multiply it

    @property
    def size(self) -> int:
        """The number of nodes."""
        return prod(margin.size for margin in self.margins)

    def multipliers(self, points: Array) -> Array:
        """Return the product of the `weights` at each point."""
        return points[:, np.array(self.weights, dtype=int)].prod(axis=1)

    def loadings(self, points: Array) -> sparse.csr_array:
        """Return the matrix that takes the nodes' values to fitted points."""
        found = reduce(row_products, (margin.loadings(points) for margin in self.margins))
        return sparse.diags_array(self.multipliers(points)) @ found if self.weights else found

    @property
    def components(self) -> Array:
        """For each node, the number of the set that sums to zero with it, or -1."""
        outer = self.margins[0].components[:, None]
        inner = self.size // len(outer)
        return np.where(outer < 0, -1, outer * inner + np.arange(inner)).ravel()


def _pairs(outer: Array, inner: Array) -> tuple[Array, Array, Array]:
    """Given where each row starts in two matrices, list each row's pairs of entries."""
    widths = np.diff(inner)
    counts = np.diff(outer) * widths
    starts, rows = np.r_[0, counts.cumsum()], np.repeat(np.arange(len(counts)), counts)
    first, second = np.divmod(np.arange(starts[-1]) - starts[rows], widths[rows])
    return starts, outer[rows] + first, inner[rows] + second


def row_products(outer: sparse.csr_array, inner: sparse.csr_array) -> sparse.csr_array:
    """Return the Kronecker product of each row of one matrix with the same row of another."""
    starts, a, b = _pairs(outer.indptr, inner.indptr)
    columns = outer.indices[a] * inner.shape[1] + inner.indices[b]
    shape = outer.shape[0], outer.shape[1] * inner.shape[1]
    return sparse.csr_array((outer.data[a] * inner.data[b], columns, starts), shape)


class Root(NamedTuple):
    """The prior at one factor. `tables` has those of each margin, whose values are the `weights`."""

    weights: Array
    log_sd: Array
    sd: Array
    tables: list[Interpolant]


class _Part(NamedTuple):
    """Where one margin stands."""

    regressions: Regressions
    arguments: slice  # in a factor
    entries: slice  # in the weights, of which the last are its log standard deviations

    @property
    def log_sd(self) -> slice:
        return slice(self.entries.stop - self.regressions.size, self.entries.stop)


class Prior:
    """The grids are independent, and their nodes are numbered one grid after another."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self.grids, self._roots = grids, Memo(4)
        ends = np.cumsum([grid.size for grid in grids]).tolist()
        self.size, self.columns = ends[-1], [*map(slice, [0, *ends], ends, strict=False)]
        self.scales: list[int] = []
        self.arguments: list[list[slice]] = []
        end = 0
        for grid in grids:
            self.scales.append(end)
            end += 1
            self.arguments.append(
                [slice(end, end := end + len(one.reference)) for one in grid.margins]
            )
        self.factor_size, self.factors = end, [*map(slice, self.scales, [*self.scales[1:], end], strict=False)]

    @cached_property
    def _parts(self) -> list[list[_Part]]:
        found: list[list[_Part]] = []
        end = 0
        for grid, arguments in zip(self.grids, self.arguments, strict=True):
            found.append([])
            for margin, own in zip(grid.margins, arguments, strict=True):
                count = len(margin.regressions.parents) + margin.size
                found[-1].append(_Part(margin.regressions, own, slice(end, end := end + count)))
        return found

    @cached_property
    def nodes(self) -> Nodes:
        """The grids are interleaved from coarse to fine, so that messages stay local."""
        keys, spans = [], []
        for grid, parts, columns in zip(self.grids, self._parts, self.columns, strict=True):
            stride = grid.size // grid.margins[0].size
            outer, inner = np.divmod(np.arange(grid.size), stride)
            starts = [part.regressions.starts + part.entries.start for part in parts]
            second = starts[1] if len(parts) > 1 else np.zeros(2, int)
            own = [second[inner], second[inner + 1], columns.start + outer * stride]
            own += [
                starts[0][outer],
                starts[0][outer + 1],
                columns.start + inner,
                0 * inner + stride,
            ]
            spans.append(np.column_stack(own))
            has_parents = len(parts[0].regressions.parents) > 0
            keys.append(outer / grid.margins[0].group_count + (0 if has_parents else self.size))
        order = np.argsort(np.concatenate(keys), kind="stable")
        each = [part.regressions for parts in self._parts for part in parts]
        parents = np.concatenate([np.r_[one.parents, np.zeros(one.size, int)] for one in each])
        arrays = order, np.concatenate(spans)[order], parents
        return Nodes(*(one.astype(np.uint32) for one in arrays))

    def root(self, factor: Array) -> Root:
        """Return the regressions at a factor."""
        return self._roots.get((factor.tobytes(),), lambda: self._root(factor))

    def _root(self, factor: Array) -> Root:
        parts = [part for own in self._parts for part in own]
        tables = [part.regressions.table(factor[part.arguments]) for part in parts]
        weights = np.concatenate([one.value for one in tables]) if tables[1:] else tables[0].value
        log_sd = np.empty(self.size)
        for own, scale, columns in zip(self._parts, self.scales, self.columns, strict=True):
            logs = (weights[part.log_sd] for part in own)
            log_sd[columns] = reduce(np.add.outer, logs).ravel() + factor[scale]
        return Root(weights, log_sd, np.exp(log_sd), tables)

    def pullback(self, root: Root, d_weights: Array, d_log_sd: Array) -> Array:
        """Return the cotangent of the factor. It spoils `d_weights`."""
        found, tables = np.zeros(self.factor_size), iter(root.tables)
        for own, scale, columns in zip(self._parts, self.scales, self.columns, strict=True):
            on_grid = d_log_sd[columns].reshape(own[0].regressions.size, -1)
            found[scale] = on_grid.sum()
            for axis, part in enumerate(own):
                d_weights[part.log_sd] = on_grid.sum(axis=1 - axis) if own[1:] else on_grid[:, 0]
                found[part.arguments] = next(tables).pullback(d_weights[part.entries])
        return found

    # From coefficients to values

    @cached_property
    def _without_data(self) -> tuple[Messages, Array]:
        return Messages.none(self.size), np.zeros(self.size)

    def solve(self, root: Root, u: Array) -> Array:
        """Return `sweep`'s result under the prior, whose values are yet to be centred."""
        messages, zeros = self._without_data
        return sweep(self.nodes, root.weights, root.sd, messages, zeros, zeros, u)

    def reverse_solve(self, root: Root, found: Array, d_w: Array) -> tuple[Array, Array]:
        """Return the cotangents of u and of the factor. It spoils `d_w`."""
        (messages, zeros), d_u = self._without_data, np.zeros(self.size)
        given = self.nodes, root.weights, root.sd, messages, zeros, found
        return d_u, self.pullback(root, reverse_sweep(*given, d_w, d_u), d_u * found[2])

    # Sums to zero

    @cached_property
    def members(self) -> sparse.csr_array:
        """A row for each set of nodes that sums to zero, with ones at those nodes."""
        rows = []
        for grid, columns in zip(self.grids, self.columns, strict=True):
            nodes = np.flatnonzero((labels := grid.components) >= 0)
            entries = np.ones(len(nodes)), (labels[nodes], columns.start + nodes)
            rows.append(sparse.csr_array(entries, (labels.max() + 1, self.size)))
        return sparse.vstack(rows, format="csr").sorted_indices()

    @cached_property
    def levels(self) -> Array:
        """The first node of each such set, whose coefficient moves only the set's mean."""
        return self.members.indices[self.members.indptr[:-1]]

    @cached_property
    def averages(self) -> sparse.csr_array:
        """The matrix that gives each such set's mean."""
        return sparse.csr_array(self.members / np.diff(self.members.indptr)[:, None])

    def centred(self, values: Array) -> Array:
        """Subtract each such set's mean. The map is symmetric."""
        return values - (self.averages @ values) @ self.members if len(self.levels) else values

    # As one matrix

    @cached_property
    def entries(self) -> tuple[sparse.csr_array, Array, Array]:
        """The pattern of all the regressions, and the two weights whose product is each entry.

        Those are places in the weights, where one past the end stands for -1.
        """
        past, firsts, seconds, patterns = len(self.nodes.parents), [], [], []
        for own in self._parts:
            # Each margin as a matrix of places, plus one, with its diagonal.
            places = [
                sparse.csr_array(
                    (entries.start + 1 + np.arange(len(one.parents)), one.parents, one.starts),
                    (one.size, one.size),
                )
                + (past + 1) * sparse.eye_array(one.size, dtype=int, format="csr")
                for one, _, entries in own
            ]
            outer, inner = [*places, sparse.csr_array([[past + 1]])][:2]
            packed = sparse.kron(outer * (past + 2), inner.sign()) + sparse.kron(
                outer.sign(), inner
            )
            packed = sparse.csr_array(packed)
            packed.eliminate_zeros()
            patterns.append(sparse.tril(packed, -1, format="csr"))
            first, second = np.divmod(patterns[-1].data, past + 2)
            firsts.append(first - 1)
            seconds.append(second - 1)
        return _diagonal_blocks(patterns), np.concatenate(firsts), np.concatenate(seconds)

    def matrix(self, root: Root) -> sparse.csr_array:
        """Return B, such that w − B w is the nodes' innovations."""
        (pattern, first, second), weights = self.entries, np.r_[root.weights, -1.0]
        values = -weights[first] * weights[second]
        return sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)

    def reverse_matrix(self, root: Root, d_values: Array) -> Array:
        """Return the weights' cotangent from that of B's entries."""
        (_, first, second), weights = self.entries, np.r_[root.weights, -1.0]
        pairs = (first, second), (second, first)
        return -sum(np.bincount(a, d_values * weights[b], len(weights)) for a, b in pairs)[:-1]


def _diagonal_blocks(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    """As `sparse.block_diag`, but each row keeps the order of its entries."""
    offsets = np.cumsum([0, *(one.shape[0] for one in blocks)])
    columns = np.concatenate([one.indices + at for one, at in zip(blocks, offsets, strict=False)])
    starts = np.r_[0, np.concatenate([np.diff(one.indptr) for one in blocks]).cumsum()]
    arrays = np.ones(len(columns), bool), columns.astype(np.int32), starts.astype(np.int32)
    return sparse.csr_array(arrays, (offsets[-1],) * 2)
