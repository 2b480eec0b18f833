"""Σ S(l) (2l + 1) Pₗ(cos θ): a covariance on the unit sphere, from its spectrum.

One fixed matrix takes S at a few hundred degrees to a table in the log of the squared chord. It
sums the low degrees. Over the high ones it integrates Hilb's asymptotic formula for Pₗ, so it
serves lengthscales down to about 10⁻⁷ of the radius.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import gammainc, gammaincc, j0, j1

from pymc_bnp.bridge.caching import cached_jit
from pymc_bnp.bridge.lanes import LANES
from pymc_bnp.bridge.lookup import look_up, tabulate, to_powers
from pymc_bnp.bridge.simd import load, store, zeros
from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.hankel import hankel_matrix
from pymc_bnp.domains.manifold import Spectrum
from pymc_bnp.numerics.piecewise import RULE, TERMS, Piecewise, nodes

type Radial = Callable[[Array], Numeric]  # a function of the squared chord

_EDGES = np.r_[-55, -48, -43, -39, np.linspace(-36.5, np.log(4), 41)]
# Past these degrees S is interpolated, on panels in the log of the degree.
_OWN_DEGREES = 32
_PANELS = np.log(_OWN_DEGREES - 0.5) + np.r_[0:15.1:0.5, 16:26:3]
_SUMMED_PANELS = 11
# The sum hands over to the integral smoothly, which leaves no ripples. Each has half at 2,600.
_TAPER_ORDER, _TAPER_WIDTH = 6, 1100.0
_TIED, _BEYOND = 2.0**-79, 8.0  # squared chords, at the ends of octaves


def zonal_correlation(radial: Radial, a: Array, b: Array) -> Numeric:
    """Return it between unit vectors."""
    if namespace(radial(np.zeros(1))) is not np:
        if not np.array_equal(a, b):
            return radial(cdist(a, b, "sqeuclidean"))
        # Reading the table is most of a gradient's cost, so each pair is read once.
        squares = np.r_[0, pdist(a, "sqeuclidean")]
        index = squareform(np.arange(1, len(squares)))
        return radial(squares)[index.ravel()].reshape(index.shape)
    powers = to_powers(tabulate(radial))
    columns = np.pad(b, [(0, -len(b) % LANES), (0, 0)]).T.copy()
    return _gram(powers, a, columns, np.empty((len(a), columns.shape[1])))[:, : len(b)]


def by_chord(spectrum: Spectrum, is_truncated: bool) -> Radial:
    """Return it as a function of squared chords, which is 0 well past the sphere's own.

    If `is_truncated`, the variance of the high degrees is independent between points.
    """

    @cache
    def table() -> Piecewise:
        eigenvalues, to_table, to_total = _matrices(is_truncated)
        logs = spectrum(eigenvalues)
        xp = namespace(logs)
        variances = xp.exp(logs - logs.max())
        values = xp.dot(to_table, variances) / xp.dot(to_total, variances)
        return Piecewise.through(_EDGES, values.reshape((-1, TERMS)))

    def radial(squares: Array) -> Numeric:
        is_tied = squares < _TIED
        return table()(np.log(squares + is_tied)) * (~is_tied & (squares < _BEYOND)) + is_tied

    return radial


@cache
def _matrices(is_truncated: bool) -> tuple[Array, Array, Array]:
    """Return where S is needed, and the maps from there to the table and to the variance."""
    chords = np.r_[np.exp(nodes(_EDGES).ravel() / 2), 0]  # the last row gives the variance
    degrees = np.arange(int(np.exp(_PANELS[_SUMMED_PANELS])))
    counts = (2 * degrees + 1) * gammaincc(_TAPER_ORDER, (degrees / _TAPER_WIDTH) ** 2)
    sums = _legendre(len(degrees), chords**2 / 2) * counts[:, None]

    integrals = hankel_matrix(_PANELS, 2 * np.arcsin(chords / 2), _high_degrees)
    integrals[:-1] *= not is_truncated
    panel_of = np.searchsorted(_PANELS, np.log(degrees.clip(1))) - 1
    for panel in range(_SUMMED_PANELS):
        own, (low, high) = panel_of == panel, _PANELS[panel : panel + 2]
        shares = RULE.interpolator(2 * (np.log(degrees[own]) - low) / (high - low) - 1)
        integrals[:, panel * TERMS : (panel + 1) * TERMS] += sums[own].T @ shares
    matrix = np.column_stack([sums[:_OWN_DEGREES].T, integrals])
    needed = np.r_[degrees[:_OWN_DEGREES], np.exp(nodes(_PANELS)).ravel()]
    return needed * (needed + 1), np.ascontiguousarray(matrix[:-1]), matrix[-1].copy()


def _legendre(count: int, drops: Array) -> Array:
    """Return Pₗ(1 − drop) for the first degrees. Forming 1 − drop would lose a small angle."""
    values, step = np.ones((count, len(drops))), np.zeros(len(drops))
    for degree in range(1, count):
        step = ((degree - 1) * step - (2 * degree - 1) * drops * values[degree - 1]) / degree
        values[degree] = values[degree - 1] + step
    return values


def _high_degrees(degrees: Array, angles: Array) -> Array:
    """Return what the taper leaves of (2l + 1) Pₗ, by Hilb's formula with its first correction."""
    order = degrees + 0.5
    # The series of (1/θ − cot θ) / 8, as these degrees matter only at small angles.
    correction = angles * (1 + angles**2 / 15) / 24
    waves = j0(order * angles) - correction / order * j1(order * angles)
    counts = 2 * order * gammainc(_TAPER_ORDER, (degrees / _TAPER_WIDTH) ** 2)
    return counts * waves / np.sqrt(np.sinc(np.minimum(angles, 3) / np.pi))


@cached_jit()
def _gram(powers: Array, a: Array, columns: Array, found: Array) -> Array:
    count = columns.shape[1] // LANES
    for i in range(len(a)):
        for j in range(count):
            square = zeros()
            for axis in range(3):
                lag = load(columns, axis * count + j) - a[i, axis]
                square += lag * lag
            store(found, i * count + j, look_up(powers, 0, square)[0])
    return found
