"""Choose cells so small that the events show no structure within them.

The grid is refined as a whole while events that share a cell lie closer together than chance
allows, since a stationary process that varies so fast somewhere may do so anywhere. Then each
crowded cell is halved, again and again.
"""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.cells import BoxCells
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.domains.windows import Window
from pymc_bnp.solvers.base import TooLargeError

MAX_CELLS = 500_000
# The size of the grid, by number of coordinates: its least, the most that it has for the sake of
# many events, and the most that it is refined to.
_FEWEST = {1: 256, 2: 1_024, 3: 1_728}
_MANY = {1: 2_048, 2: 4_096, 3: 4_096}
FINEST = {1: 32_768, 2: 16_384, 3: 16_384}
_CELLS_PER_EVENT = 2
_CROWDED, _CROWDED_MULTIPLE = 3, 4.0  # events in a cell, or times the grid's mean if that is more
_POOLED_Z, _OWN_Z = 4.0, 6.0
_LOOKS = 1, 2  # halvings. A cluster at the middle of a cell shows only at the second
_MOST_HALVINGS = 10
_LARGEST_GRID = 2**18  # boxes around a polygon, past which a coarser grid is halved where needed
_FEWEST_ALONG = 4


@dataclass(frozen=True)
class Grids:
    """The grids on a window.

    No cell lies across the `edges` of an axis, or is longer than its entry of `longest`. Nor need
    it be shorter than its entry of `steps`, whose multiples count from `origin`.
    """

    window: Window
    steps: Array
    origin: Array
    is_square: bool = False  # since the coordinates share a unit
    edges: dict[int, Array] = field(default_factory=dict)
    longest: Array | float = np.inf

    def sides(self, count: float) -> Array:
        """Return the sides of the boxes, of which about `count` fill the window."""
        window, spans = self.window, self.window.spans
        [share] = window.shares(window.low[None], window.high[None])
        sides = spans * (share / count) ** (1 / len(spans))
        if self.is_square:
            sides = np.minimum(np.exp(np.log(sides).mean()), spans / _FEWEST_ALONG)
        sides = np.minimum(sides, self.longest)
        # Whole steps, so that no rounded event is in doubt between two cells.
        with np.errstate(all="ignore"):
            whole = self.steps * 2.0 ** np.floor(np.log2(sides / self.steps) + 0.3).clip(0)
        return np.where(self.steps > 0, whole, sides)

    def cells(self, count: float) -> BoxCells:
        """Return the grid of about `count` cells, or more if the edges or the longest sides ask."""
        sides = self.sides(count)
        excess = prod(self.window.spans / sides) / _LARGEST_GRID if self.window.rings else 1.0
        coarse = sides * 2.0 ** max(np.ceil(np.log2(excess) / len(sides)), 0)
        _check_size(prod(np.maximum(self.window.spans / coarse, 1)))
        edges = [self._edges(axis, side) for axis, side in enumerate(coarse)]
        _check_size(prod(len(own) - 1 for own in edges) / (10 if self.window.rings else 1))
        cells = BoxCells.on_grid(self.window, edges)
        while excess > 1 and (is_wide := (cells.widths > 1.5 * sides).any(axis=1)).any():
            cells = cells.split(is_wide)[0]
            _check_size(len(cells.shares))
        _check_size(len(cells.shares))
        return cells

    def _edges(self, axis: int, side: float) -> Array:
        low, high, inner = self.window.low[axis], self.window.high[axis], self.edges.get(axis)
        if inner is None and self.steps[axis]:
            inner = np.arange(low + (self.origin[axis] - low) % side, high, side)
        inner, margin = np.zeros(0) if inner is None else inner, 1e-6 * side
        edges = np.r_[low, inner[(inner > low + margin) & (inner < high - margin)], high]
        parts = np.r_[0, np.round(np.diff(edges) / side).clip(1).cumsum()]
        return np.interp(np.arange(parts[-1] + 1), parts, edges)


def _check_size(cells: float) -> None:
    if cells > MAX_CELLS:
        raise TooLargeError(
            f"The domain would have {cells:,.0f} cells, and the limit is {MAX_CELLS:,}. Give "
            "covariates on a coarser grid. For a short season, fit fewer periods, or take a Circle "
            "as the domain."
        )


def choose_cells(grids: Grids, events: Array, fewest: float = 0) -> BoxCells:
    """Return cells for these events, in the order of their coordinates."""
    sites, ndim = distinct_rows(events)[0], events.shape[1]  # no cell could part ties
    cells = resolving_grid(grids, sites, max(_usual_count(sites), fewest))
    most = max(_CROWDED, _CROWDED_MULTIPLE * len(sites) / len(cells.shares))
    for _ in range(_MOST_HALVINGS):
        is_chosen = (cells.count(sites) > most) | is_uneven(cells, sites)
        is_chosen &= (cells.widths > 1.5 * grids.steps).any(axis=1)
        if not is_chosen.any() or len(is_chosen) + 2**ndim * is_chosen.sum() > MAX_CELLS:
            break
        cells = cells.split(is_chosen)[0]
    return cells.take(np.lexsort(cells.nodes.T[::-1]))


def _usual_count(events: Array) -> int:
    ndim = events.shape[1]
    return int(np.clip(_CELLS_PER_EVENT * len(events), _FEWEST[ndim], _MANY[ndim]))


def mean_crowding(grids: Grids, events: Array) -> float:
    """Return Lloyd's mean crowding: how many others share an event's box of the usual grid."""
    boxes = (grids.window.wrapped(events) - grids.window.low) // grids.sides(_usual_count(events))
    counts = np.bincount(distinct_rows(boxes)[1])
    return float(counts @ (counts - 1) / len(events))


def resolving_grid(grids: Grids, sites: Array, count: float) -> BoxCells:
    """Double a grid's size from `count` until distinct events show nothing finer, to a limit."""
    finest = FINEST[sites.shape[1]]
    while shows_detail(cells := grids.cells(count), sites) and count < finest:
        count = min(2 * count, finest)
    return cells


def shows_detail(cells: BoxCells, sites: Array) -> bool:
    """Return whether distinct events cluster within their cells, taken together."""
    excess, variance = _close_pairs(cells, sites)
    return bool((excess.sum(axis=1) > _POOLED_Z * np.sqrt(variance.sum(axis=1))).any())


def is_uneven(cells: BoxCells, sites: Array) -> Array:
    """Return the cells whose own distinct events clearly cluster."""
    excess, variance = _close_pairs(cells, sites)
    return (excess > _OWN_Z * np.sqrt(variance + 1)).any(axis=0)


def _close_pairs(cells: BoxCells, sites: Array) -> tuple[Array, Array]:
    """Return how many more pairs than expected share a part of each cell, and the variance of that.

    There is a row for each size of part. Cells that a polygon cuts are left out.
    """
    homes, size = cells.locate(sites), len(cells.shares)
    fractions = cells.steps(sites) * 2.0 ** cells.depths[homes, None] % 1
    counts, excess, variance = np.bincount(homes, minlength=size), [], []
    for halvings in _LOOKS:
        shape = [size, *[2**halvings] * sites.shape[1]]
        parts = np.ravel_multi_index((homes, *(fractions * 2**halvings).astype(int).T), shape)
        parts, together = np.unique(parts, return_counts=True)
        chance, pairs = 1 / prod(shape[1:]), counts * (counts - 1) / 2
        close = np.bincount(parts // prod(shape[1:]), together * (together - 1) / 2, size)
        excess.append(close - chance * pairs)
        variance.append(chance * (1 - chance) * pairs)
    is_whole = cells.shares == 1
    return np.array(excess) * is_whole, np.array(variance) * is_whole
