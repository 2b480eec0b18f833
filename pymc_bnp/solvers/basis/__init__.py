"""Fixed features, weighted by the hyperparameters."""

from pymc_bnp.solvers.basis.solver import Basis

__all__ = ["Basis"]
