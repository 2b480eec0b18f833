"""A density's sample, and its log-likelihood in NumPy, from which a base and a basis are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.domains.margins import Arc
from pymc_bnp.processes import Process
from pymc_bnp.solvers.density.base import DensityGrid

_BINS = {1: 2**14, 2: 2**8}
_MOST_ROWS = 10_000
_CHANCE_POWER = 20.0  # a periodogram's ordinates are standard exponential


@dataclass(frozen=True, eq=False)
class DensitySample:
    """Rows of any covariates and then `width` observed columns. `counts` include the power rho.

    `groups` numbers each row's density from 0, and skips no number.
    """

    points: Array
    width: int
    groups: Array
    counts: Array

    @property
    def y(self) -> Array:
        """The observed columns."""
        return self.points[:, -self.width :]

    @property
    def given(self) -> Array:
        """The rows of covariates, or else one empty row."""
        covariates = self.points[:, : -self.width]
        return covariates if covariates.shape[1] else covariates[:1]

    @property
    def totals(self) -> Array:
        """The sum of each group's counts."""
        return np.bincount(self.groups, self.counts)

    @property
    def in_largest_group(self) -> Array:
        """Which rows belong to the group that can show the most detail."""
        return self.groups == np.argmax(self.totals)

    def at(self, rows: Array | slice) -> DensitySample:
        """Keep some rows, and number their groups anew."""
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return replace(self, points=self.points[rows], groups=groups, counts=self.counts[rows])

    def condensed(self, space: DensityGrid) -> DensitySample:
        """Merge the rows of a group that no basis tells apart."""
        if space.is_conditional:
            return self
        rows, index = distinct_rows(np.c_[self.groups, self.y])
        if len(rows) > _MOST_ROWS:
            cells = space.levels(self.y)
            if space.margins:
                unit = (cells - cells.min(axis=0)) / np.ptp(cells, axis=0)
                cells = np.floor(unit * (_BINS[self.width] - 1))
            index = distinct_rows(np.c_[self.groups, cells])[1]
        first, counts = np.unique(index, return_index=True)[1], np.bincount(index, self.counts)
        y = self.y[first]
        # Angles and nodes have no mean.
        if len(y) < len(rows) and space.margins and not isinstance(space.margins[0], Arc):
            means = np.column_stack([np.bincount(index, self.counts * x) for x in self.y.T])
            y = (means / counts[:, None]).clip(self.y.min(axis=0), self.y.max(axis=0))
        return DensitySample(y, self.width, self.groups[first], counts)


class DensityLikelihood:
    """A sample's log-likelihood on one grid and some bases. f and weights have a row a group."""

    def __init__(
        self, space: DensityGrid, process: Process, bases: Sequence[Any], sample: DensitySample
    ) -> None:
        self.space, self.design = space, space.design(process, bases, sample.given)
        self.design.masses = space.masses  # a rounded sample has at most an exact one's information
        cells = space.cells(sample.y, sample.groups)
        self._chunks = [(sample.counts[part], rule) for part, rule in cells]
        self._log_weights = space.log_weights
        self.totals = sample.counts if space.is_conditional else sample.totals
        # A line search ends where the next step starts.
        self._values, self._evaluations = Memo(), Memo()

    def f_at(self, weights: Array) -> Array:
        """Return f on the grid."""
        return self._values.get((weights,), lambda: self.design.apply(weights.T).T)

    def __call__(self, f: Array) -> tuple[float, Array]:
        """Return the value, and its gradient in f."""
        return self._evaluations.get((f,), lambda: self._evaluate(f))

    def _evaluate(self, f: Array) -> tuple[float, Array]:
        normalisers, masses = _normalised(f.reshape(len(self.totals), -1) + self._log_weights)
        value, slope = -self.totals @ normalisers, -(self.totals[:, None] * masses).ravel()
        flat = f.ravel()
        for counts, cells in self._chunks:
            width = cells.to_points.shape[1]
            logs = (cells.to_points @ flat[:width]).reshape(len(counts), -1) + cells.log_weights
            terms, shares = _normalised(logs)
            value += counts @ terms
            slope[:width] += (counts[:, None] * shares).ravel() @ cells.to_points
        return float(value), slope.reshape(f.shape)

    def quadratics(self, f: Array) -> list[tuple[Array, Array]]:
        """Return each group's expected Hessian about f, and its linear term, in the weights."""
        found = []
        for own, slope, count in zip(f, self(f)[1], self.totals, strict=False):
            masses = self.space.masses(own)
            centred = own.reshape(masses.shape)
            centred = centred - (masses * centred).sum(axis=1, keepdims=True)
            linear = self.design.adjoint(slope + count * (masses * centred).ravel())
            found.append((count * self.design.expected_hessian(own), linear))
        return found


def _normalised(logs: Array) -> tuple[Array, Array]:
    """Return each row's log-sum-exp and its softmax, from one pass."""
    shares = softmax(logs, axis=1)
    return logs.max(axis=1) - np.log(shares.max(axis=1)), shares


def is_line(space: DensityGrid) -> bool:
    """Return whether f is a function of one continuous coordinate."""
    return len(space.margins) == 1 and not space.is_conditional


def interpolated(space: Any, f: Array, levels: Array) -> Array:
    """Return f between the nodes of a line, along its last axis."""
    nodes, stencil = space.panels[0].stencil(levels)
    return (f[..., nodes] * stencil).sum(axis=-1)


def frequency_left(space: DensityGrid, f: Array, sample: DensitySample) -> float:
    """Return the frequency at which a sample on a line most departs from f, or else 0."""
    if not is_line(space):
        return 0.0
    [margin], found = space.margins, [(_CHANCE_POWER, 0.0)]
    edges = np.linspace(margin.levels[0], margin.levels[1], _BINS[1] + 1)
    every = softmax(interpolated(space, f, (edges[1:] + edges[:-1]) / 2), axis=1)
    for group, masses in enumerate(every):
        # A rounded value is placed within its cell as the fit would place it.
        y = sample.y[sample.groups == group, 0]
        below, rng = np.r_[0, masses.cumsum()], np.random.default_rng(0)
        low, high = (np.interp(margin.level(end), edges, below) for end in margin.cell(y, rng))
        counts = np.histogram(low + rng.random(len(y)) * (high - low), below)[0]
        power = np.abs(np.fft.rfft(counts - len(y) * masses, 2 * len(masses))) ** 2
        power *= sample.counts[0] / len(y)
        power /= max(np.median(power) / np.log(2), 1)  # repeated rows raise all of it
        found.append((power.max(), np.pi * np.argmax(power) / np.ptp(edges)))
    return max(found)[1]
