"""Deep Gaussian processes."""

from pymc_bnp.processes.deep.process import Deep
from pymc_bnp.processes.deep.warped import Warped

__all__ = ["Deep", "Warped"]
