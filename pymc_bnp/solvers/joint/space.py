"""The support and base of a joint density, and the coordinates that its f selects from.

Under the base the coordinates are independent: uniform levels for a pattern, and standard normal
scores for a subspace. Any few columns, or the CDFs of any few orthonormal directions, are then
uniform on a unit cube. So one quadrature normalises the density, whatever is selected.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.density.space import DensitySpace

_EDGE = 1e-15  # in levels, so that scores and draws stay finite


@dataclass(frozen=True, eq=False)
class JointSpace(DensitySpace):
    """It has no panels of its own. `axes` are orthonormal rows, which select from coordinates."""

    root: Array | None  # for a subspace, the symmetric root of the scores' correlation matrix

    @property
    def _ranges(self) -> tuple[Array, Array]:
        low, high = np.transpose([margin.levels for margin in self.margins])
        return low, high - low

    def unit_levels(self, y: Array) -> Array:
        """Return each column's CDF under the base."""
        low, span = self._ranges
        return ((self.levels(y) - low) / span).clip(0, 1)

    def from_unit_levels(self, levels: Array) -> Array:
        """Invert `unit_levels`."""
        low, span = self._ranges
        pairs = zip(self.margins, (low + span * levels.clip(_EDGE, 1 - _EDGE)).T, strict=True)
        return np.column_stack([margin.value(own) for margin, own in pairs])

    def scores(self, y: Array) -> Array:
        """Return each column's normal score."""
        return _scores(self.unit_levels(y))

    def coordinates(self, y: Array) -> Array:
        """Return what `project` selects from."""
        if self.root is None:
            return self.unit_levels(y)
        return np.linalg.solve(self.root, self.scores(y).T).T

    def project(self, coordinates: Array, axes: Array) -> Array:
        """Return the levels on the unit cube that f takes."""
        return coordinates @ axes.T if self.root is None else ndtr(coordinates @ axes.T)

    def log_base(self, y: Array) -> Array:
        logs = super().log_base(y) - np.log(self._ranges[1]).sum()
        if self.root is None:
            return logs
        squares = (self.scores(y) ** 2 - self.coordinates(y) ** 2).sum(axis=1)
        return logs + squares / 2 - np.linalg.slogdet(self.root)[1]

    def from_uniforms(self, uniforms: Array) -> Array:
        """Return coordinates that follow the base."""
        return uniforms if self.root is None else _scores(uniforms)

    def with_levels(self, coordinates: Array, axes: Array, levels: Array) -> Array:
        """Return the coordinates, moved along the axes until they project on these levels."""
        return coordinates + (self.from_uniforms(levels) - coordinates @ axes.T) @ axes

    def observations(self, coordinates: Array) -> Array:
        """Invert `coordinates`, and round as the sample was rounded."""
        y = self.from_unit_levels(
            coordinates if self.root is None else ndtr(coordinates @ self.root)
        )
        return np.column_stack([m.round(own) for m, own in zip(self.margins, y.T, strict=True)])


def _scores(levels: Array) -> Array:
    return ndtri(levels.clip(_EDGE, 1 - _EDGE))
