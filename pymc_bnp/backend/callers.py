"""What PyMC knows when it calls a transform or compiles a graph, and does not pass on.

Only the call stack has it. `tests/test_upstream.py` holds each name that is read there.
"""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

from pymc.model import BaseModel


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
