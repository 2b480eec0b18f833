"""Draws from a Gaussian vector whose covariance may be singular."""

import zlib
from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpstrf

from pymc_bnp.common.arrays import Array

MAX_JOINT_POINTS = 5_000


def check_joint_size(count: int, remedy: str = "Use fewer points.") -> None:
    """Refuse a joint draw at more points than a dense factor can serve."""
    if count > MAX_JOINT_POINTS:
        raise ValueError(
            f"Joint paths at {count:,} points of x need a covariance matrix of that size, and "
            f"the limit is {MAX_JOINT_POINTS:,}. {remedy}"
        )


def correlated_noise(
    covariance: Array, draws: int, rng: np.random.Generator, negligible: float = -1.0
) -> Array:
    """Draw from N(0, covariance), leaving out variances below `negligible` or rounding error."""
    factor, pivots, rank, _ = dpstrf(covariance, tol=negligible, lower=True)
    noise = np.empty((draws, len(covariance)))
    normals = rng.standard_normal(noise.shape)
    noise[:, pivots - 1] = normals[:, :rank] @ np.tril(factor[:, :rank]).T
    return noise


def low_rank_root(
    column: Callable[[int], Array], variances: Array, negligible: float, most: int
) -> Array | None:
    """Return the rows of a pivoted Cholesky factor, or `None` if it needs more than `most`.

    It reads only the pivots' columns of the covariance, so its cost is linear in their length.
    """
    root, left = np.empty((most, len(variances))), variances.copy()
    for rank in range(most):
        if not left[pivot := int(left.argmax())] > negligible:
            return root[:rank]
        root[rank] = (column(pivot) - root[:rank, pivot] @ root[:rank]) / np.sqrt(left[pivot])
        left -= root[rank] ** 2
        left[pivot] = 0
    return None


def seeded_by(*arrays: Array) -> np.random.Generator:
    """Return a generator that depends on their contents alone."""
    return np.random.default_rng([zlib.crc32(np.ascontiguousarray(one)) for one in arrays])
