"""The quantities in which the theory is stated."""

from pymc_bnp.theory.divergences import renyi_divergence

__all__ = ["renyi_divergence"]
