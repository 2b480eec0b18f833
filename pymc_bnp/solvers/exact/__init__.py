"""The dense covariance matrix: the reference for the other solvers."""

from pymc_bnp.solvers.exact.covariance import MAX_SITES
from pymc_bnp.solvers.exact.solver import Exact

__all__ = ["MAX_SITES", "Exact"]
