"""Whether chains disagree by more than chance."""

import numpy as np
import xarray as xr
from arviz_stats import ess, rhat
from scipy.stats import chi2

from pymc_bnp.backend.arrays import Array

MAX_RHAT, MIN_ESS = 1.01, 400
_FALSE_ALARM = 1e-3  # for one entry


def alarming_rhat(draws: xr.DataArray) -> float | None:
    """Return the worst R-hat that neither passes nor is chance, over the dimension `entry`.

    Chains that agree give R-hat² − 1 of about m χ² / ((m − 1) ESS), for m half chains. Only an
    entry with enough effective draws is excused.
    """
    halves, values = 2 * draws.sizes["chain"], rhat(draws).to_numpy()
    high = ~(values < MAX_RHAT)
    if not high.any():
        return None
    draws, values = draws.isel(entry=high), values[high]
    # R-hat is the worse of those for the draws and for their distance from the median.
    folded = abs(draws - draws.median(("chain", "draw")))
    sizes = np.minimum(_ess_within_chains(draws), _ess_within_chains(folded))
    chance = np.sqrt(1 + halves * chi2.isf(_FALSE_ALARM, halves - 1) / (halves - 1) / sizes)
    values = values[~((sizes > MIN_ESS) & (values < chance))]
    return float(values.max()) if len(values) else None


def _ess_within_chains(draws: xr.DataArray) -> Array:
    """The usual ESS falls when chains disagree, which would excuse them."""
    return np.sum([ess(draws.isel(chain=[i])) for i in range(draws.sizes["chain"])], axis=0)
