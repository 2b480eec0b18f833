"""A Vecchia likelihood estimated from a few of its conditionals, at every spacing of the design.

A random sample of the rows would hide the finest spacing. Here the sites are in random order, and
each sampled conditional takes its neighbours from all the sites before it.
"""

from dataclasses import dataclass

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.sites import Ties
from pymc_bnp.solvers.vecchia.conditionals import conditionals, pullback_conditionals
from pymc_bnp.solvers.vecchia.ordering import nearest_earlier


@dataclass(frozen=True, eq=False)
class ShuffledSites:
    """The distinct coordinates in random order, and the response at them."""

    coordinates: Array
    ties: Ties

    @classmethod
    def shuffled(cls, coordinates: Array, y: Array) -> ShuffledSites:
        """Merge tied rows. The order is the same in every call."""
        sites, index = distinct_rows(coordinates)
        order = np.random.default_rng(0).permutation(len(sites))
        return cls(sites[order], Ties(np.argsort(order)[index], np.ones(len(y)), y[None]))


class SampledLikelihood:
    """It takes the first 2 · `count` conditionals, and `count` from each later octave of the order.

    The same arguments pick the same sites under any `metric`, so their terms can be compared.
    """

    def __init__(self, sites: ShuffledSites, metric: Array, count: int, neighbors: int) -> None:
        points, end = sites.coordinates * metric, len(sites.coordinates)
        blocks, weights = [], []
        while end > 3 * count:
            start = (3 * end - 2 * count) // 4  # mid-octave
            blocks.append(nearest_earlier(points[: start + count], neighbors, start))
            weights.append(np.full(count, (end - end // 2) / count))
            end //= 2
        members = np.concatenate([*blocks, nearest_earlier(points[:end], neighbors)])
        self.weights, self.ties = np.concatenate([*weights, np.ones(end)]), sites.ties
        # Only the members are kept, so that an evaluation has no term in n.
        used, places = np.unique(members, return_inverse=True)
        self.members = places.reshape(members.shape).astype(np.uint32)
        self.coordinates, self.noise_weights = (
            sites.coordinates[used],
            sites.ties.noise_weights[used],
        )
        self.values = sites.ties.columns[0][members]

    def _whiten(self, kernel: Kernel, noise: float) -> tuple[Array, Array]:
        factor = conditionals(kernel, self.coordinates, noise * self.noise_weights, self.members)
        return factor[:, -1], np.einsum("ij,ij->i", factor, self.values)

    def _within_ties(self, noise: float) -> float:
        return self.ties.log_normaliser(noise) - self.ties.within[0, 0] / (2 * noise)

    def terms(self, kernel: Kernel, noise: float) -> Array:
        """Return each sampled conditional's log density, times the number that it stands for."""
        return self.weights * _log_densities(*self._whiten(kernel, noise))

    def log_likelihood(self, kernel: Kernel, noise: float) -> float:
        """Return the estimate of the log-likelihood of all the rows."""
        total = self.terms(kernel, noise).sum() + self._within_ties(noise)
        return float(total) if np.isfinite(total) else -np.inf

    def unweighted(self, kernel: Kernel, noise: float) -> tuple[float, Array]:
        """Return the plain sum, and its gradient in the rates, the variances and the noise.

        The weights would let chance in the finest octaves drown what the first sites say.
        """
        pivots, white = self._whiten(kernel, noise)
        d_factor = -white[:, None] * self.values
        d_factor[:, -1] += 1 / pivots
        given = self.coordinates, noise * self.noise_weights, self.members
        (d_rates, d_variances, _), d_nugget = pullback_conditionals(kernel, *given, d_factor)
        d_within = (self.ties.within[0, 0] / noise - self.ties.count) / (2 * noise)
        share = len(self.weights) / self.weights.sum()
        slopes = np.r_[d_rates, d_variances, d_nugget @ self.noise_weights + share * d_within]
        return _log_densities(pivots, white).sum() + share * self._within_ties(noise), slopes

    def nearest_distance(self, rates: Array) -> float:
        """Return the usual distance from a site to its nearest neighbour, in lengthscales."""
        pairs = self.coordinates[self.members[self.weights == self.weights[0]][:, [0, -1]]]
        return float(np.median(np.linalg.norm((pairs[:, 0] - pairs[:, 1]) * rates, axis=1)))


def _log_densities(pivots: Array, white: Array) -> Array:
    return np.log(pivots / np.sqrt(2 * np.pi)) - white**2 / 2
