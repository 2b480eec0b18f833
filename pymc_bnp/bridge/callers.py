"""What PyMC knows when it calls a transform or compiles a graph, and does not pass on.

Only the call stack has it. `tests/bridge/test_upstream.py` holds each name that is read there.
"""

import inspect
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from pymc import compute_deterministics, compute_log_likelihood
from pymc.initial_point import convert_str_to_rv_dict, make_initial_point_expression
from pymc.model import BaseModel, modelcontext
from pymc.model.transform_values import _build_transform_graph
from pymc.sampling.forward import sample_posterior_predictive, sample_prior_predictive
from pymc.sampling.mcmc import _sample_external_nuts, assign_step_methods, sample

DEFAULT_TUNING = 400  # nutpie's


def locals_of(function: Callable) -> dict[str, Any] | None:
    """Return the variables of this thread's innermost call of `function`, if it is running."""
    code = inspect.unwrap(function).__code__
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((frame.f_locals for frame in frames if frame.f_code is code), None)


def calling_model(is_ours: Callable[[BaseModel], bool]) -> BaseModel:
    """Return the model on whose behalf PyMC is calling a transform or a support point.

    A reference would go stale: `pm.do`, `pm.observe` and `copy` put the same transform into a new
    model. But a model always makes the call, or is its argument.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        for name in ("self", "model"):
            candidate = frame.f_locals.get(name)
            if isinstance(candidate, BaseModel) and is_ours(candidate):
                return candidate.root
    raise NotImplementedError(
        "pymc_bnp's transforms work only through their model, as in model.logp(). Remove them "
        "with pymc.model.transform.conditioning.remove_value_transforms."
    )


class GivenDraws(NamedTuple):
    """What PyMC is about to run through a model. `tree` is the whole that they came in, if any."""

    model: BaseModel
    samples: Any
    tree: Any
    replaces_data: bool = False  # whether the model's data may be written into the tree


def draws_in_use() -> GivenDraws | None:
    """Return the draws that a running PyMC function has been given."""
    if call := locals_of(sample_posterior_predictive):
        replaces_data = call["idata"] is not None and not call["predictions"]
        return GivenDraws(call["model"], call["trace"], call["idata"], replaces_data)
    if call := locals_of(compute_deterministics):
        return GivenDraws(modelcontext(call["model"]), call["dataset"], call["dataset"])
    if call := locals_of(compute_log_likelihood):
        return GivenDraws(modelcontext(call["model"]), call["idata"]["posterior"], call["idata"])
    return None


def model_drawing_from_prior() -> BaseModel | None:
    """Return the model of a running `pm.sample_prior_predictive`."""
    return (locals_of(sample_prior_predictive) or {}).get("model")


def model_storing_log_likelihood() -> BaseModel | None:
    """Return the model of a running call that will put all its log-likelihood terms in a tree."""
    if call := locals_of(compute_log_likelihood):
        is_storing = call["var_names"] is None and call["extend_inferencedata"]
        return modelcontext(call["model"]) if is_storing else None
    call = locals_of(sample)
    return (
        call["model"]
        if call and (call["idata_kwargs"] or {}).get("log_likelihood") is True
        else None
    )


def variables_in_log_likelihood() -> list:
    """Return the observed variables whose pointwise terms a running call will compute."""
    names: Any
    if call := locals_of(compute_log_likelihood):
        model, names = modelcontext(call["model"]), call["var_names"] or True
    elif (call := locals_of(sample)) and call["model"]:
        model, names = call["model"], (call["idata_kwargs"] or {}).get("log_likelihood") or ()
    else:
        return []
    return [rv for rv in model.observed_RVs if names is True or rv.name in names]


def iterations_requested() -> int | None:
    """Return how many iterations a running `pm.sample` will make, one after another."""
    if not (call := locals_of(sample)):
        return None
    rounds = -(-(call["chains"] or 1) // (call["cores"] or 1))
    return (call["draws"] + (call["tune"] or DEFAULT_TUNING)) * rounds


def default_sampler_options(target_accept: float | None = None, **of_nutpie: Any) -> None:
    """Give a running `pm.sample` these options, where the user gave no others and no `step`."""
    if not (call := locals_of(sample)) or call["step"] is not None:
        return
    if target_accept and locals_of(assign_step_methods):
        call["kwargs"]["nuts"] = {"target_accept": target_accept} | call["kwargs"].get("nuts", {})
    elif (external := locals_of(_sample_external_nuts)) and external["sampler"] == "nutpie":
        options = external["nuts_kwargs"]
        options |= of_nutpie | options


def model_left_to_choose_its_sampler() -> BaseModel | None:
    """Return the model of a running `pm.sample` whose arguments name no sampler and no step.

    Any option for NUTS but `target_accept` names that.
    """
    if not (call := locals_of(sample)) or not locals_of(assign_step_methods):
        return None
    options = call["kwargs"].keys() - {"nuts"} | call["kwargs"].get("nuts", {}).keys()
    is_named = call["step"] or call["nuts_sampler"] or call["init"] != "auto"
    return None if is_named or options - {"target_accept"} else call["model"]


def variable_started_at(value: Any) -> Any:
    """Return the variable for which `value` is an initial value under its transformed name."""
    call = locals_of(convert_str_to_rv_dict)
    return call["rv"] if call and value is call["initval"] else None


def initial_strategies() -> dict | None:
    """Return what `initvals` gave for each variable, while PyMC builds an initial point."""
    return (locals_of(make_initial_point_expression) or {}).get("initval_strategies")


def constraining_stand_ins() -> list | None:
    """Return the stand-ins for values that `constrain_values` or its inverse has made so far."""
    return (locals_of(_build_transform_graph) or {}).get("inputs")


def is_called_by_arviz() -> bool:
    """Return whether one of ArviZ's statistics is running."""
    frames = traceback.walk_stack(inspect.currentframe())
    return any("arviz_stats" in frame.f_globals.get("__name__", "") for frame, _ in frames)
