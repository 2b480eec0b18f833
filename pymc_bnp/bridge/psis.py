"""Pareto-smoothed importance sampling, under ArviZ's undocumented sign convention."""

import arviz_stats  # noqa: F401  (it registers the `azstats` accessor)
import xarray as xr


def leave_out_weights(
    log_likelihood: xr.DataArray, efficiency: float
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return smoothed log weights that remove each term from the posterior, and their Pareto k.

    The raw log weights are −`log_likelihood`, but `psislw` changes the sign itself.
    """
    return log_likelihood.azstats.psislw(r_eff=efficiency, dim=["chain", "draw"])
