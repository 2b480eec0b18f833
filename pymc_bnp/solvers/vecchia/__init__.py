"""Each point depends on a few earlier neighbours only, so the cost is linear in n."""

from pymc_bnp.solvers.vecchia.solver import Vecchia

__all__ = ["Vecchia"]
