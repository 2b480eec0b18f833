"""The step method for the variances that give a series heavy tails.

A coefficient's posterior has a spike at zero and a bump at the data, and NUTS rarely crosses
between them. This step moves each weight between the two, under the transport's quadratic, and
then draws its variance. Where the quadratic is not the likelihood, a Metropolis test corrects it.
"""

from math import lgamma
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pymc.step_methods.compound import StepMethodState
from pymc.step_methods.state import dataclass_state

from pymc_bnp.bridge.caching import cached_jit
from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.bridge.steps import OwnStep
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.hyperpriors.mixing import MixingRV
from pymc_bnp.inference.mixtures import mixtures_of
from pymc_bnp.inference.transforms import transport_of

_ROUNDS = 6  # of the corrected move, each on a random share of the weights
_ACCEPTANCE = 0.4


@cached_jit(error_model="numpy")
def _log_odds(value: float, scale: float, nu: float, centre: float, precision: float) -> float:
    """Return log(target / proposal), which is prior · likelihood / (prior + likelihood)."""
    prior = lgamma((nu + 1) / 2) - lgamma(nu / 2) - np.log(np.sqrt(nu * np.pi) * scale)
    prior -= (nu + 1) / 2 * np.log1p((value / scale) ** 2 / nu)
    likelihood = np.log(precision / (2 * np.pi)) / 2 - precision * (value - centre) ** 2 / 2
    return -np.logaddexp(-prior, -likelihood)


@cached_jit(error_model="numpy")
def _sweep(
    w: Array, slope: Array, hessian: tuple, order: Array, scales: Array, nu: float, noise: Array
) -> None:
    """Update weights in turn, each from its prior or from its likelihood, at even odds."""
    entries, columns, starts, diagonal = hessian
    for i, k in enumerate(order):
        coin, student, normal, threshold = noise[0, i], noise[1, i], noise[2, i], noise[3, i]
        precision, value = diagonal[k], scales[i] * student
        centre = w[k] + slope[k] / precision
        if coin < 0.5:
            value = centre + normal / np.sqrt(precision)
        gain = _log_odds(value, scales[i], nu, centre, precision)
        if _log_odds(w[k], scales[i], nu, centre, precision) - gain < threshold:
            for at in range(starts[k], starts[k + 1]):
                slope[columns[at]] -= entries[at] * (value - w[k])
            w[k] = value


@dataclass_state
class TailStepState(StepMethodState):
    """What PyMC saves of a `TailStep` between runs."""

    tune: bool
    share: float


class TailStep(OwnStep):
    """Gibbs and Metropolis moves on a heavy-tailed series' weights and variances."""

    name = "tails"
    serves = MixingRV
    stats_dtypes_shapes: ClassVar[dict] = {"tail_share": (float, [])}
    _state_class = TailStepState

    def prepare(self, model: Any, value: Tensor, compile_kwargs: dict) -> None:
        mixture = next(m for m in mixtures_of(model) if model.rvs_to_values[m.variances] is value)
        block, parts, factor, conditioning = transport_of(model, mixture.coefficients)
        self.nu, self.names = mixture.nu, [one.name for one in model.value_vars]
        self.own = mixture.columns + block.columns[mixture.coefficients.name].start
        self.parts = {part.name: at for part, at in zip(parts, block.columns.values(), strict=True)}
        self.hessian, (precision, linear) = block.conditional.likelihood(conditioning)
        u, log_det = block.conditional.unwhiten(pt.concatenate(parts), factor, conditioning)
        self._read = interpret(model.value_vars, [u, factor, log_det, precision, linear])
        given = pt.dvector(), pt.dvector()
        self._whiten = interpret(
            [*given, *model.value_vars], [block.conditional.whiten(*given, conditioning)]
        )
        self.density = None if block.is_exact else model.compile_logp(**compile_kwargs)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune, self.share = True, 1.0

    def step(self, point: dict) -> tuple[dict, list[dict]]:
        if self.density is None:
            return self._propose(point), [{"tail_share": 1.0}]
        misfit = self._misfit(point)
        for _ in range(1 if self.share == 1 else _ROUNDS):
            proposal = self._propose(point)
            reached = self._misfit(proposal)
            if accepted := bool(-self.rng.exponential() < reached - misfit):
                point, misfit = proposal, reached
            if self.tune:
                self.share *= np.exp(0.1 * (accepted - _ACCEPTANCE))
                self.share = float(np.clip(self.share, 1 / len(self.own), 1))
        return point, [{"tail_share": self.share}]

    def _propose(self, point: dict) -> dict:
        """Make a move that is reversible under the quadratic."""
        rng, nu, [name] = self.rng, self.nu, self.var_names
        values = [point[one] for one in self.names]
        u, factor, _, precision, linear = self._read(*values)
        chosen = rng.permutation(len(self.own))[: max(round(self.share * len(self.own)), 1)]
        order, size, logs = self.own[chosen], len(chosen), point[name].copy()
        w, log_scales = np.exp(factor) * u, factor[order] - logs[chosen] / 2
        hessian, scales = precision * self.hessian, np.exp(log_scales)
        draws = rng.random(size), rng.standard_t(nu, size), rng.normal(size=size)
        rows = hessian.data, hessian.indices, hessian.indptr, hessian.diagonal().clip(1e-100)
        noise = np.array([*draws, rng.exponential(size=size)])
        _sweep(w, linear - hessian @ w, rows, order, scales, nu, noise)
        logs[chosen] = np.log((nu + (w[order] / scales) ** 2) / rng.chisquare(nu + 1, size))
        u, factor = u.copy(), factor.copy()
        factor[order] = log_scales + logs[chosen] / 2
        u[order] = w[order] * np.exp(-factor[order])
        [z] = self._whiten(u, factor, *values)
        moved = {part: z[at].astype(point[part].dtype) for part, at in self.parts.items()}
        return point | {name: logs} | moved

    def _misfit(self, point: dict) -> float:
        """Return the log-likelihood less the quadratic, up to a constant."""
        assert self.density
        u, factor, log_det, precision, linear = self._read(*(point[one] for one in self.names))
        w, logs = np.exp(factor) * u, point[self.var_names[0]]
        priors = -(u @ u + self.nu * (logs + np.exp(-logs)).sum()) / 2
        quadratic = w @ (linear - precision / 2 * (self.hessian @ w))
        return float(self.density(point) - log_det - priors - quadratic)
