"""A random function with several values at each input."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.outputs import Outputs, at_output
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.outputs.expansion import CorrelatedExpansion, OutputsReadout


@dataclass(frozen=True, eq=False)
class OutputsField(Field):
    """Its points are all the inputs at the first output, then at the second, and so on.

    The user's values are the process's times each output's `units`.
    """

    process: Outputs
    labels: list[Any]
    units: Array

    @property
    def values_per_row(self) -> int:
        return len(self.labels)

    def at_outputs(self, points: Array) -> Array:
        """Repeat encoded inputs for every output."""
        each = (at_output(points, self.process.by, k) for k in range(len(self.labels)))
        return np.concatenate([*each])

    def encode(self, x: Array) -> Array:
        return self.at_outputs(super().encode(x))

    def shaped(self, values: Tensor) -> Tensor:
        count, [size] = len(self.labels), values.type.shape
        matrix = values.reshape((count, size // count if size else -1)).T
        matrix = pt.specify_shape(matrix, (None, count))
        return matrix if (self.units == 1).all() else matrix * self.units

    def readout(self, points: Array, derivative: Orders = None) -> Readout:
        if isinstance(self.expansion, BasisExpansion | CorrelatedExpansion):
            self.process.check_points(points)
            on_basis = OutputsReadout(self.expansion, self.process, points, derivative)
            on_basis.by_output = on_basis.each_design
            return on_basis
        readout = super().readout(points, derivative)
        readout.by_output = partial(self._each_design, points, derivative)
        return readout

    def _each_design(self, points: Array, derivative: Orders) -> list[tuple[Any, Array]]:
        each = np.split(points, len(self.labels))
        readouts = (self.expansion.readout(self.process, one, derivative) for one in each)
        return [(one.design, np.arange(self.expansion.size)) for one in readouts]
