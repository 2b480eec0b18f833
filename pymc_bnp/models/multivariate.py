"""Regression with several responses, each with Gaussian noise of its own."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.model import Model
from pytensor.graph.basic import Variable

from pymc_bnp.bridge.graphs import current, is_data, length, mutable_data
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.domains.frames import as_frame, as_pandas, column_names
from pymc_bnp.domains.inputs import read_response
from pymc_bnp.hyperpriors.amplitude import Amplitude
from pymc_bnp.inference.gaussian import RegressionRV
from pymc_bnp.models.data import Inputs, data_checks, is_as_built, read_data, rows_present
from pymc_bnp.models.formulas import offset_of
from pymc_bnp.models.function import place_process, register_placed
from pymc_bnp.models.outputs import OutputLayout, add_outputs
from pymc_bnp.models.parameters import check_parameter, is_dist, register_parameter, stored
from pymc_bnp.models.refits import SimilarResponse
from pymc_bnp.models.regression_priors import LEVEL_SD, NOISE_FLOOR
from pymc_bnp.models.saving import store_constant
from pymc_bnp.processes import Process
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.hyperparameters import read_positive
from pymc_bnp.processes.sum import Intercept, Sum
from pymc_bnp.solvers import Solver


def response_labels(observed: Any, outputs: Any) -> Any:
    """Return the names of the response's columns, where `outputs` only counts them."""
    if not isinstance(outputs, Integral):
        return outputs
    names = column_names(as_frame(read_data(observed, "observed"), "observed"))
    return names if names and len(names) == outputs else outputs


def _read_responses(observed: Any, labels: list[Any]) -> Array:
    """Return a column for each output, which is found by its name if it has one."""
    frame, wanted = as_frame(read_data(observed, "observed"), "observed"), [*map(str, labels)]
    names = column_names(frame)
    if names and set(wanted) <= set(names):
        if mutable_data([observed]) and names != wanted:
            raise ValueError(f"As pm.Data, observed must have just the columns {labels}, in order.")
        frame = frame.iloc[:, [names.index(one) for one in wanted]]
    elif frame.shape[1] != len(labels) or set(names or ()) & set(wanted):
        raise ValueError(
            f"observed must have a column for each of the outputs {labels}; it has "
            f"{names[:20] if names else frame.shape[1]}."
        )
    each = [f"observed's column {label!r}" for label in labels]
    return np.transpose([read_response(frame.iloc[:, k], one) for k, one in enumerate(each)])


def _read_by_output(model: Model, argument: str, value: Any, labels: list[Any]) -> Any:
    """Return a value for each output, or one variable for all."""
    check_parameter(model, argument, value)
    if value is None:
        return None
    if is_dist(model, value) and not value.ndim:
        return change_dist_size(value, len(labels))
    if not isinstance(value, Variable):
        if isinstance(value := as_pandas(value), Mapping | pd.Series):
            named = {str(key): one for key, one in value.items()}
            if isinstance(value, Mapping) or not isinstance(value.index, pd.RangeIndex):
                value = [named.get(str(label), np.nan) for label in labels]
        value = np.asarray(value, dtype=float)
        if not np.isfinite(value).all():
            raise ValueError(f"{argument} needs a finite value for each of the outputs {labels}.")
    if value.ndim > 1 or (value.ndim and length(value) != len(labels)):
        raise ValueError(
            f"With outputs=, {argument} must be one value, or one for each of the {len(labels)} "
            "outputs. For one that varies by row, use Latent with a pm.Normal."
        )
    return value if isinstance(value, Variable) else value * np.ones(len(labels))


def add_multivariate(
    model: Model,
    name: str,
    process: Process,
    inputs: Inputs,
    layout: OutputLayout,
    solver: Solver,
    observed: Any,
    **given: Any,
) -> Tensor:
    """Register a `Regression` with outputs. `given` holds its `mean`, `sigma` and `dims`."""
    y, labels = _read_responses(observed, layout.labels), layout.labels
    if len(y) != len(inputs.points):
        raise ValueError(f"observed has {len(y)} rows, and x has {len(inputs.points)}.")
    dims: Any = layout.row_dims(model, given["dims"], len(y), inputs.given, observed)
    mean, sigma = (_read_by_output(model, key, given[key], labels) for key in ("mean", "sigma"))
    sigma = read_positive("sigma", sigma)
    kept = rows_present(name, np.ones(len(y), bool), inputs.is_complete)
    if (is_empty := np.isnan(y[kept]).all(axis=0)).any():
        raise ValueError(f"observed is missing in every row of {labels[is_empty.argmax()]!r}.")
    has_intercept = mean is None
    if isinstance(process, Additive):
        has_intercept, process = process.has_intercept, process.without_constant()
        mean = mean if has_intercept or mean is not None else np.zeros(len(labels))
    placed = place_process(process, inputs, kept)
    if not kept.all():
        inputs, y = replace(inputs, given=None, points=inputs.points[kept]), y[kept]
    offset = offset_of(placed, inputs)

    is_known = mean is not None and (not isinstance(mean, Variable) or is_data(mean))
    left = (
        y - (current(mean) if is_known else 0) - (0 if offset is None else current(offset)[:, None])
    )
    levels, spreads = np.nanmean(left, axis=0), np.nanstd(left, axis=0)
    spreads = np.where(spreads > 0, spreads, np.abs(levels) + (levels == 0))
    sizes = np.hypot(spreads, levels * is_known)
    # A scale that the user gave is in the responses' own units.
    is_scaled = all(leaf.hyperparameters.get("scale") is None for leaf in leaves(process).values())
    amplitudes = spreads if has_intercept else sizes
    units = amplitudes if is_scaled else np.ones(len(labels))
    process = register_placed(model, name, placed, inputs.schema, np.median(amplitudes / units))
    if has_intercept:
        process = Sum({"level": Intercept(LEVEL_SD * np.max(sizes / units)), "f": process})
    if sigma is None:
        sigma = Amplitude.dist(spreads, floor=NOISE_FLOOR * spreads, shape=len(labels))
    checks = [
        SimilarResponse(model.name_for(name), size, level if mean is None else None, size, False, k)
        for k, (size, level) in enumerate(zip(spreads, levels, strict=True))
        if offset is None and not np.isnan(y).any()
    ]

    layout.add_dim(model)
    mean, sigma = (
        register_parameter(model, f"{name}_{key}", one, (layout.dim,) if one.ndim else None)
        for key, one in {"mean": levels if mean is None else mean, "sigma": sigma}.items()
    )
    present = ~np.isnan(y)
    mask = None if present.all() else store_constant(model, f"{name}_present", present.astype("i1"))
    response = {"mean": stored(mean), "sigma": stored(sigma), "present": mask}
    f = add_outputs(model, name, process, inputs, layout, solver, units, **response)
    parameters = [f if offset is None else f + offset[:, None], double(mean), double(sigma)]
    rows = model.coords.get(dims[0]) if dims else None
    if not present.all():
        parameters = _at_cells(parameters, present, inputs.given)
    if mutable_data([inputs.given]) and not present.all():  # whose cells `pm.set_data` may change
        dims = (model.name_for(f"{name}_cell"),)
    elif not (present.all() and kept.all()):
        dims = _subset_dim(model, name, np.array(rows or range(len(kept)))[kept], labels, present)
    dims = dims or (model.name_for(f"{name}_row"),)
    if dims[0] not in model.dim_lengths:
        model.add_coord(dims[0], length=len(y) if present.all() else int(present.sum()))
    data = observed if mutable_data([observed]) else y if present.all() else y[present]
    dims = (*dims, layout.dim) if present.all() else dims
    rv = RegressionRV.build(model.name_for(name), *parameters)
    rv = model.register_rv(rv, name, observed=data, dims=dims)
    rv.owner.inputs[1].tag.without_offset = f.tag.without_offset
    rv.owner.inputs[1].tag.mean = double(mean)
    op = model[f"{name}_coef"].owner.op
    op.data_checks, op.fit_checks = data_checks(inputs.given), checks
    return rv


def _at_cells(parameters: list[Tensor], present: Array, x: Any) -> list[Tensor]:
    """Return f, the mean and sigma at the cells that were observed, or at all cells of a new x."""
    cells: Any = np.flatnonzero(present)
    if mutable_data([x]):
        size = x.shape[0] * present.shape[1]
        dropped = pt.concatenate([is_as_built(x) & ~present.ravel(), pt.zeros(size, dtype="bool")])
        cells = pt.flatnonzero(~dropped[:size])
    f, *others = parameters
    return [
        f.ravel()[cells],
        *(one[cells % present.shape[1]] if one.ndim else one for one in others),
    ]


def _subset_dim(model: Model, name: str, rows: Array, labels: list, present: Array) -> tuple[str]:
    """Add a dimension for the rows that are fitted or, if some lack a value, for the cells."""
    if present.all():
        model.add_coord(dim := model.name_for(f"{name}_row"), rows)
    else:
        cells = [f"{rows[i]}, {labels[k]}" for i, k in np.argwhere(present)]
        model.add_coord(dim := model.name_for(f"{name}_cell"), cells)
    return (dim,)
