"""Fields of any size, as sparse triangular systems on as many nodes as the data can tell apart."""

from pymc_bnp.solvers.sparse.solver import Sparse

__all__ = ["Sparse"]
