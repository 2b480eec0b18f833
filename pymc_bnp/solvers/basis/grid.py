"""f on a grid: some rows of the leading inputs, times some nodes of the last.

Features are products over the axes, so f there is two small matrix products, with no table of
every feature at every point.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.bridge.linalg import add_multiple, dot
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.basis.ops import live_scales

_NEGLIGIBLE = 1e-20


class GridFactors(NamedTuple):
    """Feature j at (row r, node k) is `leading[first[j], r] * last[second[j], k]`."""

    leading: Array
    last: Array
    first: Array
    second: Array

    @classmethod
    def of(cls, process: Process, bases: Sequence[Any], rows: Array, nodes: Array) -> GridFactors:
        """Stack the terms' features. With leading inputs, each must be a product over the axes."""
        parts: list[GridFactors] = []
        for term, basis in zip(process.terms, bases, strict=True):
            if rows.shape[1]:
                prefixes, first = np.unique(basis.index[:, :-1], axis=0, return_inverse=True)
                box, leading = term.domain, ProductBasis(basis.families[:-1], prefixes)
                part = cls(
                    leading((rows - box.low[:-1]) / box.span[:-1]),
                    basis.families[-1]((nodes - box.low[-1]) / box.span[-1]),
                    first.ravel(),
                    basis.index[:, -1],
                )
            else:
                ranks = np.arange(basis.size)
                features = term.require(HasBasis).features(basis, nodes[:, None])
                part = cls(np.ones((1, 1)), features, 0 * ranks, ranks)
            parts.append(part)
        return cls.stack(parts)

    @classmethod
    def stack(cls, parts: Sequence[GridFactors]) -> GridFactors:
        """Join several terms' features into one list."""
        starts = np.cumsum([(0, 0), *((len(one.leading), len(one.last)) for one in parts)], axis=0)
        moved = [
            one._replace(first=one.first + first, second=one.second + second)
            for one, (first, second) in zip(parts, starts, strict=False)
        ]
        return cls(*map(np.concatenate, zip(*moved, strict=True)))


class GridDesign:
    """The linear map from weights to f on the grid.

    Where exp(f) is normalised, over each row or `jointly`, `masses(f)` gives the probabilities μ.
    The information about f is then a multiple of diag(μ) − μμᵀ, which spares the pilot a search.
    """

    def __init__(
        self, factors: GridFactors, masses: Callable | None = None, jointly: bool = False
    ) -> None:
        self.factors = GridFactors(*map(np.ascontiguousarray, factors))
        self.held = Held(self._arrays)
        self.shape = factors.leading.shape[1], factors.last.shape[1]
        self.rows, self.masses, self.jointly = self.shape[0] * self.shape[1], masses, jointly

    def _arrays(self) -> GridFactors:
        return self.factors

    def apply(self, weights: Array) -> Array:
        """Return f on the grid, row by row, for a vector of weights or for each column."""
        leading, last, first, second = self.factors
        table = np.zeros((*weights.shape[1:], len(leading), len(last)))
        table[..., first, second] = weights.T
        if len(leading) == 1:  # one product for all the columns
            partial = (table.reshape(-1, len(last)) @ last).reshape(*table.shape[:-1], -1)
        else:
            partial = table @ last
        return (leading.T @ partial).reshape(*weights.shape[1:], self.rows).T

    def adjoint(self, values: Array) -> Array:
        """Multiply values on the grid by the transpose of the map."""
        leading, last, first, second = self.factors
        table = leading @ values.T.reshape(*values.shape[1:], *self.shape) @ last.T
        return table[..., first, second].T

    def gram(self, precision: Array, other: GridDesign, centred: bool = False) -> Array:
        """Return Φᵀ diag(precision) Φ for a precision ≥ 0. `centred` removes each row's mean."""
        leading, last, first, second = self.factors
        by_row = np.empty((self.shape[0], len(last), len(last)))
        for block, mass in zip(by_row, precision.reshape(self.shape), strict=True):
            # A product with its own transpose costs half as much, and most nodes may have no mass.
            kept = mass > _NEGLIGIBLE * mass.max()
            root = last[:, kept] * np.sqrt(mass[kept])
            block[:] = root @ root.T
            if centred and mass.sum() > 0:
                block -= np.outer(last @ mass, last @ mass) / mass.sum()
        gram = np.empty((len(first), len(first)))
        for a, values in enumerate(leading):
            own = np.flatnonzero(first == a)
            products = np.tensordot(leading * values, by_row[:, second[own]], axes=1)
            gram[own] = products[first, :, second].T
        return gram

    def expected_hessian(self, f: Array) -> Array:
        """Return Φᵀ (diag(μ) − μμᵀ) Φ, summed over the densities on the grid."""
        assert self.masses
        masses = self.masses(f).ravel()
        means = self.adjoint(masses) * self.jointly
        return self.gram(masses, self, centred=not self.jointly) - np.outer(means, means)


class GroupedDesign(GridDesign):
    """A copy of a design for each group, whose samples have these `counts`.

    The weights run through the groups within each term, whose bases have these `sizes`.
    """

    def __init__(self, one: GridDesign, sizes: Sequence[int], counts: Array) -> None:
        leading, last, first, second = one.factors
        self.one, self.counts = one, counts
        by_term = np.split(np.arange(len(first)), np.cumsum(sizes)[:-1])
        features = np.concatenate([np.tile(own, len(counts)) for own in by_term])
        groups = np.concatenate([np.arange(len(counts)).repeat(size) for size in sizes])
        self._by_group = groups * len(first) + features
        copies, first = np.kron(np.eye(len(counts)), leading), first[features]
        factors = GridFactors(copies, last, groups * len(leading) + first, second[features])
        super().__init__(factors, one.masses)

    def expected_hessian(self, f: Array) -> Array:
        """Return a block for each group, in proportion to its count."""
        pairs = zip(self.counts, f.reshape(len(self.counts), -1), strict=True)
        blocks = [sparse.csr_array(count * self.one.expected_hessian(own)) for count, own in pairs]
        return sparse.block_diag(blocks, "csr")[self._by_group][:, self._by_group].toarray()


@kernel
def _on_grid(factors: GridFactors, u: Array, log_scales: Array) -> tuple[Array, Array]:
    scales = live_scales(log_scales)
    (prefixes, rows), nodes = factors.leading.shape, factors.last.shape[1]
    partial, used = np.zeros((prefixes, nodes)), np.zeros(prefixes)
    for j in range(len(u)):
        if scales[j] != 0:
            a, used[factors.first[j]] = factors.first[j], 1
            add_multiple(partial[a], scales[j] * u[j], factors.last[factors.second[j]], 0, nodes)
    f = np.zeros(rows * nodes)
    for r in range(rows):
        row = f[r * nodes : (r + 1) * nodes]
        for a in range(prefixes):
            if used[a] and factors.leading[a, r]:
                add_multiple(row, factors.leading[a, r], partial[a], 0, nodes)
    return f, scales


@kernel
def _on_grid_reverse(
    factors: GridFactors, u: Array, log_scales: Array, f: Array, scales: Array, d_f: Array
) -> tuple[Array, Array]:
    (prefixes, rows), nodes = factors.leading.shape, factors.last.shape[1]
    partial, used, row = np.zeros((prefixes, nodes)), np.zeros(prefixes), np.empty(nodes)
    for j in range(len(u)):
        used[factors.first[j]] += scales[j]
    for r in range(rows):
        for k in range(nodes):
            row[k] = d_f[r * nodes + k]
        for a in range(prefixes):
            if used[a] and factors.leading[a, r]:
                add_multiple(partial[a], factors.leading[a, r], row, 0, nodes)
    d_u, d_log_scales = np.zeros(len(u)), np.zeros(len(u))
    for j in range(len(u)):
        if scales[j] != 0:
            d_u[j] = scales[j] * dot(
                factors.last[factors.second[j]], partial[factors.first[j]], 0, nodes
            )
            d_log_scales[j] = d_u[j] * u[j]
    return d_u, d_log_scales


class OnGrid(Readout):
    """f on the grid, from `(u, log_scales)`."""

    forward, reverse = staticmethod(_on_grid), staticmethod(_on_grid_reverse)
    saved = (1,)
    default_output = 0

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, log_scales = inputs
        leading, last, first, second = self.held.arrays
        table = pt.zeros((len(leading), len(last)), "float64")[first, second].set(
            pt.exp(log_scales) * u
        )
        return [(leading.T @ (table @ last)).ravel()]
