"""A plot of which inputs matter."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.posterior.figures import PLAIN, new_collection
from pymc_bnp.posterior.selection import inclusion

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def plot_inclusion(
    idata: xr.DataTree,
    name: str,
    threshold: float | None = None,
    *,
    top: int = 20,
    term: str | None = None,
    ax: Any = None,
    model: Any = None,
) -> PlotCollection:
    """Plot a bar for each of the `top` most probable inputs, with a tick for each chain.

    Parameters
    ----------
    idata, name, threshold, term, model
        As for `inclusion`.
    top : int
    ax : matplotlib Axes, optional

    Returns
    -------
    PlotCollection
        Its `show` and `savefig` display and save the figure.

    Examples
    --------
    >>> bnp.plot_inclusion(selected, "y").savefig("inclusion.png")
    """
    by_chain = inclusion(idata, name, threshold, term=term, by_chain=True, model=model)
    shown = by_chain.isel(input=np.argsort(-by_chain.mean("chain").to_numpy(), stable=True)[:top])
    rows, total = np.arange(shown.sizes["input"]), by_chain.sizes["input"]
    collection, [ax] = new_collection(["inclusion"], (6.5, 1.2 + 0.25 * len(rows)), ax)
    ax.barh(rows, shown.mean("chain"), alpha=0.6, label="all chains")
    ticks = shown.to_numpy().ravel(), np.tile(rows, shown.sizes["chain"])
    ax.scatter(*ticks, marker="|", color="0.1", label="each chain", clip_on=False, zorder=3)
    ax.set_yticks(rows, shown["input"].to_numpy(), **PLAIN)
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), xlabel="probability of inclusion")
    ax.set_title(name if len(rows) == total else f"{name}: {len(rows)} of {total} inputs", **PLAIN)
    ax.legend(fontsize="small", loc="lower right")
    return collection
