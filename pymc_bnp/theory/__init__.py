"""The quantities in which the theory is stated, and simulations that test it."""

from pymc_bnp.theory.divergences import hellinger, renyi_divergence
from pymc_bnp.theory.minimax import minimax_exponent, minimax_rate
from pymc_bnp.theory.rates import concentration, rate, rkhs_entropy, rkhs_norm, small_ball
from pymc_bnp.theory.study import contraction_study, plot_contraction
from pymc_bnp.theory.truths import PowerLaw

__all__ = [
    "PowerLaw",
    "concentration",
    "contraction_study",
    "hellinger",
    "minimax_exponent",
    "minimax_rate",
    "plot_contraction",
    "rate",
    "renyi_divergence",
    "rkhs_entropy",
    "rkhs_norm",
    "small_ball",
]
