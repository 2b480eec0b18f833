"""Densities proportional to the exponential of a Gaussian process."""

from pymc_bnp.models.density.piece import LogisticGP

__all__ = ["LogisticGP"]
