"""Stationary processes whose spectrum may fall slowly, so that no basis holds all of it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gamma

from pymc_bnp.backend.arrays import Numeric, namespace
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.processes.base import BasisRequest, rough_shortfall, rough_size
from pymc_bnp.processes.rescaled import Rescaled


@dataclass(frozen=True, eq=False)
class Radial(Rescaled):
    """A subclass gives `kernel`, and a spectral density that depends on ‖ω‖ alone."""

    is_sized_by_response = False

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

    @property
    def has_lean_basis(self) -> bool:
        return False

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
