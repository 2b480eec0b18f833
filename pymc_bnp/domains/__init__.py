"""Where x lives: users' inputs as numbers, their scaling, and the bases on them."""

from pymc_bnp.domains.circle import Circle

__all__ = ["Circle"]
