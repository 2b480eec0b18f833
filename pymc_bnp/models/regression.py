"""Regression with Gaussian noise."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model import Model
from pytensor import config
from pytensor.graph.basic import Variable

from pymc_bnp.bridge.graphs import current, length, mutable_data
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.domains.frames import check_same_rows, collected, is_partitioned, row_index
from pymc_bnp.domains.inputs import read_by_row, read_response
from pymc_bnp.domains.partitions import RowsNeededError, first_rows
from pymc_bnp.inference.gaussian import RegressionRV
from pymc_bnp.inference.integrated import read_observations
from pymc_bnp.models.data import (
    Inputs,
    check_dims,
    data_checks,
    is_as_built,
    read_data,
    rows_present,
    subset_dim,
)
from pymc_bnp.models.formulas import offset_of, read_process
from pymc_bnp.models.function import add_coefficients, growth_of, place_process
from pymc_bnp.models.integrated import add_integrated, can_integrate
from pymc_bnp.models.multivariate import add_multivariate, response_labels
from pymc_bnp.models.outputs import OutputLayout
from pymc_bnp.models.parameters import check_parameter, log_prior
from pymc_bnp.models.refits import SimilarResponse, has_default_scale, size_of
from pymc_bnp.models.regression_priors import DefaultPriors, is_known_mean, without_level
from pymc_bnp.models.saving import store_record
from pymc_bnp.models.summed import add_summed
from pymc_bnp.models.tempering import read_rho, temper
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.hyperparameters import read_positive
from pymc_bnp.solvers import Solver
from pymc_bnp.solvers.auto import expand, read_solver
from pymc_bnp.solvers.base import Response
from pymc_bnp.solvers.evaluation import field_at
from pymc_bnp.solvers.marginalized import KEY_COUNTS, Marginalized
from pymc_bnp.storage.records import RegressionRecord


def Regression(
    name: str,
    process: Process | str,
    x: Any,
    *,
    observed: Any,
    sigma: Any = None,
    mean: Any = None,
    rho: float = 1.0,
    by: Any = None,
    outputs: Any = None,
    correlated: bool = False,
    solver: Solver | str = "auto",
    dims: Any = None,
) -> Tensor:
    """Add `observed ~ Normal(mean + f(x), sigma)` to the model, and return that variable.

    Parameters
    ----------
    name : str
        Of the observed variable. The others are registered as `{name}_{parameter}`.
    process : Process, formula, or a `pm.gp.cov` covariance
        The prior on f. Its `scale` is in the units of the response. A formula, such as
        `"s(age) + education"`, names columns of x.
    x : array, list, pandas, polars, Arrow, xarray or Dask object, or `pm.Data`
        With a formula, a Dask frame is summed over in a few passes, and need not fit in memory.
    observed : the same
        Rows that lack it, or an input, are left out, with a warning.
    sigma : number, vector, variable or `.dist()`, optional
        The noise's standard deviation. Left out, it is half-Cauchy on the response's scale.
    mean : number, vector, variable or `.dist()`, optional
        Left out, an intercept is learnt. With a formula it is added to the formula's own terms.
    rho : float
        The power of the likelihood: see `temper`.
    by : labels, or a column of x, optional
        One function for each group, with shared hyperparameters.
    outputs : int or list of labels, optional
        For a table of several responses, any of whose values may be missing. Each has its own
        function, intercept and sigma, so `mean` and `sigma` take a value for each output.
    correlated : bool
        Learn how the outputs' functions vary together, as `{name}_correlation`, so that each
        informs the others. Their noise stays independent.
    solver : "auto", "basis", "exact", "markov", "vecchia", "inducing" or a `bnp.solvers` object
    dims : str, optional

    Returns
    -------
    TensorVariable
        The observed variable. `predict` gives draws of its mean.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y)
    >>> sorted(rv.name for rv in model.free_RVs)
    ['y_bandwidth', 'y_coef', 'y_scale', 'y_sigma']
    """
    model, solver, rho = pm.modelcontext(None), read_solver(solver), read_rho(rho)
    if isinstance(process, str) and is_partitioned(x) and is_partitioned(observed):
        formula = read_process(process, head := first_rows(x), by)
        options = {"sigma": sigma, "mean": mean, "rho": rho, "solver": solver, "dims": dims}
        try:
            if outputs is not None or correlated:
                raise RowsNeededError("There are several outputs")
            return add_summed(model, name, formula, x, head, observed, **options)
        except RowsNeededError as cause:
            x, observed = collected(x, str(cause)), collected(observed)
    check_same_rows(x, observed)
    process = read_process(process, x, by)
    inputs = Inputs.read(x, process, by, may_lack=True)
    outputs = response_labels(observed, outputs)
    if layout := OutputLayout.read(model, name, outputs, correlated, dims):
        given = {"mean": mean, "sigma": sigma, "dims": dims}
        rv = add_multivariate(model, name, process, inputs, layout, solver, observed, **given)
        temper(rv, rho)
        return rv
    y = read_response(read_data(observed, "observed"))
    if len(y) != len(inputs.points):
        raise ValueError(f"observed has {len(y)} values, and x has {len(inputs.points)} rows.")
    dims = check_dims(model, dims, len(y), x, observed)
    rows = observed if row_index(x) is None else x
    mean = _read_by_row(model, "mean", mean, rows, len(y))
    sigma = read_positive("sigma", _read_by_row(model, "sigma", sigma, rows, len(y)))
    present = rows_present(name, ~np.isnan(y), inputs.is_complete)
    process, mean, has_intercept = without_level(process, mean)
    # The domain holds every row, so that predictions reach those whose response is missing.
    placed = place_process(process, inputs, present)
    offset = offset_of(placed, inputs)

    is_known = is_known_mean(mean)
    unexplained = (
        y - (current(mean) if is_known else 0) - (0 if offset is None else current(offset))
    )
    unexplained = unexplained[present]
    defaults = DefaultPriors(unexplained, mean, has_intercept, np.abs(y[present]).max())
    residuals, spread = defaults.residuals, defaults.spread
    final = not mutable_data([x, observed]) and (mean is None or is_known)
    final &= all(leaf.hyperparameters.get("scale") is None for leaf in leaves(process).values())
    final &= not isinstance(sigma, Variable)

    is_scaled = has_default_scale(process) or sigma is None or mean is None
    is_about_mean = is_known or offset is not None
    size = size_of(unexplained, 0.0 if is_known else None) or spread
    similar = SimilarResponse(
        model.name_for(name),
        size if is_scaled else None,
        None if is_about_mean else defaults.level,
        spread,
        is_about_mean,
    )

    process, mean, sigma, constants = defaults.register(model, name, placed, inputs.schema, sigma)

    used = replace(inputs, points=inputs.points[present])
    known_sigma = sigma if isinstance(sigma, float) else None
    prior, integrable = partial(log_prior, model), can_integrate(mean) and can_integrate(sigma)
    has_statistics = integrable and not np.ndim(sigma)
    if offset is not None:
        mean, integrable = double(mean) + offset, False
    if not present.all():
        used = replace(used, given=None)
        x, mean, sigma = _without_missing(x, mean, sigma, present)
        dims = dims and subset_dim(model, name, dims[0], present)
    response = Response(
        residuals, prior, known_sigma, final, rho, inputs.schema, integrable, has_statistics
    )
    if integrable:
        fitted = read_observations(used.points, y[present], double(mean), double(sigma))
        response = replace(response, data=fitted)
    expansion = expand(solver, process, used.points, response)
    data = pt.flatten(observed) if mutable_data([observed]) else y[present]

    if expansion.marginal and integrable:
        seeded = Marginalized(expansion.marginal, rho, KEY_COUNTS[config.floatX])
        rv = add_integrated(model, name, process, seeded, x, used, mean, sigma, y[present])
        rv = model.register_rv(rv, name, observed=data, dims=dims)
    else:
        growth = growth_of(solver, process, expansion)
        field, coefficients = add_coefficients(
            model, name, process, inputs.schema, expansion, growth=growth
        )
        record = RegressionRecord(field, coefficients.name, *used.store(model, name), *constants)
        store_record(model, name, record)
        f = field_at(coefficients, x, used.points)
        rv = RegressionRV.build(model.name_for(name), f, double(mean), double(sigma))
        rv = model.register_rv(rv, name, observed=data, dims=dims)
        temper(rv, rho)
    op = model[f"{name}_coef"].owner.op
    op.data_checks, op.fit_checks = data_checks(inputs.given), [similar]
    return rv


def _read_by_row(model: Model, argument: str, value: Any, x: Any, rows: int) -> Any:
    """Return one value, or one for each row."""
    check_parameter(model, argument, value)
    if value is None:
        return None
    if not isinstance(value, Variable):
        value = read_by_row(value, argument, x)
    if np.ndim(value) and (value.ndim > 1 or length(value) != rows):
        raise ValueError(f"{argument} must be one value, or a vector with one for each row of x.")
    return value


def _without_missing(x: Any, mean: Any, sigma: Any, present: Array) -> tuple:
    rows = pt.constant(np.flatnonzero(present))
    if mutable_data([x]):
        # New inputs from `pm.set_data` keep all their rows.
        dropped = pt.concatenate([is_as_built(x) & ~present, pt.zeros(x.shape[0], dtype="bool")])
        rows = pt.flatnonzero(~dropped[: x.shape[0]])
        x = x[rows]
    return x, *(double(value)[rows] if np.ndim(value) else value for value in (mean, sigma))
