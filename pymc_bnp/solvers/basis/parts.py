"""One term's features on its own inputs, tabulated once for all the rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bnp.bridge.linking import kernel
from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.numerics.interpolation import STENCIL, interpolation
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.protocols import Factorised

# Grid nodes for each half wave. Interpolation is then within 2e-4 at the very top frequency,
# which carries almost no weight, and within 1e-6 at half of it.
_OVERSAMPLING = 4
CHUNK = 4_000_000  # values of features held at once
_MOST_CELLS = 4_000_000


def row_chunks(rows: int, width: int) -> Iterator[slice]:
    """Yield few enough rows at a time for `width` values in each."""
    step = 1 + CHUNK // width
    return (slice(start, start + step) for start in range(0, rows, step))


class Part:
    """The features at some sites, and a sparse map from the sites to the rows.

    The sites are the distinct values of the part's own inputs or, for many values of one input, a
    grid from which the rows are interpolated. A product then costs about 8 operations a row,
    however large the basis.
    """

    groups: Any = None
    count = 1

    def __init__(self, terms: Sequence[Factorised], points: Array, derivative: Orders) -> None:
        self.terms, self.points, self.derivative = terms, points, derivative
        self.rows, self.width = len(points), sum(term.basis.size for term in terms)
        self.axes = sorted({axis for term in terms for axis in term.core.input_axes})

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.count * self.width

    def _bandlimit(self) -> float:
        return max(term.core.bandlimit(term.basis) for term in self.terms)

    @cached_property
    def layout(self) -> tuple[Array, Array, Array]:
        """The sites, and for each row its first site and its weights on those from there."""
        own = self.points[:, self.axes] if self.axes else np.zeros((self.rows, 1))
        for domain in (term.core.domain for term in self.terms):
            if domain is not None and self.axes and list(domain.axes) == self.axes:
                own = domain.representatives(self.points)
        values, start = distinct_rows(own)
        stencil = np.ones((self.rows, 1))
        if len(self.axes) == 1 and len(values) > 1:
            nodes = _OVERSAMPLING * self._bandlimit() * np.ptp(values) / np.pi
            if len(values) > 1.5 * (nodes + STENCIL) + 256:
                grid, start, stencil = interpolation(own[:, 0], max(int(nodes) + 1, 256))
                values = grid[:, None]
        sites = np.tile(self.points[0], (len(values), 1))
        sites[:, self.axes] = values[:, : len(self.axes)]
        if (multipliers := self.terms[0].multipliers) is not None:
            stencil *= multipliers[:, None]
        return sites, start, stencil

    @property
    def sites(self) -> int:
        """The number of points at which the features are tabulated."""
        return len(self.layout[0])

    @property
    def is_interpolated(self) -> bool:
        """Whether the sites are a grid."""
        return self.layout[2].shape[1] > 1

    @cached_property
    def spread(self) -> sparse.csr_array:
        """The map from values at the sites to values at the rows."""
        sites, start, stencil = self.layout
        return _banded(stencil, start, len(sites))

    @cached_property
    def values(self) -> Array:
        """The features at the sites."""
        sites = self.layout[0]
        values = np.empty((self.width, len(sites)))
        for rows in row_chunks(len(sites), self.width):
            values[:, rows] = np.concatenate(
                [term.shared(sites[rows], self.derivative) for term in self.terms]
            )
        return values

    def tabulated(self) -> tuple[Array, Array, Array]:
        """Return `values` for a kernel, and each row's first site and stencil."""
        # A gradient streams the table twice, so its size sets the speed. Sums stay in double.
        return self.values.astype(np.float32), *self.layout[1:]

    def at_rows(self) -> Array:
        """Return the features with a row for each row of x."""
        return self.spread @ self.values.T

    def apply(self, weights: Array) -> Array:
        """Return the part's sum at the rows."""
        return self.spread @ (self.values.T @ weights)

    def adjoint(self, values: Any) -> Array:
        """Multiply by the transpose."""
        return self.values @ (self.spread.T @ values)

    def gram(self, precision: Array, other: Part) -> Any:
        """Return selfᵀ diag(precision) other."""
        if other.groups is not None:
            return other.gram(precision, self).T
        if other is self and not self.is_interpolated:
            (_, start, stencil), values = self.layout, self.values
            return (values * np.bincount(start, precision * stencil[:, 0] ** 2)) @ values.T
        if self.sites * other.sites <= min(64 * self.rows, _MOST_CELLS):
            cells = np.zeros((self.sites, other.sites))
            _add_cells(cells, precision.astype(float), *self.layout[1:], *other.layout[1:])
            return self.values @ cells @ other.values.T
        if self.is_interpolated and other.is_interpolated:
            inner = self.spread.T @ (sparse.diags_array(precision) @ other.spread)
            return self.values @ (inner @ other.values.T)
        if other.width > self.width:
            return other.gram(precision, self).T
        return self.adjoint(precision[:, None] * other.at_rows())


class GroupedPart(Part):
    """Each row takes the weights of its own group, so its cost is that of one group's features."""

    def __init__(self, terms: Sequence[Factorised], points: Array, derivative: Orders) -> None:
        super().__init__(terms, points, derivative)
        self.groups, self.count = terms[0].groups, terms[0].count

    def _bandlimit(self) -> float:
        return np.inf

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The features of every group, at the rows."""
        return _banded(self.at_rows(), self.groups * self.width, self.size)

    def tabulated(self) -> tuple[Array, Array, Array]:
        """There are no sites: a row's stencil is its features, on its own group's weights."""
        features = self.matrix.data.reshape(self.rows, self.width)
        return np.zeros((self.width, 0), np.float32), self.groups * self.width, features

    def apply(self, weights: Array) -> Array:
        return self.matrix @ weights

    def adjoint(self, values: Any) -> Array:
        found = self.matrix.T @ values
        return found.toarray() if sparse.issparse(found) else found

    def gram(self, precision: Array, other: Part) -> Any:
        if other.groups is None:
            return self._by_group(precision, other).reshape(self.size, other.width)
        if self.width * other.width > 1 and np.array_equal(self.groups, other.groups):
            places = np.arange(self.count + 1)
            return sparse.bsr_array((self._by_group(precision, other), places[:-1], places)).tocsr()
        return (self.matrix.T @ (sparse.diags_array(precision) @ other.matrix)).tocsr()  # type: ignore[attr-defined]

    def _by_group(self, precision: Array, other: Part) -> Array:
        """Return, for each group, the products of the two parts' features over its rows."""
        right = precision[:, None] * other.at_rows()
        if self.width == 1:
            return self.adjoint(right)[:, None]
        left, order = self.matrix.data.reshape(self.rows, self.width), np.argsort(self.groups)
        ends = np.cumsum(np.bincount(self.groups, minlength=self.count))
        return np.array([left[rows].T @ right[rows] for rows in np.split(order, ends[:-1])])


def _banded(entries: Array, start: Array, columns: int) -> sparse.csr_array:
    """Return the matrix whose row i has `entries[i]` from the column `start[i]` on."""
    rows, width = entries.shape
    places, offsets = (start[:, None] + np.arange(width)).ravel(), np.arange(rows + 1) * width
    return sparse.csr_array((entries.ravel(), places, offsets), (rows, columns))


@kernel
def _add_cells(
    cells: Array, precision: Array, start: Array, stencil: Array, other_start: Array, other: Array
) -> None:
    """Add each row's precision to the cells of two parts' sites that it lies among."""
    for row in range(len(precision)):
        first = np.uint64(other_start[row])
        for a in range(stencil.shape[1]):
            line, weight = cells[start[row] + a], precision[row] * stencil[row, a]
            for b in range(np.uint64(other.shape[1])):
                line[first + b] += weight * other[row, b]


def parts_of(terms: Sequence[Factorised], points: Array, derivative: Orders) -> list[Part]:
    """Give each term a part. A constant costs least in that of a neighbour."""
    runs: list[list[Factorised]] = []
    for term in terms:
        joined = [*runs[-1], term] if runs else []
        is_plain = all(one.groups is None and one.multipliers is None for one in joined)
        if joined and is_plain and sum(bool(one.core.input_axes) for one in joined) <= 1:
            runs[-1] = joined
        else:
            runs.append([term])
    return [
        (Part if run[0].groups is None else GroupedPart)(run, points, derivative) for run in runs
    ]
