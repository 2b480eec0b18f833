"""How many knots a term needs, so that what their interpolation leaves out changes nothing."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.base import LEVELS_PER_OCTAVE
from pymc_bnp.solvers.sparse.knots import KnotMargin
from pymc_bnp.solvers.sparse.prior import Grid

MAX_NODES = 2**18
_REFERENCE_STEP = 0.5  # saved draws rely on it
_FIRST_NODES = 900
_FEWEST = 24  # knots, for each group
_NEARLY_ALL = 0.7  # of the sites, past which interpolation saves nothing
# What is left out may be this share of the noise's variance. Leaving it out may move the posterior
# mean by about a twentieth of a standard deviation, which is this value of `Omission.shift`.
_OF_NOISE, _SHIFT = 0.01, 0.01
_BIAS = 0.4  # in standard deviations, of the weighted total of f that the link biases most
# Other knots take another pilot, so these are let pass.
_TOLERATED_EXCESS, _TOLERATED_DISTORTION = 1.3, np.log(2.5)
_MAX_GROWTH = 12  # at once, since a coarse fit misjudges what it cannot see


class Omission(NamedTuple):
    """What interpolation leaves out of f, against the noise and the posterior's uncertainty."""

    of_noise: float
    shift: float
    bias: float

    @property
    def excess(self) -> float:
        """The largest of them, as a multiple of what is tolerated."""
        return max(self.of_noise / _OF_NOISE, self.shift / _SHIFT, self.bias / _BIAS)


class Signal(NamedTuple):
    """A fitted grid: its variance, its margins' log hyperparameters, and the data's precision."""

    variance: float
    logs: Sequence[Array]
    information: float
    rows: int
    spread: float  # of the likelihood's `Skew`, whose mean the paths correct for


def count_at(level: int) -> int:
    """Return the number of knots at a level."""
    return int(np.ceil(2 ** (level / LEVELS_PER_OCTAVE) - 1e-6))


def level_of(count: float) -> int:
    """Return the lowest level with this many knots."""
    return int(np.ceil(LEVELS_PER_OCTAVE * np.log2(max(count - 1, 1) + 1e-3)))


def margin_levels(margin: KnotMargin) -> list[int]:
    """Return the whole numbers that stand for a margin's knots and table."""
    reference = np.round(margin.reference / _REFERENCE_STEP).astype(int).tolist()
    return [level_of(margin.count), margin.fineness, *reference]


def at_levels(margin: KnotMargin, levels: Iterator[int]) -> KnotMargin:
    """Invert `margin_levels`, taking as many as it needs."""
    count, fineness = count_at(next(levels)), next(levels)
    reference = np.array([next(levels) for _ in margin.reference], dtype=float)
    return margin.resized(count, _REFERENCE_STEP * reference, fineness)


def resized(margin: KnotMargin, count: float, logs: Array) -> KnotMargin:
    """Return the margin nearest to these that has levels."""
    count = len(margin.sites) if count > _NEARLY_ALL * len(margin.sites) else count
    levels = level_of(count), margin.fineness, *np.round(logs / _REFERENCE_STEP)
    return at_levels(margin, iter(levels))


def _fewest(margin: KnotMargin) -> int:
    return min(_FEWEST * margin.group_count, len(margin.sites))


def within(grid: Grid, nodes: int) -> Grid:
    """Thin a grid's largest margins until it has about this many nodes, if it can."""
    while grid.size > nodes:
        margins: list[Any] = list(grid.margins)
        able = [i for i, one in enumerate(margins) if isinstance(one, KnotMargin)]
        able = [i for i in able if margins[i].count > 2 * _fewest(margins[i])]
        if not able:
            break
        own = margins[i := max(able, key=lambda i: margins[i].count)]
        margins[i] = own.evolve(count=count_at(level_of(own.count) - LEVELS_PER_OCTAVE))
        grid = grid.evolve(margins=margins)
    return grid


def coarsest(grid: Grid) -> Grid:
    """Return the version at which a search starts."""
    grid = within(grid, _FIRST_NODES)
    margins = [
        one.evolve(fineness=0) if isinstance(one, KnotMargin) else one for one in grid.margins
    ]
    return grid.evolve(margins=margins)


def _omitted(grid: Grid, signal: Signal) -> Array:
    """Return the variance that each margin leaves out."""
    pairs = zip(grid.margins, signal.logs, strict=True)
    shares = [
        one.omitted_variance(logs) if isinstance(one, KnotMargin) else 0 for one, logs in pairs
    ]
    return signal.variance * np.array(shares, dtype=float)


def _omission(grid: Grid, signal: Signal, omitted: float, posterior: float) -> Omission:
    """The data would have revealed a share of what is omitted, by their precision for each node."""
    revealed = min(omitted * signal.information / grid.size, 1.0)
    of_noise, shift = omitted * signal.information / signal.rows, revealed * omitted / posterior
    return Omission(of_noise, shift, signal.spread * omitted * np.sqrt(signal.information) / 2)


def level_bias(grid: Grid, signal: Signal) -> float:
    """Return the bias of the level of f under a skew of 1, in its standard deviations."""
    return float(_omitted(grid, signal).sum() * np.sqrt(signal.information) / 2)


def refinements(grid: Grid, signal: Signal) -> Iterator[tuple[Grid, Omission, float]]:
    """Yield ever finer versions of a grid, what each omits, and the posterior variance of f.

    That variance is about the least squared error of a fit by any number of nodes.
    """
    margins: list[Any] = [
        resized(one, _fewest(one), logs) if isinstance(one, KnotMargin) else one
        for one, logs in zip(grid.margins, signal.logs, strict=True)
    ]
    posterior = signal.variance
    while True:
        own = grid.evolve(margins=list(margins))
        omitted = _omitted(own, signal)
        posterior = min(posterior, omitted.sum() + own.size / signal.information)
        yield own, (omission := _omission(own, signal, omitted.sum(), posterior)), posterior
        if not omitted.max() > 0:
            return
        i, step = int(np.argmax(omitted)), 1.18 if omission.excess < 3 else 2.0
        count = count_at(level_of(step * (margins[i].count - 1)))
        margins[i] = resized(grid.margins[i], max(count, margins[i].count + 1), signal.logs[i])  # type: ignore[arg-type]


def needed(grid: Grid, signal: Signal, most: int = MAX_NODES) -> Grid:
    """Return the coarsest version of a grid that serves, or else the finest within `most` nodes."""
    found = None
    for finer, omission, _ in refinements(grid, signal):
        if found and finer.size > most:
            break
        found = finer
        if omission.excess <= 1:
            break
    return found or grid


def posterior_variance(grid: Grid, signal: Signal) -> float:
    """Return about that of f."""
    return next(
        variance
        for finer, omission, variance in refinements(grid, signal)
        if finer.size >= grid.size / 2 or omission.excess <= 1
    )


def omission_of(grid: Grid, signal: Signal) -> Omission:
    """Return what a grid omits, as it is."""
    if not (omitted := _omitted(grid, signal).sum()):
        return Omission(0.0, 0.0, 0.0)
    return _omission(grid, signal, omitted, posterior_variance(grid, signal))


def suited(grid: Grid, signal: Signal) -> Grid:
    """Return the grid itself if it serves. Otherwise its knots grow, or are chosen anew."""
    counts = [one.size for one in grid.margins]
    if omission_of(grid, signal).excess > _TOLERATED_EXCESS:
        finer = needed(grid, signal, min(_MAX_GROWTH * grid.size, MAX_NODES))
        counts = [one.size for one in finer.margins] if finer.size > grid.size else counts
    share = posterior_variance(grid, signal) / signal.variance
    margins, is_suited = list(grid.margins), prod(counts) == grid.size
    for i, old in enumerate(grid.margins):
        if isinstance(old, KnotMargin):
            new = resized(old, counts[i], signal.logs[i])
            margins[i] = new = new.evolve(fineness=max(new.fineness_for(share), old.fineness))
            is_suited &= np.ptp(np.log(new.metric / old.metric)) <= _TOLERATED_DISTORTION
            is_suited &= new.neighbors <= old.neighbors and new.fineness == old.fineness
    return grid if is_suited else grid.evolve(margins=margins)
