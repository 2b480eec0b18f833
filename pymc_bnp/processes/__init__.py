"""What the prior is: covariances, spectra and default hyperpriors."""

from pymc_bnp.processes.base import Process
from pymc_bnp.processes.series import Series
from pymc_bnp.processes.sqexp import SqExp
from pymc_bnp.processes.sum import Sum

__all__ = ["Process", "Series", "SqExp", "Sum"]
