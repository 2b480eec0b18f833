"""A log-Gaussian Cox process: a Poisson process whose log intensity has a Gaussian-process prior."""

from pymc_bnp.models.point_process.piece import PointProcess

__all__ = ["PointProcess"]
