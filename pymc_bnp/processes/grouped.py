"""An independent copy of a process for each group, with shared hyperparameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.common.storable import Storable
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.composite import Wrapper
from pymc_bnp.processes.forms import BasisRequest, RadialForm


@dataclass(frozen=True, eq=False)
class Copies(Storable):
    """One basis, once for each group."""

    basis: Any
    count: int

    @property
    def size(self) -> int:
        return self.count * self.basis.size


@dataclass(frozen=True, eq=False, init=False)
class Grouped(Wrapper):
    """The last encoded column numbers the group. Numbers from `count` up are groups not fitted."""

    count: int = 0

    @classmethod
    def wrap(cls, process: Process, count: int) -> Grouped:
        return cls({"": process}).evolve(count=count, domain=process.domain)

    @property
    def terms(self) -> Sequence[Process]:
        return [self.around(term).evolve(domain=term.domain) for term in self.inner.terms]

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return self.inner.kernel(a, b, da, db) * np.equal.outer(a[:, -1], b[:, -1])

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return self.inner.variance(points, derivative)

    @property
    def radial_form(self) -> RadialForm | None:
        """Groups lie too far apart, along one more coordinate, to be correlated."""
        if (form := self.inner.radial_form) is None or form.warp:
            return None
        return replace(
            form,
            coordinates=lambda points: np.c_[form.coordinates(points), 1e3 * points[:, -1]],
            rates=namespace(form.rates).concatenate([form.rates, np.ones(1)]),
        )

    def log_weights(self, basis: Copies) -> Numeric:
        logs = self.inner.log_weights(basis.basis)
        return namespace(logs).tile(logs, self.count)

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        is_member = np.equal.outer(np.arange(self.count), points[:, -1])
        features = self.inner.features(basis.basis, points, derivative)
        return (is_member[:, None] * features).reshape(basis.size, len(points))

    def bandlimit(self, basis: Any) -> float:
        return np.inf  # groups cannot be interpolated

    def covers(self, points: Array) -> Array:
        return self.inner.covers(points) & (points[:, -1] < self.count)

    def anchors(self, draws: Sequence[Any], points: Array) -> Array:
        versions, found = [draw.inner for draw in draws], [points[:0]]
        for group in np.unique(points[points[:, -1] < self.count, -1]):
            found.append(self.inner.anchors(versions, points[points[:, -1] == group]))
            found[-1][:, -1] = group
        return np.concatenate(found)

    def _request(self, request: BasisRequest) -> BasisRequest:
        return replace(request, sites=-(-request.sites // self.count))

    def generous_basis(self, request: BasisRequest) -> Any:
        return Copies(self.inner.generous_basis(self._request(request)), self.count)

    def finer_basis(self, basis: Copies, multiple: float) -> Copies:
        return Copies(self.inner.finer_basis(basis.basis, multiple), self.count)

    def trials(self, request: BasisRequest) -> Iterator[tuple[Any, Any]]:
        for version, basis in self.inner.trials(self._request(request)):
            yield self.around(version), Copies(basis, self.count)

    def basis_for(
        self, request: BasisRequest, plausible: Sequence[Any], information: float, tight: bool
    ) -> Any:
        versions, each = [version.inner for version in plausible], information / self.count
        return Copies(
            self.inner.basis_for(self._request(request), versions, each, tight), self.count
        )

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        return self.inner.shortfall(basis.basis, information, -(-sites // self.count))
