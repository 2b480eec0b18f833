"""The features at fixed inputs, as a linear map that is cheap to apply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pymc_bnp.bridge.lanes import LANES
from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.grouped import copies_of
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.basis.parts import CHUNK, Part, parts_of, row_chunks

MAX_TABLE = 250_000_000  # 3 GB, in both precisions
_MOST_DENSE = 400  # features of groups


def has_many_groups(bases: Sequence[Any]) -> bool:
    """Return whether groups have so many features that the Hessian should be sparse."""
    return sum(basis.size for basis in bases if copies_of(basis).count > 1) > _MOST_DENSE


@dataclass(frozen=True, eq=False)
class Features:
    """The basis functions of several terms, stacked."""

    terms: Sequence[Process]
    bases: Sequence[ProductBasis]
    derivative: Orders = None

    @property
    def size(self) -> int:
        """The number of features."""
        return sum(basis.size for basis in self.bases)

    def _pairs(self) -> Iterator[tuple[HasBasis, Any]]:
        return zip((term.require(HasBasis) for term in self.terms), self.bases, strict=True)

    def __call__(self, points: Array) -> Array:
        return np.concatenate(
            [term.features(basis, points, self.derivative) for term, basis in self._pairs()]
        )

    def parts(self, points: Array) -> list[Part]:
        """Return the parts of a design at these rows."""
        terms = [term.factorised(basis, points, self.derivative) for term, basis in self._pairs()]
        return parts_of(terms, points, self.derivative)

    @property
    def bandlimit(self) -> float:
        """The top frequency, in the units of a lone input."""
        return max(term.bandlimit(basis) for term, basis in self._pairs())


class Table(NamedTuple):
    """The parts' arrays, end to end.

    A row of `parts` has one's width, sites and stencil's width, and then where its weights,
    values and stencils begin.
    """

    parts: Array
    values: Array
    start: Array  # a row for each part
    stencils: Array


class Design:
    """The sum of some parts, each with its own weights."""

    def __init__(self, features: Any, points: Array) -> None:
        self.features, self.points, self.rows = features, points, len(points)
        self.is_sparse = has_many_groups(features.bases)
        self.held = Held(self._tabulate)
        # The last response seen and its moments: PyMC builds each logp several times.
        self.summaries = Memo()

    @cached_property
    def parts(self) -> list[Part]:
        """They tabulate their features only once those are used."""
        return self.features.parts(self.points)

    @cached_property
    def columns(self) -> list[slice]:
        """The weights of each part."""
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *(p.size for p in self.parts)]))]

    @property
    def table_size(self) -> int:
        """The number of values of features that a product reads."""
        return sum(p.width * (p.sites if p.groups is None else p.rows) for p in self.parts)

    def check_size(self) -> None:
        """Refuse a table of features that would not fit in memory."""
        if self.table_size > MAX_TABLE:
            largest = max(self.parts, key=lambda part: part.sites * part.width)
            raise TooLargeError(
                f"x has {largest.sites:,} distinct rows and the basis {largest.width:,} features; "
                f"their product may be at most {MAX_TABLE:,}. Round x so that rows repeat, or pass "
                "a smaller solver=bnp.solvers.Basis(...)."
            )

    def _each(self) -> Iterator[tuple[Part, slice]]:
        self.check_size()
        return zip(self.parts, self.columns, strict=True)

    def _tabulate(self) -> Table:
        parts = [part for part, _ in self._each()]
        values, starts, stencils = zip(*(part.tabulated() for part in parts), strict=True)
        vectors = [*map(_in_vectors, stencils)]
        sizes = [
            [*one.shape, own.size // self.rows] for one, own in zip(values, vectors, strict=True)
        ]
        lengths = np.array([[one.size for one in each] for each in (parts, values, vectors)])
        entries = np.column_stack([sizes, (lengths.cumsum(axis=1) - lengths).T])
        flat = np.concatenate([one.ravel() for one in values])
        return Table(entries.copy(), flat, np.array(starts, np.int64), np.concatenate(vectors))

    def apply(self, weights: Array) -> Array:
        """Return f at the rows."""
        return sum(part.apply(weights[columns]) for part, columns in self._each())  # type: ignore[return-value]

    def adjoint(self, values: Any) -> Array:
        """Multiply by the transpose."""
        return np.concatenate([part.adjoint(values) for part, _ in self._each()])

    def gram(self, precision: Array, other: Design) -> Any:
        """Return selfᵀ diag(precision) other, which is sparse where there are many groups."""
        if other is self and np.ptp(precision) < 1e-4 * abs(level := precision.mean()):
            return level * self._unweighted_gram  # as under normal noise, but for rounding
        return self._gram(precision, other)

    @cached_property
    def _unweighted_gram(self) -> Any:
        return self._gram(np.ones(self.rows), self)

    def _gram(self, precision: Array, other: Design) -> Any:
        blocks: list[list[Any]] = []
        for a, (part, _) in enumerate(self._each()):
            known = [row[a].T for row in blocks] if other is self else []
            blocks.append(known + [part.gram(precision, b) for b in other.parts[len(known) :]])
        if self.is_sparse or other.is_sparse:
            return sparse.block_array(
                [[*map(sparse.csr_array, row)] for row in blocks], format="csr"
            )
        return np.block([[*map(as_dense, row)] for row in blocks])

    def moments(self, columns: Array) -> tuple[Array, Array]:
        """Return the Gram matrix and the products with `columns`, without a large table."""
        if self.table_size <= CHUNK or all(part.is_interpolated for part in self.parts):
            return self._unweighted_gram, self.adjoint(columns)
        (sites, index), size = distinct_rows(self.points), self.features.size
        sums, counts = (
            np.array([np.bincount(index, one) for one in columns.T]).T,
            np.bincount(index),
        )
        gram, products = np.zeros((size, size)), np.zeros((size, columns.shape[1]))
        for rows in row_chunks(len(sites), size):
            block = self.features(sites[rows])
            products += block @ sums[rows]
            block *= np.sqrt(counts[rows])
            gram += block @ block.T
        return gram, products


def _in_vectors(stencil: Array) -> Array:
    """Lay out the first eight columns of every row, then the next eight, padded with zeros."""
    if stencil.shape[1] == 1:
        return stencil.ravel()
    padded = np.pad(stencil, [(0, 0), (0, -stencil.shape[1] % LANES)])
    return padded.reshape(len(stencil), -1, LANES).swapaxes(0, 1).ravel()


def as_dense(matrix: Any) -> Array:
    """Return a sparse or a dense matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix
