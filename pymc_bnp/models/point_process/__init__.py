"""A log-Gaussian Cox process: a Poisson process whose log intensity is a Gaussian process."""

from pymc_bnp.models.point_process.piece import PointProcess

__all__ = ["PointProcess"]
