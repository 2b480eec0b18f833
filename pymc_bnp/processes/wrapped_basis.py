"""What the wrappers share whose basis is that of the process inside."""

from collections.abc import Sequence
from typing import Any, Self

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.composite import Wrapper
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols import HasBasis, covers, has_lean_basis


class BasisWrapper(Wrapper, HasBasis):
    """It applies to each term of a sum. A subclass gives `kernel` and `factorised`."""

    is_series = False

    @property
    def terms(self) -> Sequence[Process]:
        return [self.around(term).evolve(domain=term.domain) for term in self.inner.terms]

    @property
    def copied(self) -> HasBasis:
        """The inner process, which must have a basis."""
        return self.inner.require(HasBasis)

    @property
    def has_lean_basis(self) -> bool:
        return has_lean_basis(self.inner)

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        return self.factorised(basis, points, derivative).features(points, derivative)

    def log_weights(self, basis: Any) -> Numeric:
        return self.copied.log_weights(basis)

    def bandlimit(self, basis: Any) -> float:
        return self.copied.bandlimit(basis)

    def covers(self, points: Array) -> Array:
        return covers(self.inner, points)

    def anchors(self, draws: Sequence[Self], points: Array) -> Array:
        return self.copied.anchors([draw.inner for draw in draws], points)

    def generous_basis(self, request: BasisRequest) -> Any:
        return self.copied.generous_basis(request)

    def finer_basis(self, basis: Any, multiple: float) -> Any:
        return self.copied.finer_basis(basis, multiple)

    def narrower_basis(self, basis: Any, multiple: float) -> Any:
        return self.copied.narrower_basis(basis, multiple)

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        return self.copied.shortfall(basis, information, sites)
