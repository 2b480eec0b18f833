"""The covariances between a few anchors and many points, and their adjoint."""

import numpy as np

from pymc_bnp.bridge.lanes import LANES
from pymc_bnp.bridge.simd import load, scratch, store
from pymc_bnp.bridge.threads import unlocked
from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.radial.pairs import Kernel, Sums, fill, new_pairs, pullback_fill


@unlocked
def _sweep(
    kernel: Kernel, anchors: Array, points: Array, matrix: Array, is_reverse: bool, sums: Sums
) -> None:
    """`matrix` has a row for each point. Its columns are padded, and eight make one slot."""
    (count, width), slots, rates = anchors.shape, matrix.shape[1] // LANES, kernel.rates
    left, right = np.empty(slots, np.uint32), np.empty(slots, np.uint32)
    pairs, found = new_pairs(kernel, left, right, slots + 1), scratch(slots)
    for slot in range(slots):
        left[slot], right[slot] = slot, slots
    for i in range(count):
        for axis in range(width):
            at = (i // LANES * width + axis) * LANES + i % LANES
            pairs.slots[at] = rates[axis] * anchors[i, axis]
    for i in range(len(points)):
        for axis in range(width):
            store(pairs.slots, slots * width + axis, rates[axis] * points[i, axis])
        fill(kernel, pairs, found)
        for slot in range(slots):
            if is_reverse:
                store(found, slot, load(matrix, i * slots + slot))
            else:
                store(matrix, i * slots + slot, load(found, slot))
        if is_reverse:
            pullback_fill(kernel, pairs, found, sums)


def _padded(anchors: Array) -> int:
    return -(-len(anchors) // LANES) * LANES


def cross(kernel: Kernel, anchors: Array, points: Array) -> Array:
    """Return a row for each point."""
    matrix = np.empty((len(points), _padded(anchors)))
    _sweep(kernel, anchors, points, matrix, False, Sums.like(kernel))
    return matrix[:, : len(anchors)]


def pullback_cross(
    kernel: Kernel, anchors: Array, points: Array, weights: Array, sums: Sums
) -> None:
    """Add to `sums` the gradient of `weights · cross(kernel, anchors, points)`."""
    if padding := _padded(anchors) - len(anchors):
        weights = np.pad(weights, ((0, 0), (0, padding)))
    _sweep(kernel, anchors, points, np.ascontiguousarray(weights), True, sums)
