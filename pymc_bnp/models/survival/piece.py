"""A hazard that is a smooth baseline times the effects of covariates."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model import Model

from pymc_bnp.bridge.graphs import current, mutable_data
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.domains.follow_up import FollowUp
from pymc_bnp.domains.frames import check_same_rows, row_index
from pymc_bnp.domains.plateaus import Plateaus
from pymc_bnp.domains.predictors import Predictor
from pymc_bnp.domains.subjects import TIME
from pymc_bnp.domains.timeline import Timeline, choose_unit
from pymc_bnp.models.data import (
    Inputs,
    check_dims,
    data_checks,
    read_data,
    rows_present,
    subset_dim,
)
from pymc_bnp.models.formulas import offset_of, read_process
from pymc_bnp.models.function import add_coefficients, growth_of, register_placed
from pymc_bnp.models.saving import store_constant, store_record
from pymc_bnp.models.survival.arguments import Subjects, place_in_time
from pymc_bnp.models.survival.curvature import HessianFor
from pymc_bnp.models.survival.likelihood import SurvivalRV
from pymc_bnp.models.survival.refits import SimilarFollowUp
from pymc_bnp.models.tempering import read_rho, temper
from pymc_bnp.processes import Process
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.composite import leaves, with_inputs
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.hazard import (
    BASELINE,
    as_formula,
    curves_of,
    default_baseline,
    hazard_rows,
    in_log_time,
    split_rows,
    stratified,
    with_baseline,
)
from pymc_bnp.solvers import Solver
from pymc_bnp.solvers.auto import expand, read_solver
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.evaluation import field_at
from pymc_bnp.storage.records import SurvivalRecord

_NODES, _FEWEST_NODES, _MOST_NODES = 2_000, 32, 200  # of all the curves, and of each
_MAX_CURVES = 50_000


def Survival(
    name: str,
    process: Process | str | None,
    x: Any,
    *,
    observed: Any,
    event: Any,
    entry: Any = None,
    strata: Any = None,
    baseline: Process | None = None,
    rho: float = 1.0,
    solver: Solver | str = "auto",
    dims: Any = None,
) -> Tensor:
    """Add times to an event, whose log hazard is `baseline(time) + f(x)`, to the model.

    `predict` gives the log hazard ratio f, and `survival_curve` the probability of no event.

    Parameters
    ----------
    name : str
        Of the observed variable. The others are registered as `{name}_{parameter}`.
    process : formula, Process or None
        The prior on f. A formula, such as `"s(age) + sex"`, names columns of x. It may also read
        `time`, as in `"z + z:s(time)"`. With `None` or `"1"` there are no covariates.
    x : array, list, pandas, polars, Arrow or xarray object, `pm.Data`, or None
        A row for each subject. Rows that lack a value are left out, with a warning.
    observed : the same
        The time of each event or censoring, as numbers in any unit or as durations. Events that
        share a time are taken to lie between the event time before it and that one.
    event : the same, or one value
        1 or True for an event, and 0 or False for a time that is censored.
    entry : the same, or one value, optional
        When each subject came under observation, counted from the same origin as `observed`.
    strata : labels, or a column of x, optional
        Each stratum has a baseline of its own.
    baseline : Process, optional
        The prior on the log baseline hazard as a function of time, beside an intercept. By
        default it is a `SqExp` on a scale of time that turns logarithmic where the data ask.
    rho : float
        The power of the likelihood: see `temper`.
    solver : "auto", a solver's name or a `bnp.solvers` object
    dims : str, optional

    Returns
    -------
    tensor
        The observed variable. Its predictive draws are event times without censoring, in days if
        `observed` holds durations.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     times = bnp.Survival("t", "age + arm", trial, observed=months, event=died)
    >>> sorted(rv.name for rv in model.free_RVs)
    ['t_baseline_bandwidth', 't_baseline_scale', 't_coef']
    """
    model, solver, rho = pm.modelcontext(None), read_solver(solver), read_rho(rho)
    given = {"observed": observed, "event": event, "entry": entry}
    for argument, values in (given | {"strata": strata}).items():
        first = ("observed", observed) if row_index(x) is None else ("x", x)
        check_same_rows(first[1], values, argument, first[0])
    if mutable_data([strata]):
        raise ValueError("strata cannot be pm.Data. Pass the labels, or the name of their column.")
    follow_up = FollowUp.read(*(read_data(values, key) for key, values in given.items()))
    _check_informative(follow_up)
    subjects = Subjects(x, follow_up, strata)
    dims = check_dims(model, dims, len(follow_up.exit), x, observed)

    if isinstance(process, str) and process.strip() != "1":
        covariates: Any = read_process(process, subjects.timed(), None)
        if not covariates.has_intercept:  # the baseline has one, so factors need their contrasts
            covariates = read_process(f"{process} + 1", subjects.timed(), None)
    else:
        covariates = as_formula(None if isinstance(process, str | None) else as_process(process))
    inputs, floor = subjects.read(covariates)
    schema: Any = inputs.schema
    has_response = ~np.isnan(follow_up.exit + follow_up.event)
    present = rows_present(name, has_response, inputs.is_complete & ~np.isnan(follow_up.entry))
    if not present.all():
        if mutable_data([x, *given.values()]):
            raise ValueError("With pm.Data, no row may lack a value. Drop those rows first.")
        dims = dims and subset_dim(model, name, dims[0], present)
    _check_informative(follow_up := follow_up[present])

    plateaus = Plateaus.find(follow_up) if baseline is None else Plateaus()
    active = follow_up.within(*plateaus.bounds)
    unit = choose_unit(active)
    inputs = replace(inputs, points=schema.within(inputs.points, *plateaus.bounds))
    start = max(active.entry.min(), floor)
    axis = None if strata is None else Predictor(subjects.strata, "factor").axis(schema)
    formula = _log_hazard(covariates, baseline, inputs, present, start, unit, axis)
    inputs = replace(inputs, points=inputs.points[present])
    curves, curve = curves_of(formula, schema, inputs.points)
    timeline = Timeline.over(follow_up, unit, _node_count(len(curves)), floor, plateaus)
    rows = hazard_rows(schema, inputs.points, curves, inputs.points[0], timeline.read_at)

    formula = register_placed(model, name, formula, schema, 1.0)
    expansion = expand(solver, formula, rows, None)
    growth = growth_of(solver, formula, expansion)
    field, coefficients = add_coefficients(model, name, formula, schema, expansion, growth=growth)
    event = _data(model, f"{name}_event", event, follow_up.event)
    entry = _data(model, f"{name}_entry", entry, follow_up.entry)
    log_rate = float(np.log(follow_up.event.sum() / np.sum(active.exit - active.entry)))
    where = coefficients.name, *inputs.store(model, name)
    record = SurvivalRecord(field, *where, timeline, log_rate, event.name, entry.name, axis)
    store_record(model, name, record)

    table = _as_table(x, timeline) if mutable_data([x]) else None
    f = field_at(coefficients, table, rows)
    if (offset := offset_of(formula, Inputs(table, schema, rows))) is not None:
        f += offset
    levels, changes = split_rows(f, len(curves), len(timeline.nodes))
    rv = SurvivalRV.build(
        timeline,
        levels + np.float64(log_rate),
        changes + plateaus.log_factors(timeline.nodes),
        pt.constant(curve if len(curves) > 1 else np.int64(0)),
        double(entry if mutable_data([entry]) or follow_up.entry.any() else 0.0),
        double(event),
    )
    times = pt.flatten(observed) if mutable_data([observed]) else follow_up.exit
    rv = model.register_rv(rv, name, observed=times, dims=dims)
    op = coefficients.owner.op
    op.data_checks, op.fit_checks = data_checks(x), [SimilarFollowUp(rv.name)]
    op.hessian_for = HessianFor(rv.name, len(curves) * len(timeline.nodes))
    temper(rv, rho)
    return rv


def _check_informative(follow_up: FollowUp) -> None:
    if not (follow_up.event == 1).any():
        raise ValueError("event is 1 in no row, so there is no hazard to estimate.")
    if not (follow_up.exit > follow_up.entry).any():
        raise ValueError("No subject is at risk for any time: observed is 0, or equals entry.")


def _log_hazard(
    covariates: Additive,
    baseline: Any,
    inputs: Inputs,
    present: Array,
    start: float,
    unit: float,
    strata: int | None,
) -> Any:
    """Return the whole formula, placed."""
    schema: Any = inputs.schema
    curve = default_baseline(unit) if baseline is None else as_process(baseline)
    curve = with_inputs(curve, [TIME])
    if any(leaf.active_dims != [TIME] for leaf in leaves(curve).values()):
        raise ValueError("baseline is a process of time alone. Drop its active_dims.")
    if strata is None:
        own = place_in_time(as_formula(curve, BASELINE, BASELINE), inputs, present, start)
        curve, is_centred_later = own.parts[BASELINE], bool(own.centred_later)
    else:
        curve, is_centred_later = place_in_time(curve, inputs, present, start), False
        curve = stratified(curve, schema, inputs.points[present], strata)
    placed = place_in_time(in_log_time(covariates, unit), inputs, present, start)
    return with_baseline(placed, curve, is_centred_later)


def _node_count(curves: int) -> int:
    if curves > _MAX_CURVES:
        raise TooLargeError(
            f"The strata and the effects that vary in time give {curves:,} distinct hazard curves, "
            f"and the limit is {_MAX_CURVES:,}. Round the covariates of those effects."
        )
    return int(np.clip(_NODES // curves, _FEWEST_NODES, _MOST_NODES))


def _data(model: Model, name: str, given: Any, values: Array) -> Tensor:
    """Return a variable that the draws will hold: the user's `pm.Data`, or else a constant."""
    if not mutable_data([given]):
        return model.root[store_constant(model, name, values)]
    if given not in model.data_vars or given.ndim != 1:
        raise ValueError(
            f"{name.rpartition('_')[2]} must be a vector of pm.Data itself, unchanged."
        )
    return given


def _as_table(x: Tensor, timeline: Timeline) -> Tensor:
    """Return `hazard_rows` for one curve, before encoding, as a tensor that follows x."""
    x, times = double(x if x.ndim == 2 else x[:, None]), timeline.read_at
    nodes = np.c_[np.tile(current(x)[0], (len(times), 1)), times]
    subjects = pt.concatenate([x, pt.full((x.shape[0], 1), times[0])], axis=1)
    return pt.concatenate([subjects, nodes])
