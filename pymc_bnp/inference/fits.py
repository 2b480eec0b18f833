"""One pilot fit for each model, made when its density is first built."""

import threading
import traceback
import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pymc.model import BaseModel
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import ancestors

from pymc_bnp.bridge.callers import default_sampler_options, iterations_requested
from pymc_bnp.bridge.graphs import current, mutable_data
from pymc_bnp.bridge.hooks import forget_densities_on_change
from pymc_bnp.bridge.staleness import check_complete
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.progress import log, reporting
from pymc_bnp.inference.cost import in_words, seconds_per_draw
from pymc_bnp.inference.gaussian import RegressionRV
from pymc_bnp.inference.laplace import NotFiniteError
from pymc_bnp.inference.modes import Mode, best_mode
from pymc_bnp.inference.snapshot import building, coefficients_of, is_held
from pymc_bnp.inference.tempering import POTENTIAL, RHO
from pymc_bnp.inference.transport import Fit, conclude
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.resolution import Resolution, feature_labels
from pymc_bnp.storage.codec import encode
from pymc_bnp.storage.trees import PILOT

_SEARCHING = "Searching for the posterior's modes"
_LONG_WAIT = 300.0  # seconds
# A sampler's gradient costs less than the pilot's, so below this no usual run is long.
_SLOW_DENSITY = 0.015  # seconds
# Separated classes, and a monotone curve's flat stretch, bound coefficients sharply. NUTS's usual
# steps would diverge there, and a mass matrix that heeds the gradients would slow hyperparameters.
_FOR_SHARP_BOUNDS: dict[str, Any] = {"target_accept": 0.95, "adaptation": "draw_diag"}
# So would it where a field's transport leaves noise in their gradients.
_FOR_FIELDS: dict[str, Any] = {"adaptation": "draw_diag"}


@dataclass
class _Entry:
    """A model's fit, and the `state` of the model that it was made for."""

    lock: Any = field(default_factory=threading.Lock)
    state: list[object] = field(default_factory=list)
    fit: Fit | ValueError = field(default_factory=Fit)  # PyMC asks many times for a refusal too
    timed: Fit | None = None  # the last whose wait was estimated


_entries: WeakKeyDictionary[BaseModel, _Entry] = WeakKeyDictionary()


def watched_data(model: BaseModel) -> list[Tensor]:
    """Return the data whose change calls for a new fit."""
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return mutable_data([*model.basic_RVs, *model.potentials, *observed])


def _state(model: BaseModel) -> list[object]:
    data = map(current, watched_data(model))
    return [*model.basic_RVs, *model.potentials, *model.rvs_to_transforms.values(), *data]


def _is_same(state: list[object], other: list[object]) -> bool:
    return list(map(id, state)) == list(map(id, other))


def _check_data(model: BaseModel) -> None:
    for data in watched_data(model):
        check_complete(data)
    for op in (rv.owner.op for rv in coefficients_of(model)):
        for check in (*op.data_checks, *op.fit_checks):
            check(model)


def _check_tempering(model: BaseModel) -> None:
    observed = {rv.name + POTENTIAL for rv in model.observed_RVs}
    for name in {potential.name for potential in model.potentials} - observed:
        if name.endswith(POTENTIAL) and name.replace(POTENTIAL, RHO) in model.named_vars:
            raise ValueError(
                f"{name!r} tempers a variable that is no longer observed. Build the model with "
                "rho=1 before intervening on it."
            )


def hyperparameters_of(model: BaseModel) -> list[Tensor]:
    """Return what empirical Bayes estimates: the free variables of processes and noise levels."""
    coefficients = coefficients_of(model)
    if not coefficients:
        raise ValueError("model has no pymc_bnp function whose hyperparameters could be estimated.")
    parameters = [one for rv in coefficients for one in rv.owner.inputs]
    parameters += [
        rv.owner.inputs[-1] for rv in model.observed_RVs if isinstance(rv.owner.op, RegressionRV)
    ]
    read = set(ancestors(parameters, blockers=model.free_RVs))
    estimated = [rv for rv in model.free_RVs if rv in read and rv not in coefficients]
    if discrete := [rv.name for rv in estimated if is_held(rv)]:
        raise ValueError(
            f"Empirical Bayes cannot estimate {discrete}, which are discrete or one for each "
            "coefficient. Use pm.sample."
        )
    return estimated


def estimate_hyperparameters(model: BaseModel) -> dict[str, Array]:
    """Return the values that maximise the marginal likelihood of every process and noise level."""
    estimated = hyperparameters_of(model)
    _check_data(model)
    with np.errstate(all="ignore"), reporting(_SEARCHING):
        mode = best_mode(model, flat=estimated)
        snapshot = mode.pilot.snapshot
        values = snapshot.function(snapshot.translate(estimated))(mode.pilot.polish(mode.point))
    return {rv.name: value for rv, value in zip(estimated, values, strict=True)}


def fit_of(model: BaseModel) -> Fit:
    """Return the same fit until the model or its data change.

    The density and the stored draws must see one and the same change of variables.
    """
    if (snapshot := building.get()) and snapshot.model is model:
        return Fit(fields=snapshot.fields)
    forget_densities_on_change(model, partial(watched_data, model))
    entry = _entries.setdefault(model, _Entry())
    with entry.lock:
        if not _is_same(entry.state, state := _state(model)):
            try:
                entry.fit = _fit(model)
            except ValueError as error:
                entry.fit = error
            entry.state = state
    if isinstance(entry.fit, ValueError):
        raise entry.fit
    _use_resolutions(model, entry.fit)
    if entry.fit.is_separated or not entry.fit.is_linear:
        default_sampler_options(**_FOR_SHARP_BOUNDS)
    elif any(_has_sparse_term(one) for one in entry.fit.fields.values()):
        default_sampler_options(**_FOR_FIELDS)
    is_slow = entry.fit.seconds > _SLOW_DENSITY
    if is_slow and entry.timed is not entry.fit and (iterations := iterations_requested()):
        entry.timed = entry.fit
        _announce_wait(iterations * seconds_per_draw(model))
    return entry.fit


def _has_sparse_term(field: Field) -> bool:
    return "sparse" in field.expansion.term_solvers(len(field.process.terms))


def fit_with_mode(model: BaseModel) -> tuple[Mode, Fit]:
    """Run the pilot now, for a caller that needs its graphs. A later sampler reuses the fit."""
    _check_tempering(model)
    _check_data(model)
    entry = _entries.setdefault(model, _Entry())
    with entry.lock, np.errstate(all="ignore"), reporting(_SEARCHING):
        fit = conclude(mode := best_mode(model))
        if not fit.is_linear:  # the sampler's quadratic leaves out what the caller's must have
            mode.pilot.laplace.refit(mode.point, mode.pilot.sizes)
        if not _is_same(entry.state, state := _state(model)):
            entry.fit, entry.state = fit, state
    _store_reports(model, fit)
    _use_resolutions(model, fit)
    return mode, fit


def _use_resolutions(model: BaseModel, fit: Fit) -> None:
    for rv in coefficients_of(model):
        field = fit.fields.get(rv.name, rv.owner.op.field)
        use_resolution(model, rv, field, fit.resolutions.get(rv.name, ()))


def _announce_wait(seconds: float) -> None:
    """Say so if sampling will be long, and what would be faster."""
    if seconds > _LONG_WAIT:
        log.warning(
            "Sampling will take about %s. bnp.describe(model) shows each term's solver and size. "
            "Faster choices are a season (bnp.Circle) for a cycle, bnp.Matern(1.5) for fine detail "
            "in one input, solver='vecchia' in place of 'exact', and bnp.laplace.",
            in_words(seconds),
        )


def use_resolution(model: BaseModel, rv: Tensor, field: Field, resolution: Resolution) -> None:
    """Ready the model for draws of these coefficients, which PyMC labels from its coords."""
    op, size = rv.owner.op, field.expansion.size
    if not op.growth:
        return
    if field is op.field:
        op.finer.pop(size, None)  # other neighbours leave the size as it was
    else:
        op.finer[size] = field
    [dim] = model.named_vars_to_dims[rv.name]
    model.coords[dim] = tuple(feature_labels(size, op.record.fingerprint, resolution))


def _fit(model: BaseModel) -> Fit:
    _check_tempering(model)
    _check_data(model)
    with np.errstate(all="ignore"), reporting(_SEARCHING):
        fit = _run_pilot(model)
    _store_reports(model, fit)
    return fit


def _store_reports(model: BaseModel, fit: Fit) -> None:
    for name, report in fit.reports.items():
        holder = model.named_vars.get(model[name].owner.op.piece + PILOT)
        if isinstance(holder, SharedVariable):
            holder.set_value(encode(report, holder.name)[holder.name])


def _run_pilot(model: BaseModel) -> Fit:
    if not coefficients_of(model):
        return Fit()
    try:
        return conclude(best_mode(model))
    except (NotFiniteError, NullTypeGradError, NotImplementedError) as error:
        # Sampling is still right, and PyMC will name whatever is wrong with the model.
        cause = "the likelihood has no finite gradient where the function is zero"
        if isinstance(error, NotImplementedError):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{frame.name} is not implemented" + (f": {error}" if error.args else "")
        warnings.warn(
            f"pymc_bnp could not fit a transport, because {cause}. Sampling will be slower.",
            stacklevel=2,
        )
        return Fit()
