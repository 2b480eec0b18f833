"""A coefficient that varies with other inputs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.predictors import Predictor
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.composite import with_inputs
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.protocols import Factorised
from pymc_bnp.processes.wrapped_basis import BasisWrapper


@dataclass(frozen=True, eq=False, init=False)
class Varying(BasisWrapper):
    """The column `weight` times a function, which is then its varying coefficient.

    In a formula it is `z:s(x)`.

    Parameters
    ----------
    process : Process
        The prior on the coefficient, whose `scale` is in the coefficient's units. Without
        `active_dims`, it reads every column but `weight`.
    weight : name or position of a column of x

    Examples
    --------
    >>> process = bnp.Varying(bnp.SqExp(ls=1, scale=1), "dose")
    >>> process.covariance({"age": [0.0, 0.0], "dose": [1.0, 3.0]}).tolist()
    [[1.0, 3.0], [3.0, 9.0]]
    """

    weight: Any = None  # a `Predictor` until it is placed, and then its axis
    unit: float = 1.0  # the weight's root mean square

    def __init__(self, process: Process, weight: Any) -> None:
        super().__init__({"": as_process(process)})
        self.__dict__["weight"] = weight if isinstance(weight, Predictor) else Predictor(weight)

    @property
    def selections(self) -> list[Any]:
        return [*self.inner.selections, self.weight]

    @property
    def input_axes(self) -> list[int]:
        return sorted({*self.inner.input_axes, self.weight})

    def place(self, schema: Schema, points: Array) -> Self:
        axis = self.weight.axis(schema)
        others = [schema.columns[i].position for i in schema.locate(None) if i != axis]
        inner = with_inputs(self.inner, others).place(schema, points)
        unit = float(np.sqrt(np.mean(points[:, axis] ** 2))) or 1.0
        return self.around(inner).evolve(weight=axis, unit=unit, domain=inner.domain)

    def with_default_priors(self, amplitude: Numeric) -> Self:
        return super().with_default_priors(amplitude / self.unit)

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        super().check_points(points, self._by_product_rule(points, derivative)[-1][1])

    def _by_product_rule(self, points: Array, derivative: Orders) -> list[tuple[Array, Orders]]:
        """Return the multipliers and the inner derivatives that add up to a derivative."""
        own = [(points[:, self.weight], derivative)]
        if derivative and (order := derivative[self.weight]):
            lower = tuple(one - (axis == self.weight) for axis, one in enumerate(derivative))
            own.insert(0, (np.full(len(points), float(order)), lower if any(lower) else None))
        return own

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return sum(
            np.outer(s, t) * self.inner.kernel(a, b, left, right)
            for s, left in self._by_product_rule(a, da)
            for t, right in self._by_product_rule(b, db)
        )

    def log_weights(self, basis: Any) -> Numeric:
        return super().log_weights(basis) + np.log(self.unit)

    def features(self, basis: Any, points: Array, derivative: Orders = None) -> Array:
        each = self._by_product_rule(points, derivative)
        parts = [by / self.unit * self.copied.features(basis, points, own) for by, own in each]
        return np.sum(parts, axis=0)

    def factorised(self, basis: Any, points: Array, derivative: Orders = None) -> Factorised:
        if derivative and derivative[self.weight]:
            return Factorised(self, basis)
        inner = self.copied.factorised(basis, points, derivative)
        return inner.times(points[:, self.weight] / self.unit, self.unit)

    def bandlimit(self, basis: Any) -> float:
        return np.inf
