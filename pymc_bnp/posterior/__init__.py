"""What to do with the draws. They describe themselves, so the model is not needed."""

from pymc_bnp.posterior.diagnostics import diagnose
from pymc_bnp.posterior.plots import plot_function
from pymc_bnp.posterior.prediction import predict

__all__ = ["diagnose", "plot_function", "predict"]
