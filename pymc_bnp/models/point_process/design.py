"""The rows at which a point process reads its function: one for each cell of its domain."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.cells import NodeCells, Partition
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.coordinates import east_and_north
from pymc_bnp.domains.inputs import Schema, distinct_rows
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.domains.windows import Window
from pymc_bnp.models.data import Inputs
from pymc_bnp.models.function import place_process
from pymc_bnp.models.point_process.covariates import Covariates
from pymc_bnp.models.point_process.events import Recording
from pymc_bnp.models.point_process.partition import (
    FINEST,
    Grids,
    choose_cells,
    mean_crowding,
    resolving_grid,
)
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import Composite, leaves

_CELLS_PER_PERIOD = 24
_CELLS_PER_LENGTHSCALE = 2
_MOST_ELONGATED = 4  # of a box whose unnamed sides are taken to share a unit


@dataclass(frozen=True)
class Problem:
    """`PointProcess`'s checked arguments. `table` has the coordinates, and then any covariates."""

    process: Process
    recording: Recording
    events: pd.DataFrame
    table: pd.DataFrame
    covariates: Covariates | None

    @cached_property
    def positions(self) -> Array:
        """Where the events are counted."""
        return self.recording.positions(self.events)


@dataclass(frozen=True)
class CellDesign:
    """The cells, their encoded rows with the coordinates at `axes`, and the placed process."""

    cells: Partition
    inputs: Inputs
    axes: list[int]
    process: Process
    crowding: float = 0.0  # see `mean_crowding`


def choose_design(problem: Problem, fewest: int) -> CellDesign:
    """Cut the domain for the data, and again if a season or a lengthscale needs finer cells."""
    recording, covariates = problem.recording, problem.covariates
    if isinstance(window := recording.domain, NodeCells):
        return _design(problem, window)
    columns, spans = recording.schema.columns, window.spans
    is_alike = all(one.kind == "numbers" for one in columns) and len(columns) == 2
    is_alike &= bool(east_and_north(columns)) or spans.max() <= _MOST_ELONGATED * spans.min()
    origin = recording.encode(problem.events[:1])[0] - recording.before * recording.steps
    edges = covariates.edges if covariates else {}
    grids = Grids(window, recording.steps, origin, is_alike or bool(window.rings), edges)
    fewest = max(fewest, covariates.fewest_cells if covariates else 0)
    design = _design(problem, choose_cells(grids, problem.positions, fewest))

    longest, count = _sides_for_seasons(design, problem), _count_for_lengthscales(design, window)
    if count > len(design.cells.volumes) or np.isfinite(longest).any():
        finer = choose_cells(replace(grids, longest=longest), problem.positions, max(fewest, count))
        design = _design(problem, finer)
    return replace(design, crowding=mean_crowding(grids, problem.positions))


def _design(problem: Problem, cells: Partition) -> CellDesign:
    nodes, columns, table = cells.nodes, problem.recording.schema.columns, problem.table
    rows = problem.covariates.rows_at(nodes) if problem.covariates else np.zeros(len(nodes), int)
    frame = table.iloc[rows].copy()
    for column, values in zip(columns, nodes.T, strict=True):
        frame.isetitem(column.position, column.decode(values))
    schema = Schema.read(frame, [*problem.process.selections, lambda _: columns])
    points = schema.encode(frame, "covariates")
    plain = {one.position: axis for axis, one in enumerate(schema.columns) if not one.variant}
    axes = [plain[column.position] for column in columns]
    points[:, axes] = nodes

    # The process is placed on the whole window, whose corners lie beyond the nodes.
    window, corners = problem.recording.domain, points[:0]
    if isinstance(window, Window):
        corners = np.tile(points[0], (2, 1))
        corners[:, axes] = window.low, window.high
    both = np.concatenate([points, corners])
    placed = place_process(
        problem.process, Inputs(None, schema, both), np.arange(len(both)) < len(points)
    )
    return CellDesign(cells, Inputs(None, schema, points), axes, placed)


def _sides_for_seasons(design: CellDesign, problem: Problem) -> Array:
    """Return, for each coordinate, the longest side that resolves the events within a period."""
    longest = np.full(len(design.axes), np.inf)
    rings = [one.domain for one in leaves(design.process).values() if isinstance(one.domain, Ring)]
    for axis, period in {pair for one in rings for pair in zip(one.axes, one.span, strict=True)}:
        if axis in design.axes:
            i, zero = design.axes.index(axis), np.zeros(1)
            phases = distinct_rows(problem.positions[:, [i]] % period)[0]
            grids = Grids(Window(zero, zero + period, [True]), zero, zero)
            side = resolving_grid(grids, phases, _CELLS_PER_PERIOD).widths.max()
            longest[i] = min(longest[i], side)
    return longest


def _count_for_lengthscales(design: CellDesign, window: Window) -> float:
    """Return the number of cells that resolves each lengthscale that the user fixed."""
    counts = [0.0]
    for leaf in leaves(design.process).values():
        is_fixed = isinstance(leaf.hyperparameters.get(str(leaf.roughness)), float | np.ndarray)
        if is_fixed and leaf.rates is not None and set(leaf.domain.axes) <= set(design.axes):
            spans = window.spans[[design.axes.index(axis) for axis in leaf.domain.axes]]
            along = _CELLS_PER_LENGTHSCALE * np.sqrt(2) * leaf.rates * spans
            counts.append(along.prod() ** (len(design.axes) / len(along)))
    return min(max(counts), FINEST[len(design.axes)])


def on_manifold(process: Process, manifold: Manifold, table: pd.DataFrame, width: int) -> Process:
    """Give the manifold to each part that reads the first `width` columns, and has no domain."""
    if isinstance(process, Composite):
        return process.each(lambda part: on_manifold(part, manifold, table, width))
    if process.domain is not None or not process.selections:
        return process
    keys = range(width) if process.active_dims is None else process.active_dims
    names = [str(name) for name in table.columns]
    positions = {names.index(key) if key in names else key for key in keys}
    if positions != set(range(width)):
        return process
    return process.evolve(domain=manifold.as_whole(), active_dims=list(keys))
