"""The squared-exponential process, rescaled by a bandwidth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import eval_hermite

from pymc_bnp.backend.arrays import Array, Numeric, namespace
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.rescaled import Rescaled


@dataclass(frozen=True, eq=False)
class SqExp(Rescaled):
    """The process with covariance scale² · exp(-A² ‖s - t‖²) on the unit cube.

    Parameters
    ----------
    bandwidth : optional
        A, an *inverse* lengthscale on the domain scaled to the unit cube: one value, or one for
        each input. Left out, it is `GammaBandwidth(d)`, which adapts to any smoothness.
    ls : optional
        In place of `bandwidth`, the lengthscale of `pm.gp.cov.ExpQuad` in the units of x. With
        dates, give a `Timedelta`, or a variable in days.
    scale : optional
        The standard deviation. Left out, it is half-Cauchy.
    isotropic : bool
        Scale all inputs by the longest range, so that they keep their proportions, as a map
        needs. A single `ls` does so too.
    domain : (low, high) or a list of such pairs, optional
        The box that is scaled to the unit cube; by default the data's. Paths extend beyond it.
    active_dims : positions or column names, optional
    """

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        box, rate = self.domain, self._rate
        s, t = self._centred(a), self._centred(b)
        covariance = self.scale**2 * namespace(rate).exp(-self._squares(s, t))
        if da is None and db is None:
            return covariance
        (left, off_left), (right, off_right) = (box.split(d or [0] * a.shape[1]) for d in (da, db))
        rates = rate * np.ones(box.ndim)
        for axis in np.flatnonzero(left + right):
            order, lags = left[axis] + right[axis], s[:, axis, None] - t[:, axis]
            slope = rates[axis] * self._stretch[axis] / box.span[axis]
            covariance *= (
                (-1) ** left[axis] * slope**order * eval_hermite(order, rates[axis] * lags)
            )
        return covariance * (not (off_left or off_right))

    def log_weights(self, basis: SpectralBasis) -> Numeric:
        xp, ndim = namespace(self._rate, self.scale), self.domain.ndim
        # The quadrature fails below this bandwidth, where a path is all but constant.
        rate = xp.maximum(self._rate, basis.floor)
        squares = (basis.frequencies / self._stretch) ** 2 / 8
        fixed = (basis.log_cells - np.log(2 * np.sqrt(np.pi) * self._stretch).sum()) / 2
        if getattr(rate, "ndim", 0):
            return fixed + xp.log(self.scale) - xp.log(rate).sum() / 2 - xp.dot(squares, rate**-2)
        return fixed + (xp.log(self.scale) - ndim / 2 * xp.log(rate)) - squares.sum(1) / rate**2

    def _top_needed(self, variance: float) -> float:
        share = np.prod(np.minimum(1, 2 / (self._rate * self._stretch)))
        exponent = np.log(self.scale**2 * share / variance)
        return float(2 * np.max(self._rate) * np.sqrt(max(exponent, 4.0)))
