"""The Vecchia solver's conditional, from one precision and one linear term for each site."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad, undefined_grad
from scipy.sparse.linalg import LinearOperator, cg

from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.conditional import Conditional, SiteConditional, State, diagonal_of
from pymc_bnp.solvers.vecchia import incomplete, triangular

_TOLERANCE, _MAX_ITERATIONS = 1e-8, 200


class _Sparse(Stepped):
    """The posterior has precision P = UᵀU + diag(h), which VᵀV approximates, and mean P⁻¹b."""

    def __init__(self, members: Array, places: Array) -> None:
        self.members, self.places = members, places
        self.times = partial(triangular.times, members)
        self.transposed_times = partial(triangular.transposed_times, members)
        self.transposed_solve = partial(triangular.transposed_solve, members)

    def solve(self, factor: Array, x: Array) -> Array:
        return triangular.solve(self.members, factor, x, np.empty(len(x)))

    def precision_times(self, prior: Array, precision: Array, f: Array) -> Array:
        return self.transposed_times(prior, self.times(prior, f)) + precision * f

    def step(self, prior: Array, precision: Array, linear: Array, guess: Array) -> tuple:
        """Return V, what its sites received, and V times the step from `guess` to the mean."""
        posterior, received = incomplete.factorise(self.places, prior, precision)
        slope = linear - self.precision_times(prior, precision, guess)
        return posterior, received, self.transposed_solve(posterior, slope)


class ConditionalMean(_Sparse):
    """The mean from `(U, h, b)`, by conjugate gradients."""

    ranks = (1,)

    def forward(self, *inputs: Array) -> list[Array]:
        prior, precision, linear = inputs
        return [self.solutions(prior, precision, linear[None])[0]]

    def solutions(self, prior: Array, precision: Array, linear: Array) -> Array:
        """Return the mean for each row of linear terms, from one factorisation."""
        posterior, shape = incomplete.factorise(self.places, prior, precision)[0], (len(prior),) * 2
        if not np.isfinite(posterior.sum()):
            return linear * np.nan
        product = LinearOperator(
            shape, partial(self.precision_times, prior, precision), dtype=float
        )
        inverse = LinearOperator(
            shape, lambda x: self.solve(posterior, self.transposed_solve(posterior, x)), dtype=float
        )
        solve = partial(cg, product, rtol=_TOLERANCE, maxiter=_MAX_ITERATIONS, M=inverse)
        return np.reshape([solve(one)[0] for one in linear], linear.shape)


class VecchiaTransform(_Sparse):
    """u and the log Jacobian from `(z, U, h, b, guess)`: f = guess + V⁻¹(z + step), and u = U f."""

    results, ranks = 2, (1, 0, 2, 1, 1, 1)

    def forward(self, *inputs: Array) -> list:
        z, prior, _, _, guess = inputs
        posterior, received, step = self.step(*inputs[1:])
        change = self.solve(posterior, z + step)
        log_det = np.log(prior[:, -1] / posterior[:, -1]).sum()
        return [self.times(prior, guess + change), log_det, posterior, received, step, change]

    def reverse(self, *arguments: Array) -> list[Array]:
        _, prior, precision, _, guess, _, _, *saved, d_u, d_log_det = arguments
        posterior, received, step, change = saved
        d_f = self.transposed_times(prior, d_u)
        d_z = self.transposed_solve(posterior, d_f)
        d_slope = self.solve(posterior, d_z)
        white = self.times(prior, d_slope)
        d_prior, d_posterior = np.zeros((2, *prior.shape))
        for target, left, right in (
            (d_prior, d_u, guess + change),
            (d_prior, -self.times(prior, guess), d_slope),
            (d_prior, -white, guess),
            (d_posterior, -d_z, change),
            (d_posterior, -step, d_slope),
        ):
            triangular.add_outer(self.members, target, left, right)
        d_prior[:, -1] += d_log_det / prior[:, -1]
        d_posterior[:, -1] -= d_log_det / posterior[:, -1]
        d_precision = incomplete.pullback_factorise(
            self.places, prior, posterior, received, d_prior, d_posterior
        )
        d_guess = d_f - precision * d_slope - self.transposed_times(prior, white)
        return [d_z, d_prior, d_precision - d_slope * guess, d_slope, d_guess]


class InverseVecchiaTransform(_Sparse):
    """z from `(u, U, h, b, guess)`."""

    ranks = (1,)

    def forward(self, *inputs: Array) -> list[Array]:
        u, prior, _, _, guess = inputs
        posterior, _, step = self.step(*inputs[1:])
        return [self.times(posterior, self.solve(prior, u) - guess) - step]


@dataclass(frozen=True, eq=False)
class VecchiaConditional(SiteConditional):
    """The pilot's solves for the mean each time.

    The sampler's takes one step from `guesses`, the mean and its slopes at the pilot's mode.
    """

    guesses: Array | None = None

    @cached_property
    def _ops(self) -> tuple[ConditionalMean, VecchiaTransform, InverseVecchiaTransform]:
        pattern = self.expansion.members, incomplete.destinations(self.expansion.members)
        return (
            ConditionalMean(*pattern),
            VecchiaTransform(*pattern),
            InverseVecchiaTransform(*pattern),
        )

    def means(self, factor: Array, precision: Array, linear: Array) -> Array:
        return self._ops[0].solutions(np.array(factor), precision, linear)

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        (factor, conditioning), quadratic = mode, self.source.quadratic
        multiple, diagonal = quadratic.precision(conditioning), diagonal_of(quadratic)
        linear = np.r_[1, conditioning] @ quadratic.linear
        [centre] = self.means(factor, multiple * diagonal, multiple * linear[None])
        changes = quadratic.linear[1:] + np.outer(
            quadratic.log_precision[1:], linear - diagonal * centre
        )
        slopes = self.means(factor, multiple * diagonal, multiple * changes)
        guesses = np.vstack([centre - conditioning @ slopes, slopes])
        return VecchiaConditional(self.expansion, self.source.frozen(), guesses)

    def _inputs(self, factor: Tensor, conditioning: list[Tensor]) -> list[Tensor]:
        inputs = [factor, *self.source.terms(conditioning)]
        if self.guesses is None:
            return [*inputs, disconnected_grad(self._ops[0](*inputs))]
        return [*inputs, self.guesses[0] + conditioning[0] @ pt.constant(self.guesses[1:])]

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        u, log_det = self._ops[1](z, *self._inputs(factor, conditioning))[:2]
        return pt.specify_shape(u, z.type.shape), log_det

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        z = self._ops[2](u, *self._inputs(factor, conditioning))
        return undefined_grad(pt.specify_shape(z, u.type.shape))
