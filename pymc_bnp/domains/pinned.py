"""Families of functions on the unit interval: a few powers of t, then ones that vanish at 0."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, gammaln, poch

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.bases import Waves


def powers(t: Array, count: int, derivative: int = 0) -> Array:
    """Return a derivative of 1, t, t², …, with a row for each."""
    left = np.arange(count)[:, None] - derivative
    return np.where(left >= 0, poch(left.clip(0) + 1, derivative) * t ** left.clip(0), 0.0)


@dataclass(frozen=True)
class IntegratedLegendre(Storable):
    """After `leading` powers, the fractional integrals of the orthonormal polynomials.

    Each is divided by about its own size, `exp(log_sizes)`.
    """

    leading: int
    count: int
    order: float
    bandlimit = np.inf

    @property
    def frequency(self) -> Array:
        """Each function's nominal frequency, which is 0 for a power."""
        return np.pi * np.r_[np.zeros(self.leading), 1 + np.arange(self.count)]

    @property
    def log_sizes(self) -> Array:
        """The log of about each integral's root mean square."""
        order = self.order
        log_first = (betaln(order + 0.5, order + 0.5) - np.log(np.pi)) / 2
        return log_first - order * np.log1p(np.arange(self.count))

    def __call__(self, t: Array, derivative: int = 0) -> Array:
        order, t = self.order - derivative, t.clip(0, 1)
        values = np.empty((self.count, len(t)))
        # The integrals are Jacobi polynomials times a power, and keep their recurrence.
        latest = t**order * np.exp(-gammaln(order + 1))
        before = -latest
        for n in range(self.count):
            values[n] = latest
            following = (2 * n + 1) * (2 * t - 1) * latest - (n - order) * before
            before, latest = latest, following / (n + 1 + order)
        values *= (np.sqrt(2 * np.arange(self.count) + 1) / np.exp(self.log_sizes))[:, None]
        return np.concatenate([powers(t, self.leading, derivative), values])


@dataclass(frozen=True)
class PinnedWaves(Storable):
    """After `leading` powers: t, then cos kπt − 1 and sin kπt for k up to `count`."""

    leading: int
    count: int

    @property
    def _waves(self) -> Waves:
        return Waves.pairs(np.pi * np.arange(self.count + 1), centre=0.0)

    @property
    def frequency(self) -> Array:
        """Each function's frequency, which is 0 for a power."""
        return np.r_[np.zeros(self.leading), self._waves.frequency]

    @property
    def bandlimit(self) -> float:
        """The top frequency."""
        return np.pi * self.count

    def __call__(self, t: Array, derivative: int = 0) -> Array:
        values = self._waves(t, derivative) - (0 if derivative else self._waves(np.zeros(1)))
        values[0] = powers(t, 2, derivative)[1]
        return np.concatenate([powers(t, self.leading, derivative), values])
