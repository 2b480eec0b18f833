"""The grid of a density on a graph, or on a point cloud, where it is flat about each point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.finite import Finite
from pymc_bnp.processes import Process
from pymc_bnp.solvers.basis.design import Features
from pymc_bnp.solvers.basis.grid import GridDesign, GridFactors
from pymc_bnp.solvers.density.base import CellRule, DensityGrid


@dataclass(frozen=True, eq=False)
class NodeSpace(DensityGrid):
    """The domain's own quadrature. `origin` is an observation."""

    domain: Finite
    origin: Array

    margins = ()
    is_conditional = False
    cell_points = (1,)

    @property
    def width(self) -> int:
        return len(self.origin)

    @property
    def nodes(self) -> Array:
        """The graph's nodes or the cloud's points, as encoded inputs."""
        return self.domain.quadrature(0)[0]

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def log_weights(self) -> Array:
        return np.log(self.domain.quadrature(0)[1])

    def contains(self, y: Array) -> Array:
        return self.domain.contains(y)

    def log_base(self, y: Array) -> Array:
        return np.zeros(len(y))

    def levels(self, y: Array) -> Array:
        return self.nodes[self.domain.locate(y)]

    def design(self, process: Process, bases: Sequence[Any], given: Array) -> GridDesign:
        features = Features(process.terms, bases)(self.nodes)
        ranks = np.arange(len(features))
        return GridDesign(GridFactors(np.ones((1, 1)), features, 0 * ranks, ranks), self.masses)

    def cells(self, y: Array, groups: Array) -> Iterator[tuple[slice, CellRule]]:
        self.domain.check(y)
        ones, nodes = np.ones((len(y), 1)), groups * self.size + self.domain.locate(y)
        yield slice(None), CellRule.of(nodes, ones, 0 * ones, groups, self.size)

    def draw(self, f: Array, uniforms: Array) -> Array:
        return self.nodes[np.searchsorted(self.masses(f)[0].cumsum()[:-1], uniforms[:, 0])]
