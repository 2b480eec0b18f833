"""Bayesian nonparametrics with adaptive Gaussian-process priors, for PyMC."""

from pymc_bnp import solvers, theory
from pymc_bnp.domains.circle import Circle, Torus
from pymc_bnp.domains.graph import Graph
from pymc_bnp.domains.point_cloud import PointCloud
from pymc_bnp.domains.sphere import Sphere
from pymc_bnp.hyperpriors import GammaBandwidth, HalfHorseshoe, HeatTime, SparsityPattern, Subspace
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
    integral,
    loo,
    plot_density,
    plot_function,
    plot_inclusion,
    predict,
    quantile,
    shift_and_rescale,
    top_patterns,
)
from pymc_bnp.processes import (
    Brownian,
    FractionalBrownian,
    Heat,
    Linear,
    Matern,
    Product,
    RiemannLiouville,
    Series,
    SqExp,
    Stationary,
    Sum,
)
from pymc_bnp.sampling.pattern_step import PatternStep
from pymc_bnp.sampling.tail_step import TailStep

__all__ = [
    "Brownian",
    "Circle",
    "FractionalBrownian",
    "GammaBandwidth",
    "Graph",
    "HalfHorseshoe",
    "Heat",
    "HeatTime",
    "Latent",
    "Linear",
    "LogisticGP",
    "Matern",
    "PatternStep",
    "PointCloud",
    "Product",
    "Regression",
    "RescaledSqExp",
    "RiemannLiouville",
    "SequenceModel",
    "Series",
    "SeriesGP",
    "SparsityPattern",
    "Sphere",
    "SqExp",
    "Stationary",
    "Subspace",
    "Sum",
    "TailStep",
    "Torus",
    "credible_ball",
    "credible_band",
    "diagnose",
    "empirical_bayes",
    "evaluate",
    "inclusion",
    "integral",
    "loo",
    "plot_density",
    "plot_function",
    "plot_inclusion",
    "predict",
    "quantile",
    "shift_and_rescale",
    "solvers",
    "temper",
    "theory",
    "top_patterns",
]
