"""The sampler's change of variables: the exact prior, times messages that need no elimination.

Each node's message keeps its shape at the mode. Its strength and its linear term are polynomials
in the hyperparameters, fitted over their posterior. Messages are bounded, so where the prior is
much tighter than the data the map is the non-centred one, and where it is looser, the centred one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import undefined_grad
from scipy.stats import norm, qmc

from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.conditional import Centre, Conditional, State
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.sparse.elimination import Rows
from pymc_bnp.solvers.sparse.posterior import Curvature, Posterior
from pymc_bnp.solvers.sparse.prior import Prior
from pymc_bnp.solvers.sparse.sweeps import Messages, reverse_sweep, sweep

_REACH = 6.0  # posterior standard deviations, at which the polynomials level off
_SPREAD = 1.3  # of the points that they are fitted at
_MOST_CROSSED = 6  # directions whose products are features
_WEAK = 1e-3  # a message's precision, as a share of the prior's, below which it hardly matters


class Polynomial(NamedTuple):
    """Quadratic features of the factor and the log precision, whitened and bounded."""

    centre: Array
    whitener: Array
    left: Array  # each feature is a product of two of 1 and the whitened coordinates
    right: Array

    @classmethod
    def about(cls, centre: Array, points: Array) -> Polynomial:
        """Whiten by the spread of these points, in the directions in which they vary."""
        _, sizes, axes = np.linalg.svd(
            (points - centre) / np.sqrt(len(points)), full_matrices=False
        )
        varies = sizes > 1e-6
        left, right = np.triu_indices(1 + varies.sum())
        is_kept = (left == 0) | (left == right) | (right <= _MOST_CROSSED)
        return cls(
            centre, _SPREAD * axes[varies] / sizes[varies, None], left[is_kept], right[is_kept]
        )

    def _bounded(self, point: Array) -> Array:
        found = np.ones(1 + len(self.whitener))
        found[1:] = _REACH * np.tanh(self.whitener @ (point - self.centre) / _REACH)
        return found

    def features(self, point: Array) -> Array:
        """Return them at a point."""
        bounded = self._bounded(point)
        return bounded[self.left] * bounded[self.right]

    def pullback(self, point: Array, d_features: Array) -> Array:
        """Return the point's cotangent."""
        bounded = self._bounded(point)
        total = np.bincount(self.left, d_features * bounded[self.right], len(bounded))
        total += np.bincount(self.right, d_features * bounded[self.left], len(bounded))
        return (total * (1 - (bounded / _REACH) ** 2))[1:] @ self.whitener


@dataclass(frozen=True, eq=False)
class SparseTransport(Conditional):
    """`strengths` gives each message's log multiple, and then each log `level_sd`, from the first
    features. `linear` gives the messages' linear terms from all of them, and `shifts` adds what
    the conditioning parameters that are `moving` change in those.
    """

    prior: Prior
    messages: Messages
    polynomial: Polynomial
    strengths: Array
    linear: Array
    log_precision: Array
    centre: Array
    moving: Array
    shifts: Array

    @classmethod
    def fit(
        cls, prior: Prior, curvature: Curvature, quadratic: Quadratic, centre: Centre, mode: State
    ) -> SparseTransport:
        """Match the exact means, and the eliminated precisions, at points about the mode."""
        at = mode[1]
        first = Posterior(prior, mode[0], curvature, quadratic.precision(at))
        cross = first.cross._replace(values=first.cross.values.astype(np.float32))
        matrix, diagonal = cross._replace(values=cross.values.astype(float)).matrix, first.diagonal

        def linear_term(own: Posterior, strength: Array | float, mean: Array) -> Array:
            return own.q * own.innovations(mean) / strength + diagonal * mean + matrix @ mean

        moving = np.flatnonzero(np.abs(quadratic.linear[1:]).sum(axis=1))
        moves = [first.mean(first.multiple * quadratic.linear[1 + k]) for k in moving]
        shifts = np.reshape([linear_term(first, 1.0, one) for one in moves], (-1, prior.size))
        states = [mode, *((centre.factor_at(one), one) for one in _about(at, centre.root()))]
        points = np.array([_point(quadratic.log_precision, *state) for state in states])
        polynomial = Polynomial.about(points[0], points)
        features = np.array([*map(polynomial.features, points)])

        strengths, linear, mean = [], [], None
        for factor, conditioning in states:
            own = Posterior(prior, factor, curvature, quadratic.precision(conditioning))
            found = own.mean(own.multiple * (np.r_[1, conditioning] @ quadratic.linear), mean)
            mean = found if mean is None else mean
            floor = _WEAK * first.q
            ratios = np.r_[(own.diagonal + floor) / (diagonal + floor), own.level_sd]
            strengths.append(np.log(ratios))
            linear.append((own.q * own.innovations(found), diagonal * found + matrix @ found))
        is_usable = np.isfinite(strengths).all(axis=1) & np.isfinite(linear).all(axis=(1, 2))
        features, of_prior, of_data = (
            features[is_usable],
            *np.array(linear)[is_usable].transpose(1, 0, 2),
        )
        first_order = features[:, : 1 + len(polynomial.whitener)]
        slopes = np.linalg.pinv(first_order) @ np.array(strengths)[is_usable]
        changes = np.array([state[1] - at for state in states])[is_usable][:, moving]
        wanted = (
            of_prior * np.exp(-first_order @ slopes[:, : prior.size]) + of_data - changes @ shifts
        )
        messages = Messages(*cross, diagonal)
        tables = slopes, np.linalg.pinv(features) @ wanted
        return cls(
            prior, messages, polynomial, *tables, quadratic.log_precision, at, moving, shifts
        )

    def at(self, factor: Array, conditioning: Array) -> tuple[Array, Array, Array]:
        """Return the messages' linear terms and multiples, and the sd of each level."""
        features = self.polynomial.features(_point(self.log_precision, factor, conditioning))
        linear = features @ self.linear + (conditioning - self.centre)[self.moving] @ self.shifts
        strengths = np.exp(features[: len(self.strengths)] @ self.strengths)
        return linear, strengths[: self.prior.size], strengths[self.prior.size :]

    def pullback(
        self, factor: Array, conditioning: Array, d_linear: Array, d_log_strengths: Array
    ) -> tuple[Array, Array]:
        """Return the cotangents of the factor and the conditioning parameters, from `at`'s."""
        d_features = self.linear @ d_linear
        d_features[: len(self.strengths)] += self.strengths @ d_log_strengths
        point = _point(self.log_precision, factor, conditioning)
        d_point = self.polynomial.pullback(point, d_features)
        d_conditioning = d_point[-1] * self.log_precision[1:]
        d_conditioning[self.moving] += self.shifts @ d_linear
        return d_point[:-1], d_conditioning

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        u, log_det = SparseTransform(self)(z, factor, conditioning[0])[:2]
        return pt.specify_shape(u, self.prior.size), log_det

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        z = InverseSparseTransform(self)(u, factor, conditioning[0])
        return undefined_grad(pt.specify_shape(z, self.prior.size))


def _point(log_precision: Array, factor: Array, conditioning: Array) -> Array:
    return np.append(factor, log_precision[1:] @ conditioning)


def _about(centre: Array, root: Array) -> Array:
    """Return pairs of opposite points, evenly spread over a normal with this covariance's root."""
    size = root.shape[1]
    crossed = min(size, _MOST_CROSSED)
    count = size + crossed * (crossed + 1) // 2 + 2
    if not size:
        return np.zeros((0, len(centre)))
    normals = norm.ppf(qmc.Halton(size, rng=0).random(count).clip(0.02, 0.98))
    left, _, right = np.linalg.svd(normals, full_matrices=False)
    steps = _SPREAD * np.sqrt(count) * left @ right @ root.T
    return centre + np.r_[steps, -steps]


class SparseTransform(Stepped):
    """u, the log Jacobian, and the nodes' values, from `(z, factor, conditioning)`."""

    __props__ = ("transport",)
    results, ranks = 3, (1, 0, 1, 2, 1, 1, 1)

    def __init__(self, transport: SparseTransport) -> None:
        self.transport = transport

    def _gains(self, sd: Array, strength: Array) -> tuple[Array, Array]:
        """Return the multiple of a message's slope, and the share of a prior sd that is left."""
        scaled = strength * sd
        share = 1 / (1 + scaled * sd * self.transport.messages.diagonal)
        return scaled * share, np.sqrt(share)

    def forward(self, *inputs: Array) -> list:
        (z, factor, conditioning), transport = inputs, self.transport
        prior = transport.prior
        root, (linear, strength, level_sd) = prior.root(factor), transport.at(factor, conditioning)
        gain, left = self._gains(root.sd, strength)
        found = sweep(
            prior.nodes, root.weights, root.sd, transport.messages, linear, gain, left * z
        )
        w, u, log_det = found[0], found[2].copy(), np.log(left).sum()
        if len(levels := prior.levels):
            # These coefficients do not move f, so they can stand for the means that are taken out.
            u[levels] = prior.averages @ w / level_sd
            log_det += np.log(root.sd[levels] / level_sd).sum()
        return [u, log_det, prior.centred(w).copy(), found, gain, left, level_sd]

    def reverse(self, *arguments: Array) -> list[Array]:
        z, factor, conditioning, u, _, _, found, gain, left, level_sd, d_u, d_log_det, d_w = (
            arguments
        )
        transport, prior = self.transport, self.transport.prior
        root, levels = prior.root(factor), prior.levels
        d_u, d_w, d_level_sd = d_u.copy(), prior.centred(d_w).copy(), level_sd
        if len(levels):
            d_w += (d_u[levels] / level_sd) @ prior.averages
            d_level_sd, d_u[levels] = -d_u[levels] * u[levels] - d_log_det, 0
        given = prior.nodes, root.weights, root.sd, transport.messages, gain, found
        d_weights = reverse_sweep(*given, d_w, d_u)
        d_z, d_linear = left * d_u, gain * d_u
        d_log_gain = d_linear * found[3]
        # The log of strength · sd² moves both the gain and the share that is left.
        d_ratio = (left * left - 1) * (d_log_gain + (d_z * z + d_log_det) / 2)
        d_log_sd = d_w * root.sd * found[2] + d_log_gain + 2 * d_ratio
        d_log_sd[levels] += d_log_det
        d_strengths = np.concatenate([d_log_gain + d_ratio, d_level_sd])
        d_factor, d_conditioning = transport.pullback(factor, conditioning, d_linear, d_strengths)
        return [d_z, d_factor + prior.pullback(root, d_weights, d_log_sd), d_conditioning]


class InverseSparseTransform(SparseTransform):
    """z from `(u, factor, conditioning)`."""

    results, ranks = 1, (1,)

    def forward(self, *inputs: Array) -> list:
        (u, factor, conditioning), transport = inputs, self.transport
        prior, messages = transport.prior, transport.messages
        root, (linear, strength, level_sd) = prior.root(factor), transport.at(factor, conditioning)
        w = prior.centred(prior.solve(root, u)[0]) + (level_sd * u[prior.levels]) @ prior.members
        regressed, (gain, left) = prior.matrix(root) @ w, self._gains(root.sd, strength)
        slopes = linear - Rows(*messages[:3]).matrix @ w - messages.diagonal * regressed
        return [((w - regressed) / root.sd - gain * slopes) / left]
