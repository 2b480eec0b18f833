"""Check the draws that a PyMC function is about to run through a model.

Coefficients mean a function only together with the record that they were drawn under. PyMC
matches draws to a model by name alone, and offers no hook. But it compiles a graph before it uses
them, and its caller's arguments are then on the stack.
"""

from typing import Any

import xarray as xr
from pymc.model import BaseModel

from pymc_bnp.bridge.callers import (
    draws_in_use,
    model_drawing_from_prior,
    model_storing_log_likelihood,
    variables_in_log_likelihood,
)
from pymc_bnp.bridge.hooks import check_before_use
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.inference.fits import use_resolution
from pymc_bnp.inference.snapshot import coefficients_of
from pymc_bnp.inference.summed import SummedRV, pointwise_refusal
from pymc_bnp.inference.tempering import RHO
from pymc_bnp.solvers.resolution import at_resolution
from pymc_bnp.storage.specs import fingerprint
from pymc_bnp.storage.trees import (
    constants_of,
    data_of,
    finished,
    keep_fitted_data,
    labels_in,
    record_of,
)


def check_same_model(idata: xr.DataTree | None, samples: xr.Dataset, rv: Tensor) -> None:
    """Refuse draws of these coefficients that were made under another record."""
    op, (marked, _) = rv.owner.op, labels_in(samples[rv.name])
    if marked == op.record.fingerprint:
        return
    # Another release may have computed the fingerprint otherwise, so take it afresh.
    record = None if idata is None else record_of(constants_of(idata), op.piece)
    if record is not None and marked in (None, record.fingerprint):
        marked = fingerprint(record)
    if marked not in (None, op.record.fingerprint):
        raise ValueError(
            f"These draws of {op.piece!r} come from a model that was built on other data or with "
            "other arguments, so its coefficients stand for another function. Use bnp.predict for "
            "new inputs, or build the model as it was fitted, with x as pm.Data, and call "
            "pm.set_data."
        )


def _follow_resolution(
    model: BaseModel, idata: xr.DataTree | None, samples: xr.Dataset, rv: Tensor
) -> None:
    op, (_, resolution) = rv.owner.op, labels_in(samples[rv.name])

    def inputs() -> Array:
        fitted = data_of(model) if idata is None else constants_of(idata, model)
        return op.record.read_inputs(fitted[op.record.inputs])

    field = at_resolution(op.field, resolution, rv.owner.inputs[2:], inputs)
    use_resolution(model, rv, field, resolution)


def _check_draws(model: BaseModel, draws: Any, idata: Any) -> None:
    samples = draws.to_dataset() if isinstance(draws, xr.DataTree) else draws
    if not isinstance(samples, xr.Dataset):  # a list of points says nothing of its model
        return
    used = [rv for rv in coefficients_of(model) if rv.name in samples]
    for rv in used:
        for check in rv.owner.op.data_checks:
            check(model)
        tree = idata.root if isinstance(idata, xr.DataTree) else None
        check_same_model(tree, samples, rv)
        _follow_resolution(model, tree, samples, rv)
    if used and not finished(samples).all():
        raise ValueError(
            "Some of these draws are NaN, as sampling was stopped early. Keep the finished chains "
            "and draws with idata.isel; bnp.diagnose says which they are."
        )


def _check_untempered(model: BaseModel) -> None:
    if tempered := [rv.name for rv in model.observed_RVs if rv.name + RHO in model.named_vars]:
        raise ValueError(
            f"The likelihood of {tempered} is tempered, so az.loo would be wrong on its stored "
            "terms. Use bnp.loo(idata), which computes them. To store them for another use, call "
            "pm.compute_log_likelihood(idata, var_names=[...])."
        )


def _check_call() -> None:
    for rv in variables_in_log_likelihood():
        if isinstance(rv.owner.op, SummedRV):
            raise pointwise_refusal(rv.name, "A pointwise log-likelihood")
    if given := draws_in_use():
        _check_draws(given.model, given.samples, given.tree)
        if given.replaces_data and coefficients_of(given.model):
            keep_fitted_data(given.tree, given.model)
    elif model := model_drawing_from_prior():
        for rv in coefficients_of(model):
            use_resolution(model, rv, rv.owner.op.field, ())
    # Under `pm.sample` too, since an error after sampling would lose the draws.
    if model := model_storing_log_likelihood():
        _check_untempered(model)


check_before_use(_check_call, coefficients_of)
