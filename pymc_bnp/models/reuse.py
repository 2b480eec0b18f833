"""Check the draws that a PyMC function is about to run through a model.

Coefficients mean a function only together with the record that they were drawn under. PyMC
matches draws to a model by name alone, and offers no hook. But it compiles a graph before it uses
them, and its caller's arguments are then on the stack.
"""

from typing import Any

import xarray as xr
from pymc import compute_deterministics, compute_log_likelihood
from pymc.model import BaseModel
from pymc.model.core import FrozenModel, modelcontext
from pymc.sampling.forward import sample_posterior_predictive, sample_prior_predictive
from pymc.sampling.mcmc import sample
from pytensor.compile import optdb
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter

from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.backend.callers import locals_of
from pymc_bnp.backend.fused import Copy
from pymc_bnp.backend.memo import Memo
from pymc_bnp.sampling.fits import use_resolution
from pymc_bnp.sampling.snapshot import coefficients_of
from pymc_bnp.sampling.tempering import RHO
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
    if call := locals_of(sample_posterior_predictive):
        model, idata = call["model"], call["idata"]
        _check_draws(model, call["trace"], idata)
        if idata is not None and not call["predictions"] and coefficients_of(model):
            keep_fitted_data(idata, model)
    elif call := locals_of(sample_prior_predictive):
        for rv in coefficients_of(call["model"]):
            use_resolution(call["model"], rv, rv.owner.op.field, ())
    elif call := locals_of(compute_deterministics):
        _check_draws(modelcontext(call["model"]), call["dataset"], call["dataset"])
    elif call := locals_of(compute_log_likelihood):
        model, idata = modelcontext(call["model"]), call["idata"]
        _check_draws(model, idata["posterior"], idata)
        if call["var_names"] is None and call["extend_inferencedata"]:
            _check_untempered(model)
    elif (call := locals_of(sample)) and call["model"] is not None:
        # Now, since an error after sampling would lose the draws.
        if (call["idata_kwargs"] or {}).get("log_likelihood") is True:
            _check_untempered(call["model"])


class _CheckEachCall(Copy):
    """A frozen model compiles once for many calls, so this checks as it runs."""

    def __init__(self) -> None:
        self._checked = Memo()

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        if call := locals_of(sample_posterior_predictive):
            self._checked.get((call["progress"],), _check_call)  # one object for each call
        elif locals_of(sample_prior_predictive):
            _check_call()
        super().perform(node, inputs, storage)


class _CheckCaller(GraphRewriter):
    def add_requirements(self, fgraph: FunctionGraph) -> None:
        _check_call()  # not in `apply`, whose errors PyTensor only logs

    def apply(self, fgraph: FunctionGraph) -> None:
        call = locals_of(sample_posterior_predictive)
        if call and isinstance(call["model"], FrozenModel):
            names = {rv.name for rv in coefficients_of(call["model"])}
            for value in [one for one in fgraph.inputs if one.name in names][:1]:
                fgraph.replace(value, _CheckEachCall()(value), reason="bnp_check_draws")
        call = locals_of(sample_prior_predictive)
        if call and isinstance(call["model"], FrozenModel) and coefficients_of(call["model"]):
            fgraph.replace(first := fgraph.outputs[0], _CheckEachCall()(first), "bnp_check_draws")


optdb.register("bnp_check_draws", _CheckCaller(), "fast_run", "fast_compile", position=1.62)
