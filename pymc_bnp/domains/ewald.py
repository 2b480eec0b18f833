"""Ewald summation, which gives a covariance on a torus at any lengthscale.

A smooth taper parts the spectrum. The low frequencies are few, and are summed as eigenfunctions.
The high ones give a covariance of short range, which by Poisson's formula is the Euclidean one,
summed over the nearest copies of each point.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from math import factorial, prod

import numpy as np
from scipy.special import erfc, gamma, hyp0f1, j0, poch

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.hankel import hankel_matrix
from pymc_bnp.numerics.piecewise import TERMS, Piecewise, nodes

TIE = 1e-12  # between two coordinates of one point, in periods

_SIZES = {1: 256, 2: 1280}  # of the sum over eigenfunctions, by dimension
_SIZE_OTHERWISE = 4096
_MOST_COPIES = 150
# Both the taper at its ends and the short-range part at its reach are about exp(−this²).
_SHARPNESS = 5.3
# Below, frequencies are in units of the taper's end, and distances in the inverse of that.
_REACH = 4 * _SHARPNESS**2
_PANELS = np.r_[-4.5:14.1:0.5, 15:22:3]  # in the log of the frequency
_EDGES = np.r_[-48, -40, -35, -31, -28:3.9:0.8, np.linspace(4, 2 * np.log(_REACH), 17)]
_NEGLIGIBLE = 1e-18


@dataclass(frozen=True, eq=False)
class Ewald:
    """The split of the spectrum on a torus with these periods."""

    periods: Array

    @property
    def size(self) -> int:
        """About how many eigenfunctions the low frequencies have."""
        return _SIZES.get(len(self.periods), _SIZE_OTHERWISE)

    @property
    def top(self) -> float:
        """The frequency at which the taper ends, by Weyl's law."""
        ndim = len(self.periods)
        ball = np.pi ** (ndim / 2) / gamma(1 + ndim / 2)
        return float(2 * np.pi * (self.size / ball / self.periods.prod()) ** (1 / ndim))

    @property
    def _copies(self) -> Array:
        """How many copies to each side, along each axis, can lie within reach."""
        return np.floor(_REACH / self.top / self.periods + 0.5)

    @property
    def is_affordable(self) -> bool:
        """Whether few copies are enough. Over three dimensions, or a very thin torus, need more."""
        return bool(np.prod(2 * self._copies + 1) <= _MOST_COPIES)

    def taper(self, eigenvalues: Array) -> Array:
        """Return the share of each variance that counts as of low frequency."""
        return _taper(np.sqrt(eigenvalues) / self.top)

    @cached_property
    def levels(self) -> tuple[Array, Array]:
        """Eigenvalues and multiplicities that sum a smooth function over the high frequencies."""
        ndim, frequencies = len(self.periods), self.top * np.exp(nodes(_PANELS).ravel())
        # A point's variance includes its covariances with its own copies.
        origin = np.zeros((1, ndim))
        radii = np.array([np.linalg.norm(lags) for _, lags in self._lags(origin, origin)])
        counts = hankel_matrix(_PANELS, radii, partial(_wave, ndim, 0), _REACH).sum(axis=0)
        return frequencies**2, self.size * counts

    def short_range(
        self, shares: Numeric, s: Array, t: Array, left: Array, right: Array
    ) -> Numeric:
        """Return the high frequencies' covariance, between derivatives of these orders.

        `shares` are the variances at `levels`, and `s` and `t` are in periods.
        """
        xp, orders = namespace(shares), left + right
        if xp is np and shares @ self.levels[1] < _NEGLIGIBLE:
            return 0.0

        @cache
        def table(order: int) -> tuple[Piecewise, Numeric]:
            values = self.size * xp.dot(_matrix(len(self.periods), order), shares)
            return Piecewise.through(_EDGES, values[:-1].reshape((-1, TERMS))), values[-1]

        found = xp.zeros(len(s) * len(t), dtype="float64")
        for pairs, lags in self._lags(s, t):
            squares = (lags**2).sum(axis=0)
            is_tied, values = squares == 0, 0.0
            for order, factor in _chain_rule(orders, lags):
                apart, at_zero = table(order)
                values += factor * xp.where(is_tied, at_zero, apart(np.log(squares + is_tied)))
            if xp is np:
                found[pairs] += values
            else:
                found = found[pairs].inc(values)
        return (-1.0) ** right.sum() * self.top ** orders.sum() * found.reshape((len(s), len(t)))

    def _lags(self, s: Array, t: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, for each copy, the pairs within reach and a row of their lags for each axis."""
        # Unwrapped about one point, near inputs have exact differences even across the seam.
        s, t = (one - (one - t[:1]).round() if len(t) else one for one in (s, t))
        nearest = (s.T[:, :, None] - t.T[:, None]).reshape(len(self.periods), -1)
        nearest -= nearest.round()
        nearest[np.abs(nearest) < TIE] = 0
        sides = self.top * self.periods[:, None]
        for shift in product(*(np.arange(-count, count + 1) for count in self._copies)):
            lags = sides * (nearest + np.array(shift)[:, None])
            if len(pairs := np.flatnonzero((lags**2).sum(axis=0) < _REACH**2)):
                yield pairs, lags[:, pairs]


def _chain_rule(orders: Array, lags: Array) -> Iterator[tuple[int, Numeric]]:
    """Yield the terms of a derivative of F(‖lag‖²): an order of F's, and its factor."""
    for halves in product(*(range(order // 2 + 1) for order in orders)):
        factors = (
            factorial(n) / (factorial(k) * factorial(n - 2 * k)) * (2 * lag) ** (n - 2 * k)
            for n, k, lag in zip(orders, halves, lags, strict=True)
            if n
        )
        yield int(orders.sum() - sum(halves)), prod(factors)


@cache
def _matrix(ndim: int, order: int) -> Array:
    """Map S to a derivative of the short-range part in the squared distance: a table, then at 0."""
    radii = np.r_[np.exp(nodes(_EDGES).ravel() / 2), 0]
    return hankel_matrix(_PANELS, radii, partial(_wave, ndim, order), _REACH)


def _wave(ndim: int, order: int, frequencies: Array, radii: Array) -> Array:
    """Return that derivative of a plane wave's mean over directions, times the tapered counts."""
    phases, half = frequencies * radii, ndim / 2
    quick = {0.5: np.cos, 1.0: j0}.get(half + order)
    means = quick(phases) if quick else hyp0f1(half + order, -(phases**2) / 4)
    counts = ndim * frequencies ** (ndim - 1) * _taper(1 - frequencies)
    return counts * (-(frequencies**2) / 4) ** order / poch(half, order) * means


def _taper(frequencies: Array) -> Array:
    return erfc(_SHARPNESS * (2 * frequencies - 1)) / 2
