"""Bayesian nonparametrics with adaptive Gaussian-process priors, for PyMC."""

from pymc_bnp import solvers, theory
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.models import (
    Latent,
    LogisticGP,
    Regression,
    RescaledSqExp,
    SequenceModel,
    SeriesGP,
    evaluate,
    temper,
)
from pymc_bnp.posterior import diagnose, empirical_bayes, loo, plot_density, plot_function, predict
from pymc_bnp.processes import Series, SqExp

__all__ = [
    "GammaBandwidth",
    "Latent",
    "LogisticGP",
    "Regression",
    "RescaledSqExp",
    "SequenceModel",
    "Series",
    "SeriesGP",
    "SqExp",
    "diagnose",
    "empirical_bayes",
    "evaluate",
    "loo",
    "plot_density",
    "plot_function",
    "predict",
    "solvers",
    "temper",
    "theory",
]
