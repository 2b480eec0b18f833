"""What the solvers share that work at the distinct inputs."""

from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.processes.base import Orders


class SparseDesign:
    """A linear map to the rows that has few entries in each."""

    matrix: sparse.csr_array
    rows: int
    held: Held

    def apply(self, values: Array) -> Array:
        """Return the rows' values."""
        return self.matrix @ values

    def adjoint(self, values: Array) -> Array:
        """Multiply by the transpose."""
        return self.matrix.T @ values

    def gram(self, precision: Array, other: SparseDesign) -> sparse.csr_array:
        """Return selfᵀ diag(precision) other."""
        return self._transposed @ (sparse.diags_array(precision, format="csr") @ other.matrix)

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return self.matrix.T.tocsr()


class SiteDesign(SparseDesign):
    """The linear map that gives each row its site's value."""

    def __init__(self, index: Array, sites: int, held: Held) -> None:
        self.index, self.sites, self.rows, self.held = index, sites, len(index), held
        self.matrix = selection(index, sites)

    def apply(self, values: Array) -> Array:
        return values[self.index]


def selection(index: Array, count: int) -> sparse.csr_array:
    """Return the matrix that picks one of `count` values for each row."""
    rows = len(index)
    return sparse.csr_array((np.ones(rows), index, np.arange(rows + 1)), (rows, count))


def check_at_sites(solver: str, index: Array, derivative: Orders) -> Array:
    """Return each row's site, where -1 stands for none."""
    if derivative is not None or (index < 0).any():
        raise ValueError(
            f"Under solver={solver!r} a likelihood can use f only at the x that it was built on. "
            "Build the model on the new x, or use solver='basis'."
        )
    return index


class Ties:
    """The rows at a site act as one observation of their weighted mean, and as pure noise about it.

    `columns` and `contrasts` are those two parts of each given column, the latter over the weights.
    """

    def __init__(self, index: Array, noise_weights: Array, columns: Array) -> None:
        self.index, self.row_noise_weights = index, noise_weights
        self.noise_weights = 1 / np.bincount(index, 1 / noise_weights)
        self.shares = self.noise_weights[index] / noise_weights
        self.columns = np.array([np.bincount(index, self.shares * one) for one in columns])
        self.contrasts = (columns - self.columns[:, index]) / noise_weights
        self.within = (self.contrasts * noise_weights) @ self.contrasts.T
        self.count = len(index) - len(self.noise_weights)  # of independent contrasts
        self.log_noise_weights = np.log(noise_weights).sum() - np.log(self.noise_weights).sum()

    def log_normaliser(self, noise: Numeric) -> Numeric:
        """Return that of the contrasts' density."""
        return -(self.count * namespace(noise).log(2 * np.pi * noise) + self.log_noise_weights) / 2

    def by_row(self, solved: Array, diagonal: Array, noise: float) -> tuple[Array, Array]:
        """Given C⁻¹ times each column, and the diagonal of C⁻¹, at the sites, return the rows'."""
        own = (1 - self.shares) / (noise * self.row_noise_weights)
        return (
            self.shares * solved[:, self.index] + self.contrasts / noise,
            self.shares**2 * diagonal[self.index] + own,
        )
