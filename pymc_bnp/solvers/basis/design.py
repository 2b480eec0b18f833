"""The features at fixed inputs, as a linear map that is cheap to apply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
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
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.base import TooLargeError

STENCIL = LANES
# Grid nodes for each half wave. Interpolation is then within 2e-4 at the very top frequency,
# which carries almost no weight, and within 1e-6 at half of it.
_OVERSAMPLING = 4
MAX_TABLE = 250_000_000  # 3 GB, in both precisions
_CHUNK = 4_000_000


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

    def __call__(self, points: Array) -> Array:
        pairs = zip(self.terms, self.bases, strict=True)
        return np.concatenate(
            [
                term.require(HasBasis).features(basis, points, self.derivative)
                for term, basis in pairs
            ]
        )

    def chunks(self, points: Array, draws: int = 1) -> Iterator[tuple[slice, Array]]:
        """Yield few enough rows for the features, and for that many `draws` of f."""
        step = 1 + _CHUNK // max(self.size, draws)
        for start in range(0, len(points), step):
            rows = slice(start, start + step)
            yield rows, self(points[rows])

    @property
    def bandlimit(self) -> float:
        """The top frequency, in the units of a lone input."""
        pairs = zip(self.terms, self.bases, strict=True)
        return max(term.require(HasBasis).bandlimit(basis) for term, basis in pairs)


class Table(NamedTuple):
    """Row i of the design is `stencil[i] @ values[:, start[i] : start[i] + width].T`."""

    values: Array
    start: Array
    stencil: Array


class Design:
    """The features at some sites, and a sparse map from the sites to the rows.

    The sites are the distinct rows or, for many values of one input, a grid from which the rows
    are interpolated. A product then costs about 8 operations a row, however large the basis.
    """

    def __init__(self, features: Any, points: Array) -> None:
        self.features, self.points, self.rows = features, points, len(points)
        self.held = Held(self._tabulate)
        # The last response seen and its moments: PyMC builds each logp several times.
        self.summaries = Memo()

    @cached_property
    def _layout(self) -> tuple[Array, Array, Array]:
        sites, index = distinct_rows(self.points)
        if sites.shape[1] == 1 and len(sites) > 1:
            nodes = _OVERSAMPLING * self.features.bandlimit * np.ptp(sites) / np.pi
            if len(sites) > 1.5 * (nodes + STENCIL) + 256:
                return _interpolation(self.points[:, 0], max(int(nodes) + 1, 256))
        return sites, index, np.ones((self.rows, 1))

    @cached_property
    def spread(self) -> sparse.csr_array:
        """The map from values at the sites to values at the rows."""
        sites, start, stencil = self._layout
        width = stencil.shape[1]
        columns = (start[:, None] + np.arange(width)).ravel()
        offsets = np.arange(self.rows + 1) * width
        return sparse.csr_array((stencil.ravel(), columns, offsets), (self.rows, len(sites)))

    @property
    def sites(self) -> int:
        """The number of points at which the features are tabulated."""
        return len(self._layout[0])

    def check_size(self) -> None:
        """Refuse a table of features that would not fit in memory."""
        sites, size = self.sites, self.features.size
        if sites * size > MAX_TABLE:
            raise TooLargeError(
                f"x has {sites:,} distinct rows and the basis {size:,} features; their product may "
                f"be at most {MAX_TABLE:,}. Round x so that rows repeat, or pass a smaller "
                "solver=bnp.solvers.Basis(...)."
            )

    @cached_property
    def values(self) -> Array:
        """The features at the sites."""
        self.check_size()
        sites = self._layout[0]
        values = np.empty((self.features.size, len(sites)))
        for rows, block in self.features.chunks(sites):
            values[:, rows] = block
        return values

    def _tabulate(self) -> Table:
        _, start, stencil = self._layout
        # A gradient streams the table twice, so its size sets the speed. Sums stay in double.
        return Table(self.values.astype(np.float32), np.ascontiguousarray(start, np.int64), stencil)

    def apply(self, weights: Array) -> Array:
        """Return f at the rows."""
        return self.spread @ (self.values.T @ weights)

    def adjoint(self, values: Array) -> Array:
        """Multiply by the transpose."""
        return self.values @ (self.spread.T @ values)

    def gram(self, precision: Array, other: Design) -> Array:
        """Return selfᵀ diag(precision) other."""
        inner = self.spread.T @ (sparse.diags_array(precision) @ other.spread)
        if other is self and self._layout[2].shape[1] == 1:
            scaled = self.values * np.sqrt(inner.diagonal())
            return scaled @ scaled.T
        return self.values @ (inner @ other.values.T)

    def moments(self, columns: Array) -> tuple[Array, Array]:
        """Return the Gram matrix and the products with `columns`, without a table of the sites."""
        sites, _, stencil = self._layout
        if stencil.shape[1] > 1:
            return self.gram(np.ones(self.rows), self), self.adjoint(columns)
        sums, counts = self.spread.T @ columns, self.spread.sum(axis=0)
        gram = np.zeros((self.features.size,) * 2)
        products = np.zeros((self.features.size, columns.shape[1]))
        for rows, block in self.features.chunks(sites):
            products += block @ sums[rows]
            block *= np.sqrt(counts[rows])
            gram += block @ block.T
        return gram, products


def _interpolation(x: Array, intervals: int) -> tuple[Array, Array, Array]:
    """Return a grid and, for each x, its first node and its Lagrange weights."""
    step = np.ptp(x) / intervals
    lead = STENCIL // 2 - 1
    position = (x - x.min()) / step
    start = np.minimum(position.astype(np.int64), intervals - 1)
    nodes = np.arange(STENCIL) - lead
    polynomials = np.linalg.inv(np.vander(nodes, increasing=True))
    stencil = np.vander(position - start, STENCIL, increasing=True) @ polynomials
    grid = x.min() + step * (np.arange(intervals + STENCIL - 1) - lead)
    return grid[:, None], start, stencil
