"""The cells that a window or a graph is cut into: a midpoint rule, and the bins of its events."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.windows import Window


class Partition(Storable):
    """Cells with a row of `nodes` and one of `volumes` each."""

    @property
    def nodes(self) -> Array:
        """The point that stands for each cell."""
        raise NotImplementedError

    @property
    def volumes(self) -> Array:
        """Each cell's length, area or volume."""
        raise NotImplementedError

    @property
    def grid_nodes(self) -> Array:
        """For each cell, the node of the cell that held it before any were halved on their own."""
        return self.nodes

    def contains(self, points: Array) -> Array:
        """Return which points lie in the domain."""
        raise NotImplementedError

    def locate(self, points: Array) -> Array:
        """Return each point's cell, or else a near one."""
        raise NotImplementedError

    def draw(self, cells: Array, rng: np.random.Generator) -> Array:
        """Return a uniform point in each of these cells."""
        raise NotImplementedError

    def count(self, points: Array) -> Array:
        """Return the number of points in each cell."""
        return np.bincount(self.locate(points), minlength=len(self.volumes))


@dataclass(frozen=True, eq=False)
class NodeCells(Partition):
    """The nodes of a graph or a point cloud, which is the fitted `space`."""

    space: Any

    @property
    def nodes(self) -> Array:
        return self.space.quadrature(0)[0]

    @property
    def volumes(self) -> Array:
        return self.space.quadrature(0)[1]

    def contains(self, points: Array) -> Array:
        return self.space.contains(points)

    def locate(self, points: Array) -> Array:
        return self.space.locate(points)

    def draw(self, cells: Array, rng: np.random.Generator) -> Array:
        return self.nodes[cells]


@dataclass(frozen=True, eq=False)
class BoxCells(Partition):
    """Boxes of the grid between `edges`, each halved along every side `depths` times.

    `indices` number a cell along each side at its depth, and `shares` are its part in the window.
    """

    window: Window
    edges: Sequence[Array]
    depths: Array
    indices: Array
    shares: Array

    @classmethod
    def on_grid(cls, window: Window, edges: Sequence[Array]) -> BoxCells:
        """Return the boxes of the grid that meet the window."""
        indices = grid_of((np.arange(len(own) - 1) for own in edges), "ij")
        every = cls(window, edges, np.zeros(len(indices), int), indices, np.zeros(len(indices)))
        return every._measured()[0]

    def _measured(self) -> tuple[BoxCells, Array]:
        """Find the shares not known to be whole, and return the cells that have one, and which."""
        shares, is_open = self.shares.copy(), self.shares < 1
        if self.window.rings:
            shares[is_open] = self.window.shares(self.at(0)[is_open], self.at(1)[is_open])
        else:
            shares[:] = 1.0
        return self.evolve(shares=shares).take(kept := np.flatnonzero(shares)), kept

    def take(self, rows: Array) -> BoxCells:
        """Return some of the cells."""
        depths, indices, shares = self.depths[rows], self.indices[rows], self.shares[rows]
        return self.evolve(depths=depths, indices=indices, shares=shares)

    def split(self, is_chosen: Array) -> tuple[BoxCells, Array]:
        """Halve these cells along every side. Also return the cell that each new one lay in."""
        corners = grid_of([np.arange(2)] * len(self.edges), "ij")
        parents = np.arange(len(is_chosen)).repeat(np.where(is_chosen, len(corners), 1))
        cells, is_new = self.take(parents), is_chosen[parents]
        cells.indices[is_new] = 2 * cells.indices[is_new] + np.tile(corners, (is_chosen.sum(), 1))
        cells.depths[is_new] += 1
        cells, kept = cells._measured()
        return cells, parents[kept]

    def at(self, fractions: Array | float) -> Array:
        """Return the point at these fractions of each cell's sides."""
        steps = (self.indices + fractions) / 2.0 ** self.depths[:, None]
        pairs = zip(steps.T, self.edges, strict=True)
        return np.column_stack([np.interp(own, np.arange(len(ends)), ends) for own, ends in pairs])

    @cached_property
    def nodes(self) -> Array:
        return self.at(0.5)

    @property
    def grid_nodes(self) -> Array:
        halvings = self.depths - self.depths.min()
        indices = self.indices >> halvings[:, None]
        return self.evolve(depths=self.depths - halvings, indices=indices).nodes

    @property
    def widths(self) -> Array:
        """The lengths of each cell's sides."""
        return self.at(1) - self.at(0)

    @cached_property
    def volumes(self) -> Array:
        return self.shares * self.window.measure(self.at(0), self.at(1))

    def contains(self, points: Array) -> Array:
        return self.window.contains(points)

    def steps(self, points: Array) -> Array:
        """Return a point's place along each side, counted in the grid's boxes."""
        pairs = zip(self.window.wrapped(points).T, self.edges, strict=True)
        return np.column_stack(
            [
                np.interp(x, ends, np.arange(len(ends))).clip(max=len(ends) - 1 - 1e-9)
                for x, ends in pairs
            ]
        )

    def locate(self, points: Array) -> Array:
        steps, found = self.steps(points), np.full(len(points), -1)
        for depth in np.unique(self.depths):
            own, left = np.flatnonzero(self.depths == depth), np.flatnonzero(found < 0)
            shape = [(len(ends) - 1) << int(depth) for ends in self.edges]
            wanted = np.ravel_multi_index((steps[left] * 2.0**depth).astype(int).T, shape)
            places = pd.Index(np.ravel_multi_index(self.indices[own].T, shape)).get_indexer(wanted)
            found[left] = np.where(places < 0, -1, own[places])
        if (is_left := found < 0).any():
            found[is_left] = KDTree(self.steps(self.nodes)).query(steps[is_left])[1]
        return found

    def draw(self, cells: Array, rng: np.random.Generator) -> Array:
        return self.window.draw(self.at(0)[cells], self.at(1)[cells], rng)
