"""What graphs and point clouds share: eigenpairs that come from a matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.manifold import Eigenbasis, Orders, Space, Spectrum, without_negligible

_solved = Memo(4)


@dataclass(frozen=True, eq=False)
class Finite(Space):
    """Saved draws hold the eigenvalues, and what it takes to find the eigenvectors again.

    `components` has the component of each node, or is `None` if they count as one. Each function
    lives on one component, and each component has the same variance, averaged over itself.
    """

    values: Array
    components: Array | None = field(default=None, kw_only=True)

    @property
    def capacity(self) -> float:
        return len(self.values)

    @property
    def component_count(self) -> int:
        return 1 if self.components is None else int(self.components.max()) + 1

    def eigenvalues(self, count: int) -> Array:
        return self.values[:count]

    def solve(self) -> tuple[Array, Array]:
        """Return at least `capacity` eigenvalues, and columns with a mean square of 1."""
        raise NotImplementedError

    def locate(self, points: Array) -> Array:
        """Return the node nearest to each point."""
        raise NotImplementedError

    @cached_property
    def _order(self) -> tuple[Array, Array]:
        """The column of `solve` for each function, and its component."""
        if self.components is None:
            return np.arange(len(self.values)), np.zeros(len(self.values), dtype=int)
        homes = homes_of(self.solve()[1], self.components)[: len(self.values)]
        # Rounding must not decide the order among equal eigenvalues.
        order = np.lexsort((homes, self.values))
        return order, homes[order]

    @property
    def homes(self) -> Array:
        """The component on which each function lives."""
        return self._order[1]

    @cached_property
    def vectors(self) -> Array:
        """A row for each function.

        An eigensolver may return any basis of an eigenspace, and another on the next machine.
        This is the one nearest to fixed vectors.
        """
        found, (order, homes) = self.solve()[1], self._order
        # Unlike a Generator's, this stream is the same in every release of NumPy.
        probes = np.random.RandomState(0).standard_normal((len(self.values), len(found)))
        starts = 1 + np.flatnonzero((np.diff(self.values) > 0) | (np.diff(homes) != 0))
        for own in np.split(np.arange(len(self.values)), starts):
            left, _, right = np.linalg.svd(probes[own] @ found[:, order[own]])
            probes[own] = left @ right @ found[:, order[own]].T
        return probes

    def ranks(self, basis: Eigenbasis) -> Array:
        return self._ranks[: basis.size]

    @cached_property
    def _ranks(self) -> Array:
        return pd.Series(self.values).groupby(self.homes).rank(method="min").to_numpy()

    @cached_property
    def _volumes(self) -> Array:
        """Each component's share of the whole."""
        if self.components is None:
            return np.ones(1)
        volumes = np.bincount(self.components, self.quadrature(0)[1])
        return volumes / volumes.sum()

    def _log_variances(self, logs: Numeric, size: int) -> Numeric:
        """Return the log of the mean variance that the first functions give each component."""
        homes, xp = self.homes[:size], namespace(logs)
        if xp is np:
            totals = np.bincount(homes, np.exp(logs))
        else:
            totals = xp.zeros(self.component_count, dtype="float64")[homes].inc(xp.exp(logs))
        return xp.log(totals / self._volumes)

    def balanced(self, logs: Numeric, size: int) -> Numeric:
        if self.components is None:
            return logs
        main = np.argmax(np.bincount(self.homes))
        variances = self._log_variances(logs - logs.max(), size)
        shifts = variances[main] + np.log(self._volumes[main]) - variances
        return logs + shifts[self.homes[:size]]

    def levels(self, size: int = 0) -> tuple[Array, Array]:
        """Each function counts alone, since equal eigenvalues may belong to two components."""
        return self.values, np.ones(len(self.values))

    def log_shares(self, spectrum: Spectrum, size: int = 0) -> tuple[Array, Numeric]:
        return super().log_shares(lambda values: self.balanced(spectrum(values), len(values)))

    def correlation(
        self, spectrum: Spectrum, a: Array, b: Array, da: Orders = None, db: Orders = None
    ) -> Numeric:
        return self._sum(self._shares(spectrum), a, b, da, db)

    def variance(self, spectrum: Spectrum, points: Array, derivative: Orders = None) -> Array:
        shares = without_negligible(self._shares(spectrum))
        return shares @ self.functions(len(shares), points, derivative) ** 2

    def _shares(self, spectrum: Spectrum) -> Numeric:
        logs = self.log_shares(spectrum)[1]
        if (xp := namespace(logs)) is np:
            return np.exp(logs)
        return xp.specify_shape(xp.exp(logs), len(self.values))


def components_of(joins: Any) -> Array | None:
    """Return each node's component, or `None` if the matrix joins them all."""
    count, components = connected_components(joins, directed=False)
    return components.astype(np.int64) if count > 1 else None


def homes_of(vectors: Array, components: Array | None) -> Array:
    """Return the component on which each column lives."""
    if components is None:
        return np.zeros(vectors.shape[1], dtype=int)
    return components[np.argmax(vectors != 0, axis=0)]


def by_component(
    solve: Callable[[Array], tuple[Array, Array]], components: Array | None, count: int, wanted: int
) -> tuple[Array, Array]:
    """Return the lowest eigenpairs on `count` nodes, given `solve(rows)` for one component."""
    labels = np.zeros(count, dtype=int) if components is None else components
    order, found = np.argsort(labels, kind="stable"), []
    for rows in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        values, vectors = solve(rows)
        found += [(value, rows, vector) for value, vector in zip(values, vectors.T, strict=True)]
    lowest = sorted(found, key=lambda pair: pair[0])[:wanted]
    vectors = np.zeros((len(lowest), count))
    for out, (_, rows, vector) in zip(vectors, lowest, strict=True):
        out[rows] = vector
    return np.array([pair[0] for pair in lowest]), vectors.T


def largest_component(values: Array, vectors: Array, components: Array | None) -> tuple[int, Array]:
    """Return the component with the most of these eigenvalues, and its own.

    It sets the dimension and the lengths in the priors, so that islands change neither.
    """
    homes = homes_of(vectors, components)[: len(values)]
    main = int(np.argmax(np.bincount(homes, values > 0)))
    return main, values[homes == main]


def solved_once[T](solve: Callable[..., T], *arguments: Any) -> T:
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
