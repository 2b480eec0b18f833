"""What our step methods share."""

from typing import Any, ClassVar

import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from pymc_bnp.common.arrays import Tensor


def offer_to_sample[T: type](step: T) -> T:
    """Let `pm.sample` pick a step method unasked."""
    STEP_METHODS.insert(0, step)  # at the end, it would lose a tie to PyMC's own
    return step


class OwnStep(BlockedStep):
    """Moves one vector of the type `serves`, for which `pm.sample` picks it unasked."""

    default_blocked = False
    serves: ClassVar[type]

    def __init_subclass__(cls) -> None:
        offer_to_sample(cls)

    def __init__(
        self,
        vars: Any,
        *,
        model: Any = None,
        initial_point: dict | None = None,
        compile_kwargs: dict | None = None,
        blocked: bool = False,
        rng: Any = None,
    ) -> None:
        model = pm.modelcontext(model)
        [value] = self.vars = get_value_vars_from_user_vars(vars, model)
        self.var_names, self.blocked = [value.name], blocked
        self.size = (initial_point or model.initial_point())[value.name].size
        self.prepare(model, value, compile_kwargs or {})
        self.setup_chain(get_random_generator(rng), 0, 0)

    def prepare(self, model: Any, value: Tensor, compile_kwargs: dict) -> None:
        """Compile what the steps on `value` need."""
        raise NotImplementedError

    @classmethod
    def competence(cls, var: Tensor, has_grad: bool = False) -> Competence:
        is_ours = var.owner and isinstance(var.owner.op, cls.serves) and var.ndim == 1
        return Competence.IDEAL if is_ours else Competence.INCOMPATIBLE
