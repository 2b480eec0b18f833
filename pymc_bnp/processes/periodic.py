"""A stationary process wrapped round a circle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_bnp.backend.arrays import Array, Numeric, namespace
from pymc_bnp.domains.bases import Waves
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.base import BasisRequest, Orders, Process
from pymc_bnp.processes.composite import Wrapper

_ALL_HARMONICS = 1024  # stand for the whole spectrum in a covariance


@dataclass(frozen=True, eq=False, init=False)
class Periodic(Wrapper):
    """The line's spectrum at the circle's frequencies, scaled so that the variance is scale²."""

    phases: int = 0

    @classmethod
    def wrap(cls, process: Process, schema: Schema, points: Array) -> "Periodic":
        ring = process.domain.fit(schema, process.active_dims)
        period = np.zeros((2, points.shape[1]))
        period[1, ring.axes] = ring.span
        inner = process.evolve(domain=None).place(schema, period)
        return cls({"": inner}).evolve(domain=ring, phases=ring.phases(points))

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        self.inner.check_points(0 * points[:1], derivative)

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        basis = _harmonics(2 * np.pi * _ALL_HARMONICS)
        log_weights = self.log_weights(basis)
        variances = namespace(log_weights).exp(2 * log_weights)
        return (variances * self.features(basis, a, da).T) @ self.features(basis, b, db)

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return np.full(len(points), self.kernel(points[:1], points[:1], derivative, derivative)[0])

    def log_weights(self, basis: SpectralBasis) -> Numeric:
        logs = self.inner.log_weights(basis)
        xp, is_cosine = namespace(logs), basis.families[0].turns == 0
        relative = logs - logs[0]
        total = (xp.exp(2 * relative) * is_cosine).sum()
        return relative + xp.log(self.hyperparameters["scale"] / xp.sqrt(total))

    def _request(self, request: BasisRequest) -> BasisRequest:
        return replace(request, sites=min(request.sites, self.phases))

    def generous_basis(self, request: BasisRequest) -> SpectralBasis:
        return _harmonics(self.inner.generous_basis(self._request(request)).frequencies.max())

    def trials(self, request: BasisRequest) -> Iterator[tuple[Any, SpectralBasis]]:
        for version, basis in self.inner.trials(self._request(request)):
            yield self.around(version), _harmonics(basis.frequencies.max())

    def basis_for(
        self, request: BasisRequest, plausible: Sequence[Any], information: float, tight: bool
    ) -> SpectralBasis:
        versions = [version.inner for version in plausible]
        basis = self.inner.basis_for(self._request(request), versions, information, tight)
        return _harmonics(basis.frequencies.max())

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        # Past the phases' own number, a harmonic only repeats a lower one at the data.
        if basis.size > 3 * self.phases:
            return None
        return self.inner.shortfall(basis, information, min(sites, self.phases))


def _harmonics(top: float) -> SpectralBasis:
    waves = Waves.pairs(2 * np.pi * np.arange(int(top / (2 * np.pi)) + 2), centre=0.0)
    steps = np.log(np.where(waves.frequency > 0, 4 * np.pi, 2 * np.pi))
    index = np.arange(len(steps))[:, None]
    return SpectralBasis([waves], index, [steps], 0.0, waves.bandlimit, 0.0)
