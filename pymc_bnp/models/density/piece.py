"""`LogisticGP`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.model import Model
from scipy.spatial import KDTree

from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.backend.graphs import mutable_data
from pymc_bnp.domains.inputs import Schema, as_frame, check_same_rows
from pymc_bnp.domains.margins import Margin
from pymc_bnp.domains.panels import Panels
from pymc_bnp.models.density.likelihood import DensityRV
from pymc_bnp.models.density.manifolds import find_manifold, on_manifold, process_on, read_sample
from pymc_bnp.models.density.space import DensitySpace, cell_points, telling_sites
from pymc_bnp.models.function import (
    Inputs,
    add_coefficients,
    add_process,
    check_dims,
    read_data,
    rows_present,
    subset_dim,
)
from pymc_bnp.models.record import LatentRecord, store_constant, store_record
from pymc_bnp.models.tempering import read_rho, temper
from pymc_bnp.processes import Process, SqExp
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.product import Product
from pymc_bnp.processes.series import is_wavelet
from pymc_bnp.solvers import Basis, Solver
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.basis.grid import OnGrid
from pymc_bnp.solvers.field import AtInputs, Field
from pymc_bnp.solvers.separable import SeparableExpansion

_MAX_GRID = 4_000_000
_FINEST_RIDGE = 300.0  # radians across the support
_THINNEST_RIDGE = 1 / 250  # of the support
# Under select=, each row has this basis to itself, so it is kept small.
_RESPONSE = {"min_bandwidth": 0.5, "max_bandwidth": 15.0}


@dataclass(frozen=True, eq=False)
class DensityRecord(LatentRecord):
    """`inputs` hold the covariates and then the observations. f takes the latter's levels."""

    space: DensitySpace

    def to_levels(self, points: Array) -> Array:
        covariates, y = np.split(points, [-self.space.width], axis=1)
        return np.column_stack([covariates, self.space.levels(y)])


@dataclass(frozen=True, eq=False)
class _GridField(Field):
    """f on a density's grid, as a function of `given`."""

    space: DensitySpace

    @property
    def values_per_row(self) -> int:
        return self.space.size

    def encode(self, given: Array) -> Array:
        nodes = self.space.panels[0].nodes
        rows = self.schema.encode(given, "given")
        return np.column_stack([np.repeat(rows, len(nodes), axis=0), np.tile(nodes, len(rows))])

    def readout(self, points: Array, derivative: Orders = None) -> Readout:
        if not isinstance(self.expansion, SeparableExpansion):
            super().readout(points[:: self.space.size], derivative)  # refuses what is out of reach
        return _on_grid(self, self.space, points[:: self.space.size, :-1])


def LogisticGP(
    name: str,
    process: Process | None = None,
    *,
    observed: Any,
    domain: Any = None,
    base: Any = None,
    resolution: Any = None,
    given: Any = None,
    rho: float = 1.0,
    solver: Solver | str = "auto",
    dims: Any = None,
) -> Tensor:
    """Add a sample whose unknown density is g · exp(f) / ∫ g · exp(f), and return that variable.

    Parameters
    ----------
    name : str
    process : Process, default `SqExp()`, and `Heat()` on a manifold
        The prior on f. With a base, f is a function of the base's CDF.
    observed : one or two columns
        Rows with a missing value are left out, with a warning.
    domain : (low, high), or one pair for each column, or a manifold, optional
        The support. `None` leaves an end open, and by default both are. On a `Circle`, `Torus`,
        `Sphere`, `Graph` or `PointCloud`, the density is per unit of length or area, or per node.
    base : frozen `scipy.stats` distribution or `.dist()`, or one for each column, optional
        g. By default it is flat on a bounded support. Otherwise it is a Student t with 3 degrees
        of freedom, which has the sample's 1% and 99% points 1.25 scales either side of its centre.
        On a `Sphere` it is a spherical Cauchy law about the sample, unless it is "uniform" or the
        process has an `ls` or a `time`. On other manifolds it is uniform.
    resolution : number or Timedelta, or one for each column, optional
        The step that the data were rounded to, or 0. By default it is inferred from the ties.
    given : optional
        Covariates, a row for each observation, for the conditional density of one column.
    rho : float
        The power of the likelihood: see `temper`.
    solver : "auto", "basis" or a `bnp.solvers.Basis`
    dims : str, optional
        The dimension of the rows.
    """
    model, rho, solver = pm.modelcontext(None), read_rho(rho), _read_solver(solver)
    process = None if process is None else _read_process(process)
    check_same_rows(given, observed)
    if manifold := find_manifold(process, domain):
        frame = read_sample(manifold, read_data(observed, "observed"), given)
        process, ndim = process_on(manifold, process), frame.shape[1]
    else:
        process, (frame, ndim) = process or SqExp(), _table(name, observed, given)
    present = rows_present(name, frame.iloc[:, -ndim:].notna().all(axis=1).to_numpy())
    dims = check_dims(model, dims, len(frame))
    if mutable_data([given]) and not present.all():
        raise ValueError("observed has missing values, and given is pm.Data. Drop those rows.")
    schema = Schema.read(frame[present], process.selections if manifold else [None])
    points = schema.encode(frame[present], "observed" if given is None else "given and observed")

    def register(process: Process, levels: Array) -> Process:
        return add_process(model, name, process, Inputs(None, schema, levels), amplitude=2.0)

    if manifold:
        if mutable_data([observed]) and not np.array_equal(frame, points):
            raise ValueError("With observed as pm.Data, number the nodes 0, 1, …: drop nodes=.")
        steps = _per_column("resolution", resolution, ndim)
        process, expansion, space = on_manifold(
            process, register, schema, points, solver, base, steps
        )
    else:
        choices = domain, base, resolution, given, ndim
        process, expansion, space = _in_box(process, register, schema, points, solver, *choices)
    field, coefficients = add_coefficients(model, name, process, schema, expansion)
    stored = store_constant(model, f"{name}_inputs", points)
    store_record(model, name, DensityRecord(field, coefficients.name, stored, True, space))

    _, factor, *hyperparameters = coefficients.owner.inputs
    data, count = points[:, -ndim:].reshape(-1, *[ndim][: ndim - 1]), len(points)
    if mutable_data([observed]):
        data = observed.flatten() if ndim == 1 else observed
        count = data.shape[0]
    if mutable_data([given]):
        covariates = Schema(schema.columns[:-1], schema.width - 1)
        on_grid = AtInputs(_GridField(covariates, field.process, expansion, space))
        f, count = on_grid(coefficients, factor, given, *hyperparameters), given.shape[0]
    else:
        rows = points[:, :-1] if space.is_conditional else np.zeros((1, 0))
        f = _on_grid(field, space, rows)(coefficients, factor)
    dims = dims and _dims(model, name, dims, present, schema, ndim)
    rv = model.register_rv(DensityRV.build(space, f, count), name, observed=data, dims=dims)
    temper(rv, rho)
    return rv


def _in_box(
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
        _per_column(*pair, ndim)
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
    if selects := getattr(process, "select", None) is not None:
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


def _with_response(process: Process, schema: Schema, given: Any) -> Product:
    """The covariates are selected, and the response has a bandwidth of its own."""
    if given is None or process.domain is not None:
        raise ValueError("select= chooses among the columns of given=, and takes no domain=.")
    covariates = process.evolve(active_dims=list(range(schema.width - 1)))
    return Product({"": covariates, "response": SqExp(scale=1.0, active_dims=[-1])})


def _read_process(value: Any) -> Process:
    process = as_process(value)
    # The likelihood would reward the interpolant's overshoot at each of a wavelet's steps.
    if any(is_wavelet(getattr(leaf, "basis", "")) for leaf in leaves(process).values()):
        raise ValueError(
            "A density interpolates f between nodes, which wavelets do not allow. For jumps, use "
            "Series(tails=3) on its default basis, or Matern(0.5)."
        )
    return process


def _read_solver(solver: Solver | str) -> Basis:
    if not isinstance(solver, Basis) and solver not in ("auto", "basis"):
        raise ValueError(f"solver must be 'auto', 'basis' or a bnp.solvers.Basis; got {solver!r}.")
    return solver if isinstance(solver, Basis) else Basis()


def _table(name: str, observed: Any, given: Any) -> tuple[pd.DataFrame, int]:
    """Return the covariates and then the observations, and how many columns the latter have."""
    response = as_frame(read_data(observed, "observed"), "observed").reset_index(drop=True)
    ndim = response.shape[1]
    if ndim > (2 if given is None else 1):
        raise ValueError(f"observed has {ndim} columns. It may have two, or one with given=.")
    if given is None:
        return response, ndim
    covariates = as_frame(read_data(given, "given"), "given").reset_index(drop=True)
    if len(covariates) != len(response):
        raise ValueError(f"observed has {len(response)} rows, and given has {len(covariates)}.")
    labels = [*covariates.columns, *response.columns]
    frame = pd.concat([covariates, response], axis=1, ignore_index=True)
    if any(isinstance(label, str) for label in labels):
        defaults = [*(f"x{i}" for i in range(covariates.shape[1])), name]
        frame.columns = [
            a if isinstance(a, str) else b for a, b in zip(labels, defaults, strict=True)
        ]
    return as_frame(frame, "given with observed"), ndim


def _support(process: Process, domain: Any, given: Any, ndim: int, width: int) -> Any:
    simple = leaves(process).values()
    if any(isinstance(term, Product) for term in process.terms) and (given is not None or ndim > 1):
        raise ValueError("A product of processes serves a density of one column, without given=.")
    if any(one.active_dims not in (None, list(range(width))) for one in simple):
        raise ValueError("A density uses every column of observed and given: drop active_dims.")
    return process.domain if domain is None and given is None else domain


def _per_column(argument: str, value: Any, ndim: int) -> list[Any]:
    is_list = isinstance(value, list | tuple | np.ndarray)
    if argument == "domain" and is_list:
        is_list = any(isinstance(pair, list | tuple | np.ndarray) for pair in value)
    if is_list and len(value) != ndim:
        raise ValueError(f"{argument} must be one for all, or one for each of the {ndim} columns.")
    return list(value) if is_list else [value] * ndim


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


def _on_grid(field: Field, space: DensitySpace, given: Array) -> OnGrid:
    if isinstance(field.expansion, SeparableExpansion):
        return field.expansion.on_grid(field.process, *space.grid(given), space.masses)
    bases = field.expansion.bases  # type: ignore[attr-defined]
    return OnGrid(space.design(field.process, bases, given))


def _dims(
    model: Model, name: str, dims: tuple[str], present: Array, schema: Schema, ndim: int
) -> tuple:
    dims = dims if present.all() else subset_dim(model, name, dims[0], present)
    if ndim == 1:
        return dims
    model.add_coord(
        column := model.name_for(f"{name}_input"), [one.label for one in schema.columns]
    )
    return (*dims, column)
