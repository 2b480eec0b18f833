"""The norm of the reproducing-kernel Hilbert space, and its least value near a function."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.optimize import brentq, nnls
from scipy.special import expit

from pymc_bnp.common.arrays import Array
from pymc_bnp.theory.placement import Placed
from pymc_bnp.theory.spectrum import ROUNDING, grid_for
from pymc_bnp.theory.truths import Truth

_NOISE = 1e-11  # of a function's size, in its computed coefficients
_PIVOT = 1e-12  # of the largest variance
_CONVERGED, _DIVERGENT = 1e-4, 0.95
_SUP_POINTS = 513


def squared_norm(placed: Placed, h: Truth) -> float:
    """Return ‖h‖², or infinity if h is outside the space."""
    if placed.is_series:
        return _series_norm(placed, h)
    unit = placed.product(np.linspace(0, 1, round(1024 ** (1 / placed.ndim)) + 1))
    gram, values = placed.kernel(unit), h.values(unit)
    root, order = _pivoted_root(gram)
    rank = root.shape[1]
    # Each term is what one more point adds to hᵀK⁻¹h.
    terms = solve_triangular(root[:rank], values[order[:rank]], lower=True)
    # What is left of a member of the space is at most its norm times what is left of the sd.
    allowed = 10 * np.linalg.norm(terms) * np.sqrt(_PIVOT * gram.max())
    if np.abs(values[order] - root @ terms).max() > allowed:
        return np.inf
    # A spectrum that stops short, and not by fading, is that of a finite-dimensional space.
    is_finite = rank < len(gram) // 2 and root[rank - 1, -1] ** 2 > 1e6 * _PIVOT * gram.max()
    return float(terms @ terms) if is_finite else _limit(terms**2)


def _pivoted_root(gram: Array) -> tuple[Array, Array]:
    factor, pivots, rank, _ = dpstrf(gram, tol=_PIVOT * gram.max(), lower=True)
    return np.tril(factor[:, :rank]), pivots - 1


def _series_norm(placed: Placed, h: Truth) -> float:
    coefficients, rest = h.coefficients()
    is_endless = h.is_power_law or rest > 0
    if callable(h.given):
        noise = _NOISE * np.linalg.norm(coefficients)
        kept = np.flatnonzero(np.abs(coefficients) > noise)
        if not len(kept):
            return 0.0
        # Coefficients that fade into the noise go on below it; those that stop short do not.
        fades = np.abs(coefficients[kept[-1]]) < 1000 * noise
        is_endless = fades or kept[-1] > 0.9 * len(coefficients)
        # Quadrature is least accurate for the last ones.
        end = min(kept[-1] + 1, len(coefficients) // 4 if is_endless else len(coefficients))
        coefficients = np.where(np.abs(coefficients) > noise, coefficients, 0)[:end]
    log_sds = placed.log_sds(len(coefficients))
    with np.errstate(divide="ignore", over="ignore"):
        terms = np.exp(2 * (np.log(np.abs(coefficients)) - log_sds))
    return _limit(terms) if is_endless else float(terms.sum())


def _limit(terms: Array) -> float:
    """Sum a series from its first terms, taking its sums over dyadic blocks as geometric."""
    count, total = len(terms), float(terms.sum())
    if terms[-max(count // 8, 2) :].sum() <= _CONVERGED * total / count or np.isinf(total):
        return total
    before, last = terms[count // 4 : count // 2].sum(), terms[count // 2 :].sum()
    if last < _DIVERGENT * before:
        return total + last**2 / (before - last)
    return total if last <= _CONVERGED * total else np.inf


@dataclass(frozen=True)
class L2Approximation:
    """f0 in the covariance's eigenfunctions. Those marked `doubtful` are poorly resolved."""

    squares: Array
    log_variances: Array
    doubtful: Array

    @classmethod
    def of(cls, placed: Placed, f0: Truth) -> L2Approximation:
        """Expand f0 in a series' own basis, or else in the eigenvectors on a grid."""
        if placed.is_series:
            coefficients, rest = f0.coefficients()
            squares = np.r_[coefficients**2, rest]
            logs = 2 * placed.log_sds(len(coefficients))
            return cls(squares, np.r_[logs, logs[-1]], np.arange(len(squares)) == len(coefficients))
        unit = grid_for(placed)
        variances, vectors = np.linalg.eigh(placed.kernel(unit) / len(unit))
        floor = ROUNDING * variances[-1]
        doubtful = (np.arange(len(unit)) < len(unit) // 2) | (variances < 10 * floor)
        # A function may be far smoother than its cosine series, so it is taken as it is.
        values, rest = (f0.values(unit), 0.0) if callable(f0.given) else f0.on_cells(len(unit))
        squares = (values @ vectors) ** 2 / len(unit)
        squares[0] += rest
        return cls(squares, np.log(variances.clip(floor)), doubtful)

    def cost(self, eps: float) -> tuple[float, float]:
        """Return the least squared norm within `eps` of f0, and the part of it in doubt."""

        def excess(log_ridge: float) -> float:
            return self.squares @ expit(log_ridge - self.log_variances) ** 2 - eps**2

        low, high = self.log_variances.min() - 400, self.log_variances.max() + 40
        if excess(high) <= 0:
            return 0.0, 0.0
        totals = np.logaddexp(self.log_variances, brentq(excess, low, high))
        with np.errstate(divide="ignore", over="ignore"):
            terms = np.exp(np.log(self.squares) + self.log_variances - 2 * totals)
        return float(terms.sum()), float(terms[self.doubtful].sum())


class SupApproximation:
    """h = root · z on a grid, whose squared norm is ‖z‖²."""

    def __init__(self, placed: Placed, f0: Truth) -> None:
        unit = np.linspace(0, 1, _SUP_POINTS)[:, None]
        gram, values = placed.kernel(unit), f0.values(unit)
        self.grids = [(_pivoted_root(gram[::step, ::step]), values[::step]) for step in (1, 2)]

    def cost(self, eps: float) -> tuple[float, float]:
        """Return the least squared norm within `eps` of f0, and what the last refinement added."""
        fine, coarse = (_shortest(root, f0[order], eps) for (root, order), f0 in self.grids)
        return fine, fine - coarse if np.isfinite(coarse) else 0.0


def _shortest(root: Array, f0: Array, eps: float) -> float:
    """Return the least ‖z‖² with |root · z − f0| ≤ eps, from the dual least-squares problem."""
    if np.abs(f0).max() <= eps:
        return 0.0
    # The dual's residual is 1 / √(1 + ‖z‖²), so z is given a size of order 1 or more.
    size = np.abs(f0).max() / np.abs(root).max()
    constraints = np.column_stack([np.r_[root, -root] * size, np.r_[f0 - eps, -f0 - eps]]).T
    target = np.r_[np.zeros(root.shape[1]), 1.0]
    _, residual = nnls(constraints / eps, target, maxiter=100 * len(f0))
    return float(size**2 * (residual**-2 - 1)) if residual > 1e-7 else np.inf
