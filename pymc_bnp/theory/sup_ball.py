"""P(sup |W| < ε) on an interval, by sequential Monte Carlo under a tilted law.

Tilting by exp(−τ ΣW²/2) leaves a Gaussian process that is about as small as the event asks.
Particles follow it from left to right, with weights that undo the tilt and enforce the bound.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.theory.placement import Placed, UnresolvedError
from pymc_bnp.theory.resampling import resample

_GRIDS = (65, 129, 257, 513, 1025)
_VALUES = 4_000_000  # particles times points
_BLOCK = 8
_SPREAD = 0.4  # of ε; confined Brownian motion has a standard deviation of 0.36 ε
# The mean height of a path's peak over its peak on a grid, in standard deviations of a value less
# the mean of its neighbours, by Hölder exponent. At 1/2 it is −ζ(1/2)/√π; tests simulate the rest.
OVERSHOOT = {0.1: 3.2, 0.25: 1.535, 0.5: 0.8239, 0.75: 0.528, 1: 0.379, 1.5: 0.215, 2: 0.12}
_FINE_ENOUGH, _LARGEST_OVERSHOOT, _SMALLEST = 0.04, 0.18, 1e-6
_ASYMPTOTIC = 30.0  # an exponent from which it grows as a power


class SupBall:
    """The small-ball exponent of one process. `decay` gives that of its eigenvalues."""

    def __init__(self, placed: Placed, decay: Callable[[], float | None], seed: int) -> None:
        if placed.ndim > 1:
            raise ValueError("norm='sup' needs a process of one input. Use norm='l2'.")
        self.gram = placed.kernel(np.linspace(0, 1, _GRIDS[-1])[:, None])
        self.decay, self.seed = decay, seed
        fine, coarse = _wiggle(self.gram), _wiggle(self.gram[::2, ::2])
        logs = np.log(list(OVERSHOOT.values()))
        self.overshoot = np.exp(np.interp(np.log2(coarse / fine), list(OVERSHOOT), logs))
        self.rounding = _SMALLEST * np.sqrt(self.gram.max())
        self.least = max(self.overshoot * fine / _LARGEST_OVERSHOOT, self.rounding)
        self._eigen = cache(self._decompose)
        self._simulated = cache(self._simulate)

    def exponent(self, eps: float) -> float:
        """Return −log P, extrapolated as a power for an eps too small for the grid."""
        # Tilting smooths a path, so without a power law the grid may still serve a smaller eps.
        if eps >= self.least or (decay := self.decay()) is None:
            return self._simulated(eps)
        if (near := self._simulated(self.least)) < _ASYMPTOTIC:
            raise self._unresolved(eps)
        # The exponent is a + b · eps**(-1/α), and eigenvalues that fall as k**-(2α + 1) give α.
        power, far = 2 / (decay - 1), self._simulated(2 * self.least)
        return near + (near - far) * ((self.least / eps) ** power - 1) / (1 - 2**-power)

    def _unresolved(self, eps: float) -> UnresolvedError:
        return UnresolvedError(
            f"eps={eps:.3g} is too small for norm='sup' with this process. Raise it to "
            f"{1.01 * self.least:.3g}, or use norm='l2'."
        )

    def _decompose(self, points: int) -> tuple[Array, Array]:
        step = (len(self.gram) - 1) // (points - 1)
        return np.linalg.eigh(self.gram[::step, ::step])

    def _simulate(self, eps: float) -> float:
        for points in _GRIDS:
            variances, vectors = self._eigen(points)
            variances = variances.clip(0) / eps**2 + 1e-8
            tilt = _tilt(variances)
            covariance = (vectors * (variances / (1 + tilt * variances))) @ vectors.T
            if (wiggle := _wiggle(covariance)) < _FINE_ENOUGH:
                break
        if eps < self.rounding or self.overshoot * wiggle > 1.1 * _LARGEST_OVERSHOOT:
            raise self._unresolved(eps)
        # A grid misses the peaks between its points, so its bound is set lower.
        bound, rng = 1 - self.overshoot * wiggle, np.random.default_rng(self.seed)
        log_mean = _log_mean_weight(np.linalg.cholesky(covariance), tilt, bound, rng)
        return max(float(np.log1p(tilt * variances).sum() / 2 - log_mean), 0.0)


def _wiggle(covariance: Array) -> float:
    """Return the standard deviation of a value less the mean of its two neighbours."""
    second = np.diff(np.diff(covariance, 2, axis=0), 2, axis=1)
    return float(np.sqrt(max(second.diagonal().mean() / 4, 1e-300)))


def _tilt(variances: Array) -> float:
    def excess(tilt: float) -> float:
        return np.mean(variances / (1 + tilt * variances)) - _SPREAD**2

    return brentq(excess, 0, _SPREAD**-2, xtol=1e-10) if excess(0) > 0 else 0.0


def _log_mean_weight(root: Array, tilt: float, bound: float, rng: np.random.Generator) -> float:
    """Estimate log E[exp(tilt · Σx²/2); all |x| < bound] for x = root · z."""
    count = _VALUES // len(root)
    normals, logs, total = np.empty((count, len(root))), np.zeros(count), 0.0
    for start in range(0, len(root), _BLOCK):
        end = min(start + _BLOCK, len(root))
        normals[:, start:end] = rng.standard_normal((count, end - start))
        x = root[start:end, :end] @ normals[:, :end].T
        logs += np.where(np.abs(x).max(axis=0) < bound, tilt * (x**2).sum(axis=0) / 2, -np.inf)
        if not np.isfinite(logs.max()):
            raise UnresolvedError("No simulated path stayed within eps. Raise it, or use 'l2'.")
        shares = softmax(logs)
        if shares @ shares > 2 / count:
            kept = resample(shares, rng)
            total += logsumexp(logs) - np.log(count)
            normals[:, :end], logs = normals[kept, :end], np.zeros(count)
    return total + logsumexp(logs) - np.log(count)
