"""The sampler's change of variables: the exact prior, times messages that need no elimination.

Each node's message keeps its shape at the mode. Its strength and its linear term are polynomials
in the hyperparameters. Messages are bounded, so where the prior is much tighter than the data the
map is the non-centred one, and where it is much looser, the centred one.
"""

from typing import NamedTuple

import numpy as np

from pymc_bnp.bridge import elementary
from pymc_bnp.bridge.fused import Fused
from pymc_bnp.bridge.linalg import helper
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.sparse.prior import SparsePrior
from pymc_bnp.solvers.sparse.sweeps import (
    Messages,
    NodeOrder,
    Sets,
    add_by_set,
    centred,
    conditional_sds,
    reverse_conditional_sds,
    reverse_sweep,
    set_means,
    sweep,
)
from pymc_bnp.solvers.sparse.table import add_multiple, dot

_REACH = 6.0  # posterior standard deviations, at which the polynomials level off


class Polynomial(NamedTuple):
    """Quadratic features of a *point*, which is the factor and then the conditioning parameters.

    Each is the product of a `left` and a `right` one among 1 and the whitened, bounded point.
    `grids` has a row for each grid: the place of its scale, and its first and last node.
    """

    centre: Array
    whitener: Array
    left: Array
    right: Array
    grids: Array


class Slopes(NamedTuple):
    """The first features give each message's log strength, and then each log sd of a set's level.

    All give the messages' linear terms, to which each of the point's `moving` coordinates adds.
    """

    strengths: Array
    linear: Array
    moving: Array
    shifts: Array


@unlocked
def straightened(grids: Array, point: Array, sd: Array) -> Array:
    """Put each grid's mean log sd in the place of its log scale.

    Many data fix that mean, on a curved ridge of the scale, the lengthscale and the smoothness.
    """
    found = point.copy()
    for k in range(len(grids)):
        total, own = 0.0, sd[grids[k, 1] : grids[k, 2]]
        for i in range(len(own)):
            total += elementary.log(own[i])
        found[grids[k, 0]] = total / len(own)
    return found


@helper
def _bounded(polynomial: Polynomial, point: Array) -> Array:
    found = np.ones(1 + len(polynomial.whitener))
    for k, row in enumerate(polynomial.whitener):
        found[1 + k] = _REACH * np.tanh(dot(row, point - polynomial.centre) / _REACH)
    return found


@unlocked
def features_at(polynomial: Polynomial, point: Array) -> Array:
    """Return them."""
    bounded = _bounded(polynomial, point)
    return bounded[polynomial.left] * bounded[polynomial.right]


@unlocked
def messages_at(
    polynomial: Polynomial, slopes: Slopes, point: Array, sd: Array, diagonal: Array
) -> tuple[Array, Array, Array, Array]:
    """Return their linear terms and gains, the share of each sd left, and the levels' sd."""
    features, size = features_at(polynomial, straightened(polynomial.grids, point, sd)), len(sd)
    linear, strengths = np.zeros(size), np.zeros(slopes.strengths.shape[1])
    for k in range(len(features)):
        add_multiple(linear, features[k], slopes.linear[k])
    for k, at in enumerate(slopes.moving):
        add_multiple(linear, point[at] - polynomial.centre[at], slopes.shifts[k])
    for k in range(len(slopes.strengths)):
        add_multiple(strengths, features[k], slopes.strengths[k])
    gain, left = np.empty(size), np.empty(size)
    for i in range(size):
        scaled = elementary.exp(strengths[i]) * sd[i]
        share = 1 / (1 + scaled * sd[i] * diagonal[i])
        gain[i], left[i] = scaled * share, np.sqrt(share)
    return linear, gain, left, np.exp(strengths[size:])


@helper
def _reverse_messages(
    polynomial: Polynomial, slopes: Slopes, point: Array, d_linear: Array, d_strengths: Array
) -> Array:
    bounded, d_point = _bounded(polynomial, point), np.zeros(len(point))
    d_bounded = np.zeros(len(bounded))
    for k in range(1, len(slopes.linear)):
        d_feature, left, right = (
            dot(slopes.linear[k], d_linear),
            polynomial.left[k],
            polynomial.right[k],
        )
        if k < len(slopes.strengths):
            d_feature += dot(slopes.strengths[k], d_strengths)
        d_bounded[left] += d_feature * bounded[right]
        d_bounded[right] += d_feature * bounded[left]
    for k, row in enumerate(polynomial.whitener):
        add_multiple(d_point, d_bounded[1 + k] * (1 - (bounded[1 + k] / _REACH) ** 2), row)
    for k, at in enumerate(slopes.moving):
        d_point[at] += dot(slopes.shifts[k], d_linear)
    return d_point


@helper
def _parts(held: tuple) -> tuple[NodeOrder, Sets, Messages, Polynomial, Slopes]:
    nodes, sets, messages = NodeOrder(*held[:4]), Sets(*held[4:7]), Messages(*held[7:11])
    return nodes, sets, messages, Polynomial(*held[11:16]), Slopes(*held[16:])


@kernel
def _transform(held: tuple, z: Array, weights: Array, point: Array) -> tuple:
    (nodes, sets, messages, polynomial, slopes), log_det = _parts(held), 0.0
    weights = np.ascontiguousarray(weights)
    sd = conditional_sds(nodes, weights)
    linear, gain, left, level_sd = messages_at(
        polynomial, slopes, point.copy(), sd, messages.diagonal
    )
    found = sweep(nodes, weights, sd, messages, linear, gain, left * z)
    for i in range(len(z)):
        log_det += elementary.log(left[i])
    # These coefficients do not move f, so they can stand for the means that are taken out.
    u, means = found[2].copy(), set_means(sets, found[0])
    for k, node in enumerate(sets.levels):
        u[node] = means[k] / level_sd[k]
        log_det += np.log(sd[node] / level_sd[k])
    w = add_by_set(sets, found[0].copy(), -means)
    return u, np.asarray(log_det), w, found, sd, gain, left, level_sd


@kernel
def _reverse_transform(
    held: tuple,
    z: Array,
    weights: Array,
    point: Array,
    u: Array,
    log_det: Array,
    w: Array,
    found: Array,
    sd: Array,
    gain: Array,
    left: Array,
    level_sd: Array,
    d_u: Array,
    d_log_det: Array,
    d_w: Array,
) -> tuple[Array, Array, Array]:
    (nodes, sets, messages, polynomial, slopes), size, d_log = _parts(held), len(z), d_log_det[()]
    d_noise, d_step, d_strengths = d_u.copy(), centred(sets, d_w), np.empty(size + len(level_sd))
    add_by_set(sets, d_step, d_noise[sets.levels] / level_sd / sets.sizes)
    for k, node in enumerate(sets.levels):
        d_strengths[size + k], d_noise[node] = -d_u[node] * u[node] - d_log, 0.0
    given = np.ascontiguousarray(weights), np.ascontiguousarray(sd), messages
    saved = np.ascontiguousarray(gain), np.ascontiguousarray(found)
    d_weights = reverse_sweep(nodes, *given, *saved, d_step, d_noise)
    d_z, d_linear, d_log_sd = np.empty(size), np.empty(size), np.empty(size)
    for i in range(size):
        d_z[i], d_linear[i] = left[i] * d_noise[i], gain[i] * d_noise[i]
        d_log_gain = d_linear[i] * found[3, i]
        # The log of strength · sd² moves both the gain and the share that is left.
        d_ratio = (left[i] * left[i] - 1) * (d_log_gain + (d_z[i] * z[i] + d_log) / 2)
        d_log_sd[i] = d_step[i] * sd[i] * found[2, i] + d_log_gain + 2 * d_ratio
        d_strengths[i] = d_log_gain + d_ratio
    for node in sets.levels:
        d_log_sd[node] += d_log
    at = straightened(polynomial.grids, point.copy(), given[1])
    d_point = _reverse_messages(polynomial, slopes, at, d_linear, d_strengths)
    for k in range(len(polynomial.grids)):
        scale, start, stop = polynomial.grids[k]
        d_log_sd[start:stop] += d_point[scale] / (stop - start)
        d_point[scale] = 0.0
    reverse_conditional_sds(nodes, d_weights, d_log_sd)
    return d_z, d_weights, d_point


class SparseTransform(Fused):
    """u, the log Jacobian, and the nodes' values, from `(z, weights, point)`."""

    forward, reverse = staticmethod(_transform), staticmethod(_reverse_transform)
    saved = (2, 1, 1, 1, 1)

    def __init__(self, prior: SparsePrior, held: Held) -> None:
        super().__init__(held)
        self.prior = prior

    def result_shapes(self, *inputs: Tensor) -> list[tuple[int, ...]]:
        return [(self.prior.size,), (), (self.prior.size,)]
