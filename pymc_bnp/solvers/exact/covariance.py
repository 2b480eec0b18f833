"""The covariance at the distinct inputs, and paths from its Cholesky factor."""

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric, Tensor, double
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Target, TooLargeError
from pymc_bnp.solvers.conditioning import PINNED, continue_path

MAX_SITES = 5_000


def read_sites(points: Array) -> tuple[Array, Array]:
    """Return the distinct rows, and each row's place among them."""
    sites, index = distinct_rows(points)
    if len(sites) > MAX_SITES:
        raise TooLargeError(
            f"x has {len(sites):,} distinct rows, and the exact solver takes at most "
            f"{MAX_SITES:,}. Use solver='basis' or 'vecchia', or fewer rows."
        )
    return sites, index


def _is_single(value: Numeric) -> bool:
    return getattr(value, "dtype", None) == "float32"


def covariance_graph(process: Process, sites: Array, jitter: float) -> Tensor:
    """Return `jittered` as a tensor."""
    # A formula's float32 rounding would be far above the jitter.
    process = process.map(lambda _, one: double(one) if _is_single(one) else one)
    covariance, diagonal = double(process.kernel(sites, sites)), np.arange(len(sites))
    return covariance[diagonal, diagonal].inc(jitter * covariance[diagonal, diagonal] + PINNED)


def read_path(
    process: Process,
    sites: Array,
    root: Array,
    u: Array,
    index: Array,
    target: Target,
    rng: np.random.Generator,
) -> Array:
    """Return the path that is `root @ u` at the sites. `index` is each point's site, or -1."""
    values, is_new = (root @ u)[index], (index < 0) | (not target.is_plain)
    if is_new.any():
        values[is_new] = continue_path(process, sites, root, u, target.at(is_new), rng)
    return values
