"""A state-space form: exact for one input, at a cost linear in n."""

from pymc_bnp.solvers.markov.solver import Markov

__all__ = ["Markov"]
