"""Pareto-smoothed importance sampling, under ArviZ's undocumented sign convention."""

import xarray as xr
from arviz_stats.base import array_stats  # the package also registers the `azstats` accessor

from pymc_bnp.common.arrays import Array


def leave_out_weights(
    log_likelihood: xr.DataArray, efficiency: float
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return smoothed log weights that remove each term from the posterior, and their Pareto k.

    The raw log weights are −`log_likelihood`, but `psislw` changes the sign itself.
    """
    return log_likelihood.azstats.psislw(r_eff=efficiency, dim=["chain", "draw"])


def smoothed(log_weights: Array) -> tuple[Array, float]:
    """Return finite log weights with their tail smoothed and their total 1, and the Pareto k."""
    found, pareto_k = array_stats.psislw(-log_weights)
    return found, float(pareto_k)
