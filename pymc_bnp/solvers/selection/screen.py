"""Test residuals for an effect of one, two or three columns, from their sums over cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from pymc_bnp.common.arrays import Array

_BITS = {1: 10, 2: 4, 3: 2}  # of the finest cells along each column, by the number of columns
ORDERS = tuple(_BITS)
_MOST_SUBSETS = 5_000
_ROUNDING = 1e-8


@dataclass(frozen=True)
class Effect:
    """About how many nats these columns would gain, and the cells along each that show it."""

    columns: tuple[int, ...]
    nats: float
    cells: int


def subsets(order: int, active: Sequence[int], idle: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the sets of columns to test. Of too many, each keeps one idle column at most."""
    if order == 1 or comb(len(active) + len(idle), order) <= _MOST_SUBSETS:
        return [*combinations([*active, *idle], order)]
    found = [(*own, j) for own in combinations(active, order - 1) for j in idle]
    return found if order == 2 else found[:_MOST_SUBSETS]


def effects(columns: Array, scores: Array, tested: list[tuple[int, ...]]) -> list[Effect]:
    """Return the effects that testing so many sets does not explain, the strongest first.

    `columns` has one in each row. Each cell's sum is scaled by its own scores, so uneven noise and
    outliers raise no alarm.
    """
    if not tested:
        return []
    order, low = len(tested[0]), columns.min(axis=1, keepdims=True)
    cells, spans = 2 ** _BITS[order], np.ptp(columns, axis=1, keepdims=True)
    codes = ((columns - low) * (cells / np.where(spans > _ROUNDING, spans, np.inf))).astype(np.intp)
    codes.clip(max=cells - 1, out=codes)
    tables, weights = np.empty((2, len(tested), cells**order)), (scores, scores**2)
    for i, subset in enumerate(tested):
        index = codes[subset[0]]
        for j in subset[1:]:
            index = index * cells + codes[j]
        tables[:, i] = [np.bincount(index, one, cells**order) for one in weights]
    statistics, counts = [], []
    while cells > 1:
        sums, squares = tables
        statistics.append((sums**2 / squares.clip(1e-300)).sum(axis=1))
        counts.append((squares > 0).sum(axis=1).clip(1))
        halves = tables.reshape(2, len(tested), *[cells := cells // 2, 2] * order)
        tables = halves.sum(axis=tuple(range(3, halves.ndim, 2))).reshape(2, len(tested), -1)
    statistic, count = np.array(statistics[::-1]), np.array(counts[::-1])
    # The gain of a normal effect for each cell, at its likeliest variance.
    excess = (statistic - count).clip(0)
    nats = (excess - count * np.log1p(excess / count)).max(axis=0) / 2
    # Finer cells always explain a little more, so the coarsest that explain half give the scale.
    levels = np.argmax(excess >= excess.max(axis=0) / 2, axis=0)
    found = np.flatnonzero(nats > np.log(len(tested)) + order + 1)
    return [Effect(tested[i], nats[i], 2 << levels[i]) for i in found[np.argsort(-nats[found])]]
