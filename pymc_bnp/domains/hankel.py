"""Hankel transforms of a smooth spectrum over many decades, as one fixed matrix."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.special import erfc, roots_legendre

from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.piecewise import RULE, TERMS

# Against a smooth spectrum, waves cancel once their phase is large. A window that falls over
# twelve such widths drops them with an error of exp(−width² / 4).
_WIDTH = 12.0


def hankel_matrix(
    edges: Array, radii: Array, wave: Callable[[Array, Array], Array], kept: float = 0.0
) -> Array:
    """Return the map from S at `exp(nodes(edges))` to ∫ S(k) wave(k, r) dk at each radius.

    The wave's phase must be k · r. It is given a row of frequencies and a column of radii. The
    window leaves phases up to `kept` whole, for a wave whose own taper is sharp.
    """
    last = kept + 12 * _WIDTH
    matrix = np.zeros((len(radii), len(edges) - 1, TERMS))
    for panel, (low, high) in enumerate(pairwise(edges)):
        places, weights = roots_legendre(round(2 / 3 * last * (high - low)))
        frequencies = np.exp(low + (high - low) * (places + 1) / 2)
        is_near = radii * frequencies[0] < last
        near = radii[is_near, None]
        windows = erfc((near * frequencies - kept) / _WIDTH - 6) / 2
        steps = frequencies * weights * (high - low) / 2
        terms = wave(frequencies, near) * windows * steps
        matrix[is_near, panel] = terms @ RULE.interpolator(places)
    return matrix.reshape(len(radii), -1)
