"""The pieces that put a process in a `pm.Model`."""

from pymc_bnp.models.latent import Latent, RescaledSqExp, SeriesGP
from pymc_bnp.models.regression import Regression

__all__ = ["Latent", "Regression", "RescaledSqExp", "SeriesGP"]
