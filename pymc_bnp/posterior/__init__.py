"""What to do with the draws. They describe themselves, so the model is not needed."""

from pymc_bnp.posterior.deep_plots import plot_connections, plot_warping
from pymc_bnp.posterior.density_plots import plot_density
from pymc_bnp.posterior.diagnostics import diagnose
from pymc_bnp.posterior.empirical import empirical_bayes
from pymc_bnp.posterior.functionals import integral, quantile, shift_and_rescale
from pymc_bnp.posterior.inclusion_plot import plot_inclusion
from pymc_bnp.posterior.nested_laplace import laplace
from pymc_bnp.posterior.patterns import point_patterns
from pymc_bnp.posterior.plots import plot_function
from pymc_bnp.posterior.prediction import predict
from pymc_bnp.posterior.selection import inclusion, top_patterns
from pymc_bnp.posterior.sets import credible_ball, credible_band
from pymc_bnp.posterior.summaries import summary
from pymc_bnp.posterior.survival import survival_curve
from pymc_bnp.posterior.survival_plots import plot_survival
from pymc_bnp.posterior.term_plots import plot_terms
from pymc_bnp.posterior.validation import loo

__all__ = [
    "credible_ball",
    "credible_band",
    "diagnose",
    "empirical_bayes",
    "inclusion",
    "integral",
    "laplace",
    "loo",
    "plot_connections",
    "plot_density",
    "plot_function",
    "plot_inclusion",
    "plot_survival",
    "plot_terms",
    "plot_warping",
    "point_patterns",
    "predict",
    "quantile",
    "shift_and_rescale",
    "summary",
    "survival_curve",
    "top_patterns",
]
