"""Continue a path from known values, under the exact process."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.gaussian import check_joint_size, correlated_noise
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Target

_CHUNK = 2_000_000  # covariances held at once
PINNED = 1e-100  # the variance where a process is held at zero


def jittered(process: Process, sites: Array, jitter: float) -> Array:
    """Return the covariance at `sites`, with each variance raised by a share `jitter`."""
    covariance = np.full((len(sites),) * 2, process.kernel(sites, sites), dtype=float)
    np.fill_diagonal(covariance, covariance.diagonal() * (1 + jitter) + PINNED)
    return covariance


def root(process: Process, sites: Array, jitter: float) -> Array:
    return cholesky(jittered(process, sites, jitter), lower=True, check_finite=False)


def continue_path(
    process: Process,
    sites: Array,
    site_root: Array,
    whitened: Array,
    target: Target,
    rng: np.random.Generator,
) -> Array:
    """Draw at the target, given the values `site_root @ whitened` at `sites`.

    `whitened` may have a row for each of several paths.
    """
    points, derivative, joint = target.points, target.derivative, target.joint
    if joint:
        check_joint_size(len(points), "Use fewer points, or joint=False for pointwise draws.")
    # A series builds each covariance from thousands of features, however few the sites.
    chunks = 1 if joint else 1 + len(points) * max(len(sites), 1_000) // _CHUNK
    part, values = target.part_of(process), []
    for chunk in np.array_split(points, chunks):
        cross = np.broadcast_to(part.kernel(chunk, sites, derivative), (len(chunk), len(sites)))
        loadings = solve_triangular(site_root, cross.T, lower=True, check_finite=False)
        variance, mean = part.variance(chunk, derivative), whitened @ loadings
        if joint:
            left = part.kernel(chunk, chunk, derivative, derivative) - loadings.T @ loadings
            noise = correlated_noise(left, mean.size // len(chunk), rng, 1e-12 * variance.max())
        else:
            left = variance - np.einsum("ij,ij->j", loadings, loadings)
            noise = np.sqrt(left.clip(0)) * rng.standard_normal(mean.shape)
        values.append(mean + noise.reshape(mean.shape))
    return np.concatenate(values, axis=-1)
