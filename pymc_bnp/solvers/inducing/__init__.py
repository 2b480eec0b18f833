"""The best Gaussian posterior that learns from the data only through m functionals of f."""

from pymc_bnp.solvers.inducing.solver import Inducing

__all__ = ["Inducing"]
