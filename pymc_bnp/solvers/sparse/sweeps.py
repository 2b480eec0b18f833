"""One pass over the nodes, which draws each given the earlier ones, and its adjoint.

A node's conditional is its prior regression times a Gaussian message from the data. With no
messages the pass is the prior's own map, from standard normal coefficients to values.
"""

from typing import NamedTuple

import numpy as np

from pymc_bnp.bridge import elementary
from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array


class NodeOrder(NamedTuple):
    """In a product, a node regresses on its inner margin's parents, and on what the same regression
    leaves at its outer margin's. That costs the sum of the two numbers of parents.

    A row of `spans` has the first and last entry, and the first node, for each of the two, and then
    the outer's stride. The rows are in the `order` of the pass. A node's log sd is the sum of the
    three weights at its row of `places`.
    """

    order: Array
    spans: Array
    parents: Array
    places: Array


class Sets(NamedTuple):
    """The sets of nodes that sum to zero: each node's number or -1, their sizes, and first nodes.

    The coefficient of such a first node moves only the level of its set.
    """

    component: Array
    sizes: Array
    levels: Array

    @classmethod
    def of(cls, component: Array) -> Sets:
        """Count them."""
        labels, levels, sizes = np.unique(component, return_index=True, return_counts=True)
        return cls(component, sizes[labels >= 0], levels[labels >= 0])


class Messages(NamedTuple):
    """The log message at node i is (g − Σⱼ cᵢⱼ wⱼ) wᵢ − ½ hᵢ wᵢ², over earlier nodes j."""

    starts: Array
    parents: Array
    cross: Array
    diagonal: Array


@unlocked
def no_messages(count: int) -> Messages:
    """Return those of no data."""
    starts = np.zeros(count + 1, np.uint32)
    return Messages(starts, starts[:0], np.zeros(0, np.float32), np.zeros(count))


@unlocked
def set_means(sets: Sets, values: Array) -> Array:
    """Return each set's mean."""
    means = np.zeros(len(sets.sizes) + 1)
    for i in range(len(values) if len(sets.sizes) else 0):
        means[sets.component[i]] += values[i]
    return means[:-1] / sets.sizes


@unlocked
def add_by_set(sets: Sets, values: Array, amounts: Array) -> Array:
    """Add an amount to each node of each set, in place."""
    for i in range(len(values) if len(amounts) else 0):
        if sets.component[i] >= 0:
            values[i] += amounts[sets.component[i]]
    return values


@unlocked
def centred(sets: Sets, values: Array) -> Array:
    """Return a copy less each set's mean. The map is symmetric."""
    found = values.copy()
    return add_by_set(sets, found, -set_means(sets, found))


@unlocked
def conditional_sds(nodes: NodeOrder, weights: Array) -> Array:
    """Return each node's, under the prior."""
    places, sd = nodes.places, np.empty(len(nodes.places))
    for i in range(len(sd)):
        sd[i] = weights[places[i, 0]] + weights[places[i, 1]] + weights[places[i, 2]]
    for i in range(len(sd)):
        sd[i] = elementary.exp(sd[i])
    return sd


@unlocked
def reverse_conditional_sds(nodes: NodeOrder, d_weights: Array, d_log_sd: Array) -> None:
    """Add what the cotangent of their logs gives the weights."""
    for column in range(3):
        for i in range(len(d_log_sd)):
            d_weights[nodes.places[i, column]] += d_log_sd[i]


@unlocked
def sweep(
    nodes: NodeOrder,
    weights: Array,
    sd: Array,
    messages: Messages,
    linear: Array,
    gain: Array,
    noise: Array,
) -> Array:
    """Return rows: the values, the inner residuals, the coefficients, and the messages' slopes.

    A coefficient is `noise` plus `gain` times the message's slope at the prior's conditional mean.
    """
    found, parents = np.empty((4, len(sd))), nodes.parents
    w, residual, u, slopes = found[0], found[1], found[2], found[3]
    starts, senders, cross, diagonal = messages
    for rank in range(len(sd)):
        i, span = nodes.order[rank], nodes.spans[rank]
        inner = outer = message = 0.0
        for j in range(span[0], span[1]):
            inner += weights[j] * w[span[2] + parents[j]]
        first, stride = span[5], span[6]
        for j in range(span[3], span[4]):
            outer += weights[j] * residual[first + stride * parents[j]]
        for j in range(starts[i], starts[i + 1]):
            message += cross[j] * w[senders[j]]
        slopes[i] = linear[i] - message - diagonal[i] * (inner + outer)
        u[i] = gain[i] * slopes[i] + noise[i]
        residual[i] = outer + sd[i] * u[i]
        w[i] = inner + residual[i]
    return found


@unlocked
def reverse_sweep(
    nodes: NodeOrder,
    weights: Array,
    sd: Array,
    messages: Messages,
    gain: Array,
    found: Array,
    d_w: Array,
    d_u: Array,
) -> Array:
    """Return the weights' cotangent. `d_w` and `d_u` become those of sd · u and of the noise."""
    d_weights, d_residual, parents = np.zeros(len(weights)), np.zeros(len(sd)), nodes.parents
    w, residual = found[0], found[1]
    starts, senders, cross, diagonal = messages
    for rank in range(len(sd) - 1, -1, -1):
        i, span = nodes.order[rank], nodes.spans[rank]
        total = d_w[i] + d_residual[i]
        d_u[i] += sd[i] * total
        d_slope = gain[i] * d_u[i]
        d_inner, d_outer = d_w[i] - diagonal[i] * d_slope, total - diagonal[i] * d_slope
        d_w[i] = total
        for j in range(starts[i], starts[i + 1]):
            d_w[senders[j]] -= cross[j] * d_slope
        first, stride = span[5], span[6]
        for j in range(span[3], span[4]):
            parent = first + stride * parents[j]
            d_residual[parent] += weights[j] * d_outer
            d_weights[j] += residual[parent] * d_outer
        for j in range(span[0], span[1]):
            parent = span[2] + parents[j]
            d_w[parent] += weights[j] * d_inner
            d_weights[j] += w[parent] * d_inner
    return d_weights


@unlocked
def regress_rows(starts: Array, parents: Array, weights: Array, values: Array, first: int) -> None:
    """Add its regression on earlier rows to each row of `values` from `first` on."""
    totals = np.empty(values.shape[1])
    for i in range(len(starts) - 1):
        if len(totals) == 1:  # a loop over one column would cost more than the sum
            total = 0.0
            for j in range(starts[i], starts[i + 1]):
                total += weights[j] * values[parents[j], 0]
            values[first + i, 0] += total
            continue
        totals[:] = 0.0
        for j in range(starts[i], starts[i + 1]):
            weight, parent = weights[j], parents[j]
            for column in range(len(totals)):
                totals[column] += weight * values[parent, column]
        for column in range(len(totals)):
            values[first + i, column] += totals[column]
