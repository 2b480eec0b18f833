"""A process as weighted basis functions, for the basis solver and for densities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.forms import BasisRequest


@dataclass(frozen=True, eq=False)
class Factorised:
    """A term's features at some points: those of `core`, less `means`, times each row's multiplier.

    With `groups`, each of `count` groups has a copy of them, which is zero in the others' rows.
    The term's weights are `unit` times the core's.
    """

    core: HasBasis
    basis: Any
    means: Array | None = None
    multipliers: Array | None = None
    unit: float = 1.0
    groups: Array | None = None
    count: int = 1

    def times(self, multipliers: Array, unit: float) -> Factorised:
        """Return it with one more multiplier for each row."""
        own = 1.0 if self.multipliers is None else self.multipliers
        return replace(self, multipliers=own * multipliers, unit=self.unit * unit)

    def shared(self, points: Array, derivative: Orders = None) -> Array:
        """Return the centred features at any points, before multipliers and groups."""
        found = self.core.features(self.basis, points, derivative)
        return found if self.means is None else found - self.means[:, None]

    def features(self, points: Array, derivative: Orders = None) -> Array:
        """Return the term's own, at the points that it was factorised for."""
        found = self.shared(points, derivative)
        found = found if self.multipliers is None else found * self.multipliers
        if self.groups is None:
            return found
        is_member = np.equal.outer(np.arange(self.count), self.groups)
        return (is_member[:, None] * found).reshape(self.count * len(found), len(points))


class HasBasis(Process, implied_by=("generous_basis", "log_weights")):
    """f = Σ exp(log_weights[j]) · u[j] · features[j], with u standard normal.

    A subclass gives `generous_basis` and `log_weights`. The other methods' defaults suit a
    `ProductBasis` on the unit cube that holds at every input.
    """

    # Whether an orthonormal basis defines the process, where others only approximate theirs.
    is_series: ClassVar[bool] = True
    # Whether a few features, those of `generous_basis`, are the whole process.
    is_finite: ClassVar[bool] = False

    @property
    def has_lean_basis(self) -> bool:
        """Whether a basis that is accurate enough is also small enough to be the first choice."""
        return not self.is_rough

    def generous_basis(self, request: BasisRequest) -> ProductBasis:
        """Return a basis for any response that the design could show, up to a cap."""
        raise self._lacks("generous_basis")

    def log_weights(self, basis: Any) -> Numeric:
        """Return the log standard deviation of each feature's coefficient."""
        raise self._lacks("log_weights")

    def finer_basis(self, basis: Any, multiple: float) -> Any:
        """Return the basis that reaches `multiple` times as high a frequency.

        It reads no hyperparameter. Saved draws name their basis by it, so it must not change.
        """
        size = round(basis.size * multiple**self.domain.ndim)
        return self.generous_basis(BasisRequest(size, size))

    def narrower_basis(self, basis: Any, multiple: float) -> Any:
        """Return the basis whose least bandwidth is `multiple` times its floor, if it has one.

        Saved draws name their basis by this too.
        """
        return basis

    def features(self, basis: ProductBasis, points: Array, derivative: Orders = None) -> Array:
        """Return the basis functions, or their derivatives in the user's units: (features, n)."""
        box = self.domain
        if derivative is None:
            return basis(box.to_unit(points))
        orders, others = box.split(derivative)
        if others:
            return np.zeros((basis.size, len(points)))
        return basis(box.to_unit(points), orders) * np.prod(box.span**-orders)

    def factorised(self, basis: Any, points: Array, derivative: Orders = None) -> Factorised:
        """Return the features in a form that costs no more for many groups than for one."""
        return Factorised(self, basis)

    def bandlimit(self, basis: ProductBasis) -> float:
        """Return the top frequency, in the units of a lone input."""
        pairs = zip(basis.families, self.domain.span, strict=True)
        return max((family.bandlimit / span for family, span in pairs), default=0.0)

    def shortfall(self, basis: Any, information: float, sites: int) -> str | None:
        """Say what the basis lacks, if data with this total precision would notice."""
        return None

    def covers(self, points: Array) -> Array:
        """Return where the basis stands for the process. Elsewhere it needs `anchors`."""
        return np.ones(len(points), dtype=bool)

    def anchors(self, draws: Sequence[Self], points: Array) -> Array:
        """Return covered inputs whose values say what a path says about uncovered `points`."""
        raise self._lacks("anchors")


def is_series(process: Process) -> bool:
    """Return whether one orthonormal basis defines the process."""
    return isinstance(process, HasBasis) and process.is_series


def is_finite(term: Process) -> bool:
    """Return whether a few features are the whole term."""
    return isinstance(term, HasBasis) and term.is_finite


def has_lean_basis(process: Process) -> bool:
    """Return whether every term has a basis that is small enough to be the first choice."""
    return all(isinstance(term, HasBasis) and term.has_lean_basis for term in process.terms)


def covers(process: Process, points: Array) -> Array:
    """Return where the basis of every term that has one stands for that term."""
    covered = np.ones(len(points), dtype=bool)
    for term in process.terms:
        if isinstance(term, HasBasis):
            covered &= term.covers(points)
    return covered
