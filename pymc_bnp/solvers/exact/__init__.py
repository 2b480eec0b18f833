"""The dense covariance matrix: the reference for the other solvers."""

from pymc_bnp.solvers.exact.solver import MAX_SITES, Exact

__all__ = ["MAX_SITES", "Exact"]
