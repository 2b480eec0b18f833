"""The Gaussian of the nodes at one factor, under a likelihood with a sparse Hessian."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.sparse import elimination
from pymc_bnp.solvers.sparse.elimination import Rows
from pymc_bnp.solvers.sparse.prior import Prior
from pymc_bnp.solvers.sparse.sweeps import centred, conditional_sds, set_means

_TOLERANCE, _MAX_ITERATIONS = 1e-3, 200  # in posterior standard deviations, over all the nodes
_DRAWS = 12
_INFLATIONS, _MOST_EXCESS = (1.0, 1.05, 1.3, 2.0, 5.0, 30.0), 1.25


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
    prior: Prior, factor: Array, hessian: sparse.csr_array, sd: Array, most: int, least: float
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

    def __init__(self, prior: Prior, factor: Array, curvature: Curvature, multiple: float) -> None:
        self.prior, self.curvature, self.multiple = prior, curvature, multiple
        self.weights = prior.weights(factor)
        self.sd = conditional_sds(prior.nodes, self.weights)
        self.matrix, self.q = prior.matrix(self.weights), self.sd**-2
        # The level of a set that sums to zero has a prior in the incomplete factor alone.
        self._exact_q = self.q.copy()
        self._exact_q[prior.sets.levels] = 0
        rows = Rows.of(self.matrix)
        # Dropped entries can make the factor unstable, and a heavier diagonal mends that.
        for self.inflation in _INFLATIONS:
            self.cross = curvature.cross._replace(values=multiple * curvature.cross.values)
            self.diagonal = multiple * self.inflation * curvature.diagonal
            self._system = prior.nodes.order, rows, self.q, self.cross
            elimination.eliminate(*self._system, self.diagonal)
            self.precision = self.q + self.diagonal
            draw = self.deviation(probe := _normals(1, prior.size)[0])
            if draw @ self._times(draw) < _MOST_EXCESS * (probe @ probe) + 10:
                break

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

    def _times(self, w: Array) -> Array:
        of_prior = self.reverse_innovations(self._exact_q * self.innovations(w))
        return of_prior + self.multiple * (self.curvature.hessian @ w)

    def mean(self, linear: Array, start: Array | None = None) -> Array:
        """Return it under this linear term of the log-likelihood."""

        def values(z: Array) -> Array:
            return centred(self.prior.sets, self.deviation(z))

        slope = self._whitened(linear if start is None else linear - self._times(start))
        if not np.isfinite(slope.sum()):
            return slope * np.nan
        product = LinearOperator(
            (len(slope),) * 2, lambda z: self._whitened(self._times(values(z))), dtype=float
        )
        # A short step is a derivative, and needs the same relative accuracy as a long one.
        tolerance = _TOLERANCE * min(1.0, 1e-1 * np.linalg.norm(slope) + 1e-3)
        z, _ = cg(product, slope, rtol=0, atol=tolerance, maxiter=_MAX_ITERATIONS)
        return values(z) + (0 if start is None else start)

    @cached_property
    def deviations(self) -> Array:
        """A few draws less the mean, in columns, which are yet to be centred."""
        return np.array([*map(self.deviation, _normals(_DRAWS, len(self.q)))]).T

    @cached_property
    def level_sd(self) -> Array:
        """The standard deviation that the incomplete factor gives each set's mean."""
        if not len(self.prior.sets.levels):
            return np.zeros(0)
        means = [set_means(self.prior.sets, one.copy()) for one in self.deviations.T]
        return np.sqrt(np.mean(np.square(means), axis=0))

    def reverse_log_determinant(self) -> tuple[Array, Array, float]:
        """Return the gradient of Σ log `precision` in `matrix`'s entries, in q, and in `multiple`."""
        d_entries, d_q, d_cross, d_diagonal = elimination.reverse_eliminate(
            *self._system, self.diagonal
        )
        own = self.curvature
        return (
            d_entries,
            d_q,
            d_cross @ own.cross.values + self.inflation * d_diagonal @ own.diagonal,
        )
