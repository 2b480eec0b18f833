"""What graphs and point clouds share: eigenpairs that come from a matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_bnp.backend.arrays import Array
from pymc_bnp.backend.memo import Memo
from pymc_bnp.domains.manifold import Orders, Space, Spectrum

_solved = Memo(4)


@dataclass(frozen=True, eq=False)
class Finite(Space):
    """Saved draws hold the eigenvalues, and what it takes to find the eigenvectors again."""

    values: Array

    @property
    def capacity(self) -> float:
        return len(self.values)

    def eigenvalues(self, count: int) -> Array:
        return self.values[:count]

    def solve(self) -> tuple[Array, Array]:
        """Return at least `capacity` eigenvalues, and columns with a mean square of 1."""
        raise NotImplementedError

    def locate(self, points: Array) -> Array:
        """Return the node nearest to each point."""
        raise NotImplementedError

    @cached_property
    def vectors(self) -> Array:
        """A row for each function.

        An eigensolver may return any basis of an eigenspace, and another on the next machine.
        This is the one nearest to fixed vectors.
        """
        found = self.solve()[1]
        # Unlike a Generator's, this stream is the same in every release of NumPy.
        probes = np.random.RandomState(0).standard_normal((len(self.values), len(found)))
        starts = np.unique(self.values, return_index=True)[1]
        for own in np.split(np.arange(len(self.values)), starts[1:]):
            left, _, right = np.linalg.svd(probes[own] @ found[:, own])
            probes[own] = left @ right @ found[:, own].T
        return probes

    def variance(self, spectrum: Spectrum, points: Array, derivative: Orders = None) -> Array:
        shares, _ = self._shares(spectrum)
        return shares @ self.functions(len(shares), points, derivative) ** 2


def solved_once(solve: Callable[..., tuple[Array, Array]], *arguments: Array | float) -> tuple:
    """Every call of `predict` reads the space afresh from the draws."""
    return _solved.get((solve, *arguments), lambda: solve(*arguments))


def tied(values: Array, largest: float) -> Array:
    """Make eigenvalues equal that rounding has parted, given the size of the matrix's largest."""
    values = np.r_[0, values.clip(0)]
    is_new = np.r_[True, np.diff(values) > 1e-12 * largest + 1e-8 * values[1:]]
    return values[is_new][np.cumsum(is_new) - 1][1:]


def wavelengths(values: Array, ndim: int, at_most: float = np.inf) -> Array:
    """Return a `span`, from the first eigenvalue that Weyl's law fits to the lowest few dozen.

    The first itself would be all but zero wherever two parts are barely joined.
    """
    ranks = np.flatnonzero(values)[:30]
    first = np.median(values[ranks] / (ranks / 2) ** (2 / ndim))
    return np.full(ndim, 2 * np.pi / np.sqrt(min(first, at_most)))
