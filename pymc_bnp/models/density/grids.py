"""The quadrature grid of a density on an interval or a rectangle."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import Panels
from pymc_bnp.processes import Process
from pymc_bnp.processes.product import Product
from pymc_bnp.processes.protocols import is_series
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.density.sample import DensitySample
from pymc_bnp.solvers.density.space import DensitySpace, cell_points

_MAX_GRID = 4_000_000
_FINEST_RIDGE = 300.0  # radians across the support
_THINNEST_RIDGE = 1 / 250  # of the support


def to_levels(points: Array, margins: Any) -> Array:
    """Return the inputs of f: any covariates, and then the observations' levels."""
    levels = points.copy()
    for column, margin in zip(levels.T[-len(margins) :], margins, strict=True):
        column[:] = margin.level(column)
    return levels


def simple_factors(term: Process, basis: Any) -> list[tuple[Process, Any]]:
    """Return each factor of a term with its basis. Their top frequencies add up to the term's."""
    if not isinstance(term, Product):
        return [(term, basis)]
    pairs = zip(term.parts.values(), basis.bases, strict=True)
    return [factor for pair in pairs for factor in simple_factors(*pair)]


def _top_frequency(term: Process, basis: Any, axis: int) -> tuple[float, bool]:
    """Return the frequency that the nodes must resolve, and whether it crowds at the ends."""
    top, any_graded = 0.0, False
    for factor, own in simple_factors(term, basis):
        family = own.families[axis]
        graded = not np.isfinite(family.bandlimit)
        # A series keeps weight on its top frequency, and polynomials crowd theirs at the ends.
        top += (1 + is_series(factor) + graded) * family.frequency.max() / factor.domain.span[axis]
        any_graded |= graded
    return top, any_graded


def fit_panels(
    ends: Any, frequency: float, levels: Array, blur: Array, groups: Array, graded: bool = False
) -> Panels:
    """Return `Panels.fit` for all the groups, since one may crowd where the rest do not."""
    members = (groups == group for group in np.unique(groups))
    each = [Panels.fit(ends[0], ends[1], frequency, levels[i], blur[i], graded) for i in members]
    return Panels(np.unique(np.concatenate([one.edges for one in each])))


def fit_space(
    margins: list[Margin], pairs: list[tuple[Process, Any]], sample: DensitySample
) -> DensitySpace:
    """Return a grid that resolves each term's basis, and the sample's clusters and ridges."""
    points = sample.points
    panels, counts, levels = [], [], to_levels(points, margins)
    for axis, margin in zip(range(-len(margins), 0), margins, strict=True):
        tops, grades = zip(*(_top_frequency(*pair, axis) for pair in pairs), strict=True)
        frequency, graded, (low, high) = max(tops), any(grades), margin.levels
        widths = margin.cell_levels(points[:, axis])
        finest = frequency
        if levels.shape[1] > 1:
            spread = _spread_given_others(levels, axis) + widths.mean() / 3
            if spread < _THINNEST_RIDGE * (high - low) or _is_flat(points, margins):
                raise ValueError(
                    "observed lies on or too near a line or a curve to have a density there. Model "
                    "the scatter about that curve, as bnp.Regression does."
                )
            finest = max(frequency, min(4 / spread, _FINEST_RIDGE / (high - low)))
        panels.append(
            fit_panels((low, high), finest, levels[:, axis], widths, sample.groups, graded)
        )
        counts.append(cell_points(frequency * widths.max()))
    is_conditional = points.shape[1] > len(margins)
    space = DensitySpace(margins, panels, counts, is_conditional)
    if is_conditional and len(points) * space.size > _MAX_GRID:
        raise TooLargeError(
            f"given has {len(points):,} rows, each with its own normaliser, and the limit is "
            f"{_MAX_GRID // space.size:,}. Fit a random subset of the rows."
        )
    return space


def _is_flat(points: Array, margins: list[Margin]) -> bool:
    """Return whether the last column, unrounded, is a linear function of the others."""
    if len(points) <= points.shape[1]:  # any response would be
        return False
    centred = points - points.mean(axis=0)
    residual = (
        centred[:, -1] - centred[:, :-1] @ np.linalg.lstsq(centred[:, :-1], centred[:, -1])[0]
    )
    return not margins[-1].resolution and bool(residual.std() < 1e-6 * centred[:, -1].std())


def _spread_given_others(levels: Array, axis: int) -> float:
    """Return the width of the ridge that one column forms against the others."""
    rows = levels[:: 1 + len(levels) // 5_000]
    others = np.delete(rows, axis, axis=1)
    others = others / np.where(np.ptp(others, axis=0) > 0, np.ptp(others, axis=0), 1)
    _, nearest = KDTree(others).query(others, k=min(2, len(rows)))
    return float(np.median(np.ptp(rows[nearest.reshape(len(rows), -1), axis], axis=1)))
