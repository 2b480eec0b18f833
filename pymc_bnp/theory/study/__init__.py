"""Simulation studies of how a posterior contracts. Nothing in them is compiled."""

from pymc_bnp.theory.study.plot import plot_contraction
from pymc_bnp.theory.study.run import contraction_study

__all__ = ["contraction_study", "plot_contraction"]
