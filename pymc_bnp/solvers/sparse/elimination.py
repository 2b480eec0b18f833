"""An incomplete Cholesky factor of the posterior precision, which keeps the prior's part whole.

Each node, from the last to the first, is integrated out, and passes what the data say on to the
earlier nodes that it reads. Only those messages are cut to a pattern. A node with prior precision
q, weights b, and message (h, c) adds this to the precision of the others:

    (q h b bᵀ + q (b cᵀ + c bᵀ) − c cᵀ) / (q + h)
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_bnp.bridge.linalg import helper
from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array


class Rows(NamedTuple):
    """A sparse matrix by rows, as a kernel takes it."""

    starts: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Rows:
        """Read SciPy's."""
        starts, columns = (one.astype(np.uint32) for one in (matrix.indptr, matrix.indices))
        return cls(starts, columns, np.asarray(matrix.data, dtype=float))

    @property
    def matrix(self) -> sparse.csr_array:
        """As SciPy's."""
        indices = (one.view(np.int32) for one in (self.columns, self.starts))
        return sparse.csr_array((self.values, *indices), (len(self.starts) - 1,) * 2)


@helper
def _scatter(i: int, prior: Rows, cross: Rows, dense: Array, marks: Array, listed: Array) -> int:
    """Write a node's b and c to the columns of `dense`, and list the nodes that either holds."""
    count = 0
    for j in range(prior.starts[i], prior.starts[i + 1]):
        a = listed[count] = prior.columns[j]
        dense[a, 0], marks[a], count = prior.values[j], i, count + 1
    for j in range(cross.starts[i], cross.starts[i + 1]):
        a = listed[count] = cross.columns[j]
        dense[a, 1], count = cross.values[j], count + (marks[a] != i)
    return count


@unlocked
def eliminate(order: Array, prior: Rows, q: Array, cross: Rows, diagonal: Array) -> None:
    """Turn the data's Hessian, in `cross` and `diagonal`, into the messages."""
    size, (starts, columns, values) = len(q), cross
    dense, marks, listed = np.zeros((size, 2)), np.full(size, -1), np.zeros(size + 1, np.uint32)
    for i in order[::-1]:
        # Dropped entries can leave a precision negative, which no likelihood would.
        h = diagonal[i] = max(diagonal[i], 0.0)
        count, variance = _scatter(i, prior, cross, dense, marks, listed), 1 / (q[i] + h)
        for a in listed[:count]:
            b, c = dense[a, 0], dense[a, 1]
            on_b, on_c = q[i] * (h * b + c) * variance, (q[i] * b - c) * variance
            diagonal[a] += on_b * b + on_c * c
            for j in range(starts[a], starts[a + 1]):
                values[j] += on_b * dense[columns[j], 0] + on_c * dense[columns[j], 1]
        for a in listed[:count]:
            dense[a, 0] = dense[a, 1] = 0.0


@unlocked
def reverse_eliminate(
    order: Array,
    prior: Rows,
    q: Array,
    cross: Rows,
    diagonal: Array,
    d_precision: Array,
    d_cross: Array,
) -> tuple[Array, Array, Array]:
    """Given the cotangents of q + h and of c, return those of b, q and the Hessian's diagonal.

    `d_cross` becomes that of the Hessian's other entries.
    """
    size, (starts, columns, _) = len(q), cross
    dense, marks, listed = np.zeros((size, 2)), np.full(size, -1), np.zeros(size + 1, np.uint32)
    sums = np.zeros((size, 2))  # the cotangent of the update, made symmetric, times b and times c
    d_prior = np.zeros(len(prior.values))
    d_q, d_diagonal = np.zeros(size), np.zeros(size)
    for i in order:
        h, count = diagonal[i], _scatter(i, prior, cross, dense, marks, listed)
        for a in listed[:count]:
            b, c = dense[a, 0], dense[a, 1]
            with_b, with_c = 2 * d_diagonal[a] * b, 2 * d_diagonal[a] * c
            for j in range(starts[a], starts[a + 1]):
                other, weight = columns[j], d_cross[j]
                with_b, with_c = (
                    with_b + weight * dense[other, 0],
                    with_c + weight * dense[other, 1],
                )
                sums[other, 0] += weight * b
                sums[other, 1] += weight * c
            sums[a, 0] += with_b
            sums[a, 1] += with_c
        bb = bc = cc = 0.0
        for a in listed[:count]:
            bb += dense[a, 0] * sums[a, 0] / 2
            bc += dense[a, 0] * sums[a, 1]
            cc += dense[a, 1] * sums[a, 1] / 2
        variance = 1 / (q[i] + h)
        share = q[i] * variance
        for j in range(prior.starts[i], prior.starts[i + 1]):
            d_prior[j] = share * (h * sums[prior.columns[j], 0] + sums[prior.columns[j], 1])
        for j in range(starts[i], starts[i + 1]):
            d_cross[j] += share * sums[columns[j], 0] - variance * sums[columns[j], 1]
        d_q[i] = d_precision[i] + (h * h * bb + h * bc + cc) * variance**2
        if h > 0:
            d_diagonal[i] = d_precision[i] + share**2 * bb - (share * bc - variance * cc) * variance
        for a in listed[:count]:
            dense[a, 0] = dense[a, 1] = sums[a, 0] = sums[a, 1] = 0.0
            for j in range(starts[a], starts[a + 1]):
                sums[columns[j], 0] = sums[columns[j], 1] = 0.0
    return d_prior, d_q, d_diagonal


@unlocked
def choose_messages(
    order: Array,
    prior: Rows,
    children: Rows,
    q: Array,
    hessian: Rows,
    sd: Array,
    most: int,
    least: float,
) -> Array:
    """Eliminate with a growing pattern, and return each node's senders, padded with -1.

    A node keeps the `most` entries that shift its mean most, if that is by `least` of its standard
    deviation. `children` is the transpose of `prior`, and `sd` a guess at the posterior's.
    """
    size = len(q)
    senders, cross, diagonal = np.full((size, most), -1), np.zeros((size, most)), np.zeros(size)
    # The entries that name each node, as linked lists.
    first, following = np.full(size, -1), np.full(size * most, -1)
    total, listed, scores = np.zeros(size), np.empty(size, np.int64), np.empty(size)
    marks, is_done = np.full(size, -1), np.zeros(size, np.bool_)
    for a in order[::-1]:
        count, child, entry = 0, np.int64(children.starts[a]), first[a]
        for j in range(hessian.starts[a], hessian.starts[a + 1]):
            count = _gather(hessian.columns[j], hessian.values[j], a, total, marks, listed, count)
        while child < children.starts[a + 1] or entry >= 0:
            if entry >= 0:
                i, b, c = entry // most, 0.0, cross[entry // most, entry % most]
                entry = following[entry]
            else:
                i, b, c = np.int64(children.columns[child]), children.values[child], 0.0
                child += 1
            variance = 1 / (q[i] + diagonal[i])
            on_b, on_c = q[i] * (diagonal[i] * b + c) * variance, (q[i] * b - c) * variance
            for j in range(prior.starts[i], prior.starts[i + 1]):
                value = on_b * prior.values[j]
                count = _gather(prior.columns[j], value, a, total, marks, listed, count)
            for j in range(most):
                if senders[i, j] < 0:
                    break
                count = _gather(senders[i, j], on_c * cross[i, j], a, total, marks, listed, count)
        is_done[a], diagonal[a], kept = True, max(total[a], 0.0) * (marks[a] == a), 0
        floor = least * np.sqrt(q[a] + diagonal[a])
        for b in listed[:count]:
            if not is_done[b] and abs(total[b]) * sd[b] > floor:
                listed[kept], scores[kept], kept = b, -abs(total[b]) * sd[b], kept + 1
        for j, k in enumerate(np.argsort(scores[:kept])[:most]):
            b = senders[a, j] = listed[k]
            cross[a, j], following[a * most + j], first[b] = total[b], first[b], a * most + j
    return senders


@helper
def _gather(
    b: int, value: float, a: int, total: Array, marks: Array, listed: Array, count: int
) -> int:
    if marks[b] != a:
        marks[b], total[b], listed[count], count = a, 0.0, b, count + 1
    total[b] += value
    return count


@unlocked
def solve(order: Array, prior: Rows, q: Array, cross: Rows, precision: Array, z: Array) -> Array:
    """Return V⁻¹z, where VᵀV approximates the posterior precision. `precision` is q + h."""
    found = np.empty(len(z))
    for i in order:
        mean = message = 0.0
        for j in range(prior.starts[i], prior.starts[i + 1]):
            mean += prior.values[j] * found[prior.columns[j]]
        for j in range(cross.starts[i], cross.starts[i + 1]):
            message += cross.values[j] * found[cross.columns[j]]
        found[i] = (q[i] * mean - message + np.sqrt(precision[i]) * z[i]) / precision[i]
    return found


@unlocked
def transposed_solve(
    order: Array, prior: Rows, q: Array, cross: Rows, precision: Array, x: Array
) -> Array:
    """Return V⁻ᵀx."""
    found = x.copy()
    for i in order[::-1]:
        own = found[i] / precision[i]
        for j in range(prior.starts[i], prior.starts[i + 1]):
            found[prior.columns[j]] += prior.values[j] * q[i] * own
        for j in range(cross.starts[i], cross.starts[i + 1]):
            found[cross.columns[j]] -= cross.values[j] * own
        found[i] = own * np.sqrt(precision[i])
    return found
