"""Σ S(l) (2l + 1) Pₗ(cos θ): a covariance on the unit sphere, from its spectrum.

One fixed matrix takes S at a few hundred degrees to a table in the log of the squared chord.
"""

from functools import cache

import numba
import numpy as np
from numpy.polynomial import polynomial
from scipy.spatial.distance import cdist
from scipy.special import gammainc, gammaincc, legendre_p_all, roots_sh_legendre

from pymc_bnp.backend.arrays import Array, Numeric, namespace
from pymc_bnp.backend.piecewise import TERMS, Piecewise, nodes
from pymc_bnp.domains.manifold import TIE, Spectrum

_EDGES = np.r_[-36, -30, -25, -21, np.linspace(-18.5, np.log(4), 22)]
# Past these degrees S is interpolated, on panels in the log of the degree.
_OWN_DEGREES = 32
_PANELS = np.log(_OWN_DEGREES - 0.5) + np.r_[0:5.6:0.5, 7:26:3]
_SUMMED_PANELS = 11
# A smooth cut-off leaves no ripples in the table. It halves S near degree 2,600.
_TAPER_ORDER, _TAPER_WIDTH = 6, 1100.0

# A float's exponent and leading bits number a cell of squared chords, so no logarithm is needed.
_CELL_BITS, _CELL_TERMS = 47, 6
_FIRST_CELL, _LAST_CELL = (np.array([2.0**-52, 4.0]).view(np.int64) >> _CELL_BITS).tolist()
_CELL_NODES = roots_sh_legendre(_CELL_TERMS)[0]
_TO_POWERS = np.linalg.inv(polynomial.polyvander(_CELL_NODES, _CELL_TERMS - 1)).T


def zonal_correlation(spectrum: Spectrum, a: Array, b: Array) -> Numeric:
    """Return it between unit vectors. What the cut-off leaves is independent between points."""
    table = zonal_table(spectrum)
    if namespace(table.series) is np:
        cells = table(_cell_logs()) @ _TO_POWERS
        return _look_up(cells, a, np.ascontiguousarray(b.T), np.empty((len(a), len(b))))
    squares = cdist(a, b, "sqeuclidean")
    is_tied = squares < TIE**2
    return table(np.log(squares + is_tied)) * ~is_tied + is_tied


def zonal_table(spectrum: Spectrum) -> Piecewise:
    """Return the correlation of different points, against the log of their squared chord."""
    eigenvalues, to_table, to_total = _matrices()
    logs = spectrum(eigenvalues)
    xp = namespace(logs)
    variances = xp.exp(logs - logs.max())
    values = xp.dot(to_table, variances) / xp.dot(to_total, variances)
    return Piecewise.through(_EDGES, values.reshape((-1, TERMS)))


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


@cache
def _cell_logs() -> Array:
    edges = (np.arange(_FIRST_CELL, _LAST_CELL + 1) << _CELL_BITS).view(np.float64)
    return np.log(edges[:-1, None] + np.outer(np.diff(edges), _CELL_NODES))


@numba.njit(cache=True, fastmath={"contract"})
def _look_up(cells: Array, a: Array, b: Array, found: Array) -> Array:
    squares = np.empty(b.shape[1])
    bits = squares.view(np.int64)
    lowest, highest = _FIRST_CELL << _CELL_BITS, (_LAST_CELL << _CELL_BITS) - 1
    for i in range(len(a)):
        x, y, z = a[i]
        for j in range(len(squares)):
            squares[j] = (x - b[0, j]) ** 2 + (y - b[1, j]) ** 2 + (z - b[2, j]) ** 2
        for j in range(len(squares)):
            offset = min(max(bits[j], lowest), highest) - lowest
            cell = np.uint64(offset >> _CELL_BITS)
            place, value = (offset & (2**_CELL_BITS - 1)) * 0.5**_CELL_BITS, 0.0
            for n in range(_CELL_TERMS):
                value = value * place + cells[cell, _CELL_TERMS - 1 - n]
            found[i, j] = 1.0 if squares[j] < TIE**2 else value
    return found
