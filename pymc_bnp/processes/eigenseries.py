"""The series prior on a manifold or a graph."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Eigenbasis
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.series import MAX_TERMS, Series


@dataclass(frozen=True, eq=False)
class Eigenseries(Series):
    """φ are the Laplacian's eigenfunctions. Those of one eigenspace share the rank of its first.

    Each component has a series of its own, scaled to the mean variance of the largest's.
    """

    @classmethod
    def of(cls, series: Series, schema: Schema, points: Array) -> Eigenseries:
        if series.basis not in ("cosine", "fourier"):
            raise ValueError(
                f"On a {type(series.domain).__name__} a series has the Laplacian's eigenfunctions. "
                f"Drop basis={series.basis!r}."
            )
        own = {field.name: getattr(series, field.name) for field in fields(series)}
        space = series.domain.fit(schema, points, series.active_dims)
        return cls().evolve(**own | {"domain": space, "basis": "cosine"})

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        self.domain.check(points, derivative)
        super().check_points(points[:0], derivative)

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        return self.domain.functions(basis.size, points, derivative)

    def bandlimit(self, basis: Any) -> float:
        return self.domain.bandlimit(basis)

    def _ranks(self, basis: Any) -> Array:
        return self.domain.ranks(basis)

    def log_weights(self, basis: Any) -> Numeric:
        own = super().log_weights(basis)
        if self.domain.component_count == 1:
            return own
        # The shifts must depend neither on where the basis ends nor on the heavy tails' variances.
        whole = self.domain.first(max(basis.size, MAX_TERMS))
        plain = 2 * Series.log_weights(self.evolve(mixing=None), whole)
        return own + (self.domain.balanced(plain, whole.size) - plain)[: basis.size] / 2

    def _rank_at(self, variance: float) -> float:
        if self.domain.component_count == 1:
            return super()._rank_at(variance)
        logs = self.evolve(mixing=None).log_weights(self.domain.first(self.domain.capacity))
        return 1.0 + np.flatnonzero(2 * logs > np.log(variance)).max(initial=0)

    def generous_basis(self, request: BasisRequest) -> Any:
        return self.domain.first(request.size) if request.size else super().generous_basis(request)

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        # The last eigenspace of a cap is left out whole.
        sites = int(min(sites, self.domain.capacity))
        return super().shortfall(basis, information, sites) if basis.size < 0.9 * sites else None

    def _enough(self, sites: int) -> int:
        # Nodes without data need their functions too.
        finite = np.isfinite(self.domain.capacity)
        return int(self.domain.capacity) if finite else super()._enough(sites)

    def _first(self, size: int) -> Eigenbasis:  # type: ignore[override]
        return self.domain.first(size + self.domain.component_count - 1, MAX_TERMS)
