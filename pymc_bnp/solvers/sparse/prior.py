"""The joint prior of all the terms' nodes, as one triangular system.

A *factor* holds, for each grid of nodes in turn, the log of its scale and then the logs of its
margins' learnt hyperparameters. Its *weights* are every margin's table, then the factor, and 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_bnp.bridge.linking import Held
from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.solvers.sparse.margins import GridMargin, Regressions
from pymc_bnp.solvers.sparse.sweeps import NodeOrder, Sets


@dataclass(frozen=True, eq=False)
class Grid(Storable):
    """The nodes of a part of one `term`: every pair from an outer and any inner margin."""

    term: int
    margins: Sequence[GridMargin]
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
        return pair_components(self.margins[0].components, self.size // self.margins[0].size)


def pair_components(outer: Array, inner: int) -> Array:
    """Give each of an outer margin's sets that sum to zero a copy for each inner node."""
    return np.where(outer[:, None] < 0, -1, outer[:, None] * inner + np.arange(inner)).ravel()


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


class _Part(NamedTuple):
    """Where one margin stands."""

    regressions: Regressions
    arguments: slice  # in a factor
    entries: slice  # in the weights, of which the last are its log standard deviations


class SparsePrior:
    """The grids are independent, and their nodes are numbered one grid after another."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self.grids, self.held = grids, Held(self._arrays)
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
        self.factor_size, self.factors = (
            end,
            [*map(slice, self.scales, [*self.scales[1:], end], strict=False)],
        )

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
    def nodes(self) -> NodeOrder:
        """Grids are interleaved from coarse to fine, time by time, so that messages stay local."""
        keys, spans, places = [], [], []
        each = zip(self.grids, self._parts, self.columns, self.scales, strict=True)
        for grid, parts, columns, scale in each:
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
            logs = [part.entries.stop - part.regressions.size for part in parts]
            second_log = logs[1] + inner if logs[1:] else 0 * inner + self.weight_count - 1
            places.append(np.c_[logs[0] + outer, second_log, 0 * inner + self._tabulated + scale])
            has_parents = len(parts[0].regressions.parents) > 0
            coarseness = outer / grid.margins[0].group_count + (0 if has_parents else self.size)
            keys.append(np.array([coarseness, inner + 1 if parts[1:] else inner]))
        order = np.lexsort(np.hstack(keys))
        systems = [part.regressions for part in self._margins]
        parents = np.concatenate([np.r_[one.parents, np.zeros(one.size, int)] for one in systems])
        arrays = order, np.concatenate(spans)[order], parents, np.concatenate(places)
        return NodeOrder(*(one.astype(np.uint32, order="C") for one in arrays))

    @cached_property
    def _margins(self) -> list[_Part]:
        return [part for own in self._parts for part in own]

    @property
    def _tabulated(self) -> int:
        return self._margins[-1].entries.stop

    @cached_property
    def weight_count(self) -> int:
        """The length of the weights."""
        return self._tabulated + self.factor_size + 1

    def weights(self, factor: Array) -> Array:
        """Return them at a factor."""
        found = np.empty(self.weight_count)
        for regressions, arguments, entries in self._margins:
            regressions.table.write(found[entries], factor[arguments])
        found[self._tabulated : -1], found[-1] = factor, 0.0
        return found

    def reverse_weights(self, factor: Array, d_weights: Array) -> Array:
        """Return the factor's cotangent."""
        found = d_weights[self._tabulated : -1].copy()
        for regressions, arguments, entries in self._margins:
            found[arguments] += regressions.table.pullback(factor[arguments], d_weights[entries])
        return found

    @cached_property
    def sets(self) -> Sets:
        """Those that sum to zero, numbered across the grids."""
        labels, count = [], 0
        for own in (grid.components for grid in self.grids):
            labels.append(np.where(own < 0, -1, own + count))
            count += own.max() + 1
        return Sets.of(np.concatenate(labels))

    def _arrays(self) -> tuple[Array, ...]:
        return *self.nodes, *self.sets

    # As one matrix

    @cached_property
    def entries(self) -> tuple[sparse.csr_array, Array, Array]:
        """The pattern of all the regressions, and the two weights whose product is each entry.

        Those are places in the weights, whose last stands for -1.
        """
        past, firsts, seconds, patterns = self.weight_count - 1, [], [], []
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

    def matrix(self, weights: Array) -> sparse.csr_array:
        """Return B, such that w − B w is the nodes' innovations."""
        (pattern, first, second), weights = self.entries, np.r_[weights[:-1], -1.0]
        values = -weights[first] * weights[second]
        return sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)

    def reverse_matrix(self, weights: Array, d_values: Array) -> Array:
        """Return the weights' cotangent from that of B's entries."""
        (_, first, second), weights = self.entries, np.r_[weights[:-1], -1.0]
        of_first = np.bincount(first, d_values * weights[second], len(weights))
        return -(of_first + np.bincount(second, d_values * weights[first], len(weights)))


class PriorWeights(Stepped):
    """A prior's weights, from a factor. It is all of a gradient that runs as Python."""

    __props__ = ("prior",)
    ranks = (1,)

    def __init__(self, prior: SparsePrior) -> None:
        self.prior = prior

    def forward(self, *inputs: Array) -> list[Array]:
        return [self.prior.weights(*inputs)]

    def reverse(self, *arguments: Array) -> list[Array]:
        factor, _, d_weights = arguments
        return [self.prior.reverse_weights(factor, d_weights)]


def _diagonal_blocks(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    """As `sparse.block_diag`, but each row keeps the order of its entries."""
    offsets = np.cumsum([0, *(one.shape[0] for one in blocks)])
    columns = np.concatenate([one.indices + at for one, at in zip(blocks, offsets, strict=False)])
    starts = np.r_[0, np.concatenate([np.diff(one.indptr) for one in blocks]).cumsum()]
    arrays = np.ones(len(columns), bool), columns.astype(np.int32), starts.astype(np.int32)
    return sparse.csr_array(arrays, (offsets[-1],) * 2)
