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
from pymc_bnp.processes.protocols import (
    HasBasis,
    HasRadialForm,
    HasSizing,
    covers,
    has_lean_basis,
    is_sized_by_response,
    radial_form,
)


@dataclass(frozen=True, eq=False)
class Copies(Storable):
    """One basis, once for each group."""

    basis: Any
    count: int

    @property
    def size(self) -> int:
        """The number of features of all the groups."""
        return self.count * self.basis.size


@dataclass(frozen=True, eq=False, init=False)
class Grouped(Wrapper, HasSizing, HasRadialForm):
    """The last encoded column numbers the group. Numbers from `count` up are groups not fitted."""

    count: int = 0

    is_series = False

    @classmethod
    def wrap(cls, process: Process, count: int) -> Grouped:
        """Return `count` independent copies of a placed process."""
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
        if (form := radial_form(self.inner)) is None or form.warp:
            return None
        return replace(
            form,
            coordinates=lambda points: np.c_[form.coordinates(points), 1e3 * points[:, -1]],
            rates=namespace(form.rates).concatenate([form.rates, np.ones(1)]),
        )

    @property
    def _one_copy(self) -> HasBasis:
        return self.inner.require(HasBasis)

    @property
    def has_lean_basis(self) -> bool:
        return has_lean_basis(self.inner)

    def log_weights(self, basis: Copies) -> Numeric:
        logs = self._one_copy.log_weights(basis.basis)
        return namespace(logs).tile(logs, self.count)

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        is_member = np.equal.outer(np.arange(self.count), points[:, -1])
        features = self._one_copy.features(basis.basis, points, derivative)
        return (is_member[:, None] * features).reshape(basis.size, len(points))

    def bandlimit(self, basis: Any) -> float:
        return np.inf  # groups cannot be interpolated

    def covers(self, points: Array) -> Array:
        return covers(self.inner, points) & (points[:, -1] < self.count)

    def anchors(self, draws: Sequence[Any], points: Array) -> Array:
        versions, found = [draw.inner for draw in draws], [points[:0]]
        for group in np.unique(points[points[:, -1] < self.count, -1]):
            found.append(self._one_copy.anchors(versions, points[points[:, -1] == group]))
            found[-1][:, -1] = group
        return np.concatenate(found)

    def _request(self, request: BasisRequest) -> BasisRequest:
        return replace(request, sites=-(-request.sites // self.count))

    def generous_basis(self, request: BasisRequest) -> Any:
        return Copies(self._one_copy.generous_basis(self._request(request)), self.count)

    def finer_basis(self, basis: Copies, multiple: float) -> Copies:
        return Copies(self._one_copy.finer_basis(basis.basis, multiple), self.count)

    @property
    def is_sized_by_response(self) -> bool:
        return is_sized_by_response(self.inner)

    def trials(self, request: BasisRequest) -> Iterator[tuple[Any, Any]]:
        for version, basis in self.inner.require(HasSizing).trials(self._request(request)):
            yield self.around(version), Copies(basis, self.count)

    def basis_for(
        self, request: BasisRequest, plausible: Sequence[Any], information: float, tight: bool
    ) -> Any:
        versions, each = [version.inner for version in plausible], information / self.count
        basis = self.inner.require(HasSizing).basis_for(
            self._request(request), versions, each, tight
        )
        return Copies(basis, self.count)

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        return self._one_copy.shortfall(basis.basis, information, -(-sites // self.count))
