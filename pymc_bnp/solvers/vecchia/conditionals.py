"""Each point's regression on its parents, for eight points at once.

A row of `members` lists a point's parents and then the point, which also pads the list. The same
row of the factor U holds (−b, 1)/√d, so that U f is white noise.
"""

import numpy as np

from pymc_bnp.bridge.lanes import LANES
from pymc_bnp.bridge.linalg import helper
from pymc_bnp.bridge.simd import load, scratch, sqrt, store, zeros
from pymc_bnp.bridge.threads import in_pieces, unlocked
from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.radial.pairs import (
    JITTER,
    Kernel,
    Sums,
    fill,
    new_pairs,
    pullback_fill,
    pullback_slots,
)
from pymc_bnp.solvers.radial.terms import gradients

_PIECE = 4096
_ABSENT = 1e60  # the variance of a parent that only pads


@helper
def _start(row: int) -> int:
    """Where a row starts in a packed triangle without its diagonal."""
    return row * (row - 1) >> 1


@helper
def _factorise(lower: Array, pivots: Array, size: int) -> None:
    """Cholesky in place, leaving the reciprocal of its diagonal. `lower` has three spare rows."""
    for j in range(size):
        own, total = _start(j), load(pivots, j)
        for p in range(j):
            total -= load(lower, own + p) * load(lower, own + p)
        scale = 1.0 / sqrt(total)
        store(pivots, j, scale)
        for i in range(j + 1, size, 4):
            a, b, c, d = _start(i), _start(i + 1), _start(i + 2), _start(i + 3)
            w, x, y, z = (
                load(lower, a + j),
                load(lower, b + j),
                load(lower, c + j),
                load(lower, d + j),
            )
            for p in range(j):
                entry = load(lower, own + p)
                w -= entry * load(lower, a + p)
                x -= entry * load(lower, b + p)
                y -= entry * load(lower, c + p)
                z -= entry * load(lower, d + p)
            store(lower, a + j, w * scale)
            store(lower, b + j, x * scale)
            store(lower, c + j, y * scale)
            store(lower, d + j, z * scale)


@helper
def _solve_transposed(lower: Array, pivots: Array, x: Array, size: int) -> None:
    for i in range(size - 1, -1, -1):
        solved = load(x, i) * load(pivots, i)
        store(x, i, solved)
        for p in range(i):
            store(x, p, load(x, p) - solved * load(lower, _start(i) + p))


@unlocked
def _sweep(
    kernel: Kernel,
    coordinates: Array,
    diagonal: Array,
    members: Array,
    left: Array,
    right: Array,
    rows: Array,
    is_reverse: bool,
    sums: Sums,
    d_members: Array,
) -> None:
    """Write U to `rows`. In reverse, they hold its cotangent, and get that of `diagonal`.

    `d_members`, unless it is empty, gets the cotangent of each member's coordinates.
    """
    (count, size), width, rates = members.shape, len(kernel.rates), kernel.rates
    pairs, lower = new_pairs(kernel, left, right, size), scratch(_start(size + 3))
    pivots, u, v, slots = scratch(size), scratch(size), scratch(size), pairs.slots
    d_slots = scratch(size * width)
    for block in range(0, count, LANES):
        for lane in range(LANES):
            row = min(block + lane, count - 1)
            for j in range(size):
                point = members[row, j]
                is_absent = j < size - 1 and point == members[row, size - 1]
                pivots[j * LANES + lane] = _ABSENT if is_absent else diagonal[point]
                if is_reverse:
                    v[j * LANES + lane] = rows[row, j] if block + lane < count else 0.0
                for axis in range(width):
                    slots[(j * width + axis) * LANES + lane] = (
                        rates[axis] * coordinates[point, axis]
                    )
        fill(kernel, pairs, lower)
        _factorise(lower, pivots, size)
        for j in range(size):
            store(u, j, 1.0 if j == size - 1 else 0.0)
        _solve_transposed(lower, pivots, u, size)
        if is_reverse:
            # The covariance's cotangent is −v uᵀ, where v = K⁻¹ū − ½ (ū · u) u.
            for i in range(size):
                total = load(v, i)
                for p in range(i):
                    total -= load(lower, _start(i) + p) * load(v, p)
                store(v, i, total * load(pivots, i) * (0.5 if i == size - 1 else 1.0))
            _solve_transposed(lower, pivots, v, size)
            for pair in range(len(left)):
                i, j = left[pair], right[pair]
                store(lower, pair, zeros() - load(u, i) * load(v, j) - load(u, j) * load(v, i))
            pullback_fill(kernel, pairs, lower, sums)
            if len(d_members):
                pullback_slots(kernel, pairs, lower, d_slots)
                for lane in range(min(LANES, count - block)):
                    for entry in range(size * width):
                        d_members[block + lane, entry] = d_slots[entry * LANES + lane]
            for j in range(size):
                store(u, j, zeros() - load(u, j) * load(v, j))
        for lane in range(min(LANES, count - block)):
            for j in range(size):
                rows[block + lane, j] = u[j * LANES + lane]


def _run(
    kernel: Kernel,
    coordinates: Array,
    nugget: Array,
    members: Array,
    rows: Array,
    is_reverse: bool,
    d_members: Array,
) -> list[Sums]:
    diagonal = nugget + (1 + JITTER) * kernel.variances.sum()
    left, right = np.array(np.tril_indices(members.shape[1], -1), dtype=np.uint32)

    def work(start: int, stop: int) -> Sums:
        sums, own = Sums.like(kernel), members[start:stop]
        results = rows[start:stop], is_reverse, sums, d_members[start:stop]
        _sweep(kernel, coordinates, diagonal, own, left, right, *results)
        return sums

    return in_pieces(work, len(members), _PIECE)


def conditionals(kernel: Kernel, coordinates: Array, nugget: Array, members: Array) -> Array:
    """Return U, for the kernel with `nugget` added to each point's variance."""
    factor = np.empty(members.shape)
    _run(kernel, coordinates, nugget, members, factor, False, np.zeros((0, 0)))
    return factor


def pullback_conditionals(
    kernel: Kernel,
    coordinates: Array,
    nugget: Array,
    members: Array,
    d_factor: Array,
    is_warped: bool = False,
) -> tuple[list[Array], Array]:
    """Return the cotangents of the kernel's parameters and of `nugget`. It spoils `d_factor`.

    If `is_warped`, that of the coordinates ends the first list.
    """
    (count, width), size = coordinates.shape, members.shape[1]
    d_members = np.empty((len(members) * is_warped, size * width))
    found = gradients(kernel, _run(kernel, coordinates, nugget, members, d_factor, True, d_members))
    d_nugget = by_point(members, d_factor, count)
    found[1] += (1 + JITTER) * d_nugget.sum()
    if is_warped:
        by_axis = np.ascontiguousarray(d_members.reshape(-1, size, width).transpose(2, 0, 1))
        found.append(np.column_stack([by_point(members, one, count) for one in by_axis]))
    return found, d_nugget


@unlocked
def by_point(members: Array, entries: Array, points: int) -> Array:
    """Return the column sums of the sparse matrix."""
    totals = np.zeros(points)
    for i in range(len(members)):
        for j in range(members.shape[1]):
            totals[members[i, j]] += entries[i, j]
    return totals
