"""`LogisticGP`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model import Model

from pymc_bnp.bridge.graphs import current, mutable_data
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.frames import check_same_rows
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.models.data import (
    Inputs,
    check_dims,
    data_checks,
    is_unnamed_table,
    read_data,
    rows_present,
    subset_dim,
)
from pymc_bnp.models.density.arguments import per_column, read_basis, read_process, read_table
from pymc_bnp.models.density.boxes import in_box
from pymc_bnp.models.density.groups import grouped_readout, in_groups, read_groups
from pymc_bnp.models.density.joint import in_joint, is_joint
from pymc_bnp.models.density.joint_likelihood import JointDensityRV
from pymc_bnp.models.density.likelihood import DensityRV
from pymc_bnp.models.density.manifolds import (
    DensityProblem,
    find_manifold,
    on_manifold,
    process_on,
    read_sample,
)
from pymc_bnp.models.function import add_coefficients, add_process
from pymc_bnp.models.refits import SimilarSample
from pymc_bnp.models.saving import store_constant, store_record
from pymc_bnp.models.tempering import read_rho, temper
from pymc_bnp.processes import Process, SqExp
from pymc_bnp.processes.base import Orders
from pymc_bnp.solvers import Solver
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.density.evidence import AMPLITUDE
from pymc_bnp.solvers.density.sample import DensitySample
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.solvers.evaluation import AtInputs
from pymc_bnp.solvers.field import Field
from pymc_bnp.storage.records import DensityRecord, JointDensityRecord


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
        rows = points[:: self.space.size]
        if self.expansion.bases_by_term:
            super().readout(rows, derivative)  # refuses what the bases do not cover
        return self.expansion.on_grid(self.process, self.space, rows[:, :-1])


def LogisticGP(
    name: str,
    process: Process | None = None,
    *,
    observed: Any,
    domain: Any = None,
    base: Any = None,
    resolution: Any = None,
    given: Any = None,
    by: Any = None,
    rho: float = 1.0,
    solver: Solver | str = "auto",
    dims: Any = None,
) -> Tensor:
    """Add a sample whose unknown density is g · exp(f) / ∫ g · exp(f), and return that variable.

    Parameters
    ----------
    name : str
    process : Process, default `SqExp()`, and `Heat()` on a manifold
        The prior on f. With a base, f is a function of the base's CDF. `SqExp(select=)` learns
        which columns f depends on: those of `given`, or else up to three columns or directions of
        `observed`. Three columns need a `SqExp`.
    observed : up to three columns, or up to 50 under `select=`
        Rows with a missing value are left out, with a warning.
    domain : (low, high), or one pair for each column, or a manifold, optional
        The support. `None` leaves an end open, and by default both are. On a `Circle`, `Torus`,
        `Sphere`, `Graph` or `PointCloud`, the density is per unit of length or area, or per node.
    base : frozen `scipy.stats` distribution or `.dist()`, or one for each column, optional
        The density g. By default it is flat on a bounded support. Otherwise it is a Student t with
        3 degrees of freedom, whose centre is 1.25 scales from the sample's 1% and 99% points.
        For a sample with a strong skew, heavy tails, far clusters, spikes or a jump, it is a
        mixture that is fitted to the sample. Where f selects among the observed columns, each
        open one has a normal law, or another with one mode, that is fitted to it.
        On a `Sphere` it is a spherical Cauchy law about the sample, unless it is "uniform" or the
        process has an `ls` or a `time`. On other manifolds it is uniform.
    resolution : number or Timedelta, or one for each column, optional
        The step that the data were rounded to, or 0. By default it is inferred from the ties,
        as are heaps at coarser steps, significant digits and repeated codes.
    given : optional
        Covariates, a row for each observation, for the conditional density of one column.
    by : a label for each row, optional
        One density for each group. They share the base, the support and the hyperparameters.
    rho : float
        The power of the likelihood: see `temper`.
    solver : "auto", "basis" or a `bnp.solvers.Basis`
    dims : str, optional
        The dimension of the rows.

    Returns
    -------
    TensorVariable
        The observed variable. `predict` gives draws of its density.

    References
    ----------
    van der Vaart and van Zanten (2009), *Adaptive Bayesian estimation using a Gaussian random field
    with inverse Gamma bandwidth*.

    Examples
    --------
    >>> with pm.Model():
    ...     wait = bnp.LogisticGP("wait", observed=waits, domain=(0, None))
    ...     idata = pm.sample()
    >>> density = bnp.predict(idata, "wait", [-1.0, 2.0]).mean(("chain", "draw"))
    >>> (density > 0).values
    array([False,  True])
    """
    model, rho, solver = pm.modelcontext(None), read_rho(rho), read_basis(solver)
    process = None if process is None else read_process(process)
    check_same_rows(given, observed, first="given")
    if manifold := find_manifold(process, domain, given):
        frame, positions = read_sample(manifold, read_data(observed, "observed"))
        process, ndim = process_on(manifold.as_whole(), process), frame.shape[1]
    else:
        process, (frame, ndim) = process or SqExp(), read_table(name, observed, given)
    present = rows_present(name, frame.iloc[:, -ndim:].notna().all(axis=1).to_numpy())
    dims = check_dims(model, dims, len(frame), given, observed)
    if mutable_data([given]) and not present.all():
        raise ValueError("observed has missing values, and given is pm.Data. Drop those rows.")
    schema = Schema.read(frame[present], process.selections if manifold else [None])
    if manifold:
        columns = [schema.columns[i] for i in np.argsort(np.argsort(positions))]
        schema = manifold.for_sample(schema.evolve(columns=columns))
    # Rows that are left out borrow another's values, so that a refusal counts them too.
    filled = frame.iloc[np.where(present, np.arange(len(frame)), np.argmax(present))]
    points = schema.encode(filled, "observed" if given is None else "given and observed")[present]
    schema = schema.evolve(may_have_lost_names=any(map(is_unnamed_table, (observed, given))))

    labelled, groups = read_groups(schema, frame, present, observed, given, by)
    sample = DensitySample(points, ndim, groups, np.full(len(points), rho))

    def register(process: Process, levels: Array) -> Process:
        return add_process(model, name, process, Inputs(None, schema, levels), AMPLITUDE)

    law: Any = None
    if manifold:
        if mutable_data([observed]) and not np.array_equal(np.sort(frame), np.sort(points)):
            raise ValueError("With observed as pm.Data, number the nodes 0, 1, …: drop nodes=.")
        steps = per_column("resolution", resolution, ndim)
        problem = DensityProblem(process, register, schema, sample, solver, base, steps)
        process, expansion, space = on_manifold(problem)
    elif is_joint(process, ndim, given):
        if labelled:
            raise ValueError(
                "by= serves one or two columns, without select=. Fit each group alone."
            )
        process, law = in_joint(process, register, schema, sample, solver, domain, base, resolution)
        expansion, space = law.expansion, law.space
    else:
        choices = domain, base, resolution, given
        process, expansion, space = in_box(process, register, schema, sample, solver, *choices)
    if labelled:
        process, expansion = in_groups(process, expansion, len(labelled.labels))
    field, coefficients = add_coefficients(model, name, process, labelled or schema, expansion)
    stored = store_constant(model, f"{name}_inputs", np.c_[points, groups] if labelled else points)
    record = JointDensityRecord if law else DensityRecord
    store_record(model, name, record(field, coefficients.name, stored, True, space))
    options = (("base", base), ("resolution", resolution))
    defaults = [[one is None for one in per_column(*pair, ndim)] for pair in options]
    coefficients.owner.op.fit_checks = [SimilarSample(model.name_for(name), space, *defaults)]
    coefficients.owner.op.data_checks = data_checks(observed, given)

    _, factor, *hyperparameters = coefficients.owner.inputs
    data, count = points[:, -ndim:].reshape(-1, *[ndim][: ndim - 1]), len(points)
    if mutable_data([observed]):
        data = observed
        if manifold and observed.ndim == 2 and positions != list(range(current(observed).shape[1])):
            data = observed[:, positions]
        data = data.flatten() if ndim == 1 else data
        count = data.shape[0]
    if mutable_data([given]):
        on_grid = AtInputs(_GridField(schema.without_last, field.process, expansion, space))
        f, count = on_grid(coefficients, factor, given, *hyperparameters), given.shape[0]
    elif law:
        f = pt.concatenate([coefficients, factor])
    elif labelled:
        f = grouped_readout(field, space, sample)(coefficients, factor)
    else:
        f = field.expansion.on_grid(field.process, space, sample.given)(coefficients, factor)
    dims = dims and _dims(model, name, dims, present, schema, ndim)
    kind = JointDensityRV if law else DensityRV
    rv = kind.build(law or space, f, count, groups if labelled else None)
    rv = model.register_rv(rv, name, observed=data, dims=dims)
    temper(rv, rho)
    return rv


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
