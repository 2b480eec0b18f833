"""Continue a path from known values, under the exact process."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial import KDTree

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.gaussian import (
    MAX_JOINT_POINTS,
    check_joint_size,
    correlated_noise,
    low_rank_root,
)
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.radial.pairs import JITTER

_CHUNK = 2_000_000  # covariances held at once
_TILE, _MAX_DENSE = 16, 3_000  # points that share one dense solve, and its largest size
_MANY, _POINTS_PER_RANK = 500, 8  # past which a smooth path's covariance is not formed
_MAX_FACTOR = 5_000_000  # entries
_FEWER = "Use fewer points, or joint=False for pointwise draws."
PINNED = 1e-100  # the variance where a process is held at zero


def jittered(process: Process, sites: Array, jitter: float) -> Array:
    """Return the covariance at `sites`, with each variance raised by a share `jitter`."""
    covariance = np.full((len(sites),) * 2, process.kernel(sites, sites), dtype=float)
    np.fill_diagonal(covariance, covariance.diagonal() * (1 + jitter) + PINNED)
    return covariance


def root(process: Process, sites: Array, jitter: float) -> Array:
    """Return the lower Cholesky factor of the `jittered` covariance."""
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
    count = len(target.points)
    if target.joint and (process.is_rough or count * len(sites) > MAX_JOINT_POINTS**2):
        check_joint_size(count, _FEWER)
    # A series builds each covariance from thousands of features, however few the sites.
    chunks = 1 if target.joint else 1 + count * max(len(sites), 1_000) // _CHUNK
    part, values = target.part_of(process), []
    for chunk in map(target.at, np.array_split(np.arange(count), chunks)):
        cross = part.kernel(chunk.points, sites, target.derivative)
        cross = np.broadcast_to(cross, (len(chunk.points), len(sites)))
        loadings = solve_triangular(site_root, cross.T, lower=True, check_finite=False)
        values.append(conditional_draw(part, loadings, whitened, chunk, rng))
    return np.concatenate(values, axis=-1)


def continue_locally(
    process: Process,
    sites: Array,
    values: Array,
    nugget: Array,
    neighbours: Array,
    coordinates: Array,
    target: Target,
    rng: np.random.Generator,
) -> Array:
    """Draw at the target, given noisy values at each point's `neighbours` among the sites.

    Points whose `coordinates` are close share a solve, and in a joint path all do.
    """
    found = np.empty(len(coordinates))
    tiles = 1 if target.joint else -(-len(found) // _TILE)
    for rows in np.array_split(KDTree(coordinates, leafsize=_TILE).indices, tiles):
        if len(known := np.unique(neighbours[rows])) > _MAX_DENSE and target.joint:
            raise ValueError(
                "Under this solver, joint paths of a derivative or of one term can depend on "
                f"{_MAX_DENSE:,} inputs at most. Use fewer points, or joint=False."
            )
        lower = cholesky(
            jittered(process, sites[known], JITTER) + np.diag(nugget[known]), lower=True
        )
        given = sites[known], lower, solve_triangular(lower, values[known], lower=True)
        found[rows] = continue_path(process, *given, target.at(rows), rng)
    return found


def conditional_draw(
    part: Process, loadings: Array, whitened: Array, target: Target, rng: np.random.Generator
) -> Array:
    """Draw `part` at the target, given the values `whitened` of standard normal variables.

    `loadings` has a row for each of those, which holds its covariances with the target.
    """
    points, derivative = target.points, target.derivative
    variance, mean = part.variance(points, derivative), whitened @ loadings
    left = variance - np.einsum("ij,ij->j", loadings, loadings)
    if not target.joint:
        return mean + np.sqrt(left.clip(0)) * rng.standard_normal(mean.shape)
    negligible, count, paths = 1e-12 * variance.max(), len(points), mean.size // len(points)

    def covariances(rows: slice) -> Array:
        prior = part.kernel(points[rows], points, derivative, derivative)
        return prior - loadings[:, rows].T @ loadings

    if count > _MANY and not part.is_rough:
        most = min(count // _POINTS_PER_RANK, _MAX_FACTOR // count)
        root = low_rank_root(lambda i: covariances(slice(i, i + 1))[0], left, negligible, most)
        if root is not None:
            normals = rng.standard_normal((paths, count))[:, : len(root)]
            return mean + (normals @ root).reshape(mean.shape)
    check_joint_size(count, _FEWER)
    noise = correlated_noise(covariances(slice(None)), paths, rng, negligible)
    return mean + noise.reshape(mean.shape)
