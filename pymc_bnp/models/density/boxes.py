"""Densities on an interval or a rectangle, open or bounded, and conditional ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pymc_bnp.backend.arrays import Array
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import Panels
from pymc_bnp.models.density.arguments import per_column
from pymc_bnp.processes import Process, SqExp
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.product import Product
from pymc_bnp.solvers import Basis
from pymc_bnp.solvers.density.space import DensitySpace, cell_points, telling_sites
from pymc_bnp.solvers.separable import SeparableExpansion

_MAX_GRID = 4_000_000
_FINEST_RIDGE = 300.0  # radians across the support
_THINNEST_RIDGE = 1 / 250  # of the support
# Under select=, each row has this basis to itself, so it is kept small.
_RESPONSE = {"min_bandwidth": 0.5, "max_bandwidth": 15.0}


def in_box(
    process: Process,
    register: Callable[[Process, Array], Process],
    schema: Schema,
    points: Array,
    solver: Basis,
    domain: Any,
    base: Any,
    resolution: Any,
    given: Any,
    ndim: int,
) -> tuple[Process, Any, DensitySpace]:
    """Return the process with its hyperparameters registered, its expansion, and the grid."""
    domain = _support(process, domain, given, ndim, schema.width)
    options = [
        per_column(*pair, ndim)
        for pair in (("domain", domain), ("base", base), ("resolution", resolution))
    ]
    margins = [
        Margin.fit(*each)
        for each in zip(schema.columns[-ndim:], points.T[-ndim:], *options, strict=True)
    ]
    simple = leaves(process).values()
    if any(m.base for m in margins) and any(
        one.domain or "ls" in one.hyperparameters for one in simple
    ):
        raise ValueError(
            "With a base or an open support, f is a function of the base's CDF, which has no "
            "units. Give the process a bandwidth in place of ls, and no domain= of its own."
        )
    levels = _to_levels(points, margins)
    corners = np.array([levels.min(axis=0), levels.max(axis=0)])
    corners[:, -ndim:] = np.transpose([margin.levels for margin in margins])
    if selects := isinstance(process, SqExp) and process.select is not None:
        process = _with_response(process, schema, given)
    process = register(process, corners)
    expansion: Any
    if selects:
        expansion = SeparableExpansion.build(
            process, levels, solver.request(len(points), **_RESPONSE)
        )
        pairs = [(leaves(process)["response"], expansion.basis)]
    else:
        expansion = solver.for_sites(process, telling_sites(levels))
        pairs = list(zip(process.terms, expansion.bases, strict=True))
    return process, expansion, _space(pairs, margins, points, given is not None)


def _support(process: Process, domain: Any, given: Any, ndim: int, width: int) -> Any:
    simple = leaves(process).values()
    if any(isinstance(term, Product) for term in process.terms) and (given is not None or ndim > 1):
        raise ValueError("A product of processes serves a density of one column, without given=.")
    if any(one.active_dims not in (None, list(range(width))) for one in simple):
        raise ValueError("A density uses every column of observed and given: drop active_dims.")
    return process.domain if domain is None and given is None else domain


def _with_response(process: Process, schema: Schema, given: Any) -> Product:
    """The covariates are selected, and the response has a bandwidth of its own."""
    if given is None or process.domain is not None:
        raise ValueError("select= chooses among the columns of given=, and takes no domain=.")
    covariates = process.evolve(active_dims=list(range(schema.width - 1)))
    return Product({"": covariates, "response": SqExp(scale=1.0, active_dims=[-1])})


def _to_levels(points: Array, margins: Any) -> Array:
    levels = points.copy()
    for column, margin in zip(levels.T[-len(margins) :], margins, strict=True):
        column[:] = margin.level(column)
    return levels


def _top_frequency(term: Process, basis: Any, axis: int) -> tuple[float, bool]:
    """Return the frequency that the nodes must resolve, and whether it crowds at the ends."""
    if not hasattr(basis, "families"):  # a product, of one input
        found = [
            _top_frequency(*pair, axis)
            for pair in zip(leaves(term).values(), basis.bases, strict=True)
        ]
        return sum(frequency for frequency, _ in found), any(graded for _, graded in found)
    family = basis.families[axis]
    graded = not np.isfinite(family.bandlimit)
    # A series keeps weight on its top frequency, and polynomials crowd theirs at the ends.
    return (1 + term.is_series + graded) * family.frequency.max() / term.domain.span[axis], graded


def _space(
    pairs: list[tuple[Process, Any]], margins: list[Margin], points: Array, is_conditional: bool
) -> DensitySpace:
    panels, counts, levels = [], [], _to_levels(points, margins)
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
        panels.append(Panels.fit(low, high, finest, levels[:, axis], widths, graded))
        counts.append(cell_points(frequency * widths.max()))
    space = DensitySpace(margins, panels, counts, is_conditional)
    if is_conditional and len(points) * space.size > _MAX_GRID:
        raise ValueError(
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
