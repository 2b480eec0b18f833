"""Plots of what a deep process has learnt."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.deep import deep_terms, has_walkers
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.figures import PLAIN, new_collection
from pymc_bnp.posterior.selection import indicators
from pymc_bnp.processes.deep import Warped

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_DRAWS, _ROWS, _STEPS, _PANELS = 100, 8, 150, 4


def _deep_term(draws: Draws, term: str | None) -> tuple[str, list[Any]]:
    """Return the label of the deep term, and its version in each draw."""
    labels = [label for label in deep_terms(draws.field.process) if term in (None, label)]
    if len(labels) != 1:
        raise ValueError(
            f"{draws.name!r} must have one Deep, or term= must name one; it has {len(labels)}."
        )
    return labels[0], [deep_terms(one)[labels[0]] for one in draws.processes]


def plot_warping(
    idata: xr.DataTree, name: str, *, term: str | None = None, model: Any = None
) -> PlotCollection:
    """Plot how a `Deep` process stretches each input that matters, up to four of them.

    A curve is the distance that the last layer travels along the input, in units of 1/bandwidth:
    f can vary fast where it is steep. It is averaged over a few rows of the other inputs, and does
    not depend on the signs or the order of the hidden units.

    Parameters
    ----------
    idata, name, term, model
        As for `inclusion`.

    Returns
    -------
    PlotCollection
        Its `show` and `savefig` display and save the figure.

    Examples
    --------
    >>> bnp.plot_warping(deep, "y").savefig("warping.png")
    """
    draws = Draws(idata, name, model).thinned(_DRAWS)
    _, versions = _deep_term(draws, term)
    first, inputs = versions[0], draws.inputs
    by_rate = np.argsort(-np.median([one.rates for one in versions], axis=0), stable=True)
    shown = [i for i in by_rate if first.columns[i].levels is None and first.stretch[i]][:_PANELS]
    if not shown:
        raise ValueError(f"{name!r} has no input with an order, along which to plot.")
    panels = [f"input {i}" for i in shown]
    collection, axes = new_collection(panels, (3 + 2.4 * len(shown), 3.4))
    labels = list(draws.field.schema.coordinates(inputs[:1]))
    rows = draws.typical_inputs(_ROWS if len(by_rate) > 1 else 1)
    for i, ax in zip(shown, axes, strict=True):
        axis, column = first.domain.axes[i], first.columns[i]
        along = np.linspace(inputs[:, axis].min(), inputs[:, axis].max(), _STEPS)
        points = rows.repeat(_STEPS, axis=0)
        points[:, axis] = np.tile(along, len(rows))
        curves = np.array([_travelled(one.warp(points)) for one in versions])
        ax.plot(column.decode(along), curves.T, color="C0", alpha=0.12, linewidth=0.8)
        ax.plot(column.decode(along), curves.mean(axis=0), color="0.1", label="posterior mean")
        ax.set_xlabel(labels[axis], **PLAIN)
        ax.sharey(axes[0])
    axes[0].set_ylabel(f"distance in the last layer of {name}", **PLAIN)
    axes[0].legend(fontsize="small")
    axes[0].autoscale()
    return collection


def _travelled(positions: Array) -> Array:
    steps = np.diff(positions.reshape(len(positions), -1, _STEPS))
    return np.r_[0, np.linalg.norm(steps, axis=0).mean(axis=0).cumsum()]


def plot_connections(
    idata: xr.DataTree,
    name: str,
    *,
    chain: int = 0,
    term: str | None = None,
    ax: Any = None,
    model: Any = None,
) -> PlotCollection:
    """Plot a `Deep` process as a network, with a thicker line for a larger median bandwidth.

    Networks differ between modes, so it shows one `chain`, and of that the walker with most draws.
    A connection is scaled down as far as its source is idle or its target unread, and an input is
    shaded by its `inclusion`.

    Parameters
    ----------
    idata, name, term, model
        As for `inclusion`.
    chain : int
        The position of the chain to show.
    ax : matplotlib Axes, optional

    Returns
    -------
    PlotCollection
        Its `show` and `savefig` display and save the figure.

    Examples
    --------
    >>> bnp.plot_connections(deep, "y").savefig("connections.png")
    """
    draws = Draws(idata, name, model)
    if chain not in range(draws.shape[0]):
        raise ValueError(f"chain must be from 0 to {draws.shape[0] - 1}; got {chain!r}.")
    draws.samples = draws.samples.isel(chain=[chain])
    if has_walkers(idata):
        own = {dim: draws.samples[dim] for dim in ("chain", "draw")}
        walkers = np.ravel(idata["sample_stats"]["walker"].sel(own))
        draws.samples = draws.samples.isel(draw=walkers == np.bincount(walkers).argmax())
    draws = draws.thinned(_DRAWS)
    label, versions = _deep_term(draws, term)
    network, columns = versions[0].network, versions[0].columns
    # Inputs are keyed by position, since a column may have a unit's name.
    layers: list[list[Any]] = [list(range(len(columns))), *network.by_layer]
    edges = network.connections(layers[0])
    points = draws.typical_inputs(_STEPS)
    sizes = np.median([_effective(edges, one, points) for one in versions], axis=0)
    place = {
        node: np.array([i, (j + 0.5) / len(layer)])
        for i, layer in enumerate(layers)
        for j, node in enumerate(layer)
    }
    height = 1.5 + 0.35 * max(map(len, layers))
    collection, [ax] = new_collection(["connections"], (2 + 2 * network.layers, height), ax)
    for (source, target), share in zip(edges, sizes / max(sizes.max(), 1e-300), strict=True):
        bend = 0.25 * (place[target][0] - place[source][0] > 1)
        style: dict[str, Any] = {
            "arrowstyle": "-",
            "connectionstyle": f"arc3,rad={bend}",
            "color": "C0",
        }
        style |= {"linewidth": 5 * np.sqrt(share), "alpha": min(1.0, 4 * share)}
        ax.annotate("", place[target], place[source], arrowprops=style, zorder=1)
    shares = indicators(draws, None, label).mean(("chain", "draw")).to_numpy()
    for node, (x, y) in place.items():
        is_input = isinstance(node, int)
        text = str(columns[node].label) if is_input else name if node in layers[-1] else node
        shade = (1.0, 1 - 0.25 * shares[node], 1 - 0.6 * shares[node]) if is_input else "0.92"
        box = {"boxstyle": "round", "facecolor": shade, "edgecolor": "0.4"}
        ax.text(x, y, text, ha="center", va="center", bbox=box, **PLAIN)
    ax.set(xlim=(-0.4, network.layers + 0.3), ylim=(1.05, -0.05))
    ax.set_axis_off()
    return collection


def _effective(edges: list[tuple[Any, str]], process: Warped, points: Array) -> Array:
    """Return each connection's bandwidth, times how much its ends vary and are read, up to 1."""
    from_inputs, from_units = process.strengths
    sizes = np.r_[from_inputs.ravel(), from_units]
    sources, targets = (np.array(ends, dtype=object) for ends in zip(*edges, strict=True))
    for units, (values, _) in zip(
        process.network.by_layer, process.propagate(points)[1:], strict=False
    ):
        for unit, own in zip(units, values, strict=False):
            sizes[sources == unit] *= min(own.std() * np.sqrt(12), 1)  # 1 for a uniform input
    for unit in process.network.hidden[::-1]:
        sizes[targets == unit] *= min(np.linalg.norm(sizes[sources == unit]), 1)
    return sizes
