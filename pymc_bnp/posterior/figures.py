"""The figure that a plot is drawn on."""

from typing import Any

import numpy as np
import xarray as xr

PLAIN = {"parse_math": False}  # users' names are text, whatever signs they hold


def new_collection(
    panels: list[str], size: tuple[float, float], ax: Any = None
) -> tuple[Any, list]:
    """Return a `PlotCollection` and its axes: one for each panel, or else the user's `ax`."""
    from arviz_plots import PlotCollection  # slow to import, and most runs plot nothing

    layout = xr.Dataset({panel: ((), 0.0) for panel in panels})
    if ax is not None:
        held = xr.Dataset(
            {"figure": np.array(ax.figure, dtype=object), "plot": np.array(ax, dtype=object)}
        )
        return PlotCollection(layout, xr.DataTree(held), backend="matplotlib"), [ax]
    figure = {"figsize": size, "layout": "constrained"}
    collection = PlotCollection.wrap(
        layout, cols=["__variable__"], backend="matplotlib", figure_kwargs=figure
    )
    return collection, list(collection.viz["figure"].item().axes)
