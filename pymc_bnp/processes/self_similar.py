"""What Brownian motion and its relatives share: one input, a start at 0, and a release from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.pinned import powers
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.hyperparameters import check_single
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.processes.smoothness import check_derivative, rough_shortfall, rough_size

# A forecast carries on from the path's last derivatives, so these crowd at both ends.
_FROM_END = np.r_[0, np.geomspace(1e-4, 0.4, 24)]


@dataclass(frozen=True, eq=False)
class SelfSimilar(HasBasis):
    """scale · W(t), plus a random polynomial if `released`, with t on the unit interval.

    A subclass has the fields `released` and `scale`.
    """

    is_series = False
    anchor_jitter = 1e-13  # the variance is vast beside what a path does near its end

    def __post_init__(self) -> None:
        if isinstance(released := self._own("released"), np.bool_):
            object.__setattr__(self, "released", bool(released))
        super().__post_init__()
        for name, value in self.hyperparameters.items():
            if name == "released" and value is None:
                raise ValueError("released must be True, False or a standard deviation.")
            check_single(name, value)

    def _own(self, name: str) -> Any:
        return getattr(self, name)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        names = [str(self.roughness), "scale"]
        names += [] if isinstance(self._own("released"), bool) else ["released"]
        return {name: self._own(name) for name in names}

    @property
    def smoothness(self) -> Any:
        """The Hölder exponent of the paths."""
        return self._own(str(self.roughness))

    @property
    def pace(self) -> float:
        return -float(self.smoothness)

    @property
    def is_rough(self) -> bool:
        return True

    def place(self, schema: Schema, points: Array) -> Self:
        box = Box.fit(schema, points, self.active_dims, self.domain)
        if box.ndim > 1:
            raise ValueError(
                f"{type(self).__name__} takes one input, and x has {box.ndim}. Choose one with "
                "active_dims=, or use Matern."
            )
        if (box.to_unit(points) < 0).any():
            raise ValueError("x has values before the start of domain=. Widen it, or leave it out.")
        return self.evolve(domain=box)

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        check_derivative(self, derivative, self.smoothness)

    # What a subclass gives

    @property
    def _powers(self) -> Array:
        """The relative standard deviation of each coefficient of the polynomial."""
        raise NotImplementedError

    def _pinned(self, s: Array, t: Array, left: int, right: int) -> Numeric:
        """Return the covariance of derivatives of W, for `s` and `t` of one shape."""
        raise NotImplementedError

    def _family(self, leading: int, size: int) -> Any:
        raise NotImplementedError

    def _pinned_log_weights(self, family: Any) -> Numeric:
        raise NotImplementedError

    # Covariances

    @property
    def _release(self) -> Numeric:
        released = self._own("released")
        return self._own("scale") * float(released) if isinstance(released, bool) else released

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return self._covariance(self.domain.to_unit(a), self.domain.to_unit(b).T, da, db)

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        t = self.domain.to_unit(points)[:, 0]
        return self._covariance(t, t, derivative, derivative)

    def _covariance(self, s: Array, t: Array, da: Orders, db: Orders) -> Numeric:
        ([left], off_left), ([right], off_right) = (
            self.domain.split(d) if d else ([0], 0) for d in (da, db)
        )
        count = len(self._powers)
        first, second = (
            powers(x.ravel(), count, order).reshape(count, *x.shape)
            for x, order in ((s, left), (t, right))
        )
        polynomial = np.einsum("j,j...,j...->...", self._powers**2, first, second)
        s, t = np.broadcast_arrays(s, t)
        pinned = self._pinned(s, t, int(left), int(right))
        units = 0.0 if off_left or off_right else self.domain.span[0] ** -float(left + right)
        return units * (self._own("scale") ** 2 * pinned + self._release**2 * polynomial)

    # Bases

    def generous_basis(self, request: BasisRequest) -> ProductBasis:
        leading = 0 if self._own("released") is False else len(self._powers)
        family = self._family(leading, rough_size(request, 1))
        return ProductBasis([family], np.arange(len(family.frequency))[:, None])

    def log_weights(self, basis: ProductBasis) -> Numeric:
        xp = namespace(*self.hyperparameters.values())
        pinned = xp.log(self._own("scale")) + self._pinned_log_weights(basis.families[0])
        if self._own("released") is False:
            return pinned
        return xp.concatenate([xp.log(self._release) + np.log(self._powers), pinned])

    def covers(self, points: Array) -> Array:
        return self.domain.contains(points)

    def anchors(self, draws: Sequence[Self], points: Array) -> Array:
        box, anchors = self.domain, np.zeros((2 * len(_FROM_END), points.shape[1]))
        anchors[:, box.axes] = box.low + box.span * np.r_[_FROM_END, 1 - _FROM_END][:, None]
        return anchors

    def shortfall(self, basis: ProductBasis, information: float, sites: int) -> str | None:
        return rough_shortfall(self.log_weights(basis), 0.5 + self.smoothness, information, sites)
