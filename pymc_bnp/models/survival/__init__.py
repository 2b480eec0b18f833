"""Times to an event, with censoring."""

from pymc_bnp.models.survival.piece import Survival

__all__ = ["Survival"]
