"""A selected subspace, as the pilot sees it: a frame of directions within a point."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from pymc_bnp.common.arrays import Array
from pymc_bnp.hyperpriors.subspace import orthonormal_rows
from pymc_bnp.inference.objective import Objective
from pymc_bnp.inference.placement import Affine, InAngles, Placement

_FEWEST_OUTSIDE, _NARROW = 4, 0.5  # inputs, and a deviation as a share of the prior's


@dataclass(frozen=True)
class Frame:
    """Where a subspace's frame lies in a point, and its dimension or where that lies."""

    where: Array  # in the frame's shape
    dimension: Callable[[Array], int]
    dimension_at: Array  # empty if it is fixed

    def volume(self, point: Array) -> tuple[float, Array]:
        """Return the log volume of the frames of one span, up to a constant, and its gradient.

        Without it the mode is a frame of zeros, which no sampler visits.
        """
        frame, slope = point[self.where], np.zeros(len(point))
        dimension, excess = self.dimension(point), max(len(frame) - self.dimension(point), 1)
        used = frame[:, :dimension]
        gram = used.T @ used
        slope[self.where[:, :dimension]] = excess * np.linalg.solve(gram, used.T).T
        return excess / 2 * (np.linalg.slogdet(gram / excess)[1] + dimension), slope

    def rotation(self, point: Array) -> Array:
        """Return an orthogonal matrix whose first columns span the subspace."""
        dimension = self.dimension(point)
        inside = orthonormal_rows(point[self.where], dimension)[:dimension]
        return np.column_stack([inside.T, null_space(inside)])

    def widths(self, objective: Objective, point: Array) -> Array:
        """Return the deviation of each entry of the rotated frame, given the others."""
        widths, dimension = np.ones(self.where.shape), self.dimension(point)
        slope, rotation = objective.evaluate(point)[1], self.rotation(point)
        for i, j in np.ndindex(len(widths) - dimension, dimension):
            step = np.zeros(len(point))
            step[self.where[:, j]] = rotation[:, dimension + i]
            curvature = (slope - objective.evaluate(point + 1e-3 * step)[1]) @ step / 1e-3
            widths[dimension + i, j] = max(curvature, 1.0) ** -0.5
        return widths

    def placement(self, objective: Objective, point: Array) -> Placement:
        """Return the change of variables that suits the posterior about a mode."""
        widths, dimension = self.widths(objective, point), self.dimension(point)
        affine = Affine(point[self.where], widths, self.rotation(point))
        outside = widths[dimension:, :dimension]
        # With few inputs outside the span, the columns come close to where angles are undefined.
        is_narrow = len(outside) >= _FEWEST_OUTSIDE and outside.mean(axis=0).max() < _NARROW
        return InAngles(affine, dimension) if is_narrow else affine
