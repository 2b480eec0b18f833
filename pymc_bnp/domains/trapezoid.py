"""Quadrature weights for points that the user chose."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array


def trapezoid_weights(columns: Sequence[Array]) -> Array | None:
    """Return the trapezoid rule's weights, or `None` unless the rows hold every combination.

    Repeated rows share their weight. A column of labels, or of one value, is summed over.
    """
    weights, codes, cells = np.ones(len(columns[0])), [], 1
    for column in map(pd.Index, columns):
        index, nodes = pd.factorize(column, sort=column.dtype.kind in "iufmM")
        if column.dtype.kind in "iufmM" and len(nodes) > 1:
            gaps = np.asarray(nodes[1:] - nodes[:-1]).astype(float)
            weights *= (np.r_[gaps, 0] + np.r_[0, gaps])[index] / 2
        codes.append(index)
        cells *= len(nodes)
    _, cell, repeats = np.unique(codes, axis=1, return_inverse=True, return_counts=True)
    return weights / repeats[cell.ravel()] if len(repeats) == cells else None
