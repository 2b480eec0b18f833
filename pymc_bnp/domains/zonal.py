"""Σ S(l) (2l + 1) Pₗ(cos θ): a covariance on the unit sphere, from its spectrum.

One fixed matrix takes S at a few hundred degrees to a table in the log of the squared chord.
"""

from functools import cache, partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammainc, gammaincc, legendre_p_all, roots_sh_legendre

from pymc_bnp.backend.arrays import Array, Numeric, namespace
from pymc_bnp.backend.caching import cached_jit
from pymc_bnp.backend.lanes import LANES
from pymc_bnp.backend.octaves import look_up, tabulate, to_powers
from pymc_bnp.backend.piecewise import TERMS, Piecewise, nodes
from pymc_bnp.backend.simd import load, store, zeros
from pymc_bnp.domains.manifold import Spectrum

_EDGES = np.r_[-36, -30, -25, -21, np.linspace(-18.5, np.log(4), 22)]
# Past these degrees S is interpolated, on panels in the log of the degree.
_OWN_DEGREES = 32
_PANELS = np.log(_OWN_DEGREES - 0.5) + np.r_[0:5.6:0.5, 7:26:3]
_SUMMED_PANELS = 11
# A smooth cut-off leaves no ripples in the table. It halves S near degree 2,600.
_TAPER_ORDER, _TAPER_WIDTH = 6, 1100.0
_TIED, _BEYOND = 2.0**-79, 8.0  # squared chords, at the ends of octaves


def zonal_correlation(spectrum: Spectrum, a: Array, b: Array) -> Numeric:
    """Return it between unit vectors."""
    if namespace(spectrum(np.zeros(1))) is not np:
        return by_chord(spectrum, cdist(a, b, "sqeuclidean"))
    powers = to_powers(tabulate(partial(by_chord, spectrum)))
    columns = np.pad(b, [(0, -len(b) % LANES), (0, 0)]).T.copy()
    return _gram(powers, a, columns, np.empty((len(a), columns.shape[1])))[:, : len(b)]


def by_chord(spectrum: Spectrum, squares: Array) -> Numeric:
    """Return it at squared chords, and 0 well past the sphere's own.

    What the cut-off leaves of the variance is independent between points.
    """
    eigenvalues, to_table, to_total = _matrices()
    logs = spectrum(eigenvalues)
    xp = namespace(logs)
    variances = xp.exp(logs - logs.max())
    values = xp.dot(to_table, variances) / xp.dot(to_total, variances)
    table, is_tied = Piecewise.through(_EDGES, values.reshape((-1, TERMS))), squares < _TIED
    return table(np.log(squares + is_tied)) * (~is_tied & (squares < _BEYOND)) + is_tied


@cache
def _matrices() -> tuple[Array, Array, Array]:
    """Return where S is needed, and the maps from there to the table and to the variance."""
    edges = _PANELS[: _SUMMED_PANELS + 1]
    degrees = np.arange(int(np.exp(edges[-1])))
    [legendre] = legendre_p_all(degrees[-1], 1 - np.exp(nodes(_EDGES).ravel()) / 2)
    counts = (2 * degrees + 1) * gammaincc(_TAPER_ORDER, (degrees / _TAPER_WIDTH) ** 2)
    sums = np.column_stack([legendre, np.ones(len(degrees))]) * counts[:, None]

    others = np.exp(nodes(_PANELS))
    panel_of = np.searchsorted(edges, np.log(degrees.clip(1))) - 1
    blocks = [sums[:_OWN_DEGREES], *np.zeros((len(others), TERMS, sums.shape[1]))]
    to_series = Piecewise.through(edges[:2], np.eye(TERMS)).series
    for panel in range(_SUMMED_PANELS):
        own, (low, high) = panel_of == panel, edges[panel : panel + 2]
        places = 2 * (np.log(degrees[own]) - low) / (high - low) - 1
        blocks[1 + panel] = to_series @ legendre_p_all(TERMS - 1, places)[0] @ sums[own]
    matrix = np.concatenate(blocks).T

    steps = others * np.outer(np.diff(_PANELS), roots_sh_legendre(TERMS)[1])
    left = (2 * others + 1) * steps * gammainc(_TAPER_ORDER, (others / _TAPER_WIDTH) ** 2)
    needed = np.r_[degrees[:_OWN_DEGREES], others.ravel()]
    to_total = matrix[-1] + np.r_[np.zeros(_OWN_DEGREES), left.ravel()]
    return needed * (needed + 1), np.ascontiguousarray(matrix[:-1]), to_total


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
