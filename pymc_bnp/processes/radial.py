"""Stationary processes whose spectrum may fall slowly, so that no basis holds all of it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gamma

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.smoothness import rough_shortfall, rough_size
from pymc_bnp.processes.stationary_base import StationaryBase


@dataclass(frozen=True, eq=False)
class Radial(StationaryBase):
    """A subclass gives a correlation that depends on the distance alone, and its spectrum."""

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        s, t = self._centred(a), self._centred(b)
        if da or db:
            sides = [self.domain.split(d or [0] * a.shape[1]) for d in (da, db)]
            if any(elsewhere for _, elsewhere in sides):
                return np.zeros((len(s), len(t)))
            return self.scale**2 * self._differentiated(s, t, *(orders for orders, _ in sides))
        # Rounding must not part a point from itself, where the covariance may have a cusp.
        squares, is_tied = 2 * self._squares(s, t), cdist(s, t, "chebyshev") == 0
        found = self._correlation(namespace(squares).maximum(squares, 1e-100) + is_tied)
        return self.scale**2 * namespace(found).where(is_tied, 1.0, found)

    def _correlation(self, squares: Numeric) -> Numeric:
        """Return it at these positive squared distances, in lengthscales."""
        raise NotImplementedError

    def _differentiated(self, s: Array, t: Array, left: Array, right: Array) -> Array:
        """Return the correlation's derivative of these orders, between centred inputs."""
        raise NotImplementedError

    def _log_spectrum(self, squares: Numeric) -> Numeric:
        """Return the log density at ‖ω‖² = `squares`, for unit variance and lengthscale."""
        raise NotImplementedError

    @property
    def _decay(self) -> float:
        """The power of their rank at which the weights fall, in the end."""
        raise NotImplementedError

    @property
    def is_rough(self) -> bool:
        return True

    def generous_basis(self, request: BasisRequest) -> SpectralBasis:
        ndim = self.domain.ndim
        size, ball = rough_size(request, ndim), np.pi ** (ndim / 2) / gamma(1 + ndim / 2)
        top = SpectralBasis.spacing * (size / ball / self._stretch.prod()) ** (1 / ndim)
        is_fixed = isinstance(self._rate, float | np.ndarray)
        return self._basis(request, np.min(self._rate) if is_fixed else self._slowest, top)

    def log_weights(self, basis: SpectralBasis) -> Numeric:
        xp = namespace(*self.hyperparameters.values())
        # The quadrature fails below this bandwidth, where a path is all but constant.
        rates = np.sqrt(2) * xp.maximum(self._rate, basis.floor) * self._stretch
        spectrum = self._log_spectrum(xp.dot(basis.frequencies**2, rates**-2))
        return xp.log(self.scale) + (basis.log_cells + spectrum - xp.log(rates).sum()) / 2

    def shortfall(self, basis: SpectralBasis, information: float, sites: int) -> str | None:
        return rough_shortfall(self.log_weights(basis), self._decay, information, sites)
