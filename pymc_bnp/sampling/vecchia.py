"""The transport of the Vecchia solver, from one precision and one linear term for each site."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad, undefined_grad
from scipy.sparse.linalg import LinearOperator, cg

from pymc_bnp.backend.arrays import Array, Tensor
from pymc_bnp.backend.stepped import Stepped
from pymc_bnp.sampling.maps import ArrayMap, Map, State, fitted_map
from pymc_bnp.sampling.quadratic import Quadratic
from pymc_bnp.solvers.vecchia import incomplete, triangular
from pymc_bnp.solvers.vecchia.latent import VecchiaExpansion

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


class Mode(_Sparse):
    """The mean from `(U, h, b)`, by conjugate gradients."""

    ranks = (1,)

    def forward(self, *inputs: Array) -> list[Array]:
        (prior, precision, linear), shape = inputs, (len(self.members),) * 2
        posterior, _ = incomplete.factorise(self.places, prior, precision)
        if not np.isfinite(posterior.sum()):
            return [linear * np.nan]
        product = LinearOperator(
            shape, partial(self.precision_times, prior, precision), dtype=float
        )
        inverse = LinearOperator(
            shape, lambda x: self.solve(posterior, self.transposed_solve(posterior, x)), dtype=float
        )
        return [cg(product, linear, rtol=_TOLERANCE, maxiter=_MAX_ITERATIONS, M=inverse)[0]]


class Steer(_Sparse):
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
        d_precision = incomplete.pull_factorise(
            self.places, prior, posterior, received, d_prior, d_posterior
        )
        d_guess = d_f - precision * d_slope - self.transposed_times(prior, white)
        return [d_z, d_prior, d_precision - d_slope * guess, d_slope, d_guess]


class Unsteer(_Sparse):
    """z from `(u, U, h, b, guess)`."""

    ranks = (1,)

    def forward(self, *inputs: Array) -> list[Array]:
        u, prior, _, _, guess = inputs
        posterior, _, step = self.step(*inputs[1:])
        return [self.times(posterior, self.solve(prior, u) - guess) - step]


class VecchiaMap(ArrayMap):
    """The pilot's copy solves for the mean each time, and can be refitted.

    The sampler's takes one step from `guesses`, the mean and its slopes at the pilot's mode.
    """

    factor_ndim = 2

    def __init__(
        self, expansion: VecchiaExpansion, quadratic: Quadratic, guesses: Array | None = None
    ) -> None:
        self.expansion, self.guesses = expansion, guesses
        pattern = expansion.members, incomplete.destinations(expansion.members)
        self.mode, self.steer, self.unsteer = Mode(*pattern), Steer(*pattern), Unsteer(*pattern)
        self._hold(quadratic, mutable=guesses is None)

    def final(self, states: Sequence[State]) -> Map:
        (factor, drivers), (diagonal, linear, logs) = states[0], self._arrays(self.quadratic)
        multiple, factor = self.quadratic.precision(drivers), np.array(factor)

        def mean(pull: Array) -> Array:
            return self.mode.forward(factor, multiple * diagonal, multiple * pull)[0]

        centre = mean(np.r_[1, drivers] @ linear)
        felt = np.r_[1, drivers] @ linear - diagonal * centre
        rows = [mean(row + log * felt) for row, log in zip(linear[1:], logs[1:], strict=True)]
        slopes = np.reshape(rows, (len(drivers), len(centre)))
        guesses = np.vstack([centre - drivers @ slopes, slopes])
        return VecchiaMap(self.expansion, self.quadratic, guesses)

    def weights(self, u: Array, factor: Array) -> Array:
        return self.expansion.weights(u, factor)

    def _inputs(self, factor: Tensor, drivers: list[Tensor]) -> list[Tensor]:
        inputs = [factor, *self._quadratic(drivers)]
        if self.guesses is None:
            return [*inputs, disconnected_grad(self.mode(*inputs))]
        return [*inputs, self.guesses[0] + drivers[0] @ pt.constant(self.guesses[1:])]

    def unwhiten(self, z: Tensor, factor: Tensor, drivers: list[Tensor]) -> tuple[Tensor, Tensor]:
        u, log_det = self.steer(z, *self._inputs(factor, drivers))[:2]
        return pt.specify_shape(u, z.type.shape), log_det

    def whiten(self, u: Tensor, factor: Tensor, drivers: list[Tensor]) -> Tensor:
        z = self.unsteer(u, *self._inputs(factor, drivers))
        return undefined_grad(pt.specify_shape(z, u.type.shape))


fitted_map.register(VecchiaExpansion, VecchiaMap)
