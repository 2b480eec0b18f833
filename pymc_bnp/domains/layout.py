"""Where to draw the nodes of a graph."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from pymc_bnp.common.arrays import Array

_PIVOTS = 100


def planar_layout(lengths: sparse.csr_array) -> Array:
    """Place each component in the plane, and set them side by side in rows, the largest first."""
    labels = connected_components(lengths, directed=False)[1]
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    members.sort(key=len, reverse=True)
    shapes = [
        _scaled(lengths[rows][:, rows]) if len(rows) > 1 else np.zeros((1, 2)) for rows in members
    ]
    sizes = np.array([one.max(axis=0) for one in shapes]) + 1 + shapes[0].max() / 20
    width = max(sizes[0, 0], np.sqrt(sizes.prod(axis=1).sum()))
    found, left, top, height = np.empty((len(labels), 2)), 0.0, 0.0, 0.0
    for rows, shape, size in zip(members, shapes, sizes, strict=True):
        if left + size[0] > width:
            left, top, height = 0.0, top + height, 0.0
        found[rows] = shape + np.array([left, top])
        left, height = left + size[0], max(height, size[1])
    return found * [1, -1]


def _scaled(lengths: sparse.csr_array) -> Array:
    """Return a component's places, from the origin and with edges about 1 long."""
    places, (first, second) = _pivot_mds(lengths), lengths.nonzero()
    return (places - places.min(axis=0)) / np.hypot(*(places[first] - places[second]).T).mean()


def _pivot_mds(lengths: sparse.csr_array) -> Array:
    """Place connected nodes so as to keep the lengths of paths to a few of them."""
    pivots = np.random.default_rng(0).permutation(lengths.shape[0])[:_PIVOTS]
    squares = dijkstra(lengths, directed=False, indices=pivots) ** 2
    squares -= squares.mean(axis=0)
    _, sizes, places = np.linalg.svd(squares - squares.mean(axis=1)[:, None], full_matrices=False)
    return (np.sqrt(sizes[:2, None]) * places[:2]).T
