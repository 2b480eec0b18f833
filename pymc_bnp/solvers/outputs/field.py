"""A random function with several values at each input."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.outputs import Outputs, at_output
from pymc_bnp.processes.sum import Sum
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.outputs.expansion import output_columns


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
        readout = super().readout(points, derivative)
        readout.by_output = partial(self._by_output, points, derivative)
        return readout

    def _by_output(self, points: Array, derivative: Orders) -> list[tuple[Any, Array]]:
        each, bases = np.split(points, len(self.labels)), self.expansion.bases_by_term
        if not (bases and all(bases)):
            readouts = (self.expansion.readout(self.process, one, derivative) for one in each)
            return [(one.design, np.arange(self.expansion.size)) for one in readouts]
        # On a basis, the outputs share one table of features.
        terms: Any = self.process.terms
        alone = Sum({str(i): term.inner for i, term in enumerate(terms)})
        expansion = BasisExpansion([one.basis for one in bases], len(each[0]))
        design = expansion.readout(alone, each[0], derivative).design
        return [(design, columns) for columns in output_columns(bases)]
