"""Importance sampling of a few variables, from a Student t that adapts to their density."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.special import softmax

from pymc_bnp.bridge.psis import smoothed
from pymc_bnp.common.arrays import Array

MAX_PARETO_K, MIN_EFFICIENCY = 0.7, 0.15
_EVEN = (
    0.95  # an efficiency at which the weights are too alike for the shape of their tail to count
)
_DEGREES = 6  # of freedom
_NARROWING = 0.85  # of a fitted variance, which the t's own tails make up for
_MAX_ROUNDS = 6
_LOG_UNDERFLOW = 700.0

type Batch = tuple[Array, Array]  # draws in rows, and a log density or a log weight for each


@dataclass(frozen=True, eq=False)
class Weighted:
    """Draws in rows, and their raw log weights. One that is not finite counts for nothing."""

    rows: Array
    log_weights: Array

    @cached_property
    def _finite(self) -> Array:
        logs = np.where(np.isfinite(self.log_weights), self.log_weights, -1e300)
        return (logs - logs.max()).clip(-_LOG_UNDERFLOW)

    @cached_property
    def _smoothed(self) -> tuple[Array, float]:
        if np.ptp(self._finite) < 1e-8:
            return self._finite, np.nan
        return smoothed(self._finite)

    @property
    def pareto_k(self) -> float:
        """The shape of the weights' tail. It is NaN if they are all equal."""
        return self._smoothed[1]

    @property
    def probabilities(self) -> Array:
        """The smoothed weights."""
        return softmax(self._smoothed[0])

    @property
    def effective_size(self) -> float:
        """The number of independent draws that the smoothed weights are worth."""
        return float(np.isfinite(self.log_weights).any() / np.sum(self.probabilities**2))

    @property
    def efficiency(self) -> float:
        """The effective size for each draw."""
        return self.effective_size / len(self.rows)

    def is_reliable(self, max_k: float = MAX_PARETO_K, least: float = MIN_EFFICIENCY) -> bool:
        """Return whether weighted averages can be trusted, by Pareto k and efficiency."""
        is_even = _EVEN * len(self.rows) * np.sum(softmax(self._finite) ** 2) < 1
        return self.efficiency >= least and (self.pareto_k <= max_k or is_even)

    def joined(self, rows: Array, log_weights: Array) -> Weighted:
        """Add draws whose weights are on the same scale."""
        return Weighted(np.r_[self.rows, rows], np.r_[self.log_weights, log_weights])

    def superseded(self, later: Weighted) -> Weighted:
        """Add the draws of a refitted proposal, or keep only those if they are worth more alone."""
        both = self.joined(later.rows, later.log_weights)
        return max(both, later, key=lambda one: one.effective_size)

    def resample(self, count: int, rng: np.random.Generator) -> Array:
        """Choose rows systematically. Repeats are adjacent, where ArviZ's ESS can see them."""
        levels = (np.arange(count) + rng.random()) / count
        return np.searchsorted(self.probabilities.cumsum(), levels).clip(max=len(self.rows) - 1)


def gather(batch: Callable[[int], Batch], wanted: float, first: Weighted) -> Weighted:
    """Add weighted batches until their effective size is that `wanted`, or they prove poor."""
    sample = first
    while sample.effective_size < wanted and sample.efficiency >= MIN_EFFICIENCY:
        sample = sample.joined(
            *batch(int((wanted - sample.effective_size) / sample.efficiency) + 50)
        )
    return sample


@dataclass(frozen=True, eq=False)
class Proposal:
    """`centre + root @ r`, where r is a standard Student t with some entries rescaled.

    The log scale of each later entry is linear in the earlier ones, with these `slopes`. That
    follows a funnel, as of an intercept whose spread grows with a function's scale.
    """

    centre: Array
    root: Array
    slopes: Array  # a row for each later entry, on a constant and the earlier ones

    @classmethod
    def standard(cls, size: int, earlier: int) -> Proposal:
        """Return the one for variables that are close to standard normal."""
        return cls(np.zeros(size), np.eye(size), np.zeros((size - earlier, 1 + earlier)))

    def extended(self, count: int) -> Proposal:
        """Add later entries that are close to standard normal."""
        more = Proposal.standard(count, 0)
        slopes = np.pad(self.slopes, [(0, count), (0, 0)])
        return Proposal(np.r_[self.centre, more.centre], block_diag(self.root, more.root), slopes)

    def draw(self, count: int, rng: np.random.Generator) -> Batch:
        """Return draws, and their log density up to a constant that only the size sets."""
        size, earlier = len(self.centre), self.slopes.shape[1] - 1
        t = rng.standard_normal((count, size))
        t *= np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (count, 1)))
        log_density = -(_DEGREES + size) / 2 * np.log1p(np.sum(t**2, axis=1) / _DEGREES)
        log_scales = np.c_[np.ones(count), t[:, :earlier]] @ self.slopes.T
        t[:, earlier:] *= np.exp(log_scales)
        log_density -= log_scales.sum(axis=1) + np.log(self.root.diagonal()).sum()
        return self.centre + t @ self.root.T, log_density

    def refitted(self, sample: Weighted) -> Proposal:
        """Match a sample's moments, as far as its effective size outweighs the present ones."""
        weights, size, earlier = sample.probabilities, len(self.centre), self.slopes.shape[1] - 1
        share = sample.effective_size / (sample.effective_size + 2 * size)
        centre = share * weights @ sample.rows + (1 - share) * self.centre
        gaps = sample.rows - centre
        covariance = share * _NARROWING * (gaps.T * weights) @ gaps
        root = np.linalg.cholesky(covariance + (1 - share) * self.root @ self.root.T)

        r = solve_triangular(root, gaps.T, lower=True).T
        leading, logs = r[:, :earlier], np.log(np.abs(r[:, earlier:]) + 1e-3)
        slopes = ((logs - weights @ logs).T * weights) @ leading * _NARROWING
        slopes *= slopes**2 * sample.effective_size > 4  # two standard errors
        spreads = np.sqrt(weights @ (r[:, earlier:] / np.exp(leading @ slopes.T)) ** 2)
        levels = np.log(np.where(slopes.any(axis=1), spreads.clip(0.3, 1), 1))
        return Proposal(centre, root, np.c_[levels, slopes])

    def weighted(
        self, log_density: Callable[[Array], Array], count: int, rng: np.random.Generator
    ) -> Batch:
        """Return draws, and their log weights under a density of rows."""
        rows, own = self.draw(count, rng)
        return rows, log_density(rows) - own


def adapt(
    proposal: Proposal, log_density: Callable[[Array], Array], rng: np.random.Generator
) -> tuple[Proposal, Weighted]:
    """Return a proposal that suits a density of rows, and the draws that showed it."""
    size, later = len(proposal.centre), len(proposal.slopes)
    count = 300 + 20 * size if later else 100
    sample = last = Weighted(*proposal.weighted(log_density, count, rng))
    if not later and last.efficiency > 0.5:  # which a noisy fit would not improve on
        return proposal, sample
    for _ in range(_MAX_ROUNDS):
        proposal = proposal.refitted(sample)
        if last.efficiency > 0.35 and sample.effective_size > 20 * size:
            break
        last = Weighted(*proposal.weighted(log_density, 300 + 20 * size, rng))
        sample = sample.superseded(last)
    return proposal, sample
