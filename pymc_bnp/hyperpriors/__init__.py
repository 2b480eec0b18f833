"""The hyperpriors of the theory, as ordinary PyMC distributions."""

from pymc_bnp.hyperpriors.gamma_bandwidth import GammaBandwidth
from pymc_bnp.hyperpriors.half_horseshoe import HalfHorseshoe
from pymc_bnp.hyperpriors.heat_time import HeatTime
from pymc_bnp.hyperpriors.sparsity_pattern import SparsityPattern
from pymc_bnp.hyperpriors.subspace import Subspace
from pymc_bnp.hyperpriors.tempering_noise import TemperingNoise

__all__ = [
    "GammaBandwidth",
    "HalfHorseshoe",
    "HeatTime",
    "SparsityPattern",
    "Subspace",
    "TemperingNoise",
]
