"""V, with the pattern of U, such that VᵀV is close to UᵀU + diag(h): an incomplete Cholesky factor.

Each site, from the finest to the coarsest, passes what the data say on to its parents. What it
says about two parents is dropped unless one is a parent of the other.
"""

import numpy as np

from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array


@unlocked
def destinations(members: Array) -> Array:
    """Return, for each pair of a site's parents, its flat place in U, or else one past the end."""
    count, size = members.shape
    found = np.full((count, size * (size - 1) // 2), count * size, np.uint32)
    for site in range(count):
        for a in range(size - 1):
            for b in range(a + 1):
                child = max(members[site, a], members[site, b])
                parent = min(members[site, a], members[site, b])
                for slot in range(size if child != site else 0):
                    if members[child, slot] == parent:
                        found[site, a * (a + 1) // 2 + b] = child * size + slot
    return found


@unlocked
def factorise(places: Array, prior: Array, precision: Array) -> tuple[Array, Array]:
    """Return V, and the precision that each site received."""
    count, size = prior.shape
    messages, last = np.zeros(count * size + 1), size - 1
    posterior, received = np.empty(prior.shape), np.empty(count)
    for site in range(count - 1, -1, -1):
        u, v, pair = prior[site], posterior[site], 0
        # Dropped terms can leave a precision negative, which no likelihood would.
        received[site] = max(messages[site * size + last], 0.0)
        v[last] = np.sqrt(u[last] ** 2 + precision[site] + received[site])
        for a in range(last):
            v[a] = (u[last] * u[a] + messages[site * size + a]) / v[last]
            for b in range(a + 1):
                messages[places[site, pair]] += u[a] * u[b] - v[a] * v[b]
                pair += 1
    return posterior, received


@unlocked
def pullback_factorise(
    places: Array,
    prior: Array,
    posterior: Array,
    received: Array,
    d_prior: Array,
    d_posterior: Array,
) -> Array:
    """Add to `d_prior`, spoil `d_posterior`, and return the cotangent of the precision."""
    count, size = prior.shape
    d_messages, d_precision, last = np.zeros(count * size + 1), np.empty(count), size - 1
    for site in range(count):
        u, v, d_u, d_v, pair = prior[site], posterior[site], d_prior[site], d_posterior[site], 0
        for a in range(last):
            with_u = with_v = 0.0
            for b in range(a + 1):
                weight, pair = d_messages[places[site, pair]], pair + 1
                with_u, with_v = with_u + weight * u[b], with_v + weight * v[b]
                d_u[b], d_v[b] = d_u[b] + weight * u[a], d_v[b] - weight * v[a]
            d_u[a], d_v[a] = d_u[a] + with_u, d_v[a] - with_v
        for a in range(last):
            d_messages[site * size + a] = weight = d_v[a] / v[last]
            d_v[last] -= weight * v[a]
            d_u[last], d_u[a] = d_u[last] + weight * u[a], d_u[a] + weight * u[last]
        d_precision[site] = weight = d_v[last] / (2 * v[last])
        d_u[last] += 2 * weight * u[last]
        d_messages[site * size + last] = weight if received[site] > 0 else 0.0
    return d_precision
