"""Bayesian nonparametrics with adaptive Gaussian-process priors, for PyMC."""

from pymc_bnp import solvers, theory
from pymc_bnp.hyperpriors import GammaBandwidth, HalfHorseshoe, SparsityPattern, Subspace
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
from pymc_bnp.posterior import (
    credible_ball,
    credible_band,
    diagnose,
    empirical_bayes,
    inclusion,
    loo,
    plot_density,
    plot_function,
    plot_inclusion,
    predict,
    top_patterns,
)
from pymc_bnp.processes import Series, SqExp, Sum
from pymc_bnp.sampling.pattern_step import PatternStep

__all__ = [
    "GammaBandwidth",
    "HalfHorseshoe",
    "Latent",
    "LogisticGP",
    "PatternStep",
    "Regression",
    "RescaledSqExp",
    "SequenceModel",
    "Series",
    "SeriesGP",
    "SparsityPattern",
    "SqExp",
    "Subspace",
    "Sum",
    "credible_ball",
    "credible_band",
    "diagnose",
    "empirical_bayes",
    "evaluate",
    "inclusion",
    "loo",
    "plot_density",
    "plot_function",
    "plot_inclusion",
    "predict",
    "solvers",
    "temper",
    "theory",
    "top_patterns",
]
