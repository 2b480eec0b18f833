"""A study's error and coverage against the sample size."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.posterior.figures import new_collection

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def plot_contraction(study: xr.Dataset, *, ax: Any = None) -> PlotCollection:
    """Plot the error against n on log scales, with the predicted rate; and beside it the coverage.

    The theory gives a slope and no constant, so its lines pass through the errors' centre.
    Bars are two standard errors. With `ax`, only the error is drawn, there.

    Parameters
    ----------
    study : Dataset
        From `contraction_study`.
    ax : matplotlib Axes, optional

    Returns
    -------
    PlotCollection
        Its `show` and `savefig` display and save the figure.

    Examples
    --------
    >>> process, truth = bnp.Series(alpha=1, scale=1), bnp.theory.PowerLaw(beta=1)
    >>> study = bnp.theory.contraction_study(process, truth, [1e3, 1e6], progressbar=False)
    >>> bnp.theory.plot_contraction(study).savefig("contraction.png")
    """
    if not (isinstance(study, xr.Dataset) and "predicted_exponent" in study):
        raise TypeError("study must be the result of bnp.theory.contraction_study.")
    study = study.isel(n=study["rmse"].notnull())
    if not study.sizes["n"]:
        raise ValueError("Every replicate of study failed: see study['failure'].")
    collection, axes = new_collection(["error", "coverage"], (10, 3.8), ax)
    _draw_error(study, axes[0])
    if ax is None:
        _draw_coverage(study, axes[1])
    return collection


def _draw_error(study: xr.Dataset, ax: Any) -> None:
    n, rmse, squares = study["n"], study["rmse"], study["error"] ** 2
    bars = squares.std("replicate") / np.sqrt(squares.count("replicate")) / rmse
    label = "error"
    if study["exponent"].notnull():
        label += f": r = {study['exponent']:.3f} ± {study['exponent_se']:.3f}"
    [line, *_] = ax.errorbar(n, rmse, bars, fmt="o", markersize=4, label=label)
    radius = study["radius"].median("replicate")
    ax.plot(n, radius, "v", color=line.get_color(), alpha=0.4, label="ball's radius")
    predicted, minimax = study["predicted_exponent"].item(), study["minimax_exponent"].item()
    slopes = [("predicted", predicted, "-")]
    slopes += [] if np.isclose(predicted, minimax) else [("minimax", minimax, ":")]
    for name, exponent, style in slopes:
        if np.isfinite(exponent):
            logs = np.log(rmse).mean() - exponent * (np.log(n) - np.log(n).mean())
            ax.plot(n, np.exp(logs), style, color="0.3", label=f"{name}: r = {exponent:.3f}")
    loss = "Hellinger" if study.attrs["setting"] == "density" else "L²"
    ax.set(xscale="log", yscale="log", xlabel="n", ylabel=f"{loss} distance")
    ax.legend(fontsize="small")


def _draw_coverage(study: xr.Dataset, ax: Any) -> None:
    coverage, prob = study["coverage"], study.attrs["prob"]
    bars = 2 * np.sqrt(coverage * (1 - coverage) / study["covered"].count("replicate"))
    ax.errorbar(study["n"], coverage, bars, fmt="o-", markersize=4, label="observed")
    ax.axhline(prob, color="0.3", linestyle="--", label=f"nominal, {100 * prob:g}%")
    ax.set(xscale="log", ylim=(-0.03, 1.03), xlabel="n", ylabel="coverage of the ball")
    ax.legend(fontsize="small")
