"""A log hazard as one formula: an intercept, a baseline in time, and the covariates' terms."""

from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.domains.subjects import TIME, SubjectSchema
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.centred import Centred
from pymc_bnp.processes.composite import Composite
from pymc_bnp.processes.gaps import ShortenedGaps
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.processes.log_time import LogTime
from pymc_bnp.processes.parametric import INTERCEPT, UNUSED, Constant
from pymc_bnp.processes.product import Product
from pymc_bnp.processes.sqexp import SqExp
from pymc_bnp.processes.sum import Sum
from pymc_bnp.processes.varying import Varying

BASELINE, COVARIATES = "baseline", "covariates"
# With more strata, how much they differ can be learnt. Fewer each get a level with a weak prior.
_FEW_STRATA, _LEVEL_SD = 4, 2.5
_SMOOTHER = 0.6  # the rate of a bandwidth's prior, three times the default


def as_formula(process: Process | None, key: str = "", label: str = COVARIATES) -> Additive:
    """Return a process as a formula's one term. `key` goes in the names of its variables."""
    formula = Additive.build([INTERCEPT], {}, effects={}, offsets={}, derived=[])
    if process is None:
        return formula
    is_plain = not any(isinstance(term, Grouped | Varying) for term in process.terms)
    term = Centred({"": process}) if is_plain else process
    return _with_term(formula, key, label, term)


def _with_term(formula: Additive, key: str, label: str, term: Process) -> Additive:
    """Put a term first, after the intercept."""
    order = [INTERCEPT, label, *(one for one in formula.order if one != INTERCEPT)]
    parts = {INTERCEPT: formula.parts[INTERCEPT], key: term} | formula.parts
    return formula.evolve(parts=parts, order=order, labels=formula.labels | {key: label})


def in_log_time(process: Any, unit: float) -> Any:
    """Put a formula's default smooths of time on the baseline's scale.

    A product with a rough field stays as it is, so that the sparse solver can serve it.
    """
    if isinstance(process, ShortenedGaps) and process.inner.active_dims == [TIME]:
        return LogTime(process.inner, unit)
    if not isinstance(process, Composite) or (isinstance(process, Product) and process.is_rough):
        return process
    return process.each(lambda part: in_log_time(part, unit))


def default_baseline(unit: float) -> Process:
    """Return the prior on the baseline's curve where the user names none."""
    return LogTime(SqExp(active_dims=[TIME]), unit)


def stratified(curve: Process, schema: SubjectSchema, points: Array, axis: int) -> Process:
    """Give each stratum a copy of a placed curve, and a level.

    Many strata share the default curve instead, and each departs from it by a smoother one.
    """
    count, parts = len(schema.columns[axis].levels or ()), dict[str, Process]()
    level = Constant(_LEVEL_SD if count <= _FEW_STRATA else None).place(schema, points)
    if count > _FEW_STRATA and isinstance(curve, LogTime):
        parts["shared"] = Centred({"": curve}).standardised(points)
        curve = curve.around(curve.inner.evolve(bandwidth=GammaBandwidth.dist(beta=_SMOOTHER)))
    own = {"curve": curve, "level": level}
    return Sum(parts | {key: Grouped.wrap(one, count, axis) for key, one in own.items()})


def with_baseline(covariates: Additive, baseline: Process, is_centred_later: bool) -> Additive:
    """Join the placed parts. A covariate that is called "baseline" keeps that label."""
    label = BASELINE + " hazard" * (BASELINE in covariates.order)
    later = [*covariates.centred_later, *[BASELINE] * is_centred_later]
    return _with_term(covariates, BASELINE, label, baseline).evolve(centred_later=later)


def curves_of(formula: Additive, schema: SubjectSchema, points: Array) -> tuple[Array, Array]:
    """Return a row for each distinct course in time that the hazards have, and each subject's.

    Subjects share one, up to a constant factor, if they agree in what the terms of time read.
    Only those columns are filled in, and the others are NaN.
    """
    read = [set(term.input_axes) for term in formula.terms if term is not formula.matrix]
    if matrix := formula.matrix:
        read += [{*np.array(matrix.domain.axes)[one != UNUSED]} for one in matrix.readings]
    times = set(schema.time_axes)
    axes = sorted(set().union(*(own for own in read if own & times)) - times)
    values, index = distinct_rows(np.c_[points[:, axes], np.zeros(len(points))])
    rows = np.full((len(values), points.shape[1]), np.nan)
    rows[:, axes] = values[:, :-1]
    return rows, index


def hazard_rows(
    schema: SubjectSchema, subjects: Array, curves: Array, fitted: Array, times: Array
) -> Array:
    """Return where the log hazard is needed: each subject at the first time, each curve at all.

    The columns that a curve does not depend on are those of the row `fitted`.
    """
    each = np.where(np.isnan(curves), fitted, curves).repeat(len(times), axis=0)
    when = np.r_[np.full(len(subjects), times[0]), np.tile(times, len(curves))]
    return schema.at_times(np.r_[subjects, each], when)


def split_rows(f: Any, curves: int, times: int) -> tuple[Any, Any]:
    """From f at `hazard_rows`, return each subject's first log hazard and each curve's changes."""
    size = curves * times
    at_nodes = f[..., -size:].reshape((*(f.shape[:-1] if f.ndim > 1 else ()), curves, times))
    return f[..., :-size], at_nodes - at_nodes[..., :1]
