"""How long a model will take to sample, from the time of one gradient."""

import timeit

import numpy as np
from pymc.model import BaseModel

from pymc_bnp.inference.snapshot import coefficients_of
from pymc_bnp.solvers.costs import MARGINALIZED, WITH_COEFFICIENTS
from pymc_bnp.solvers.deep import is_deep
from pymc_bnp.solvers.marginalized import Marginalized

_TIMED_SECONDS = 0.2
_DEEP_STEPS = 68  # its search and its walkers' tuning, spread over the usual iterations


def seconds_per_draw(model: BaseModel) -> float:
    """Return the time that one chain takes for one draw or tuning step."""
    point = model.initial_point(0)
    function = model.logp_dlogp_function(ravel_inputs=True, initial_point=point)
    function.set_extra_values(point)
    values = np.concatenate([point[one.name].ravel() for one in model.continuous_value_vars])
    function(values)  # which compiles it
    once = timeit.timeit(lambda: function(values), number=1)
    repeats = timeit.repeat(lambda: function(values), number=1, repeat=int(_TIMED_SECONDS / once))
    return min([once, *repeats]) * _steps_per_draw(model)


def _steps_per_draw(model: BaseModel) -> float:
    fields = [rv.owner.op.field for rv in coefficients_of(model)]
    if any(is_deep(one.process) for one in fields):
        return _DEEP_STEPS
    is_integrated = all(isinstance(one.expansion, Marginalized) for one in fields)
    return (MARGINALIZED if is_integrated else WITH_COEFFICIENTS).steps


def in_words(seconds: float) -> str:
    """Return a duration, rounded to a unit that suits it."""
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if seconds > 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
