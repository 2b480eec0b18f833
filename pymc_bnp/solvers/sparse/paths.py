"""Continue a grid's nodes to any points, by further nodes with fresh coefficients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import with_progress
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Target, TooLargeError
from pymc_bnp.solvers.conditioning import continue_locally
from pymc_bnp.solvers.sparse.knots import KnotMargin
from pymc_bnp.solvers.sparse.margins import Regressions
from pymc_bnp.solvers.sparse.prior import Grid, SparsePrior, pair_components
from pymc_bnp.solvers.sparse.readout import NodeValues
from pymc_bnp.solvers.sparse.sweeps import Sets, centred, regress_rows
from pymc_bnp.solvers.sparse.table import LatticeTable

_MAX_JOINT_NODES = 5_000_000
_FEW_TIMES = 16  # new ones, for which every place is continued even in a pointwise draw
# Draws are taken in the order of cells this wide, which keeps the tables' points in use.
_CELL = 0.8
# At this many new nodes, draws whose log hyperparameters are this close are continued together.
_MANY_NEW, _ALIKE, _BATCH = 500, 0.04, 32
_TINY = 1e-30


def _values(
    systems: list[list[Regressions]], logs: Sequence[Array], u: Array, rng: np.random.Generator
) -> Array:
    """Return the values on a grid whose margins each have a system, and then its extension."""
    tables = [[one.at(own) for one in system] for system, own in zip(systems, logs, strict=True)]
    sds = [np.concatenate([sd for _, sd in own]) for own in tables]
    values = rng.standard_normal((len(sds[0]), len(sds[-1]) if sds[1:] else 1))
    known = u.reshape(systems[0][0].size, -1)
    values[: len(known), : known.shape[1]] = known
    values *= reduce(np.multiply.outer, sds).reshape(values.shape)
    for axis, (system, own) in enumerate(zip(systems, tables, strict=True)):
        values, first = np.ascontiguousarray(values.T) if axis else values, 0
        for one, (weights, _) in zip(system, own, strict=True):
            regress_rows(one.starts, one.parents, weights, values, first)
            first += one.size
    return values.T if systems[1:] else values


def _alike_values(
    system: list[Regressions], logs: Array, u: Array, rng: np.random.Generator
) -> Array:
    """As `_values` for one margin, with a column for each draw. They share the weights."""
    known, further = system
    weights, sd = further.at(logs.mean(axis=0))
    values = rng.standard_normal((known.size + further.size, len(u)))
    values[known.size :] *= sd[:, None]
    for k, own in enumerate(logs):
        values[: known.size, [k]] = _values([[known]], [own], u[k], rng)
    regress_rows(further.starts, further.parents, weights, values, known.size)
    return values


def _batches(logs: Array, most: int) -> list[Array]:
    """Split the draws into runs of at most so many whose hyperparameters are all but the same."""
    cells = np.c_[logs // _ALIKE * (most > 1), np.zeros(len(logs)), logs // _CELL]
    order = np.lexsort(cells.T)
    runs = np.split(order, 1 + np.flatnonzero(np.diff(cells[order], axis=0).any(axis=1)))
    return [one for run in runs for one in np.array_split(run, -(-len(run) // most))]


def grid_paths(
    grid: Grid,
    factors: Array,
    coefficients: Array,
    target: Target,
    rng: np.random.Generator,
    skew: float,
) -> Array:
    """Return a grid's part of f, with a row for each row of its own factors and coefficients."""
    points, [arguments] = target.points, SparsePrior([grid]).arguments
    further, places = zip(
        *(one.extension(points, target.joint) for one in grid.margins), strict=True
    )
    systems = [[one.regressions, more] for one, more in zip(grid.margins, further, strict=True)]
    is_pointwise = not target.joint and len(further) > 1 and further[1].size > _FEW_TIMES
    is_pointwise &= isinstance(grid.margins[0], KnotMargin)  # whose variance is 1
    if is_pointwise:
        systems[1].pop()
    elif np.prod([sum(one.size for one in own) for own in systems]) > max(
        _MAX_JOINT_NODES, grid.size
    ):
        raise TooLargeError(
            "A joint path of a product pairs every new place with every new time, and may have "
            f"{_MAX_JOINT_NODES:,} pairs. Use fewer distinct times, or joint=False."
        )
    sets = Sets.of(
        pair_components(
            grid.margins[0].components, sum(one.size for one in systems[1]) if systems[1:] else 1
        )
    )
    found = np.empty((len(factors), len(points)))
    is_plain = len(systems) == 1 and isinstance(grid.margins[0], KnotMargin)
    most = _BATCH if is_plain and further[0].size > _MANY_NEW else 1
    for rows in with_progress(_batches(factors[:, 1:], most)):
        if len(rows) > 1:
            values = _alike_values(systems[0], factors[rows, 1:], coefficients[rows], rng)
            found[rows] = values[places[0]].T
            continue
        [i] = rows
        logs = [factors[i, own] for own in arguments]
        values = _values(systems, logs, coefficients[i], rng)
        if len(sets.levels):
            values = centred(sets, values.ravel()).reshape(values.shape)
        if is_pointwise:
            mean, sd = _between_times(values, further[1], logs[1], *places)
            found[i] = mean + sd * rng.standard_normal(len(points))
        else:
            found[i] = values[places[0], places[1] if places[1:] else 0]
    found *= np.exp(factors[:, :1])
    found *= (multipliers := grid.multipliers(points))
    for margin, own in zip(grid.margins, arguments, strict=True):
        if skew and isinstance(margin, KnotMargin):
            table = LatticeTable(partial(_log_omitted, margin), _CELL / 2)
            shifts = skew / 2 * multipliers**2
            for row, factor in zip(found, factors, strict=True):
                omitted = np.exp(2 * factor[0] + table.write(np.empty(1), factor[own]))
                row -= omitted * shifts
    return found


def _log_omitted(margin: KnotMargin, logs: Array) -> Array:
    return np.log([max(margin.omitted_variance(logs), _TINY)])


def _between_times(
    values: Array, further: Regressions, logs: Array, places: Array, times: Array
) -> tuple[Array, Array]:
    """Regress each point on the known times at its own place. Also return the sd of that."""
    (weights, sd), known = further.at(logs), values.shape[1]
    new = sparse.csr_array((weights, further.parents, further.starts), (further.size, known))
    rows = sparse.vstack([sparse.eye_array(known), new], format="csr")[times].tocoo()
    mean = np.bincount(rows.row, rows.data * values[places[rows.row], rows.col], len(times))
    return mean, np.r_[np.zeros(known), sd][times]


def derivative_paths(
    grid: Grid,
    terms: Sequence[Process],
    factors: Array,
    coefficients: Array,
    target: Target,
    rng: np.random.Generator,
) -> Array:
    """Draw a derivative from the exact process, given the nodes nearest to each point."""
    margins: Sequence[Any] = grid.margins
    points, prior = target.points, SparsePrior([grid])
    if not any(target.derivative[axis] for axis in terms[0].input_axes):  # type: ignore[index]
        return np.zeros((len(terms), len(points)))
    if not all(isinstance(one, KnotMargin) for one in margins):
        raise ValueError("Under solver='sparse', a term on a graph has no derivative.")
    sites, neighbours = np.ones((grid.size, points.shape[1])), np.zeros((len(points), 1), dtype=int)
    places = np.unravel_index(np.arange(grid.size), [one.size for one in margins])
    for margin, own in zip(margins, places, strict=True):
        sites[:, margin.axes] = margin.knots[own]
        count = margin.for_prediction * (2 if len(margins) == 1 else 1)
        nearest = margin.nearest_knots(points[:, margin.axes], count)
        neighbours = (margin.size * neighbours[..., None] + nearest[:, None]).reshape(
            len(points), -1
        )
    coordinates = np.hstack([one.placed(points[:, one.axes]) for one in margins])
    found, plain = np.empty((len(terms), len(points))), replace(target, terms=None)
    for i in with_progress(range(len(terms))):
        values = NodeValues(prior).run(coefficients[i], prior.weights(factors[i]))[0]
        nugget = np.full(grid.size, sum(one.nugget for one in margins) * np.exp(2 * factors[i, 0]))
        given = sites, values, nugget
        found[i] = continue_locally(terms[i], *given, neighbours, coordinates, plain, rng)
    return found
