"""The intrinsic conditional autoregression on a graph, by a sparse factor of its Laplacian."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import spilu, splu

from pymc_bnp.bridge.caching import cached_jit
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo

_WITHOUT_PIVOTING: dict = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
_FIRST_SD = 10.0  # of a component's first row, which its mean removes
_MAX_ENTRIES = 20_000_000  # in the factor; a map of 50,000 areas has under 2 million
_DENSE = 3_000  # nodes
_CHUNK = 4_000_000  # covariances held at once


def row_order(adjacency: sparse.csr_array) -> Array:
    """Return the node of each row: by component, a minimum-degree order reversed."""
    matrix = sparse.csc_array(laplacian(adjacency.sign()) + sparse.eye_array(adjacency.shape[0]))
    # SciPy gives the order only with a factor, and one that drops every entry costs nothing.
    steps = spilu(matrix, 1.0, 1.0, permc_spec="MMD_AT_PLUS_A", **_WITHOUT_PIVOTING).perm_c
    order = np.lexsort((-steps, connected_components(adjacency, directed=False)[1]))
    lower = sparse.tril(adjacency[order[::-1]][:, order[::-1]], format="csr")
    if _factor_entries(lower.indptr.astype(int), lower.indices.astype(int)) > _MAX_ENTRIES:
        raise ValueError(
            f"The Cholesky factor of this graph would have over {_MAX_ENTRIES:,} entries, since "
            "its edges join distant nodes. Keep only edges between neighbours, or merge nodes."
        )
    return order.astype(np.int64)


class Autoregression:
    """Each component sums to zero, and has a geometric mean variance of 1. An island is N(0, 1).

    `weights`, `log_sd`, `position` and `component` are as in a `SparseRoot`. `variances` has one
    for each node.
    """

    def __init__(self, adjacency: sparse.csr_array, order: Array) -> None:
        self.position, count = np.argsort(order), len(order)
        by_row = adjacency[order][:, order]
        self._labels = labels = connected_components(by_row, directed=False)[1]
        firsts, self._sizes = np.unique(labels, return_index=True, return_counts=True)[1:]
        is_joined = self._sizes > 1
        self.component = np.where(is_joined, is_joined.cumsum() - 1, -1)[labels]
        self._centring = sparse.csr_array(
            ((is_joined / self._sizes)[labels], (labels, np.arange(count)))
        )

        # A prior on each first row makes the precision proper, and changes only that row's pivot.
        proper = np.zeros(count)
        proper[firsts] = np.where(is_joined, by_row.sum(axis=1)[firsts], 1.0)
        precision = sparse.csr_array(laplacian(by_row) + sparse.diags_array(proper))
        self.weights, pivots = self._factorise(precision, proper == 0)

        links = self.weights.indptr.astype(int), self.weights.indices.astype(int)
        with_mean = self._solve(is_joined[labels] / self._sizes[labels])
        variances = _marginal_variances(*links, self.weights.data, 1 / pivots)
        variances += (self._centring @ with_mean)[labels] - 2 * with_mean
        self._scaling = np.exp(np.bincount(labels, np.log(variances)) / self._sizes)[labels]
        self.variances = (variances / self._scaling)[self.position]
        self.log_sd = -np.log(pivots * self._scaling) / 2
        self.log_sd[firsts[is_joined]] = np.log(_FIRST_SD)
        self._blocks = Memo(3)

    def _factorise(
        self, precision: sparse.csr_array, has_parents: Array
    ) -> tuple[sparse.csr_array, Array]:
        """Return W and D, where the precision is (I − W)ᵀ D (I − W)."""
        try:
            self._lu = splu(precision[::-1, ::-1].tocsc(), "NATURAL", **_WITHOUT_PIVOTING)
        except RuntimeError:
            raise ValueError(_BARELY_JOINED) from None
        weights = -sparse.csr_array(sparse.tril(self._lu.L, -1).T)[::-1, ::-1]
        weights.sort_indices()
        if not np.allclose(weights.sum(axis=1), has_parents, rtol=0, atol=1e-6):
            raise ValueError(_BARELY_JOINED)
        return weights, self._lu.U.diagonal()[::-1]

    def _solve(self, values: Array) -> Array:
        return self._lu.solve(values[::-1])[::-1]

    def covariance(self, a: Array, b: Array) -> Array:
        """Return the covariances between two lists of nodes. Do not change the result."""
        if len(self.position) <= _DENSE:
            return self._dense[np.ix_(a, b)]
        if len(a) < len(b):
            return self.covariance(b, a).T
        return self._blocks.get((a, b), lambda: self._block(a, b))

    @cached_property
    def _dense(self) -> Array:
        return self._block(*[np.arange(len(self.position))] * 2)

    def _block(self, a: Array, b: Array) -> Array:
        def centred(columns: Array) -> Array:
            return columns - (self._centring @ columns)[self._labels]

        rows, count = self.position[a], len(self.position)
        wanted, index = np.unique(self.position[b], return_inverse=True)
        parts = [
            centred(self._solve(centred(1.0 * (np.arange(count)[:, None] == part))))[rows]
            for part in np.array_split(wanted, 1 + len(wanted) * count // _CHUNK)
        ]
        return np.hstack(parts)[:, index] / self._scaling[rows, None]


_BARELY_JOINED = (
    "Parts of the graph are joined only by weights so small that rounding error hides them. Set "
    "those to 0, or give every edge a weight of 1."
)


@cached_jit()
def _factor_entries(starts: Array, columns: Array) -> int:
    """Count a Cholesky factor's entries along its elimination tree, until they are too many."""
    count, total = len(starts) - 1, 0
    parent, seen_by = np.full(count, -1), np.full(count, -1)
    for i in range(count):
        seen_by[i] = i
        for j in columns[starts[i] : starts[i + 1]]:
            while seen_by[j] != i:
                if parent[j] < 0:
                    parent[j] = i
                seen_by[j], total, j = i, total + 1, parent[j]
        if total > _MAX_ENTRIES:
            break
    return total


@cached_jit()
def _marginal_variances(starts: Array, parents: Array, weights: Array, noise: Array) -> Array:
    """Takahashi's recursions, which need only the covariances of each row with its parents."""
    variances, covariances = noise.copy(), np.zeros(len(weights))
    slot = np.full(len(noise), -1)
    for i in range(len(noise)):
        for p in range(starts[i], starts[i + 1]):
            slot[parents[p]] = p
        for p in range(starts[i], starts[i + 1]):
            k = parents[p]
            covariances[p] += weights[p] * variances[k]
            for r in range(starts[k], starts[k + 1]):
                q = slot[parents[r]]
                if q >= starts[i]:
                    covariances[p] += weights[q] * covariances[r]
                    covariances[q] += weights[p] * covariances[r]
        for p in range(starts[i], starts[i + 1]):
            variances[i] += weights[p] * covariances[p]
    return variances
