"""The last layer of a deep process, whose inputs move with every draw."""

from pymc_bnp.solvers.deep.solver import expand_deep, is_deep

__all__ = ["expand_deep", "is_deep"]
