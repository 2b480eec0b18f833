"""What the wrappers share that pass one input through an increasing map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.forms import RadialForm
from pymc_bnp.processes.protocols import Factorised, HasRadialForm
from pymc_bnp.processes.wrapped_basis import BasisWrapper


class MovedInput(BasisWrapper, HasRadialForm):
    """The map's slope is at most 1, so the inner process's top frequency bounds its own."""

    def moved(self, points: Array, direction: int = 1) -> Array:
        """Return the inner process's inputs, or with a `direction` of -1 go back from them."""
        raise NotImplementedError

    def slopes(self, points: Array, derivative: Orders) -> Array:
        """Return the factor that the chain rule gives a derivative at each point."""
        raise NotImplementedError

    @property
    def radial_form(self) -> RadialForm:
        form = self.inner.radial_form
        return replace(form, coordinates=lambda points: form.coordinates(self.moved(points)))

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        moved = self.moved(a)
        found = self.inner.kernel(moved, moved if b is a else self.moved(b), da, db)
        return found * np.outer(self.slopes(a, da), self.slopes(b, db)) if da or db else found

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        found = self.copied.features(basis, self.moved(points), derivative)
        return found * self.slopes(points, derivative)

    def factorised(self, basis: Any, points: Array, derivative: Orders = None) -> Factorised:
        return Factorised(self, basis)

    def covers(self, points: Array) -> Array:
        return super().covers(self.moved(points))

    def anchors(self, draws: Sequence[Self], points: Array) -> Array:
        return self.moved(super().anchors(draws, self.moved(points)), -1)
