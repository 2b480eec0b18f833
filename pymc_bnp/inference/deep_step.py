"""The step method for a model with a deep process.

Its posterior has modes of very different widths, so NUTS stays in one or diverges in the next. Here
each chain searches from random networks of its own, and then mixes the modes that it found.
"""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator

from pymc_bnp.bridge.callers import model_left_to_choose_its_sampler
from pymc_bnp.bridge.steps import offer_to_sample
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.inference.ensemble import Ensemble
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.flat_model import FlatModel, deep_terms_of
from pymc_bnp.inference.hamiltonian import Walker
from pymc_bnp.inference.objective import LogDensity
from pymc_bnp.inference.snapshot import is_held

TARGET_ACCEPT = 0.85


@dataclass_state
class DeepStepState(StepMethodState):
    """What PyMC saves of a `DeepStep` between runs."""

    tunings: int
    ensemble: Ensemble | None


@offer_to_sample
class DeepStep(BlockedStep):
    """An `Ensemble` of walkers on all of a model's variables.

    The walkers are valid only for a fixed density, so no other step may move any variable.
    """

    name = "nuts"  # under which `pm.sample` passes on `target_accept`
    stats_dtypes_shapes: ClassVar[dict] = {
        "diverging": (bool, []),
        "retries": (int, []),
        "acceptance_rate": (float, []),
        "n_steps": (int, []),
        "lp": (float, []),
        "walker": (int, []),
    }
    _state_class = DeepStepState

    def __init__(
        self,
        vars: Any = None,
        *,
        model: Any = None,
        compile_kwargs: dict | None = None,
        target_accept: float = TARGET_ACCEPT,
        **_: Any,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars, self.target_accept = model.value_vars, target_accept
        self.var_names = [one.name for one in self.vars]
        self.flat = FlatModel(model, compile_kwargs or {})
        self.density: LogDensity = self.flat.density
        self.setup_chain(get_random_generator(None), 0, 0)

    @classmethod
    def competence(cls, var: Tensor, has_grad: bool = False) -> Competence:
        model = model_left_to_choose_its_sampler()
        is_ours = (
            model is not None
            and deep_terms_of(model)
            and not any(map(is_held, model.free_RVs))
            and fit_of(model).unconstrained  # which needed a gradient in every variable
        )
        return Competence.IDEAL if is_ours else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tunings = tune
        self.ensemble: Ensemble | None = None

    def first_walkers(self, start: Array) -> list[Walker]:
        """Search, unless there is no warm-up or `initvals` has moved a network."""
        flat = self.flat
        if self.tunings and np.allclose(start[flat.is_network], flat.mode[flat.is_network]):
            return flat.search(start, self.tunings, self.rng)
        return [Walker.at(self.density, start, flat.scales)]

    def whole(self, point: Array) -> Array:
        """Return the model's vector at a walker's point."""
        return point

    def step(self, point: dict) -> tuple[dict, list[dict]]:
        with np.errstate(all="ignore"):
            if self.ensemble is None:
                walkers = self.first_walkers(self.flat.flatten(point))
                self.ensemble = Ensemble(walkers, self.tunings, self.target_accept)
            moves = self.ensemble.advance(self.density, self.rng)
        state = self.ensemble.walker.state
        stats = {
            "diverging": moves[-1].diverged,
            "retries": moves[-1].retries,
            "acceptance_rate": moves[-1].acceptance,
            "n_steps": sum(move.gradients for move in moves),
            "lp": state.log_density,
            "walker": self.ensemble.current,
        }
        return self.flat.unflatten(self.whole(state.point)), [stats]
