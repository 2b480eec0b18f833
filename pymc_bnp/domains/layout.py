"""Where to draw the nodes of a graph."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from pymc_bnp.common.arrays import Array

_PIVOTS = 100


def planar_layout(lengths: sparse.sparray) -> Array:
    """Place nodes in the plane so as to keep the lengths of paths to a few of them (pivot MDS)."""
    pivots = np.random.default_rng(0).permutation(lengths.shape[0])[:_PIVOTS]
    paths = dijkstra(lengths, directed=False, indices=pivots)
    squares = paths.clip(max=1.5 * paths[np.isfinite(paths)].max()) ** 2
    squares -= squares.mean(axis=0)
    _, sizes, places = np.linalg.svd(squares - squares.mean(axis=1)[:, None], full_matrices=False)
    return (np.sqrt(sizes[:2, None]) * places[:2]).T
