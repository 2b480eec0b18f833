"""The Gaussian of the nodes at one factor, under a likelihood with a sparse Hessian."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.sparse import elimination
from pymc_bnp.solvers.sparse.elimination import Rows
from pymc_bnp.solvers.sparse.prior import SparsePrior
from pymc_bnp.solvers.sparse.sweeps import centred, conditional_sds, set_means

_TOLERANCE, _MAX_ITERATIONS = 1e-3, 200  # in posterior standard deviations, over all the nodes
_DRAWS, _MOST_LEVELS = 12, 64
UNSTABLE = 10.0  # an `error` at which the determinant cannot be trusted


class Curvature(NamedTuple):
    """A likelihood's Hessian in the nodes, and its entries where messages are kept."""

    hessian: sparse.csr_array
    cross: Rows
    diagonal: Array

    @classmethod
    def on(cls, pattern: Rows, hessian: sparse.csr_array) -> Curvature:
        """Read a Hessian at a pattern."""
        rows = np.repeat(np.arange(hessian.shape[0]), np.diff(pattern.starts))
        values = hessian[rows, pattern.columns] if len(rows) else np.zeros(0)
        return cls(hessian, pattern._replace(values=values), hessian.diagonal())


def message_pattern(
    prior: SparsePrior, factor: Array, hessian: sparse.csr_array, sd: Array, most: int, least: float
) -> Rows:
    """Return the entries that matter most at this factor: see `choose_messages`."""
    matrix = prior.matrix(weights := prior.weights(factor))
    q = conditional_sds(prior.nodes, weights) ** -2
    given = Rows.of(matrix), Rows.of(matrix.T.tocsr()), q, Rows.of(hessian)
    senders = elimination.choose_messages(prior.nodes.order, *given, sd, most, least)
    senders.sort(axis=1)
    starts, columns = np.r_[0, (senders >= 0).sum(axis=1).cumsum()], senders[senders >= 0]
    return Rows(starts.astype(np.uint32), columns.astype(np.uint32), np.zeros(len(columns)))


@lru_cache(4)
def _normals(count: int, size: int) -> Array:
    return np.random.default_rng(0).standard_normal((count, size))


class Posterior:
    """Its precision is the prior's plus `multiple` times the Hessian.

    The mean is exact, by conjugate gradients. The covariance is that of an incomplete factor.
    """

    def __init__(
        self, prior: SparsePrior, factor: Array, curvature: Curvature, multiple: float
    ) -> None:
        self.prior, self.curvature, self.multiple = prior, curvature, multiple
        self.weights = prior.weights(factor)
        self.sd = conditional_sds(prior.nodes, self.weights)
        self.matrix, self.q = prior.matrix(self.weights), self.sd**-2
        self.cross = curvature.cross._replace(values=multiple * curvature.cross.values)
        self.diagonal = multiple * curvature.diagonal
        self._system = prior.nodes.order, Rows.of(self.matrix), self.q, self.cross
        elimination.eliminate(*self._system, self.diagonal)
        self.precision = self.q + self.diagonal
        # The level of a set that sums to zero has a prior in the incomplete factor alone.
        self._exact_q = self.q.copy()
        self._exact_q[prior.sets.levels] = 0

    @cached_property
    def error(self) -> float:
        """The mean square by which the whitened precision's eigenvalues miss 1, from one probe."""
        [probe] = _normals(1, self.prior.size)
        product = self._times(self.deviation(probe), self.q)
        back = elimination.transposed_solve(*self._system, self.precision, product)
        return float(np.nan_to_num(np.mean((back - probe) ** 2), nan=np.inf, posinf=np.inf))

    def deviation(self, z: Array) -> Array:
        """Turn standard normal numbers into a draw less the mean, which is yet to be centred."""
        return elimination.solve(*self._system, self.precision, z)

    def _whitened(self, slope: Array) -> Array:
        return elimination.transposed_solve(
            *self._system, self.precision, centred(self.prior.sets, slope)
        )

    def innovations(self, w: Array) -> Array:
        """Return what each node's regression on its parents leaves."""
        return w - self.matrix @ w

    def reverse_innovations(self, cotangent: Array) -> Array:
        """The adjoint of `innovations`."""
        return cotangent - self._transposed @ cotangent

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.matrix.T

    def _times(self, w: Array, q: Array) -> Array:
        of_prior = self.reverse_innovations(q * self.innovations(w))
        return of_prior + self.multiple * (self.curvature.hessian @ w)

    def mean(self, linear: Array, start: Array | None = None) -> Array:
        """Return it under this linear term of the log-likelihood."""

        def values(z: Array) -> Array:
            return centred(self.prior.sets, self.deviation(z))

        slope, origin = self._whitened(linear), np.zeros(len(linear))
        if start is not None:  # which can be far off, under a much tighter prior
            nearer = self._whitened(linear - self._times(start, self._exact_q))
            slope, origin = (nearer, start) if nearer @ nearer < slope @ slope else (slope, origin)
        if not (np.isfinite(slope.sum()) and self.error < UNSTABLE):
            return slope * np.nan
        product = LinearOperator(
            (len(slope),) * 2,
            lambda z: self._whitened(self._times(values(z), self._exact_q)),
            dtype=float,
        )
        # A short step is a derivative, and needs the same relative accuracy as a long one.
        tolerance = _TOLERANCE * min(1.0, 1e-1 * np.linalg.norm(slope) + 1e-3)
        z, _ = cg(product, slope, rtol=0, atol=tolerance, maxiter=_MAX_ITERATIONS)
        return values(z) + origin

    @cached_property
    def deviations(self) -> Array:
        """A few draws less the mean, in columns, which are yet to be centred."""
        return np.array([*map(self.deviation, _normals(_DRAWS, len(self.q)))]).T

    @cached_property
    def _levels(self) -> tuple[Array, Array, Array]:
        """The largest sets that sum to zero, V⁻ᵀ times each one's average, and their covariance."""
        sets = self.prior.sets
        largest = np.argsort(-sets.sizes, kind="stable")[:_MOST_LEVELS]
        averages = ((sets.component == k) / sets.sizes[k] for k in largest)
        rows = [
            elimination.transposed_solve(*self._system, self.precision, one) for one in averages
        ]
        loadings = np.reshape(rows, (len(largest), self.prior.size))
        return largest, loadings, loadings @ loadings.T

    @cached_property
    def level_sd(self) -> Array:
        """The standard deviation that the incomplete factor gives each set's mean."""
        sets, (largest, _, covariance) = self.prior.sets, self._levels
        variances = np.zeros(len(sets.sizes))
        if len(largest) < len(variances):
            variances = np.mean([set_means(sets, one.copy()) ** 2 for one in self.deviations.T], 0)
        variances[largest] = covariance.diagonal()
        return np.sqrt(variances)

    @property
    def log_jacobian(self) -> float:
        """Half the log determinant of the coefficients' covariance. Levels have their prior's."""
        largest, _, covariance = self._levels
        of_levels = (
            np.linalg.slogdet(covariance)[1] / 2 + np.log(np.delete(self.level_sd, largest)).sum()
        )
        whole = -np.log1p(self.diagonal / self.q).sum() / 2
        return whole + np.log(self.sd[self.prior.sets.levels]).sum() - of_levels

    def outer(self, rows: Array, columns: Array) -> Array:
        """Return the entries of an outer product that `matrix` has."""
        return np.repeat(rows, np.diff(self.matrix.indptr)) * columns[self.matrix.indices]

    def reverse_log_jacobian(self) -> tuple[Array, Array, float]:
        """Return its gradient in `matrix`'s entries, in the log of each `sd`, and in `multiple`."""
        own, (_, loadings, covariance) = self.curvature, self._levels
        given = self.diagonal, -0.5 / self.precision, (d_cross := np.zeros(len(self.cross.values)))
        d_entries, d_q, d_diagonal = elimination.reverse_eliminate(*self._system, *given)
        d_multiple = d_cross @ own.cross.values + d_diagonal @ own.diagonal
        d_log_sd = -2 * self.q * d_q - 1
        d_log_sd[self.prior.sets.levels] += 1
        for response in map(
            self.deviation, np.linalg.solve(np.linalg.cholesky(covariance), loadings)
        ):
            whitened = self.innovations(response) / self.sd
            d_entries -= self.outer(whitened / self.sd, response)
            d_log_sd -= whitened**2
            d_multiple += response @ (own.hessian @ response) / 2
        return d_entries, d_log_sd, d_multiple
