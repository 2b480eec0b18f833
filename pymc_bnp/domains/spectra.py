"""A radial spectral density given as a function, and its Fourier transform, as tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import gammaln, logsumexp, roots_legendre, spherical_jn

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.numerics.piecewise import TERMS, IrregularError, Piecewise, nodes

_REACH = 28.0  # frequencies run from exp(−_REACH) to its inverse
_LOG_EDGES = np.r_[-_REACH:-6:2, -6:6:0.25, 6 : _REACH + 1 : 2]
_FLOOR = -600.0  # the log of a density of zero
MAX_LAG = 2000.0  # in lengthscales
_IRREGULAR = (
    "spectral_density is too irregular to integrate. It may have a few jumps or kinks with one "
    "input, and none with several. Smooth it, or give the covariance as a pm.gp.cov function."
)


@dataclass(frozen=True, eq=False)
class Spectrum(Storable):
    """The log density against the log of ‖ω‖, up to a constant."""

    logs: Piecewise

    @classmethod
    def read(cls, density: Callable[[Array], Array]) -> Self:
        """Check the user's function of ‖ω‖, and tabulate it."""

        def values(log_omega: Array) -> Array:
            with np.errstate(over="ignore", under="ignore"):
                found = np.asarray(density(np.exp(log_omega).ravel()), dtype=float)
            if found.shape != (log_omega.size,) or not (np.isfinite(found) & (found >= 0)).all():
                raise ValueError(
                    "spectral_density must map a NumPy vector of frequencies, from 1e-12 to 1e12, "
                    "to as many finite values, none negative."
                )
            return found.reshape(log_omega.shape)

        first = nodes(_LOG_EDGES)
        if not (top := (values(first) * np.exp(first)).max()):
            raise ValueError("spectral_density is zero everywhere. Its mass should lie near 1.")

        def logs(log_omega: Array) -> Array:
            return np.log((values(log_omega) / top).clip(np.exp(_FLOOR)))

        def tolerance(log_omega: Array, found: Array) -> Array:
            return np.exp((-25 - (found + log_omega).max(axis=1)).clip(-25, -7))

        try:
            return cls(Piecewise.fit(logs, _LOG_EDGES, tolerance))
        except IrregularError:
            raise ValueError(_IRREGULAR) from None

    def log_moment(self, power: float, low: float = 0.0, high: float = np.inf) -> float:
        """Return log ∫ ω**(power − 1) S(ω) dω, over the nodes between `low` and `high`."""
        points, terms = _quadrature(self)
        inside = (np.exp(points) > low) & (np.exp(points) < high)
        return float(logsumexp(np.where(inside, terms + power * points, -np.inf)))

    def has_moment(self, power: float) -> bool:
        """Return whether `log_moment(power)` converges, judging by the highest frequencies."""
        return self.log_moment(power, low=np.exp(_REACH - 2)) < self.log_moment(power) - 6

    def log_total(self, ndim: int) -> float:
        """Return the log of the density's integral over all frequencies in `ndim` inputs."""
        return self.log_moment(ndim) + np.log(2) + ndim / 2 * np.log(np.pi) - gammaln(ndim / 2)

    def correlation(self, ndim: int, derivative: int = 0) -> Piecewise:
        """Return a derivative of the correlation along one axis, against the log of the lag."""
        try:
            return _transform(self, ndim, derivative)
        except IrregularError:
            raise ValueError(_IRREGULAR) from None


@lru_cache(maxsize=16)
def _quadrature(spectrum: Spectrum) -> tuple[Array, Array]:
    edges = spectrum.logs.edges
    weights = np.outer(np.diff(edges), roots_legendre(TERMS)[1] / 2)
    return nodes(edges), spectrum.logs(nodes(edges)) + np.log(weights)


@lru_cache(maxsize=16)
def _transform(spectrum: Spectrum, ndim: int, derivative: int) -> Piecewise:
    """Integrate each panel's Legendre series against the wave exactly, however fast that is."""
    across = np.arange(-_REACH, _REACH, step := 0.025)

    def marginal(omega: Array) -> Array:
        if ndim == 1:
            return np.exp(spectrum.logs(np.log(omega)))
        radii = np.logaddexp(2 * np.log(omega)[..., None], 2 * across) / 2
        return step * np.exp(spectrum.logs(radii) + (ndim - 1) * across).sum(axis=-1)

    def tabulate(power: int) -> tuple[Piecewise, float]:
        edges = np.r_[0, np.exp(_LOG_EDGES[(_LOG_EDGES % 1 == 0) & (_LOG_EDGES > -9)])]
        size = (marginal(probes := np.exp(_LOG_EDGES)) * probes ** (power + 1)).max()
        size = max(size, np.exp(spectrum.log_moment(ndim + power)) / 100)
        table = Piecewise.fit(
            lambda omega: omega**power * marginal(omega),
            np.union1d(edges, np.exp(spectrum.logs.edges[np.abs(spectrum.logs.edges) < 6][::4])),
            lambda omega, _: 1e-12 * size / np.ptp(omega, axis=1).clip(1e-300),
        )
        return table, np.diff(table.edges) @ table.series[:, 0]

    (table, moment), total = tabulate(derivative), tabulate(0)[1]
    masses = np.diff(table.edges)[:, None] * table.series
    used = np.abs(masses).max(axis=1) > 1e-15 * moment
    halves = np.diff(table.edges)[used] / 2
    centres, masses = table.edges[:-1][used] + halves, masses[used] / total

    def at(log_lags: Array) -> Array:
        lags, found = np.exp(log_lags)[..., None], np.zeros(log_lags.shape)
        waves = np.cos(lags * centres), -np.sin(lags * centres)
        for n, column in enumerate(masses.T):
            live, turns = np.abs(column) > 1e-15 * moment / total, n + derivative
            bessel = spherical_jn(n, lags * halves[live])
            found += (-1) ** (turns // 2) * (bessel * waves[turns % 2][..., live]) @ column[live]
        return found

    edges = np.linspace(-_REACH + 4, np.log(MAX_LAG), 17)
    return Piecewise.fit(at, edges, lambda *_: 1e-10 * moment / total)
