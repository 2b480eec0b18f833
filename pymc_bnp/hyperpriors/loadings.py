"""The prior on the covariance between outputs, through an upper triangular root of it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import helmert

from pymc_bnp.common.arrays import Tensor, double


def partial_correlations(count: int) -> Tensor:
    """Return the `.dist()` of (1 + r) / 2 for those that make all correlation matrices as likely.

    That is the vine form of the LKJ distribution, with one for each entry above the diagonal.
    """
    shapes = (1 + np.triu_indices(count, 1)[1]) / 2
    return pm.Beta.dist(shapes, shapes)


def log_ratios(count: int) -> Tensor:
    """Return the `.dist()` of the orthonormal contrasts among the outputs' log sds."""
    return pm.StudentT.dist(4, shape=count - 1)


def correlation_root(partial: Tensor, count: int) -> Tensor:
    """Return the upper triangular R for which R Rᵀ is the correlation matrix."""
    rows, columns = np.triu_indices(count, 1)
    partial, empty = double(partial), np.zeros((count, count))
    logs = double(empty)[rows, columns].set(pt.log(4 * partial * (1 - partial)))
    directions = double(np.eye(count))[rows, columns].set(2 * partial - 1)
    return directions * pt.exp(logs @ np.tri(count, k=-1) / 2)


def relative_scales(ratios: Tensor, count: int) -> Tensor:
    """Return each output's sd, over their geometric mean."""
    return pt.exp(double(ratios) @ helmert(count))
