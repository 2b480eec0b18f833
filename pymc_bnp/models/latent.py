"""A function with a Gaussian-process prior, for use in any likelihood."""

from typing import Any

import pymc as pm

from pymc_bnp.common.arrays import Tensor
from pymc_bnp.inference.units import Unit
from pymc_bnp.models.data import Inputs, check_dims, data_checks
from pymc_bnp.models.formulas import offset_of, read_process
from pymc_bnp.models.function import add_coefficients, add_process, growth_of
from pymc_bnp.models.outputs import OutputLayout, add_outputs
from pymc_bnp.models.saving import store_record
from pymc_bnp.processes import Process, Series, SqExp
from pymc_bnp.solvers import Solver
from pymc_bnp.solvers.auto import expand, read_solver
from pymc_bnp.solvers.evaluation import field_at
from pymc_bnp.storage.records import LatentRecord


def Latent(
    name: str,
    process: Process | str,
    x: Any,
    *,
    by: Any = None,
    outputs: Any = None,
    correlated: bool = False,
    solver: Solver | str = "auto",
    dims: Any = None,
) -> Tensor:
    """Add a random function to the model, and return its values at `x`.

    Parameters
    ----------
    name : str
        Hyperparameters are registered as `{name}_{parameter}`, and coefficients as `{name}_coef`.
    process : Process or formula
        A formula, such as `"s(age) + education"`, names columns of x, and has an intercept.
    x : array, list, pandas, polars, Arrow or xarray object, or `pm.Data`
        One row for each point. Numbers in any units, dates or durations, with none missing.
    by : a label for each row, or the name or position of a column of x, optional
        One function for each group, with shared hyperparameters.
    outputs : int or list of labels, optional
        Give f a last axis, with a function for each output, such as each class's logit. They share
        their hyperparameters.
    correlated : bool
        Learn each output's size, and how they vary together, as `{name}_correlation`.
    solver : "auto", a solver's name or a `bnp.solvers` object
    dims : str, optional
        Also store f itself in every draw, as `name`, on this dimension. Without it only the
        coefficients are stored, and `bnp.predict` gives f. A second name is the outputs'.

    Returns
    -------
    TensorVariable
        f, with a value for each row of x.

    Examples
    --------
    >>> with pm.Model():
    ...     f = bnp.Latent("f", bnp.SqExp(), x)
    ...     high = pm.Bernoulli("high", logit_p=pm.Normal("intercept", 0, 2) + f, observed=y > 0)
    ...     idata = pm.sample()
    """
    model, solver = pm.modelcontext(None), read_solver(solver)
    process = read_process(process, x, by)
    inputs = Inputs.read(x, process, by)
    layout = OutputLayout.read(model, name, outputs, correlated, dims)
    dims = (layout.row_dims if layout else check_dims)(model, dims, len(inputs.points), x)
    process = add_process(model, name, process, inputs, Unit(model.name_for(f"{name}_coef"))())
    if layout:
        f = add_outputs(model, name, process, inputs, layout, solver)
    else:
        f = _add_function(model, name, process, inputs, solver)
    model[f"{name}_coef"].owner.op.data_checks = data_checks(x)
    if (offset := offset_of(process, inputs)) is not None:
        random, f = getattr(f.tag, "without_offset", f), f + (offset[:, None] if layout else offset)
        f.tag.without_offset = random  # for `evaluate`
    if dims is None:
        return f
    if dims[0] not in model.dim_lengths:
        model.add_coord(dims[0], length=len(inputs.points))
    return pm.Deterministic(name, f, dims=(*dims, layout.dim) if layout else dims)


def _add_function(
    model: pm.Model, name: str, process: Process, inputs: Inputs, solver: Solver
) -> Tensor:
    expansion = expand(solver, process, inputs.points, None)
    growth = growth_of(solver, process, expansion)
    field, coefficients = add_coefficients(
        model, name, process, inputs.schema, expansion, growth=growth
    )
    store_record(model, name, LatentRecord(field, coefficients.name, *inputs.store(model, name)))
    return field_at(coefficients, inputs.given, inputs.points)


def SeriesGP(
    name: str,
    x: Any,
    *,
    alpha: Any = None,
    scale: Any = None,
    basis: Any = None,
    tails: Any = None,
    domain: Any = None,
    active_dims: Any = None,
    by: Any = None,
    solver: Solver | str = "auto",
    dims: Any = None,
) -> Tensor:
    """Add a random series that learns its smoothness, and return its values at `x`.

    It is short for `Latent(name, Series(...), x)`.

    Parameters
    ----------
    name, x, by, solver, dims
        As for `Latent`.
    alpha, scale, basis, tails, domain, active_dims : optional
        As for `Series`.

    Returns
    -------
    TensorVariable
        f, with a value for each row of x.

    Examples
    --------
    >>> with pm.Model():
    ...     f = bnp.SeriesGP("f", x)
    ...     counts = pm.Poisson("count", pm.math.exp(pm.Normal("level", 0, 5) + f), observed=count)
    """
    process = Series(
        alpha=alpha, scale=scale, basis=basis, tails=tails, domain=domain, active_dims=active_dims
    )
    return Latent(name, process, x, by=by, solver=solver, dims=dims)


def RescaledSqExp(
    name: str,
    x: Any,
    *,
    bandwidth: Any = None,
    ls: Any = None,
    scale: Any = None,
    isotropic: bool = False,
    extrinsic: bool = False,
    domain: Any = None,
    active_dims: Any = None,
    select: Any = None,
    dimension: Any = None,
    by: Any = None,
    solver: Solver | str = "auto",
    dims: Any = None,
) -> Tensor:
    """Add a smooth function that learns its lengthscale, and return its values at `x`.

    It is short for `Latent(name, SqExp(...), x)`.

    Parameters
    ----------
    name, x, by, solver, dims
        As for `Latent`.
    bandwidth, ls, scale, isotropic, extrinsic, domain, active_dims, select, dimension : optional
        As for `SqExp`.

    Returns
    -------
    TensorVariable
        f, with a value for each row of x.

    Examples
    --------
    >>> with pm.Model():
    ...     f = bnp.RescaledSqExp("f", x, scale=pm.HalfNormal.dist(2))
    ...     counts = pm.Poisson("count", pm.math.exp(pm.Normal("level", 0, 5) + f), observed=count)
    """
    process = SqExp(
        bandwidth=bandwidth,
        ls=ls,
        scale=scale,
        isotropic=isotropic,
        extrinsic=extrinsic,
        domain=domain,
        active_dims=active_dims,
        select=select,
        dimension=dimension,
    )
    return Latent(name, process, x, by=by, solver=solver, dims=dims)
