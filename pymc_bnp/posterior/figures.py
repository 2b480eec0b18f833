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

    if ax is not None:
        return collection_on(panels, [ax]), [ax]
    figure = {"figsize": size, "layout": "constrained"}
    collection = PlotCollection.wrap(
        _layout(panels), cols=["__variable__"], backend="matplotlib", figure_kwargs=figure
    )
    return collection, list(collection.viz["figure"].item().axes)


def collection_on(panels: list[str], axes: list) -> Any:
    """Return a `PlotCollection` of existing axes: one for each panel, or one for all."""
    from arviz_plots import PlotCollection

    panels = [panel.replace("/", "∕") for panel in panels]  # a tree's names cannot hold a slash
    figure, *held = (np.array(one, dtype=object) for one in (axes[0].figure, *axes))
    tree = xr.DataTree(xr.Dataset({"figure": figure}))
    if len(axes) == 1:
        tree["plot"] = held[0]
    else:
        tree["plot"] = xr.DataTree(xr.Dataset(dict(zip(panels, held, strict=True))))
    return PlotCollection(_layout(panels), tree, backend="matplotlib")


def new_grid(count: int, columns: int, size: tuple[float, float], is_shared: bool = False) -> list:
    """Return new axes in rows of `columns`, each of this size, which may share their limits."""
    import matplotlib.pyplot as plt

    rows = -(-count // columns)
    whole = size[0] * columns + 0.5, size[1] * rows + 0.6 * is_shared
    sharing: Any = {"sharex": is_shared, "sharey": is_shared}
    _, grid = plt.subplots(
        rows, columns, figsize=whole, layout="constrained", squeeze=False, **sharing
    )
    axes = list(grid.flat)
    for spare in axes[count:]:
        spare.remove()
    for lowest in axes[max(count - columns, 0) : count]:
        lowest.tick_params(labelbottom=True)
    return axes[:count]


def new_maps(count: int, shape: float | None, size_of_pair: tuple[float, float]) -> list:
    """Return new axes for `count` means and then as many sds. `shape` is height over width."""
    import matplotlib.pyplot as plt

    ratio = shape or 2.4 * size_of_pair[1] / size_of_pair[0]
    if count == 1:
        width = min(4.4, 5.5 / ratio)
        rows, columns, size = 1, 2, (2 * width + 3.2, width * ratio + 1) if shape else size_of_pair
        if ratio < 0.4:
            rows, columns, size = 2, 1, (9.5, 16 * ratio + 2)
    else:
        rows = -(-count // int(np.clip(4.5 * np.sqrt(ratio) + (count > 12), 2, 8)))
        columns = -(-count // rows)
        width = min(3.4, 3.6 / ratio, 11 / columns)
        rows *= 2
        size = columns * (width + 0.1) + 2, rows * (width * ratio + 0.35) + 0.6
    layout = "compressed" if shape else "constrained"
    cells = plt.subplots(rows, columns, figsize=size, layout=layout)[1].reshape(2, -1)
    for spare in cells[:, count:].flat:
        spare.remove()
    return list(cells[:, :count].flat)


def label_outer(axes: list) -> None:
    """Keep the axis labels of a grid's first column, and of the lowest panel in each column."""
    lowest = {one.get_subplotspec().colspan[0]: one for one in axes}
    for one in axes:
        if one not in lowest.values():
            one.tick_params(labelbottom=False)
            one.set_xlabel("")
        if not one.get_subplotspec().is_first_col():
            one.tick_params(labelleft=False)
            one.set_ylabel("")


def read_axes(ax: Any, counts: set[int], wanted: str) -> list:
    """Return the user's axes as a list, whose length must be among `counts`."""
    axes = np.ravel(np.array(ax, dtype=object)).tolist()
    if len(axes) not in counts or not all(hasattr(one, "fill_between") for one in axes):
        raise ValueError(f"ax must be {wanted}.")
    return axes


def _layout(panels: list[str]) -> xr.Dataset:
    return xr.Dataset({panel: ((), 0.0) for panel in panels})
