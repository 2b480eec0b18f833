"""The last layer of a deep process, whose inputs move with every draw."""

from pymc_bnp.solvers.deep.choice import expand

__all__ = ["expand"]
