"""The sampler's conditional where the hyperparameters are vague, and no polynomial follows them.

It eliminates the nodes in each gradient, and takes one Newton step from the values at the mode.
With R = diag(q + h) − qB + C, for the regressions B and the messages (h, C), that is

    w = guess + R⁻¹((q + h) R⁻ᵀ slope + √(q + h) z)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import undefined_grad

from pymc_bnp.bridge.linalg import helper
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.conditional import Conditional, State, scaled_linear_term
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.sparse.elimination import (
    Rows,
    eliminate,
    reverse_eliminate,
    solve,
    transposed_solve,
)
from pymc_bnp.solvers.sparse.posterior import Posterior
from pymc_bnp.solvers.sparse.prior import PriorWeights, SparsePrior
from pymc_bnp.solvers.sparse.readout import NodeValues
from pymc_bnp.solvers.sparse.sweeps import NodeOrder, conditional_sds, reverse_conditional_sds
from pymc_bnp.solvers.sparse.transform import SparseTransform


class _Fixed(NamedTuple):
    """The pattern of B, with the two weights of each entry; the Hessian; and the mode."""

    starts: Array
    columns: Array
    first: Array
    second: Array
    cross_starts: Array
    cross_columns: Array
    cross: Array
    diagonal: Array
    guess: Array


@helper
def _weight(weights: Array, place: int) -> float:
    return -1.0 if place == len(weights) - 1 else weights[place]


@helper
def _innovations(prior: Rows, w: Array) -> Array:
    found = w.copy()
    for i in range(len(w)):
        for j in range(prior.starts[i], prior.starts[i + 1]):
            found[i] -= prior.values[j] * w[prior.columns[j]]
    return found


@helper
def _reverse_innovations(prior: Rows, cotangent: Array) -> Array:
    found = cotangent.copy()
    for i in range(len(found)):
        for j in range(prior.starts[i], prior.starts[i + 1]):
            found[prior.columns[j]] -= prior.values[j] * cotangent[i]
    return found


@helper
def _add_outer(pattern: Rows, target: Array, rows: Array, columns: Array) -> None:
    for i in range(len(rows)):
        for j in range(pattern.starts[i], pattern.starts[i + 1]):
            target[j] += rows[i] * columns[pattern.columns[j]]


@kernel
def _transform(held: tuple, z: Array, weights: Array, multiple: Array, slope: Array) -> tuple:
    nodes, fixed, weights = NodeOrder(*held[:4]), _Fixed(*held[4:]), np.ascontiguousarray(weights)
    sd, entries = conditional_sds(nodes, weights), np.empty(len(fixed.first))
    for j in range(len(entries)):
        entries[j] = -_weight(weights, fixed.first[j]) * _weight(weights, fixed.second[j])
    prior, q, h = (
        Rows(fixed.starts, fixed.columns, entries),
        1 / sd**2,
        multiple[()] * fixed.diagonal,
    )
    cross = Rows(fixed.cross_starts, fixed.cross_columns, multiple[()] * fixed.cross)
    eliminate(nodes.order, prior, q, cross, h)
    total = slope - _reverse_innovations(prior, q * _innovations(prior, fixed.guess))
    step = transposed_solve(nodes.order, prior, q, cross, q + h, total)
    w = fixed.guess + solve(nodes.order, prior, q, cross, q + h, step + z)
    log_det = np.asarray(-np.log1p(h / q).sum() / 2)
    return _innovations(prior, w) / sd, log_det, w, sd, entries, cross.values, h, step


@kernel
def _reverse_transform(
    held: tuple,
    z: Array,
    weights: Array,
    multiple: Array,
    slope: Array,
    u: Array,
    log_det: Array,
    w: Array,
    sd: Array,
    entries: Array,
    messages: Array,
    h: Array,
    step: Array,
    d_u: Array,
    d_log_det: Array,
    d_w: Array,
) -> tuple[Array, Array, Array, Array]:
    nodes, fixed, w, h = NodeOrder(*held[:4]), _Fixed(*held[4:]), w.copy(), h.copy()
    prior = Rows(fixed.starts, fixed.columns, np.ascontiguousarray(entries))
    cross = Rows(fixed.cross_starts, fixed.cross_columns, np.ascontiguousarray(messages))
    q, change = 1 / sd**2, w - fixed.guess
    system, root = (nodes.order, prior, q, cross, q + h), np.sqrt(q + h)
    d_z = transposed_solve(*system, d_w + _reverse_innovations(prior, d_u / sd))
    d_slope = solve(*system, d_z)
    # The cotangent of R is minus the sum of two outer products.
    a, y = d_z / root, step / root
    d_entries, d_cross = np.zeros(len(entries)), np.zeros(len(messages))
    _add_outer(cross, d_cross, -a, change)
    _add_outer(cross, d_cross, -y, d_slope)
    of_guess, of_slope = _innovations(prior, fixed.guess), _innovations(prior, d_slope)
    _add_outer(prior, d_entries, q * a - d_u / sd, change)
    _add_outer(prior, d_entries, q * (y + of_guess), d_slope)
    _add_outer(prior, d_entries, q * of_slope - d_u / sd, fixed.guess)
    d_precision = a * (y + z / (2 * root) - change) - y * d_slope - d_log_det[()] / (2 * (q + h))
    d_q = a * (change - u * sd + of_guess) + y * (d_slope - of_slope) - of_slope * of_guess
    more, d_own, d_diagonal = reverse_eliminate(*system[:4], h, d_precision, d_cross)
    d_weights = np.zeros(len(weights))
    for j in range(len(entries)):
        d_entry, first, second = d_entries[j] + more[j], fixed.first[j], fixed.second[j]
        d_weights[first] -= d_entry * _weight(weights, second)
        d_weights[second] -= d_entry * _weight(weights, first)
    reverse_conditional_sds(nodes, d_weights, -2 * q * (d_q + d_own) - d_u * u - d_log_det[()])
    d_multiple = np.sum(d_cross * fixed.cross) + np.sum(d_diagonal * fixed.diagonal)
    return d_z, d_weights, np.asarray(d_multiple), d_slope


class EliminatingTransform(SparseTransform):
    """u, the log Jacobian, and the nodes' values, from `(z, weights, λ, slope at the guess)`."""

    forward, reverse = staticmethod(_transform), staticmethod(_reverse_transform)
    saved = (1, 1, 1, 1, 1)


@dataclass(frozen=True, eq=False)
class EliminatingTransport(Conditional):
    """`linear` gives the likelihood's slope at the guess, as a `Quadratic`'s gives that at 0."""

    prior: SparsePrior
    fixed: _Fixed
    linear: Array
    log_precision: Array

    @classmethod
    def fit(cls, first: Posterior, quadratic: Quadratic, mode: State) -> EliminatingTransport:
        """Keep the pattern of a posterior at the mode. No set of its nodes may sum to zero."""
        guess = first.mean(first.multiple * (np.r_[1, mode[1]] @ quadratic.linear))
        (pattern, *places), (hessian, cross, diagonal) = first.prior.entries, first.curvature
        linear = quadratic.linear.copy()
        linear[0] -= hessian @ guess
        places = [one.astype(np.uint32) for one in places]
        fixed = _Fixed(*Rows.of(pattern)[:2], *places, *cross, diagonal, guess)  # type: ignore[call-arg]
        return cls(first.prior, fixed, linear, quadratic.log_precision)

    @cached_property
    def op(self) -> EliminatingTransform:
        """Its change of variables."""
        return EliminatingTransform(self.prior, Held(self._arrays))

    def _arrays(self) -> tuple[Array, ...]:
        return *self.prior.nodes, *self.fixed

    def _given(self, factor: Tensor, conditioning: list[Tensor]) -> tuple[Tensor, ...]:
        terms = scaled_linear_term(self.linear, self.log_precision, conditioning)
        return PriorWeights(self.prior)(factor), *terms

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        u, log_det = self.op(z, *self._given(factor, conditioning))[:2]
        return u, log_det

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        z = _InverseElimination(self)(u, *self._given(factor, conditioning))
        return undefined_grad(pt.specify_shape(z, self.prior.size))


class _InverseElimination(Stepped):
    """z from `(u, weights, λ, slope at the guess)`."""

    ranks = (1,)

    def __init__(self, transport: EliminatingTransport) -> None:
        self.transport = transport

    def forward(self, *inputs: Array) -> list[Array]:
        (u, weights, *_), own = inputs, self.transport
        at_zero, _, mean, sd, _, messages, h, _ = own.op.run(0 * u, *inputs[1:])
        change = NodeValues(own.prior).run(u, weights)[0] - mean
        cross = Rows(own.fixed.cross_starts, own.fixed.cross_columns, messages).matrix
        return [((u - at_zero) / sd + h * change + cross @ change) / np.sqrt(sd**-2 + h)]
