"""The pieces that put a process in a `pm.Model`."""

from pymc_bnp.models.density import LogisticGP
from pymc_bnp.models.evaluation import evaluate
from pymc_bnp.models.latent import Latent, RescaledSqExp, SeriesGP
from pymc_bnp.models.regression import Regression
from pymc_bnp.models.sequence import SequenceModel
from pymc_bnp.models.tempering import temper

__all__ = [
    "Latent",
    "LogisticGP",
    "Regression",
    "RescaledSqExp",
    "SequenceModel",
    "SeriesGP",
    "evaluate",
    "temper",
]
