"""Bayesian nonparametrics with adaptive Gaussian-process priors, for PyMC."""

from pymc_bnp import solvers
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.models import Latent, Regression, RescaledSqExp, SeriesGP
from pymc_bnp.posterior import diagnose, plot_function, predict
from pymc_bnp.processes import Series, SqExp

__all__ = [
    "GammaBandwidth",
    "Latent",
    "Regression",
    "RescaledSqExp",
    "Series",
    "SeriesGP",
    "SqExp",
    "diagnose",
    "plot_function",
    "predict",
    "solvers",
]
