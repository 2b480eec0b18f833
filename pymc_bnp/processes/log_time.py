"""A process of time on a logarithmic scale, which suits the hazard of a skewed follow-up."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.timeline import from_log_time, log_time
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.moved import MovedInput


@dataclass(frozen=True, eq=False, init=False)
class LogTime(MovedInput):
    """A process of unit · asinh(t / unit), whose lengthscale grows in proportion to late times."""

    unit: float = 1.0

    def __init__(self, process: Process, unit: float) -> None:
        super().__init__({"": process})
        self.__dict__["unit"] = unit

    def place(self, schema: Schema, points: Array) -> Any:
        placed = self.evolve(domain=self.inner.place(schema, points).domain)
        inner = self.inner.place(schema, placed.moved(points))
        domain = inner.domain.evolve(occupied=1.0)  # subjects are at risk between the exits too
        return placed.around(inner.evolve(domain=domain)).evolve(domain=domain)

    def moved(self, points: Array, direction: int = 1) -> Array:
        [axis], moved = self.domain.axes, 1.0 * points
        moved[:, axis] = (log_time if direction > 0 else from_log_time)(points[:, axis], self.unit)
        return moved

    def slopes(self, points: Array, derivative: Orders) -> Array:
        [axis] = self.domain.axes
        if (order := derivative[axis] if derivative else 0) > 1:
            raise ValueError(
                "A default smooth of time gives only its first derivative. For higher ones, name "
                "a process such as bnp.SqExp()."
            )
        return np.hypot(1, points[:, axis] / self.unit) ** -order
