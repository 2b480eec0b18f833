"""Gaussian regression with f integrated out, as variables that every PyMC call can use.

The response's log-likelihood terms are leave-one-out. They do not add up to the marginal
likelihood, so the seed's density holds the difference. A rewrite cancels the terms from a sum of
both, and missing it costs only time.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.abstract import _logprob
from pymc.model import BaseModel
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize
from scipy.stats import norm

from pymc_bnp.bridge.callers import calling_model
from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.bridge.graphs import current, totals_of
from pymc_bnp.bridge.logp_terms import sum_without, sums_around
from pymc_bnp.bridge.staleness import while_unchanged
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.common.memo import Memo
from pymc_bnp.inference.gaussian import RegressionRV
from pymc_bnp.inference.variables import SeedRV
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.conditional import Conditional, standard_normal_logp
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.marginalized import Marginalized, key_in, observations


class ConditionalDraw(Interpreted):
    """f from `(x, seed, *hyperparameters, shared mean, shared sigma)`."""

    __props__ = ("field", "is_encoded")

    def __init__(self, field: Field, is_encoded: bool) -> None:
        self.field, self.is_encoded = field, is_encoded
        self._last = Memo()

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [pt.dvector()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[0][:1]]

    def points(self, x: Array) -> Array:
        """Return the inputs as numbers."""
        return x if self.is_encoded else self._last.get((x,), lambda: self.field.encode(x))

    def path(self, x: Array, seed: Array, *parameters: Array) -> Array:
        """Return the path that a seed stands for."""
        hyperparameters, draw = (
            [one[None] for one in parameters[:-2]],
            np.r_[seed, *parameters[-2:]],
        )
        return self.field.paths(hyperparameters, draw[None], self.points(x))[0]

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        storage[0][0] = self.path(*inputs)

    def __str__(self) -> str:
        return "ConditionalDraw"


class LeaveOneOut(Interpreted):
    """Pointwise terms from `(y, mean, sigma, *the inputs of Replay)`.

    Data that the draw was not fitted to are scored against its path.
    """

    __props__ = ("piece", "replay")

    def __init__(self, piece: str, replay: ConditionalDraw) -> None:
        self.piece, self.replay = piece, replay

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [pt.dvector()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        y, mean, sigma, x, seed, *parameters = inputs
        field: Any = self.replay.field
        data = read_observations(self.replay.points(x), y, mean, sigma)
        if not np.isfinite(seed[0]) or field.expansion.key_of(data) != key_in(seed[0]):
            storage[0][0] = norm.logpdf(y, mean + self.replay.path(*inputs[3:]), sigma)
            return
        field.expansion.remember(data)
        [process] = field.versions([one[None] for one in parameters[:-2]], 1)
        draw = np.r_[seed, *parameters[-2:]]
        gaps, variances, noise = field.expansion.leave_one_out(process, draw)
        storage[0][0] = norm.logpdf(gaps, 0, np.sqrt(variances + noise))

    # The terms enter a density once with each sign, so their gradients would cancel.
    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        return [DisconnectedType()() for _ in inputs]

    def __str__(self) -> str:
        return "LeaveOneOut"


def read_observations(points: Array, y: Array, mean: Any, sigma: Any) -> Observations:
    """Return the data, with whichever of the mean and sigma varies by row."""
    by_row = [current(one) if one.ndim else usual for one, usual in ((mean, 0.0), (sigma, 1.0))]
    return observations(points, y, *by_row)


class IntegratedRV(RegressionRV):
    """Its f is a `ConditionalDraw`."""


@_logprob.register(IntegratedRV)
def _response_logp(
    op: IntegratedRV, values: list, _: Any, *inputs: Tensor, **kwargs: Any
) -> Tensor:
    f, mean, sigma = inputs
    return LeaveOneOut(op.piece, f.owner.op)(values[0], mean, sigma, *f.owner.inputs)


def _response(piece: str) -> tuple[BaseModel, Tensor | None]:
    """Return the calling model and the piece's variable, unless an intervention replaced it."""
    model = calling_model(lambda model: f"{piece}_coef" in model.named_vars)
    response = model.named_vars.get(piece)
    return model, response if response in model.observed_RVs else None


def _present_data(model: BaseModel, response: Tensor) -> Observations:
    _, f, mean, sigma = response.owner.inputs
    points, y = f.owner.op.points(current(f.owner.inputs[0])), model.rvs_to_values[response]
    return f.owner.op.field.expansion.remember(read_observations(points, current(y), mean, sigma))


@_logprob.register(SeedRV)
def _seed_logp(
    op: Any, values: list, _: Any, __: Any, *parameters: Tensor, **kwargs: Any
) -> Tensor:
    [seed], (model, response) = values, _response(op.piece)
    if response is None:
        return standard_normal_logp(seed)
    data, rho = _present_data(model, response), op.field.expansion.rho
    (_, f, *given), y = response.owner.inputs, model.rvs_to_values[response]
    x, (mean, sigma) = f.owner.inputs[0], parameters[-2:]
    given = [one if one.ndim else shared for one, shared in zip(given, (mean, sigma), strict=True)]
    terms = LeaveOneOut(op.piece, f.owner.op)(y, *given, x, seed, *parameters)

    variance = while_unchanged(sigma**2, [x, y, *(one for one in given if one.ndim)])
    process, count = op.field.process.fill(parameters[:-2]), len(data.y)
    evidence = op.field.expansion.method.evidence(process, data, mean, variance / rho)
    if rho < 1:
        log_variances = count * pt.log(2 * np.pi * variance) + np.log(data.noise_weights).sum()
        evidence += (np.float64(1 - rho) * log_variances - count * np.log(rho)) / 2
    evidence = check_parameters(evidence, sigma > 0, msg="sigma > 0")
    key = double(op.field.expansion.key_of(data))
    return standard_normal_logp(seed - key) + evidence - terms.sum()


@register_canonicalize
@node_rewriter([LeaveOneOut])
def _cancel_terms(fgraph: Any, node: Apply) -> dict[Tensor, Tensor] | None:
    def is_own(term: Tensor) -> bool:
        summed: Any = term.owner and isinstance(term.owner.op, Sum) and term.owner.inputs[0].owner
        return bool(summed) and summed.op == node.op

    for summed in totals_of(fgraph, node.outputs[0]):
        for total, weights in sums_around(fgraph, summed):
            own = [*filter(is_own, weights)]
            if sum(weights[term] for term in own) == 0:
                return {total: sum_without(weights, own, double(0))}
    return None


class SeedConditional(Conditional):
    """Adds the key of the data to a standard normal z."""

    def __init__(self, expansion: Marginalized, piece: str) -> None:
        model, response = _response(piece)
        data, process = (
            _present_data(model, response),
            model[f"{piece}_coef"].owner.op.field.process,
        )
        self.key = double(expansion.key_of(data))
        self._starts = expansion.method.starts(process, data)

    def starts(self) -> list[dict[str, Any]]:
        return self._starts

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return z + self.key, double(0)

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        return u - self.key
