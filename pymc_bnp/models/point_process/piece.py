"""`PointProcess`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.model import BaseModel
from scipy.special import logsumexp

from pymc_bnp.bridge.graphs import current, mutable_data
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.numbers import read_count
from pymc_bnp.domains.cells import BoxCells, Partition
from pymc_bnp.domains.inputs import Schema, distinct_rows
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.models.data import check_process, data_checks, read_data
from pymc_bnp.models.formulas import offset_of, read_process
from pymc_bnp.models.function import add_coefficients, growth_of, register_placed
from pymc_bnp.models.point_process.covariates import Covariates, read_table
from pymc_bnp.models.point_process.design import Problem, choose_design, on_manifold
from pymc_bnp.models.point_process.events import Recording, read_coordinates
from pymc_bnp.models.point_process.likelihood import CellCountsRV, CountEvents
from pymc_bnp.models.point_process.partition import MAX_CELLS, is_uneven, shows_detail
from pymc_bnp.models.saving import store_constant, store_record
from pymc_bnp.models.tempering import read_rho, temper
from pymc_bnp.processes import Process
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.sum import Intercept, Sum
from pymc_bnp.solvers import Solver
from pymc_bnp.solvers.auto import Auto, AutoForFineMaps, expand, is_field, read_solver
from pymc_bnp.solvers.evaluation import field_at
from pymc_bnp.solvers.omission import for_concentrated_data
from pymc_bnp.storage.records import PointProcessRecord

_LEVEL_SD = 3.0  # of the log intensity
# Knots are chosen for the precision of an average row, and a cluster has far more. With this, what
# they leave out is at most about a third of the variance of a crowd's log count.
_ROWS_PER_CROWD = 35
_FINE_MAP = 2_000  # cells, which only many events, fine detail or fine covariates give a map


def PointProcess(
    name: str,
    process: Process | str,
    *,
    observed: Any,
    domain: Any,
    covariates: Any = None,
    rho: float = 1.0,
    solver: Solver | str = "auto",
    cells: int | None = None,
) -> Tensor:
    """Add events from a Poisson process whose intensity is exp(f): a log-Gaussian Cox process.

    The domain is cut into cells so small that the events show no structure within them. `predict`
    gives the intensity, and `integral` the expected number of events in a region.

    Parameters
    ----------
    name : str
        Of the observed variable. The others are registered as `{name}_{parameter}`.
    process : Process or formula
        The prior on f, to which an intercept is added. A formula, such as
        `"elevation + s(x, y)"`, names columns of `observed` and `covariates`.
    observed : a vector, or a table with a column for each coordinate
        A row for each event: numbers in any units, dates or durations, or a graph's nodes.
    domain : (low, high), one such pair for each coordinate, a polygon or a manifold
        Where events would have been recorded. A polygon is a shapely geometry, anything with
        `__geo_interface__`, or an array of vertices. The intensity is per unit of the domain's
        length, area or volume; dates count in days.
    covariates : table or xarray Dataset, optional
        A row for each cell of a grid that covers the domain, with its coordinates under the names
        that `observed` has. Numbers give a cell's centre, and dates its start.
    rho : float
        The power of the likelihood: see `temper`.
    solver : "auto", a solver's name or a `bnp.solvers` object
    cells : int, optional
        Cut the domain into at least about this many.

    Returns
    -------
    tensor
        The observed variable: the number of events in each cell, along the dimension
        `{name}_cell`. `point_patterns` turns its predictive draws into events.

    Examples
    --------
    >>> with pm.Model():
    ...     arrivals = bnp.PointProcess("arrivals", bnp.SqExp(), observed=waits, domain=(0, 15))
    ...     idata = pm.sample()
    >>> rate = bnp.predict(idata, "arrivals", [2.0, 12.0]).median(("chain", "draw"))
    >>> (rate > 5).values
    array([ True, False])
    """
    model, solver, rho = pm.modelcontext(None), read_solver(solver), read_rho(rho)
    fewest = 0 if cells is None else read_count("cells", cells, 1, MAX_CELLS)
    events = read_coordinates(value := read_data(observed, "observed"), domain)
    is_mutable, width = bool(mutable_data([observed])), events.shape[1]
    if is_mutable and (observed not in model.data_vars or np.size(value) != events.size):
        raise ValueError("As pm.Data, observed must hold the coordinates alone, unchanged.")
    table, given = read_table(covariates, events)
    process = check_process(read_process(process, table, None))
    if isinstance(domain, Manifold):
        process = on_manifold(process, domain, table, width)
    used = Schema.read(table, process.selections).columns
    roles = {column.position: column.role for column in used if column.role}
    recording = Recording.read(events, domain, process, roles)
    positions = sorted({column.position for column in used})
    grid = Covariates.read(table, given, positions, recording) if given else None
    problem = Problem(process, recording, events, table, grid)
    design = choose_design(problem, fewest)

    process, inputs, partition = design.process, design.inputs, design.cells
    if solver == Auto() and len(partition.volumes) >= _FINE_MAP:
        solver = AutoForFineMaps()
        process = process.centring_later(is_field) if isinstance(process, Additive) else process
    offset = offset_of(process, inputs)
    offset = 0.0 if offset is None else offset
    level = float(np.log(len(events)) - logsumexp(np.log(partition.volumes) + offset))
    has_intercept = not isinstance(process, Additive) or process.has_intercept
    # Without an intercept, the terms themselves must reach the level.
    amplitude, level = (1.0, level) if has_intercept else (max(abs(level), 1.0), 0.0)
    process = process.without_constant() if isinstance(process, Additive) else process
    process = register_placed(model, name, process, inputs.schema, amplitude)
    if has_intercept:
        process = Sum({"level": Intercept(_LEVEL_SD), "f": process})

    expansion = expand(solver, process, inputs.points, None)
    if design.crowding:
        expansion = for_concentrated_data(
            expansion, _ROWS_PER_CROWD * len(events) / design.crowding
        )
    growth = growth_of(solver, process, expansion)
    field, coefficients = add_coefficients(
        model, name, process, inputs.schema, expansion, growth=growth
    )
    counts: Any = partition.count(problem.positions)
    if is_mutable:
        counting = _Counting(observed.name, recording, partition, problem.positions)
        counts, stored = CountEvents(counting.count, len(counts))(observed), observed.name
        coefficients.owner.op.data_checks = data_checks(observed)
        coefficients.owner.op.fit_checks = [counting.check]
    else:
        stored = store_constant(model, f"{name}_events", recording.encode(events))
    own: Any = recording.schema, design.axes, partition, stored, not is_mutable
    record = PointProcessRecord(field, coefficients.name, *inputs.store(model, name), level, *own)
    store_record(model, name, record)
    model.add_coord(dim := model.name_for(f"{name}_cell"), np.arange(len(inputs.points)))
    log_intensity = field_at(coefficients, None, inputs.points) + np.asarray(level + offset)
    rv = CellCountsRV.build(log_intensity, partition.volumes)
    rv = model.register_rv(rv, name, observed=counts, dims=(dim,))
    temper(rv, rho)
    return rv


@dataclass(frozen=True, eq=False)
class _Counting:
    """Counts the events in a `pm.Data`, in the cells that were chosen for those at `first`."""

    data: str
    recording: Recording
    cells: Partition
    first: Array

    def count(self, events: Array) -> Array:
        return self.cells.count(self.recording.positions(events))

    def check(self, model: BaseModel) -> None:
        """Refuse to fit events that these cells, or the level's prior, do not suit."""
        if self.data not in model.named_vars:
            return
        events = self.recording.positions(current(model[self.data]))
        is_alike = abs(np.log(len(events) / len(self.first))) < _LEVEL_SD
        if not is_alike or self._hides(events) > self._hides(self.first):
            raise ValueError(
                f"The cells and the intercept's prior were chosen for the events that "
                f"{self.data!r} first held, and do not suit the present ones. Build the model anew."
            )

    def _hides(self, events: Array) -> bool:
        cells, sites = self.cells, distinct_rows(events)[0]
        if not isinstance(cells, BoxCells):
            return False
        return shows_detail(cells, sites) or bool(is_uneven(cells, sites).any())
