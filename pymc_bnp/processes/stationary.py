"""A stationary process from its spectral density."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.spectra import MAX_LAG, Spectrum
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.radial import Radial

_MISPLACED = 0.03  # of the variance


@dataclass(frozen=True, eq=False)
class _Density:
    spectral_density: Any


@dataclass(frozen=True, eq=False)
class Stationary(Radial, _Density):
    """The process with covariance scale² · ∫ cos(ω · h / ls) S(‖ω‖) dω / ∫ S(‖ω‖) dω, at lag h.

    Parameters
    ----------
    spectral_density : function
        S, from a NumPy vector of angular frequencies ‖ω‖ to a vector. Its constant is immaterial:
        `lambda w: np.exp(-w**2 / 2)` gives `SqExp`. It is tabulated once, so draws need no model.
    bandwidth, ls, scale, isotropic, domain, active_dims : optional
        As for `SqExp`. With `ls=1`, the frequencies are in radians for each unit of x.

    References
    ----------
    van der Vaart and van Zanten (2007), *Bayesian inference with rescaled Gaussian process priors*.

    Examples
    --------
    >>> cycle = bnp.Stationary(lambda w: np.exp(-20 * (w - 1) ** 2), ls=1, scale=1)
    >>> bool(cycle.covariance([0], [np.pi]).item() < 0)  # half a period apart
    True
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.spectral_density):
            raise TypeError(
                f"spectral_density must be a function of frequency; got {self.spectral_density!r}."
            )
        object.__setattr__(self, "spectral_density", Spectrum.read(self.spectral_density))

    def place(self, schema: Schema, points: Array) -> Any:
        placed = super().place(schema, points)
        if not self.spectral_density.has_moment(ndim := placed.domain.ndim):
            raise ValueError(
                f"spectral_density must fall faster than ω**-{ndim + 0.25} with {ndim} inputs, "
                "for the variance to be finite."
            )
        return placed

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        super().check_points(points, derivative)
        if derivative is None:
            return
        orders, elsewhere = self.domain.split(derivative)
        if not elsewhere and self.domain.ndim > 1:
            raise ValueError("derivative= needs a Stationary of one input. Use Matern or SqExp.")
        if not (elsewhere or self.spectral_density.has_moment(1 + 2 * orders[0])):
            raise ValueError(
                f"derivative={orders[0]} needs a spectral_density that falls faster than "
                f"ω**-{1.25 + 2 * orders[0]}."
            )

    def _correlation(self, squares: Numeric, derivative: int = 0) -> Numeric:
        table = self.spectral_density.correlation(self.domain.ndim, derivative)
        return table(namespace(squares).log(squares) / 2) * (squares < MAX_LAG**2)

    def _differentiated(self, s: Array, t: Array, left: Array, right: Array) -> Array:
        rate, order = np.sqrt(2) * self._rate, int(left[0] + right[0])
        lags = rate * (s - t.T)
        signs = (-1) ** right[0] * np.sign(lags) ** (order % 2)
        return (
            signs * (rate / self.domain.span) ** order * self._correlation(lags**2 + 1e-100, order)
        )

    def _log_spectrum(self, squares: Numeric) -> Numeric:
        logs = self.spectral_density.logs(namespace(squares).log(squares + 1e-100) / 2)
        return logs - self.spectral_density.log_total(self.domain.ndim)

    @property
    def _decay(self) -> float:
        return 1.0

    def shortfall(self, basis: SpectralBasis, information: float, sites: int) -> str | None:
        # A peak can fall between the nodes or past them, unless they are a circle's own.
        spectrum, ndim = self.spectral_density, self.domain.ndim
        top = basis.top / (np.sqrt(2) * max(np.mean(self._rate), basis.floor))
        wanted = np.exp(spectrum.log_moment(ndim, high=top) - spectrum.log_moment(ndim))
        centre = basis(np.full((1, ndim), 0.5))[:, 0]
        found = np.exp(2 * self.log_weights(basis)) @ centre**2 / self.scale**2
        if basis.slowest and (abs(found - wanted) > _MISPLACED or wanted < 0.5):
            return (
                f"At this bandwidth it holds {found:.0%} of the variance of spectral_density, "
                "whose peak it misses. Pass solver='exact', or in a density use SqExp or Matern."
            )
        return super().shortfall(basis, information, sites)
