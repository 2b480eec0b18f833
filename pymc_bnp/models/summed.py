"""A `Regression` on a Dask frame, whose rows are summed over and never held."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pymc.model import Model
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_bnp.bridge.graphs import current
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.domains.frames import is_partitioned
from pymc_bnp.domains.inputs import Schema, distinct_rows, read_by_row, read_response
from pymc_bnp.domains.partitions import RESPONSE, FittedRows, Partitions, RowsNeededError, added
from pymc_bnp.domains.point_cloud import Cloud
from pymc_bnp.domains.survey import Surveyor
from pymc_bnp.inference.snapshot import coefficients_of
from pymc_bnp.inference.summed import SummedRV
from pymc_bnp.models.data import Inputs, report_missing
from pymc_bnp.models.function import add_coefficients, growth_of
from pymc_bnp.models.parameters import check_parameter
from pymc_bnp.models.regression_priors import DefaultPriors, is_known_mean, without_level
from pymc_bnp.models.saving import store_constant, store_record
from pymc_bnp.models.tempering import temper
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.processes.hyperparameters import read_positive
from pymc_bnp.processes.parametric import FewFeatures
from pymc_bnp.processes.pooling import Pooling
from pymc_bnp.processes.protocols import HasBasis, has_lean_basis
from pymc_bnp.solvers import Auto, Basis, Solver
from pymc_bnp.solvers.basis.parts import CHUNK
from pymc_bnp.solvers.basis.sums import RowSums
from pymc_bnp.solvers.evaluation import field_at
from pymc_bnp.storage.records import SummedRecord

# The pilot factorises the groups' coefficients densely. A curve starts with about this many.
_MOST_GROUP_COEFFICIENTS, _PER_CURVE = 2_000, 33


def add_summed(
    model: Model,
    name: str,
    formula: Any,
    x: Any,
    head: pd.DataFrame,
    observed: Any,
    *,
    sigma: Any,
    mean: Any,
    rho: float,
    solver: Solver,
    dims: Any,
) -> Tensor:
    """Add the piece, or raise `RowsNeededError` before the model has changed.

    The formula was read from the `head` of x. This makes two passes, and the pilot the rest.
    """
    if dims is not None:
        raise RowsNeededError("dims= labels the rows")
    if not formula.is_linear:
        raise RowsNeededError("A monotone term is not linear in its coefficients")
    if not isinstance(solver, Auto | Basis):
        raise RowsNeededError(f"The solver is {type(solver).__name__}")
    sigma = read_positive("sigma", _read_scalar(model, "sigma", sigma))
    process, mean, has_intercept = without_level(formula, _read_scalar(model, "mean", mean))

    surveyor = _surveyor(formula, Schema.read(head, formula.selections))
    partitions = Partitions(x, observed, [column.position for column in surveyor.columns])
    survey = surveyor.survey(partitions)
    assert survey  # x has a head
    missing = name, survey.lacks_response, survey.lacks_input, survey.fitted, survey.total
    if not survey.fitted:
        report_missing(*missing)
    # The unread columns keep the others at their positions.
    inputs = Inputs.read(survey.table.reindex(columns=head.columns, fill_value=0), formula)
    schema, points, y = inputs.schema, inputs.points, read_response(survey.table[RESPONSE])
    placed: Any = process.place(schema, points)
    _check_terms(placed, solver)
    pooling = Pooling(placed, schema, points)
    report_missing(*missing)

    rows = FittedRows(partitions, schema, survey.fitted)
    placed, centre, spread = _standardised(pooling, rows, np.nanmean(y - placed.offset(points)))
    # Two values with the response's mean and spread set the same priors as all of them.
    level = centre - (current(mean) if is_known_mean(mean) else 0)
    unexplained = level + spread * np.array([-1.0, 1.0])
    defaults = DefaultPriors(unexplained, mean, has_intercept, np.nanmax(np.abs(y)))
    process, mean, sigma, constants = defaults.register(model, name, placed, schema, sigma)

    distinct = len(distinct_rows(points)[0])
    sites = distinct if 2 * distinct < len(points) else survey.fitted
    expansion = (solver if isinstance(solver, Basis) else Basis()).for_sites(process, sites)
    # Narrowing a basis would save little, for one more pass.
    growth = (own := growth_of(solver, process, expansion)) and replace(own, may_narrow=False)
    field, coefficients = add_coefficients(model, name, process, schema, expansion, growth=growth)
    kept = surveyor.stored_rows(survey)
    sample = replace(inputs, points=points[kept]).store(model, name)
    response = store_constant(model, f"{name}_sampled", y[kept])
    record = SummedRecord(field, coefficients.name, *sample, *constants, response, survey.fitted)
    store_record(model, name, record)

    f = field_at(coefficients, None, points[:1])
    rv = SummedRV.build(model.name_for(name), f, double(mean), double(sigma))
    rv.owner.op.sums = RowSums(rows, points, _offsets(placed), centre)
    rv = model.register_rv(rv, name, observed=np.zeros(0))
    temper(rv, rho)
    return rv


def _read_scalar(model: Model, argument: str, value: Any) -> Any:
    check_parameter(model, argument, value)
    if is_partitioned(value) or np.ndim(value):
        raise RowsNeededError(f"{argument} has a value for each row")
    if not isinstance(value, Variable):
        return None if value is None else read_by_row(value, argument)
    if set(coefficients_of(model)) & set(ancestors([value], blockers=model.basic_RVs)):
        raise RowsNeededError(f"{argument} depends on another function")
    return value


def _surveyor(formula: Additive, schema: Schema) -> Surveyor:
    factors = (
        [one.predictor.axis(schema) for one in codings if one.predictor.role == "factor"]
        for codings in formula.effects.values()
    )
    return Surveyor(schema.columns, [axes for axes in factors if len(axes) > 1])


def _check_terms(placed: Additive, solver: Solver) -> None:
    """Refuse what has no sufficient statistics of workable size."""
    for key, part in placed.parts.items():
        simple = leaves(part).values()
        is_asked = isinstance(solver, Basis) and all(isinstance(one, HasBasis) for one in simple)
        is_heavy = any("mixing" in leaf.hyperparameters for leaf in simple)
        on_cloud = any(isinstance(leaf.domain, Cloud) for leaf in simple)
        if is_heavy or on_cloud or not (is_asked or has_lean_basis(part)):
            raise RowsNeededError(f"{placed.label_of(key)} is not a basis term")
    count = sum(
        term.count * (1 if _has_few_features(term) else _PER_CURVE)
        for term in placed.terms
        if isinstance(term, Grouped)
    )
    if count > _MOST_GROUP_COEFFICIENTS:
        raise RowsNeededError(f"The groups have over {_MOST_GROUP_COEFFICIENTS:,} coefficients")


def _has_few_features(term: Grouped) -> bool:
    return all(isinstance(leaf, FewFeatures) for leaf in leaves(term).values())


def _offsets(placed: Additive) -> Callable[[Array], Array]:
    """Return their sum as a function that holds no term, so that it is light to send."""
    return placed.evolve(parts={}, effects=None).offset


def _standardised(pooling: Pooling, rows: FittedRows, guess: float) -> tuple[Any, float, float]:
    """Make a pass for the process that all the rows give, and their response's mean and sd."""
    each = partial(_statistics, pooling, _offsets(pooling.process), guess)
    found, (total, squares) = rows.fold(
        "Standardising the terms", each, partial(_merged, pooling), CHUNK // pooling.width
    )
    shift = total / rows.count
    spread = np.sqrt(max(squares / rows.count - shift**2, 0))
    return pooling.standardised(found, rows.count), float(guess + shift), float(spread)


def _statistics(pooling: Pooling, offset: Callable, guess: float, points: Array, y: Array) -> tuple:
    y = y - guess - offset(points)
    return pooling.of(points), [y.sum(), y @ y]


def _merged(pooling: Pooling, results: Sequence[tuple]) -> tuple:
    of_terms, of_response = zip(*results, strict=True)
    return pooling.merged(of_terms), added(of_response)
