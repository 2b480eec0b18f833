"""The eigenvalues of a covariance, continued past those that can be computed."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.special import zeta

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.panels import Panels
from pymc_bnp.theory.placement import Placed

_SERIES_TERMS = 4096
_GRID = {1: 1024}
_GRID_OTHERWISE = 1600
ROUNDING = 1e-15  # of the largest eigenvalue of a matrix
_FEWEST_FITTED = 14
_MISFIT = 0.05  # in the log of an eigenvalue
_E_FOLDS = 500  # that the continued eigenvalues fall


@dataclass(frozen=True)
class CovarianceSpectrum:
    """The squared L² norm is a sum of `variances` times χ² variables with `counts` degrees."""

    variances: Array
    counts: Array
    floor: float  # variances near or below this are wrong or missing
    decay: float | None = None  # p, where the k-th variance falls as k**-p

    @classmethod
    def of(cls, placed: Placed) -> CovarianceSpectrum:
        """Take a series' own variances, or else the eigenvalues on a grid."""
        if placed.is_series:
            variances = np.exp(2 * placed.log_sds(_SERIES_TERMS))
            known = variances[variances > 1e-200 * variances.max()]
            continued = _by_levels(known) or _continued(known, None)
            return continued or cls(known, np.ones(len(known)), known[-1])
        unit = grid_for(placed)
        variances = np.linalg.eigvalsh(placed.kernel(unit))[::-1] / len(unit)
        reliable = variances[: len(unit) // 4]
        reliable = reliable[reliable > 100 * ROUNDING * variances[0]]
        if placed.ndim == 1 and (continued := _continued(reliable, len(unit))):
            return continued
        known = variances[variances > ROUNDING * variances[0]]
        return cls(known, np.ones(len(known)), max(variances[-1], ROUNDING * variances[0]))


def grid_for(placed: Placed) -> Array:
    """Return the points on which a covariance operator is discretised."""
    return placed.midpoints(_GRID.get(placed.ndim, _GRID_OTHERWISE))


def _by_levels(variances: Array) -> CovarianceSpectrum | None:
    """Continue variances like wavelets': constant on dyadic levels, and falling geometrically."""
    size = len(variances)
    _, *levels = np.split(variances, [size // 8, size // 4, size // 2])
    if size < _SERIES_TERMS // 4 or any(np.ptp(level) for level in levels):
        return None
    earlier, decay = -np.diff(np.log2([level[0] for level in levels]))
    if not np.isclose(earlier, decay):
        return None
    later = 2.0 ** np.arange(1, _E_FOLDS / decay)
    both = np.r_[variances, variances[-1] * later**-decay]
    return CovarianceSpectrum(both, np.r_[np.ones(size), size / 2 * later], both[-1], float(decay))


def _continued(variances: Array, grid: int | None) -> CovarianceSpectrum | None:
    """Fit a power law to the last variances, and continue it. Return `None` if none fits.

    A grid of N points adds to the k-th eigenvalue those of rank 2N ± k, 4N ± k and so on.
    """
    if len(variances) < _FEWEST_FITTED:
        return None
    ranks = np.arange(1.0, len(variances) + 1)
    last = slice(len(ranks) // 4, None)

    def log_law(k: Array, intercept: float, decay: float, shift: float, bend: float) -> Array:
        return intercept - decay * np.log(k + shift) + bend * (len(ranks) / k) ** 2

    def aliases(k: Array, intercept: float, decay: float, shift: float, bend: float) -> Array:
        if grid is None:
            return 0 * k
        share = (k + shift) / (2 * grid)
        return (
            np.exp(intercept)
            * (2 * grid) ** -decay
            * (zeta(decay, 1 + share) + zeta(decay, 1 - share))
        )

    def misfit(law: Array) -> Array:
        k = ranks[last]
        return np.log(np.exp(log_law(k, *law)) + aliases(k, *law)) - np.log(variances[last])

    slope, intercept = np.polyfit(np.log(ranks[last]), np.log(variances[last]), 1)
    bounds = [(-np.inf, 1.0001, -5, -0.05), (np.inf, 24, 5, 0.05)]
    if not 0 < -slope < 24:
        return None
    fit = least_squares(misfit, [intercept, max(-slope, 1.1), 0, 0], bounds=bounds, x_scale="jac")
    if np.abs(fit.fun).max() > _MISFIT or fit.active_mask.any():
        return None
    decay = float(fit.x[1])
    # The sum over the later ranks, as an integral in log k.
    logs = Panels(np.log(len(ranks) + 0.5) + np.arange(0, _E_FOLDS, 4) / decay)
    later = np.exp(logs.nodes)
    both = np.r_[variances - aliases(ranks, *fit.x), np.exp(log_law(later, *fit.x))]
    return CovarianceSpectrum(
        both, np.r_[np.ones(len(ranks)), later * logs.weights], both[-1], decay
    )
