"""Ways to choose inducing variables. Without a `size`, each stops once the gap is small."""

import numpy as np
from scipy.linalg import cholesky, eigh, qr_delete, solve_triangular
from scipy.special import roots_hermitenorm, roots_legendre

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.inducing.cross import cross
from pymc_bnp.solvers.radial.pairs import JITTER, Kernel

_SWAPS = 10  # for each point


def greedy(kernel: Kernel, points: Array, size: int, tolerance: float) -> tuple[Array, float]:
    """Pivoted Cholesky: return the rows taken, and the mean variance that they leave."""
    jitter = JITTER * kernel.variances.sum()
    left = np.full(len(points), kernel.variances.sum() + jitter)
    factor, taken = np.empty((min(size, len(points)), len(points))), []
    for rank in range(len(factor)):
        taken.append(best := int(np.argmax(left)))
        column = cross(kernel, points, points[[best]])[0] - factor[:rank, best] @ factor[:rank]
        factor[rank] = column / np.sqrt(left[best])
        left = (left - factor[rank] ** 2).clip(jitter)
        left[taken] = 0
        if left.mean() <= tolerance:
            break
    return np.array(taken), left.mean()


def determinantal(kernel: Kernel, points: Array, start: Array, rng: np.random.Generator) -> Array:
    """Draw rows from the k-DPP, by Metropolis swaps from the rows `start`."""
    taken, size, variance = list(start), len(start), (1 + JITTER) * kernel.variances.sum()
    own = cross(kernel, points[start], points[start])
    np.fill_diagonal(own, variance)
    upper, identity = cholesky(own), np.eye(size)
    for candidate in rng.integers(len(points), size=max(_SWAPS * size, 100)):
        if candidate in taken or size == 1:  # alone, every point is as likely
            taken = [candidate] if size == 1 else taken
            continue
        pair = [taken.pop(place := rng.integers(size)), candidate]
        upper[:, :-1] = qr_delete(identity, upper, place, which="col", check_finite=False)[1]
        covariances = cross(kernel, points[taken], points[pair]).T
        solved = solve_triangular(upper[:-1, :-1], covariances, trans="T", check_finite=False)
        left = (variance - (solved**2).sum(axis=0)).clip(JITTER * variance)
        winner = int(rng.random() * left[0] < left[1])
        upper[:, -1] = np.r_[solved[:, winner], np.sqrt(left[winner])]
        taken.append(pair[winner])
    return np.array(taken)


def spectral(
    kernel: Kernel, points: Array, masses: Array, size: int, tolerance: float
) -> tuple[Array, Array]:
    """Return the leading eigenvalues under a law on `points`, and weights that integrate f ψ."""
    roots = np.sqrt(masses)
    values, vectors = eigh(roots[:, None] * cross(kernel, points, points) * roots)
    values, vectors = values[::-1], vectors[:, ::-1]
    count = min(size, 1 + int(np.sum(kernel.variances.sum() - np.cumsum(values)[:-1] > tolerance)))
    mixing = roots[:, None] * vectors[:, :count]
    return values[:count], mixing / np.linalg.norm(mixing, axis=0)


def quadrature(points: Array, axes: Array, law: str, total: int) -> tuple[Array, Array]:
    """Return a Gaussian rule for a law fitted to the columns `axes`, of at least `total` nodes."""
    count = int(np.ceil(total ** (1 / len(axes))))
    nodes, masses = (roots_legendre if law == "uniform" else roots_hermitenorm)(count)
    used, index = points[:, axes], np.indices([count] * len(axes)).reshape(len(axes), -1).T
    centre, width = used.mean(axis=0), used.std(axis=0)
    if law == "uniform":
        centre, width = (used.min(axis=0) + used.max(axis=0)) / 2, np.ptp(used, axis=0) / 2
    grid = np.tile(points[0], (len(index), 1))
    grid[:, axes] = centre + width * nodes[index]
    return grid, (masses / masses.sum())[index].prod(axis=1)
