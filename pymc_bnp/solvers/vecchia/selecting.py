"""Regression on a selecting process whose f is too detailed for inducing points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Observations, Target
from pymc_bnp.solvers.selection.marginal import Searched, as_radial
from pymc_bnp.solvers.selection.search import FIRST_SIZE, search
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.marginal import VecchiaMarginal

_TIE_BREAK = 1e-4  # the weight of all the inputs, so that rows which differ only in idle ones count


@dataclass(frozen=True, eq=False)
class SelectingVecchia(Searched):
    """Neighbours are near after the search's `mapping`. Their covariances read every input."""

    mapping: Array
    neighbors: int

    def searched(self, process: Process, data: Observations) -> Self:
        found = search(process, self.fixed, data, (1, FIRST_SIZE))
        return self.evolve(checksum=data.checksum, start=found.start, mapping=found.mapping)

    @cached_property
    def _plain(self) -> tuple[VecchiaMarginal, Array]:
        mixed = _TIE_BREAK * np.cos(np.arange(1, self.mapping.shape[1] + 1))
        mapping = np.vstack([self.mapping, mixed])
        return VecchiaMarginal(Rule(self.neighbors, np.ones(len(mapping)), None)), mapping

    def _served(self, process: Process, data: Observations) -> tuple[VecchiaMarginal, Process]:
        method, mapping = self.suited(process, data)._plain
        return method, as_radial(process, data.points, mapping)

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        method, radial = self._served(process, data)
        return method.evidence(radial, data, mean, noise)

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        method, radial = self._served(process, data)
        return method.leave_one_out(radial, data, mean, noise)

    def path(
        self,
        process: Process,
        data: Observations,
        mean: float,
        noise: float | None,
        rngs: tuple[np.random.Generator, np.random.Generator],
        target: Target,
    ) -> Array:
        method, radial = self._served(process, data)
        return method.path(radial, data, mean, noise, rngs, target)
