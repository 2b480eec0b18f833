"""P(‖W‖₂ < ε), by inverting its Laplace transform along a contour through the saddlepoint."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import log1p

from pymc_bnp.theory.placement import UnresolvedError
from pymc_bnp.theory.spectrum import CovarianceSpectrum

_STEP = 0.08
_STEPS = _STEP * np.arange(100)
# The contour is a hyperbola that leans left, so the integrand decays however few terms there are.
_LEAN = 0.4
_CONTOUR = 1j * np.sinh(_STEPS) - _LEAN * (np.cosh(_STEPS) - 1)
_TANGENT = 1j * np.cosh(_STEPS) - _LEAN * np.sinh(_STEPS)
_HUGE = 1e12  # an exponent beside which the integral, which is of order 1, is rounding error


def l2_exponent(spectrum: CovarianceSpectrum, eps: float) -> float:
    """Return −log P. The transform of the distribution function is Π (1 + 2sλ)**(-1/2) / s."""
    variances, counts = spectrum.variances / eps**2, spectrum.counts

    def slope(log_s: float) -> float:
        return np.exp(-log_s) + counts @ (variances / (1 + 2 * np.exp(log_s) * variances)) - 1

    # Past this tilt, the variances that are unknown would count.
    limit = np.log(min(0.01 * eps**2 / spectrum.floor, 1e100))
    if limit < 0 or slope(limit) > 0:
        raise UnresolvedError(
            f"eps={eps:.3g} depends on finer detail of this process than can be computed. Raise it."
        )
    s = np.exp(brentq(slope, 0, limit))
    bound = counts @ np.log1p(2 * s * variances) / 2 - s
    if bound > _HUGE:
        return float(bound)
    tilted = 2 * variances / (1 + 2 * s * variances)
    width = (s**-2 + (counts * tilted) @ tilted / 2) ** -0.5
    moves = width * _CONTOUR
    integrand = np.exp(moves - log1p(np.outer(moves, tilted)) @ counts / 2) / (s + moves)
    terms = (integrand * _TANGENT).imag
    return max(float(bound - np.log(width * _STEP * (terms.sum() - terms[0] / 2) / np.pi)), 0.0)
