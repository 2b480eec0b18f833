"""One pilot fit for each model, made when its density is first built."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from pymc.model import BaseModel
from pymc.model.core import FrozenModel
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import ancestors

from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.backend.codec import encode
from pymc_bnp.backend.graphs import mutable_data
from pymc_bnp.processes.composite import leaves
from pymc_bnp.sampling.conclusion import Fit, conclude
from pymc_bnp.sampling.gaussian import RegressionRV
from pymc_bnp.sampling.laplace import NotFiniteError
from pymc_bnp.sampling.pilot import Pilot
from pymc_bnp.sampling.snapshot import Snapshot, coefficients_of, is_held
from pymc_bnp.sampling.tempering import POTENTIAL, RHO


@dataclass(frozen=True)
class _Entry:
    state: list[object]
    fit: Fit | ValueError  # a refusal is remembered too, since PyMC asks many times


_entries: WeakKeyDictionary[BaseModel, _Entry] = WeakKeyDictionary()


def calling_model(is_ours: Callable[[BaseModel], bool]) -> BaseModel:
    """Return the model on whose behalf PyMC is calling a transform or a support point.

    PyMC does not pass it, and a reference would go stale: `pm.do`, `pm.observe` and `copy` put
    the same transform into a new model. But a model always makes the call, or is its argument.
    """
    for frame, _ in traceback.walk_stack(None):
        for name in ("self", "model"):
            candidate = frame.f_locals.get(name)
            if isinstance(candidate, BaseModel) and is_ours(candidate):
                return candidate.root
    raise NotImplementedError(
        "pymc_bnp's transforms work only through their model, as in model.logp(). Remove them "
        "with pymc.model.transform.conditioning.remove_value_transforms."
    )


def watched_data(model: BaseModel) -> list[Tensor]:
    """Return the data whose change calls for a new fit.

    A frozen model keeps its compiled density, so it must keep its fit too.
    """
    if isinstance(model, FrozenModel):
        return []
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return mutable_data([*model.basic_RVs, *model.potentials, *observed])


def _state(model: BaseModel) -> list[object]:
    data = [one.container.storage[0] for one in watched_data(model)]
    return [*model.basic_RVs, *model.potentials, *model.rvs_to_transforms.values(), *data]


@contextmanager
def _untransformed(model: BaseModel) -> Iterator[None]:
    """Give the model the empty fit while a pilot builds and explores its density."""
    before, _entries[model] = _entries.get(model), _Entry(_state(model), Fit())
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        del _entries[model]
        if before:
            _entries[model] = before


def _check_tempering(model: BaseModel) -> None:
    observed = {rv.name + POTENTIAL for rv in model.observed_RVs}
    for name in {potential.name for potential in model.potentials} - observed:
        if name.endswith(POTENTIAL) and name.replace(POTENTIAL, RHO) in model.named_vars:
            raise ValueError(
                f"{name!r} tempers a variable that is no longer observed. Build the model with "
                "rho=1 before intervening on it."
            )


def estimate_hyperparameters(model: BaseModel) -> dict[str, Array]:
    """Return the values that maximise the marginal likelihood of every process and noise level."""
    coefficients = coefficients_of(model)
    if not coefficients:
        raise ValueError("model has no pymc_bnp function whose hyperparameters could be estimated.")
    simple = [leaf for rv in coefficients for leaf in leaves(rv.owner.op.field.process).values()]
    if any("hidden" in leaf.hyperparameters for leaf in simple):
        raise ValueError(
            "Empirical Bayes cannot integrate out Deep's hidden layers. Use pm.sample."
        )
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
    with _untransformed(model):
        snapshot = Snapshot(model, flat=estimated)
        pilot = Pilot(snapshot)
        values = snapshot.function(snapshot.translate(estimated))(pilot.polish(pilot.best_mode()))
    return {rv.name: value for rv, value in zip(estimated, values, strict=True)}


def fit_of(model: BaseModel) -> Fit:
    """Return the same fit until the model or its data change.

    The density and the stored draws must see one and the same change of variables.
    """
    state, entry = _state(model), _entries.get(model)
    if not entry or list(map(id, entry.state)) != list(map(id, state)):
        try:
            entry = _Entry(state, _fit(model))
        except ValueError as error:
            entry = _Entry(state, error)
        _entries[model] = entry
    if isinstance(entry.fit, ValueError):
        raise entry.fit
    return entry.fit


def _fit(model: BaseModel) -> Fit:
    _check_tempering(model)
    with _untransformed(model):
        fit = _run_pilot(model)
    for name, report in fit.reports.items():
        holder = model.named_vars.get(f"{model[name].owner.op.piece}_pilot")
        if isinstance(holder, SharedVariable):
            holder.set_value(encode(report))
    return fit


def _run_pilot(model: BaseModel) -> Fit:
    if not coefficients_of(model):
        return Fit()
    try:
        pilot = Pilot(Snapshot(model))
        return conclude(pilot, pilot.best_mode())
    except (NotFiniteError, NullTypeGradError, NotImplementedError):
        # Sampling is still right, and PyMC will name whatever is wrong with the model.
        warnings.warn(
            "pymc_bnp could not fit a transport, because the likelihood has no finite gradient "
            "where the function is zero. Sampling will be slower.",
            stacklevel=2,
        )
        return Fit()
