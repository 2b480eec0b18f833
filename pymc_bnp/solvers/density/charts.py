"""The grid of a density on a torus or the sphere, whose eigenfunctions factor by coordinate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import cosdg, roots_sh_legendre, sindg

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.conformal import ConformalMap
from pymc_bnp.domains.grids import grid_of
from pymc_bnp.domains.panels import Panels
from pymc_bnp.processes import Process
from pymc_bnp.solvers.basis.grid import GridDesign, GridFactors
from pymc_bnp.solvers.density.base import CellRule
from pymc_bnp.solvers.density.space import DensitySpace


class _JointDesign(GridDesign):
    def gram(self, precision: Array, other: GridDesign, centred: bool = False) -> Array:
        """Sum over the rows first: the sphere has too many last factors to hold their products."""
        leading, last, first, second = self.factors
        masses, own_last = precision.reshape(self.shape), last[second]
        gram = np.empty((len(first), len(first)))
        for a, values in enumerate(leading):
            summed = (leading * values) @ masses
            gram[first == a] = own_last[first == a] @ (summed[first] * own_last).T
        return gram


class ChartSpace(DensitySpace):
    """A grid over two coordinates of a manifold that can `separate` its eigenfunctions."""

    def design(self, process: Process, bases: Sequence[Any], given: Array) -> GridDesign:
        nodes = [panels.nodes for panels in self.panels]
        pairs = zip(process.terms, bases, strict=True)
        parts = [GridFactors(*term.domain.separate(basis.size, *nodes)) for term, basis in pairs]
        return _JointDesign(GridFactors.stack(parts), self.masses, jointly=True)


@dataclass(frozen=True, eq=False)
class SphereSpace(ChartSpace):
    """The panels cover longitude and latitude after the map, and the margins those before it."""

    conformal_map: ConformalMap
    radius: float

    def contains(self, y: Array) -> Array:
        return np.ones(len(y), dtype=bool)  # the process refuses a latitude past a pole

    def levels(self, y: Array) -> Array:
        return np.where(np.abs(y[:, 1:]) > 90, y, self.conformal_map(y))

    def log_base(self, y: Array) -> Array:
        return self.conformal_map.log_magnification(y)

    def gain_from_new_base(self, y: Array, is_default: Sequence[bool]) -> float:
        if not self.conformal_map.centre.any():  # the base is uniform
            return 0.0
        return np.mean(ConformalMap.fit(y).log_magnification(y) - self.log_base(y)) / 2

    @property
    def log_weights(self) -> Array:
        east, north = self.panels
        areas = np.outer(east.weights, north.weights * cosdg(north.nodes))
        return np.log(np.radians(self.radius) ** 2 * areas).ravel()

    @property
    def nodes(self) -> Array:
        """In the user's longitudes and latitudes."""
        east, north = self.conformal_map.inverse(
            grid_of((one.nodes for one in self.panels), "ij")
        ).T
        return np.column_stack([self.margins[0].level(east), north])

    def _log_lengths(self, axis: int, edges: Array) -> Array:
        return np.log(np.diff(sindg(edges) if axis else edges))

    def _cells(self, y: Array, group: Array) -> CellRule:
        sides, shares = [], []
        for margin, values, count in zip(self.margins, y.T, self.cell_points, strict=True):
            (low, high), (fractions, weights) = margin.cell(values), roots_sh_legendre(count)
            sides.append(low[:, None] + np.outer(high - low, fractions))
            shares.append(weights)
        areas = shares[0][:, None] * (shares[1] * (cosdg(sides[1]) + 1e-300))[:, None]
        areas = areas.reshape(len(y), -1) / areas.sum(axis=(1, 2))[:, None]
        points = np.stack(np.broadcast_arrays(sides[0][..., None], sides[1][:, None]), axis=-1)
        points = points.reshape(-1, 2)
        east, north = map(Panels.stencil, self.panels, self.conformal_map(points).T, strict=True)
        nodes = east[0][..., None] * self.panels[1].size + north[0][:, None]
        nodes += self.size * group.repeat(areas.shape[1])[:, None, None]
        weights = (east[1][..., None] * north[1][:, None]).reshape(len(points), -1)
        log_weights = np.log(areas) + self.log_base(points).reshape(areas.shape)
        return CellRule.of(nodes, weights, log_weights, group, self.size)

    def draw(self, f: Array, uniforms: Array) -> Array:
        found = self.conformal_map.inverse(np.column_stack(self._draw_levels(f, uniforms)))
        return np.column_stack([m.round(x) for m, x in zip(self.margins, found.T, strict=True)])
