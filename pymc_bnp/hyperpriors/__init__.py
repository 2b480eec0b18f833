"""The hyperpriors of the theory, as ordinary PyMC distributions."""

from pymc_bnp.hyperpriors.gamma_bandwidth import GammaBandwidth

__all__ = ["GammaBandwidth"]
