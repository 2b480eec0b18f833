"""The exponent r of an error that falls as n**-r: as fitted, and as the theory predicts."""

import numpy as np
import xarray as xr

from pymc_bnp.theory.minimax import minimax_exponent
from pymc_bnp.theory.spectrum import CovarianceSpectrum
from pymc_bnp.theory.study.design import Prior


def fitted_exponent(error: xr.DataArray) -> tuple[float, float]:
    """Regress the log root mean square on log n. The standard error is that of the replicates."""
    squares = error.isel(n=error.count("replicate") > 1) ** 2
    if squares.sizes["n"] < 2:
        return np.nan, np.nan
    mean, centred = squares.mean("replicate"), np.log(squares["n"]) - np.log(squares["n"]).mean()
    weights = -centred / (centred**2).sum() / 2
    variances = squares.var("replicate", ddof=1) / squares.count("replicate") / mean**2
    return float((weights * np.log(mean)).sum()), float(np.sqrt((weights**2 * variances).sum()))


def predicted_exponent(prior: Prior, beta: float) -> float:
    """Return it up to logarithms, or NaN where no power of n is known."""
    d, shape = prior.placed.ndim, prior.shape
    # The smoothness α is read from eigenvalues that fall as k**-(1 + 2α/d).
    nodes = list({shape.mode, abs(shape.mode - len(shape.values) // 20)})
    decays = [CovarianceSpectrum.of(prior.at(node)).decay for node in nodes]
    is_heavy, best = bool(prior.placed.tails), minimax_exponent(beta, d)
    if None in decays:
        is_known = d == 1 or prior.placed.is_series
        return best if is_known and (is_heavy or shape.name) else np.nan
    alphas = [(decay - 1) * d / 2 for decay in decays if decay]
    if np.ptp(alphas) > 0.02 * max(alphas):
        # The smoothness itself is learnt, and its prior must reach the truth's.
        ends = np.polyval(np.polyfit(shape.values[nodes], alphas, 1), shape.values[[0, -1]])
        return best if 0.98 * ends.min() <= beta <= 1.02 * ends.max() else np.nan
    alpha = round(alphas[0], 2)
    if is_heavy:
        return minimax_exponent(min(alpha, beta), d)
    if prior.learnt:
        # Rescaling makes a smooth process rough enough, but the reverse has limits.
        return best if beta <= alpha else np.nan
    return min(alpha, beta) / (2 * alpha + d)
