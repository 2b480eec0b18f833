"""The order of the points, and each one's parents among those before it."""

from itertools import product

import numpy as np
from scipy.spatial import KDTree

from pymc_bnp.bridge.threads import cores, unlocked
from pymc_bnp.common.arrays import Array

_LEAF = 16
_BATCH = 20_000  # queries at once
_GROWTH = 1.25  # of the points in a search tree
_FEW = 64  # a coarser grid this small may be taken whole


def nearby_order(points: Array) -> Array:
    """Return an order in which close points are close, as the cache and a bisection need."""
    return KDTree(points, leafsize=_LEAF).indices


@unlocked
def _farthest_first(points: Array, low: Array, high: Array, order: Array) -> None:
    """A binary tree over runs of points holds each node's box and its farthest point."""
    (count, width), leaves = points.shape, len(low) // 2
    gaps, reach = np.full(count, np.inf), np.full(2 * leaves, np.inf)
    best, visits = np.zeros(2 * leaves, np.int64), np.ones(2 * leaves, np.int64)
    for rank in range(count):
        chosen = order[rank] = best[1] if rank else order[0]
        gaps[chosen], done, queued = -1.0, 0, 1
        while done < queued:
            node, done = visits[done], done + 1
            for child in range(2 * node, 2 * node + 2 * (node < leaves)):
                square = 0.0
                for a in range(width):
                    at = points[chosen, a]
                    square += max(low[child, a] - at, at - high[child, a], 0.0) ** 2
                # Among ties, only the leaf of the chosen point has anything to update.
                if square < reach[child] or best[child] == chosen:
                    visits[queued], queued = child, queued + 1
        for visit in range(queued - 1, -1, -1):
            node = visits[visit]
            if node < leaves:
                child = 2 * node + (reach[2 * node + 1] > reach[2 * node])
                reach[node], best[node] = reach[child], best[child]
                continue
            reach[node] = -1.0
            for i in range(
                (node - leaves) * count // leaves, (node + 1 - leaves) * count // leaves
            ):
                square = 0.0
                for a in range(width):
                    square += (points[i, a] - points[chosen, a]) ** 2
                gaps[i] = min(gaps[i], square)
                if gaps[i] > reach[node]:
                    reach[node], best[node] = gaps[i], i


def maximin_order(points: Array) -> Array:
    """Start nearest the centre, and always take the point farthest from those before."""
    nearby, count = nearby_order(points), len(points)
    points, leaves = points[nearby], 2 ** int(np.log2(max(count // _LEAF, 1)))
    boxes = []
    for extreme in (np.minimum, np.maximum):
        levels = [extreme.reduceat(points, np.arange(leaves) * count // leaves)]
        while len(levels[0]) > 1:
            levels.insert(0, extreme(levels[0][::2], levels[0][1::2]))
        boxes.append(np.concatenate([levels[0], *levels]))
    order = np.full(count, np.argmin(((points - points.mean(axis=0)) ** 2).sum(axis=1)))
    _farthest_first(points, *boxes, order)
    return nearby[order]


def nearest(tree: KDTree, points: Array, count: int) -> Array:
    """Return a row for each point, of up to `count` neighbours from the nearest on."""
    return tree.query(points, range(1, min(count, tree.n) + 1), workers=cores())[1]


def nearest_earlier(points: Array, neighbors: int, start: int = 0) -> Array:
    """Return `members` for the points from `start` on: see `conditionals`."""
    total, size = len(points), min(neighbors, len(points) - 1)
    members = np.tile(np.arange(start, total, dtype=np.uint32)[:, None], size + 1)
    first = start
    while first < total and size:
        last = min(max(int(_GROWTH * first), first + 2 * size), total)
        tree, block = KDTree(points[:last]), first + nearby_order(points[first:last])
        for rows in np.array_split(block, 1 + len(block) // _BATCH):
            asked = size + size // 3 + 4
            while len(rows):
                found = nearest(tree, points[rows], asked)
                ranks = np.cumsum(is_earlier := found < rows[:, None], axis=1)
                i, j = np.nonzero(is_earlier & (ranks <= size))
                members[rows[i] - start, ranks[i, j] - 1] = found[i, j]
                rows, asked = rows[ranks[:, -1] < np.minimum(rows, size)], 2 * asked
        first = last
    return members


def _dyadic_levels(count: int) -> Array:
    """The ends have level 0, and each further level halves the gaps."""
    levels = np.full(count, -1)
    levels[[0, -1]] = 0
    while (levels < 0).any():
        known = np.flatnonzero(levels >= 0)
        middles = (known[:-1] + known[1:]) // 2
        levels[middles[levels[middles] < 0]] = levels.max() + 1
    return levels


def norming_sets(points: Array, degree: int) -> tuple[Array, Array]:
    """Order a grid from coarse to fine, with parents that fix a polynomial of this degree."""
    # The terms of a sum may repeat a coordinate.
    points = points[:, np.sort(np.unique(points, axis=1, return_index=True)[1])]
    axes, places = zip(*(np.unique(one, return_inverse=True) for one in points.T), strict=True)
    if np.prod(shape := [len(axis) for axis in axes], dtype=float) != len(points):
        raise ValueError(
            "parents='norming' needs x to be a full grid, with a response at every node. Use "
            "parents='nearest'."
        )
    levels = [_dyadic_levels(size) for size in shape]
    layers = np.max([level[place] for level, place in zip(levels, places, strict=True)], axis=0)
    order, rank_at = np.argsort(layers, kind="stable"), np.empty(shape, dtype=int)
    rank_at[tuple(place[order] for place in places)] = np.arange(len(points))
    blocks = []
    for layer in range(layers.max() + 1):
        rows = np.flatnonzero(layers[order] == layer)
        coarser = [np.flatnonzero(level < layer) for level in levels]
        if min(map(len, coarser)) <= degree and rows[0] <= _FEW:
            earlier = np.arange(rows[0] if layer else rows[-1])
            blocks.append((rows, np.minimum(earlier, rows[:, None])))
            continue
        ranked = [
            known[nearest(KDTree(axis[known, None]), axis[:, None], degree + 1)][place[order[rows]]]
            for axis, known, place in zip(axes, coarser, places, strict=True)
        ]
        choices = (c for c in product(*(range(one.shape[1]) for one in ranked)) if sum(c) <= degree)
        columns = [tuple(one[:, i] for one, i in zip(ranked, c, strict=True)) for c in choices]
        blocks.append((rows, np.column_stack([rank_at[column] for column in columns])))
    width = 1 + max(parents.shape[1] for _, parents in blocks)
    members = np.tile(np.arange(len(points), dtype=np.uint32)[:, None], width)
    for rows, parents in blocks:
        members[rows, : parents.shape[1]] = parents
    return order, members
