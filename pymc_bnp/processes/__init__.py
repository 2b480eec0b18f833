"""What the prior is: covariances, spectra and default hyperpriors."""

from pymc_bnp.processes.areal import BYM2, Besag
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.brownian import Brownian, RiemannLiouville
from pymc_bnp.processes.deep import Deep
from pymc_bnp.processes.fractional import FractionalBrownian
from pymc_bnp.processes.grouped import Effects, Grouped
from pymc_bnp.processes.heat import Heat
from pymc_bnp.processes.linear import Linear
from pymc_bnp.processes.matern import Matern
from pymc_bnp.processes.monotone import Monotone
from pymc_bnp.processes.product import Product
from pymc_bnp.processes.series import Series
from pymc_bnp.processes.sqexp import SqExp
from pymc_bnp.processes.stationary import Stationary
from pymc_bnp.processes.sum import Sum
from pymc_bnp.processes.varying import Varying

__all__ = [
    "BYM2",
    "Besag",
    "Brownian",
    "Deep",
    "Effects",
    "FractionalBrownian",
    "Grouped",
    "Heat",
    "Linear",
    "Matern",
    "Monotone",
    "Process",
    "Product",
    "RiemannLiouville",
    "Series",
    "SqExp",
    "Stationary",
    "Sum",
    "Varying",
]
