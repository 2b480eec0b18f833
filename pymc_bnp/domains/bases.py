"""Fixed functions on the unit cube: products of one family for each axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable


@dataclass(frozen=True, eq=False)
class Waves(Storable):
    """The functions amplitude · cos(frequency · (t − centre) − turns · π/2)."""

    frequency: Array
    turns: Array  # 0 for a cosine and 1 for a sine
    amplitude: Array
    centre: float = 0.0

    @classmethod
    def cosine(cls, size: int) -> Waves:
        """The first orthonormal functions 1, √2 cos πt, √2 cos 2πt, …"""
        k = np.arange(size)
        return cls(np.pi * k, np.zeros(size, dtype=int), np.where(k > 0, np.sqrt(2), 1.0))

    @classmethod
    def fourier(cls, size: int) -> Waves:
        """The first orthonormal functions 1, √2 cos 2πt, √2 sin 2πt, …"""
        frequencies = 2 * np.pi * np.arange(size // 2 + 1)
        waves = cls.pairs(frequencies, centre=0.0)
        amplitude = np.where(waves.frequency > 0, np.sqrt(2), 1.0)
        return cls(waves.frequency[:size], waves.turns[:size], amplitude[:size])

    @classmethod
    def pairs(cls, frequencies: Array, centre: float) -> Waves:
        """A constant for the leading zero, then a cosine and a sine for each other frequency."""
        frequency = np.repeat(frequencies, 2)[1:]
        turns = np.r_[0, np.arange(len(frequency) - 1) % 2]
        return cls(frequency, turns, np.ones(len(frequency)), centre)

    @property
    def bandlimit(self) -> float:
        """The top frequency, which is infinite for a family that has none."""
        return float(self.frequency.max())

    def __call__(self, t: Array, derivative: int = 0) -> Array:
        angles = np.outer(self.frequency, t - self.centre)
        angles -= (self.turns[:, None] - derivative) * (np.pi / 2)
        return (self.amplitude * self.frequency**derivative)[:, None] * np.cos(angles, out=angles)


@dataclass(frozen=True)
class Legendre(Storable):
    """The first orthonormal polynomials."""

    size: int
    bandlimit = np.inf  # they oscillate ever faster towards the ends

    @property
    def frequency(self) -> Array:
        """Each polynomial's nominal frequency: that of a cosine with as many zeros."""
        return np.pi * np.arange(self.size)

    def __call__(self, t: Array, derivative: int = 0) -> Array:
        values = legendre.legvander(2 * t - 1, self.size - 1).T
        if derivative:
            slopes = legendre.legder(np.eye(self.size), derivative, scl=2)
            values = slopes.T @ values[: len(slopes)]
        return np.sqrt(2 * np.arange(self.size) + 1)[:, None] * values


@dataclass(frozen=True, eq=False)
class ProductBasis(Storable):
    """Feature j is the product over axes a of function `index[j, a]` of family a."""

    families: Sequence[Any]  # each with `frequency` and `bandlimit`, and callable as `Waves` is
    index: Array

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.index)

    @property
    def frequencies(self) -> Array:
        """Each feature's frequency along each axis, shape (features, axes)."""
        return np.column_stack([family.frequency[i] for family, i in self._axes()])

    def _axes(self) -> zip:
        return zip(self.families, self.index.T, strict=True)

    def __call__(self, unit: Array, derivative: Array | None = None) -> Array:
        """Evaluate at points of shape (n, axes). The result has shape (features, n)."""
        orders = [0] * len(self.families) if derivative is None else derivative
        product = np.ones((self.size, len(unit)))
        for (family, i), t, order in zip(self._axes(), unit.T, orders, strict=True):
            product *= family(t, order)[i]
        return product


def lowest_indices(frequencies: Sequence[Array], count: int, radius: float = np.inf) -> Array:
    """Return up to `count` multi-indices within `radius`, by increasing length of frequency."""
    index, squares = np.zeros((1, 0), dtype=int), np.zeros(1)
    for axis in frequencies:
        # A prefix outside the lowest `count` cannot begin an index that is among them.
        totals = (squares[:, None] + axis**2).ravel()
        kept = np.argsort(totals.round(6), kind="stable")[:count]
        kept = kept[totals[kept] <= radius**2]
        prefix, last = np.divmod(kept, len(axis))
        index, squares = np.column_stack([index[prefix], last]), totals[kept]
    return index
