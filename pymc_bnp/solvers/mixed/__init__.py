"""A sum whose smooth terms have a basis, and whose other terms have a coefficient at each site."""

from pymc_bnp.solvers.mixed.expansion import MixedExpansion

__all__ = ["MixedExpansion"]
