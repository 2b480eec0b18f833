"""The pieces that put a process in a `pm.Model`."""

# `pm.sample` may pick these steps.
from pymc_bnp.inference import deep_step, pattern_step, tail_step  # noqa: F401
from pymc_bnp.models import reuse  # noqa: F401  # it checks the draws that PyMC is given
from pymc_bnp.models.density import LogisticGP
from pymc_bnp.models.description import describe
from pymc_bnp.models.evaluation import evaluate
from pymc_bnp.models.latent import Latent, RescaledSqExp, SeriesGP
from pymc_bnp.models.point_process import PointProcess
from pymc_bnp.models.regression import Regression
from pymc_bnp.models.sequence import SequenceModel
from pymc_bnp.models.survival import Survival
from pymc_bnp.models.tempering import temper

__all__ = [
    "Latent",
    "LogisticGP",
    "PointProcess",
    "Regression",
    "RescaledSqExp",
    "SequenceModel",
    "SeriesGP",
    "Survival",
    "describe",
    "evaluate",
    "temper",
]
