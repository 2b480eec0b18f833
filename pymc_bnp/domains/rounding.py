"""How a sample was rounded, as its ties show."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_bnp.common.arrays import Array

# Heaps are sought at these multiples of the finest step: decimal ones, dozens and minutes.
_MULTIPLES = sorted(
    {m * 10**k for m in (1, 2, 5, 25) for k in range(7)} | {3, 4, 6, 7, 12, 15, 24, 30, 60}
)
_LEAST_EXCESS = 0.25  # of the count that its neighbours predict for a heap
_COARSE_VALUES = 6  # each ends in a zero by chance one time in ten
_COARSEST_GRAIN = 0.1  # of the sample's spread: values further apart are clusters
_ATOM_TIES = 5  # times as many as the usual value has
_ATOM_WIDTH = 0.01  # of the interquartile range


class Rounding(NamedTuple):
    """Each value was rounded to one of `steps`, finest first, with probabilities `shares`.

    A first step of 0 leaves a value as it is. The coarser steps count from `anchor`. An *atom* is a
    value that recurs among unrounded ones, and it has a cell of its own. With `digits`, values
    have no more than that many significant ones. No cell is narrower than `grain`, the spacing of
    values that were rounded in other units and then converted.
    """

    steps: Sequence[float]
    shares: Sequence[float] = (1.0,)
    anchor: float = 0.0
    atoms: Sequence[float] = ()
    atom_width: float = 0.0
    digits: int = 0
    grain: float = 0.0

    @classmethod
    def infer(cls, values: Array) -> Rounding:
        """Find the steps, heaps, atoms and digits that explain a sample's ties."""
        finest = infer_resolution(values)
        distinct, counts = np.unique(values, return_counts=True)
        if finest and (digits := _significant_digits(distinct, finest)):
            return cls([finest], digits=digits)
        if counts.max() < 3 or len(distinct) < 3:
            return cls([finest])
        unit = finest or infer_resolution(np.repeat(distinct[counts > 1], 2))
        low, high = np.quantile(values, [0.05, 0.95], method="nearest")
        anchor = float(distinct[np.argmax(counts * (distinct >= low) * (distinct <= high))])
        heaps = _heaps((values - anchor) / unit, not finest) if unit else {}
        shares = [max(1 - sum(heaps.values()), 0.01), *heaps.values()]
        found = cls([finest, *(unit * m for m in heaps)], [s / sum(shares) for s in shares], anchor)
        is_plain = ~found.cells(distinct)[0][:, 1:].any(axis=1)
        grain = _grain(distinct[is_plain], counts[is_plain], finest)
        if grain < _COARSEST_GRAIN * (high - low):
            found = found._replace(grain=grain)
        is_atom = (counts >= _ATOM_TIES * _usual(counts)) & ~found.cells(distinct)[0].any(axis=1)
        if not is_atom.any():
            return found
        width = _ATOM_WIDTH * float(np.ptp(np.quantile(distinct, [0.25, 0.75])))
        return found._replace(atoms=distinct[is_atom].tolist(), atom_width=width)

    @property
    def is_uniform(self) -> bool:
        """Whether all values have cells of one width."""
        return len(self.steps) == 1 and not (self.atoms or self.digits or self.grain)

    def cells(self, values: Array) -> tuple[Array, Array]:
        """Return the widths of the cells that each value may stand for, and their probabilities.

        Both have a column for each step. The probabilities are those under a flat density.
        """
        widths = np.tile(np.array(self.steps, dtype=float), (len(values), 1))
        for width, step in zip(widths.T[1:], self.steps[1:], strict=True):
            gaps = np.abs(values - self._nearest(values, step))
            width[gaps > (self.steps[0] / 4 or 1e-9 * step)] = 0.0
        widths[np.isin(values, self.atoms), 0] = self.atom_width
        if self.digits:
            widths[:, 0] = _last_place(values, self.digits).clip(self.steps[0])
        widths[:, 0] = widths[:, 0].clip(self.grain)
        odds = widths * self.shares
        odds[~odds.any(axis=1), 0] = 1.0
        return widths, odds / odds.sum(axis=1, keepdims=True)

    def heap(self, values: Array) -> Array:
        """Round draws as the sample was, but for the finest step."""
        if self.digits:
            places = _last_place(values, self.digits)
            return places * np.round(values / places)
        heaped = values.copy()
        for step, end in zip(self.steps[1:], np.cumsum(self.shares)[:-1], strict=True):
            # A draw's late digits are uniform, and all but independent of its early ones.
            chosen = 1e4 * np.pi * (values - self.anchor) / self.steps[1] % 1 > end
            heaped[chosen] = self._nearest(values[chosen], step)
        for atom in self.atoms:
            heaped[np.abs(values - atom) < self.atom_width / 2] = atom
        return heaped

    def _nearest(self, values: Array, step: float) -> Array:
        return self.anchor + step * np.round((values - self.anchor) / step)


def infer_resolution(values: Array) -> float:
    """Return the widest step that the values are multiples of, if there are ties, or else 0."""
    ordered = np.sort(values)
    gaps = np.diff(ordered)
    # Arithmetic on rounded data leaves ties a few bits apart. A far value says nothing of that.
    extent = np.minimum(np.ptp(ordered), 1e3 * (np.abs(ordered[1:]) + np.median(np.abs(ordered))))
    gaps = gaps[gaps > 1e-9 * extent]
    if len(gaps) in (0, len(values) - 1):
        return 0.0
    smallest = np.sort(gaps)[:200]
    # The error in the step adds up over a long gap, until it is a multiple of nothing.
    smallest = smallest[smallest < 1e6 * smallest[0]]
    for parts in range(1, 21):
        steps = np.round(smallest / (smallest[0] / parts))
        width = smallest.sum() / steps.sum()
        if np.abs(smallest / width - steps).max() < 0.02:
            return float(width)
    return 0.0


def _usual(counts: Array) -> float:
    """Return the mean of the counts, which an atom's own must not raise."""
    return float(counts.clip(None, _ATOM_TIES * np.median(counts)).mean())


def _grain(distinct: Array, counts: Array, finest: float) -> float:
    """Return the spacing of the tied values, if `finest` is too fine to explain them, or else 0.

    Under a smooth density, twice as many pairs are one step apart as are tied.
    """
    if len(distinct) < _COARSE_VALUES:
        return 0.0
    counts = counts.clip(None, np.sort(counts)[-3])  # an atom or two is another matter
    ties, below = counts @ (counts - 1) / 2, counts.cumsum()

    def pairs_within(gap: float) -> float:
        return counts @ (below[np.searchsorted(distinct, distinct + gap, "right") - 1] - below)

    if pairs_within(1.5 * finest) >= ties - 5 * np.sqrt(ties):
        return 0.0
    gaps = np.geomspace(np.diff(distinct).min(), np.ptp(distinct), 1_000)
    return float(gaps[bisect_left(gaps, ties, hi=len(gaps) - 1, key=pairs_within)])


def _last_place(values: Array, digits: int) -> Array:
    return 10 ** (np.floor(np.log10(np.abs(values).clip(1e-300)) + 1e-9) + 1 - digits)


def _significant_digits(distinct: Array, finest: float) -> int:
    """Return how many digits the values keep, if many are coarser than `finest` for it, or 0."""
    for digits in range(1, 7):
        places = _last_place(distinct, digits)
        if np.abs(distinct / places - np.round(distinct / places)).max() < 1e-6:
            return digits if np.count_nonzero(places > 2 * finest) >= _COARSE_VALUES else 0
    return 0


def _heaps(positions: Array, are_unrounded: bool) -> dict[int, float]:
    """Return the multiples at which values heap, finest first, and the share rounded to each."""
    whole = np.round(positions)
    ticks = np.sort(whole[np.abs(positions - whole) < (1e-6 if are_unrounded else 0.25)])
    low, high = np.quantile(positions, [0.01, 0.99])

    def count(at: Array) -> Array:
        return np.searchsorted(ticks, at, "right") - np.searchsorted(ticks, at)

    def around(at: Array, gap: int) -> Array:
        return (count(at - gap) + count(at + gap)) / 2

    def unclaimed(at: Array) -> Array:
        return at[(at[:, None] % np.array(list(heaps)) != 0).all(axis=1)]

    heaps: dict[int, float] = {}
    for multiple in _MULTIPLES[: None if are_unrounded else 0 : -1]:
        near = np.unique(np.round(ticks / multiple)) * multiple
        points = unclaimed(near)
        if not len(points) or high - low < (2 if multiple > 4 else 4) * multiple:
            continue
        # Neighbours on each finer step say, by cubic interpolation, what a count should be.
        seen, guesses = count(points), [np.zeros(len(points))]
        for gap in (gap for gap in _MULTIPLES if gap < multiple and not multiple % gap):
            guesses.append(((9 * around(points, gap) - around(points, 3 * gap)) / 8).clip(0))
        beside, beyond = around(points, 1).sum(), around(points, 3).sum()
        # A peak of the density has shoulders, and a heap has none.
        are_peaks = multiple > 4 and beside - 1.5 * beyond > 3 * np.sqrt(beside)
        if not are_peaks and all(_are_heaps(seen, guess) for guess in guesses):
            expected = max(guesses, key=np.sum)
            own = len(unclaimed(multiple * np.arange(4200.0))) / 4200
            heaps[multiple] = float((seen - expected).sum() / len(positions) / own)
    return dict(sorted(heaps.items()))


def _are_heaps(seen: Array, expected: Array) -> bool:
    """A few large counts may be modes, so the excess must hold without the largest third."""
    totals = seen + expected
    busy = np.argsort(-totals)[: np.count_nonzero(totals > 0.05 * np.sort(totals)[-2:][0])]
    rest = busy[np.argsort((seen - expected)[busy])][: 2 * len(busy) // 3]
    return len(busy) > 2 and all(
        (seen - expected)[rows].sum()
        > max(z * np.sqrt(totals[rows].sum()), _LEAST_EXCESS * expected[rows].sum())
        for rows, z in ((busy, 5.0), (rest, 2.5))
    )
