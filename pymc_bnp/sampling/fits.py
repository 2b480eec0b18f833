"""One pilot fit for each model, made when its density is first built."""

import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from pymc.model import BaseModel
from pymc.model.core import FrozenModel
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError

from pymc_bnp.backend.arrays import Tensor
from pymc_bnp.backend.codec import encode
from pymc_bnp.backend.graphs import mutable_data
from pymc_bnp.sampling.laplace import NotFiniteError
from pymc_bnp.sampling.pilot import Fit, Pilot


@dataclass(frozen=True)
class _Entry:
    state: list[object]
    fit: Fit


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


def fit_of(model: BaseModel) -> Fit:
    """Return the same fit until the model or its data change.

    The density and the stored draws must see one and the same change of variables.
    """
    state: list[object] = [*model.basic_RVs, *model.potentials, *model.rvs_to_transforms.values()]
    state += [data.container.storage[0] for data in watched_data(model)]
    entry = _entries.get(model)
    if entry and list(map(id, entry.state)) == list(map(id, state)):
        return entry.fit
    # The pilot builds the model's density itself, and meanwhile gets the empty fit.
    _entries[model] = _Entry(state, Fit())
    try:
        _entries[model] = _Entry(state, fit := _run_pilot(model))
    except BaseException:
        del _entries[model]
        raise
    for name, report in fit.reports.items():
        holder = model.named_vars.get(f"{model[name].owner.op.piece}_pilot")
        if isinstance(holder, SharedVariable):
            holder.set_value(encode(report))
    return fit


def _run_pilot(model: BaseModel) -> Fit:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return Pilot(model).run()
    except (NotFiniteError, NullTypeGradError, NotImplementedError):
        # Sampling is still right, and PyMC will name whatever is wrong with the model.
        warnings.warn(
            "pymc_bnp could not fit a transport, because the likelihood has no finite gradient "
            "where the function is zero. Sampling will be slower.",
            stacklevel=2,
        )
        return Fit()
