"""A quick fit of scale² · exp(−‖W (s − t)‖²) to all the rows, for a given choice of directions."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize

from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.conjugate import lower_root
from pymc_bnp.processes.gram import correlation
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.radial.pairs import JITTER
from pymc_bnp.solvers.selection.compression import Compression, compress

# In tr(K − Q) / σ². The margin on the bandwidths leaves the posterior's own gap several times
# smaller. The second holds where anchors are dear.
GAP, LARGEST_GAP, _CHEAP_SIZE = 10.0, 40.0, 400
# Weak data leave the bandwidth open, so spare anchors go to a term that is four times as rough.
_ROUGH_GAP, _SQUARINGS = 0.3, 4
_STEP, _MAX_MOVE, _BUDGET = 0.1, 1.5, 25  # the unit and reach of a logarithm, and evaluations
_LEAST_NOISE = 1e-8  # as a share of the response's variance
_TAIL = 0.2  # the rate of a bandwidth's prior
_CHUNK = 500


@dataclass(frozen=True, eq=False)
class Estimate:
    """W is `bandwidths` times the orthonormal rows of `directions`. `noise` is a variance."""

    directions: Array
    bandwidths: Array
    scale: float
    noise: float
    log_density: float = -np.inf

    @property
    def mapping(self) -> Array:
        """W."""
        return self.bandwidths[:, None] * self.directions


class Features(NamedTuple):
    """Columns at the rows, whose mean squares are prior variances in squared standard errors."""

    plain: Array
    varying: Array  # each times a path with the estimate's correlation


def _correlation(a: Array, b: Array) -> Array:
    return correlation(a, b, np.zeros(0)) if a.shape[1] else np.ones((len(a), len(b)))


class Fitter:
    """`values` has a column for each coordinate, and `level` is the variance of an intercept.

    Its priors are weak stand-ins for the model's, which the pilot takes up afterwards.
    """

    def __init__(self, values: Array, data: Observations, level: float) -> None:
        self.values, self.data = values, data
        self.y, self.precision = data.y - data.y.mean(), np.sum(1 / data.noise_weights)
        self.spread = float(self.y.std()) or 1.0
        self.level = max(level, self.spread**2)

    def compress(
        self, at: Estimate, margin: float, sizes: tuple[int, int], more: Features | None = None
    ) -> tuple[Compression, float]:
        """Return statistics that serve f near an estimate and `more`, and their gap."""
        w, unit = self.values @ (margin * at.mapping).T, at.noise / self.precision
        plain, varying = (np.sqrt(unit) * one for one in more or (w[:, :0], w[:, :0]))

        def covariance(a: Array, b: Array | slice) -> Array:
            rough = _correlation(w[a], w[b]).clip(1e-18)
            found = (at.scale**2 + varying[a] @ varying[b].T) * rough + self.level
            for _ in range(_SQUARINGS):
                rough *= rough
            return found + _ROUGH_GAP * unit * rough + plain[a] @ plain[b].T

        variances = np.full(len(w), at.scale**2 + self.level + _ROUGH_GAP * unit)
        variances += (plain**2).sum(axis=1) + (varying**2).sum(axis=1)

        def tolerance(size: int) -> float:
            return at.noise * np.clip(GAP * (size / _CHEAP_SIZE) ** 2, GAP, LARGEST_GAP)

        found, left = compress(covariance, variances, self.data, sizes, tolerance)
        return found, left / at.noise

    def _factorise(self, at: Estimate, given: Compression) -> tuple[Array, Array, Array, Array]:
        w = self.values[given.rows] @ at.mapping.T
        kernel = at.scale**2 * _correlation(w, w)
        jitter = JITTER * (at.scale**2 + self.level) * np.eye(len(w))
        root = lower_root(kernel + self.level + jitter + at.noise * given.noise)
        return w, kernel, root, cho_solve((root, True), given.y, check_finite=False)

    def evidence(self, at: Estimate, given: Compression) -> tuple[float, Array]:
        """Return it, and its gradient in the logs of each bandwidth, the scale and the noise."""
        w, kernel, root, solved = self._factorise(at, given)
        total = -solved @ given.y / 2 - np.log(np.sqrt(2 * np.pi) * root.diagonal()).sum()
        inverse = np.tril(dpotri(root, lower=True)[0])
        twice = np.outer(solved, solved) - inverse - np.tril(inverse, -1).T
        weighted = twice * kernel
        sums = weighted.sum(axis=1)
        d_rates = 2 * ((weighted @ w - sums[:, None] * w) * w).sum(axis=0)
        d_noise = at.noise * np.vdot(twice, given.noise) + given.squares / at.noise - given.others
        return total + given.remainder(at.noise), np.r_[d_rates, sums.sum(), d_noise / 2]

    def maximize(
        self, start: Estimate, given: Compression, groups: Array, is_free: Array
    ) -> tuple[Estimate, Estimate]:
        """Return the start and the mode near it, each with its log density.

        Bandwidths of one group move together. `is_free` is for them, the scale and the noise.
        """
        groups = np.unique(groups, return_inverse=True)[1]
        members = np.r_[groups, groups.max(initial=-1) + np.array([1, 2])]
        counts = np.bincount(members)
        steps = np.r_[np.full(len(counts) - 1, _STEP), (2 / len(self.y)) ** 0.5]
        first = np.log(np.r_[start.bandwidths, start.scale, start.noise])
        visited = []

        def loss(z: Array) -> tuple[float, Array]:
            *_, scale, noise = values = np.exp(first + (steps * z)[members])
            at = replace(start, bandwidths=values[:-2], scale=scale, noise=noise)
            total, slopes = self.evidence(at, given)
            if not np.isfinite(total):
                return 1e12, np.zeros(len(z))
            # A gamma prior for each group's bandwidth, and a half-Cauchy one for the scale.
            rates, ratio = values[:-2], (scale / self.spread) ** 2
            total += (np.log(rates) - _TAIL * rates) @ (1 / counts[groups])
            total += np.log(ratio) / 2 - np.log1p(ratio)
            slopes[:-1] += np.r_[(1 - _TAIL * rates) / counts[groups], (1 - ratio) / (1 + ratio)]
            visited.append(replace(at, log_density=total))
            return -total, -steps * np.bincount(members, slopes)

        reach = _MAX_MOVE * np.repeat(is_free, [len(counts) - 2, 1, 1])
        low, z = -reach, np.zeros(len(counts))
        loss(z)
        if is_free[-1]:
            least = _LEAST_NOISE * self.spread**2 * self.precision / len(self.y)
            low[-1] = min(np.log(least / start.noise), 0)
            if given.others > len(given.y):
                z[-1] = np.log(max(given.squares / given.others, least) / start.noise)
                reach[-1] += max(z[-1], 0)
        if reach.any():
            budget = int(_BUDGET * min(_CHEAP_SIZE / len(given.y), 1))
            options = {"maxfun": budget, "gtol": 0.03, "ftol": 1e-3 / len(self.y)}
            bounds = np.column_stack([low, reach]) / steps[:, None]
            minimize(loss, z / steps, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        visited = visited or [start]
        return visited[0], max(visited, key=lambda one: one.log_density)

    def residuals(self, at: Estimate, given: Compression) -> tuple[Array, Array]:
        """Return what the posterior mean leaves of each row, and its slope along each direction."""
        anchors, _, _, solved = self._factorise(at, given)
        w, weights = self.values @ at.mapping.T, np.c_[solved, solved[:, None] * anchors]
        chunks = np.array_split(w, 1 + len(w) // _CHUNK)
        sums = at.scale**2 * np.vstack([_correlation(one, anchors) @ weights for one in chunks])
        slopes = 2 * at.bandwidths * (sums[:, 1:] - sums[:, :1] * w)
        return self.y - sums[:, 0] - self.level * solved.sum(), slopes
