"""The nodes of one factor of a term, and each one's regression on earlier ones, at unit scale."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pymc_bnp.bridge.stepped import ValueAndGradient
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.solvers.sites import selection
from pymc_bnp.solvers.sparse.table import LatticeTable


class Regressions(NamedTuple):
    """Node i has the `parents` from `starts[i]` to `starts[i + 1]`.

    `table` takes the logs of the learnt hyperparameters. It gives the weights on the parents, and
    then the log of each node's conditional standard deviation.
    """

    starts: Array
    parents: Array
    table: LatticeTable
    is_tabulated: bool = True

    @classmethod
    def fixed(cls, weights: sparse.csr_array, log_sd: Array) -> Regressions:
        """Return some that no hyperparameter changes."""
        function: Callable = partial(_constant, np.r_[weights.data, log_sd])
        return cls(weights.indptr, weights.indices, LatticeTable(function, 1.0), False)

    @classmethod
    def independent(cls, count: int) -> Regressions:
        """Return those of standard normal nodes."""
        return cls.fixed(sparse.csr_array((count, count)), np.zeros(count))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.starts) - 1

    def at(self, logs: Array) -> tuple[Array, Array]:
        """Return the weights, and the nodes' conditional standard deviations."""
        values = np.empty(len(self.parents) + self.size)
        self.table.write(values, logs if self.is_tabulated else logs[:0])
        return values[: len(self.parents)], np.exp(values[len(self.parents) :])


def _constant(values: Array, _: Array) -> Array:
    return values


class MeanLogSd(ValueAndGradient):
    """The mean log conditional sd of some regressions, from the logs of their hyperparameters."""

    ranks = (0, 1)

    def __init__(self, regressions: Regressions) -> None:
        self.table = LatticeTable(partial(_mean_log_sd, regressions), regressions.table.spacing)

    def forward(self, *inputs: Array) -> list:
        [logs], one = inputs, np.ones(1)
        return [self.table.write(one.copy(), logs)[0], self.table.pullback(logs, one)]


def _mean_log_sd(regressions: Regressions, logs: Array) -> Array:
    return np.log(regressions.at(logs)[1]).mean(keepdims=True)


class GridMargin(Storable):
    """A term's nodes are all the pairs of its margins' nodes."""

    @property
    def size(self) -> int:
        """The number of nodes."""
        raise NotImplementedError

    @property
    def reference(self) -> Array:
        """The logs of the learnt hyperparameters for which its nodes were chosen."""
        return np.zeros(0)

    @property
    def regressions(self) -> Regressions:
        """Those of its nodes, in an order that has parents first."""
        raise NotImplementedError

    @property
    def components(self) -> Array:
        """For each node, the number of the set that sums to zero with it, or -1."""
        return np.full(self.size, -1)

    @property
    def group_count(self) -> int:
        """The number of independent functions that share its nodes."""
        return 1

    def is_fitted(self, points: Array) -> bool:
        """Return whether the points are among those that it was built on."""
        return True

    def loadings(self, points: Array) -> sparse.csr_array:
        """Return the matrix that takes the nodes' values to such points."""
        return selection(self.extension(points, True)[1], self.size)

    def extension(self, points: Array, joint: bool) -> tuple[Regressions, Array]:
        """Return the regressions of further nodes, and the node of each point.

        Unless they are `joint`, the further nodes have parents only among its own.
        """
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class GraphMargin(GridMargin):
    """The part `root` of a process with a sparse precision, which it keeps exactly."""

    process: Any
    root: int

    @cached_property
    def _root(self) -> Any:
        return self.process.sparse_roots[self.root]

    @property
    def size(self) -> int:
        return len(self._root.log_sd)

    @cached_property
    def regressions(self) -> Regressions:
        return Regressions.fixed(self._root.weights, self._root.log_sd)

    @property
    def components(self) -> Array:
        return self._root.component

    def extension(self, points: Array, joint: bool) -> tuple[Regressions, Array]:
        return Regressions.independent(0), self._root.position[self.process.nodes(points)]


@dataclass(frozen=True, eq=False)
class GroupMargin(GridMargin):
    """An independent node for each of `count` levels of the column `axis`."""

    axis: int
    count: int

    @property
    def size(self) -> int:
        return self.count

    @cached_property
    def regressions(self) -> Regressions:
        return Regressions.independent(self.count)

    def is_fitted(self, points: Array) -> bool:
        return bool((points[:, self.axis] < self.count).all())

    def extension(self, points: Array, joint: bool) -> tuple[Regressions, Array]:
        groups = points[:, self.axis].astype(int)
        return Regressions.independent(max(groups.max() + 1 - self.count, 0)), groups
