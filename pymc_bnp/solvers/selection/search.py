"""The search of all the rows for the inputs, or the directions, that f needs.

It fits those that it has, tests the residuals against every input, and adds what they show. It
ends when they show nothing that raises the marginal likelihood.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy.linalg import orth

from pymc_bnp.bridge.graphs import length
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.processes.selection import Projected
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.selection import screen
from pymc_bnp.solvers.selection.compression import Compression
from pymc_bnp.solvers.selection.fits import LARGEST_GAP, Estimate, Features, Fitter

FIRST_SIZE = 500  # the most anchors until the inputs are known, since early fits are too rough
FEWEST = 200  # anchors, which cost little
_MAX_REFITS, _MAX_ROUNDS, _MAX_FAILURES = 8, 30, 3
_SETTLED_NATS, DOUBT_NATS = 2.0, 5.0
_BATCH, _BATCH_SHARE, _ALIKE = 5, 0.05, 0.5  # inputs added at once, their nats, their correlation
SPARE = 0.03  # the prior variance, in squared standard errors, of what only spare anchors serve
_FEATURED = 60  # inputs that have such features
_WAVES, _MOST_WAVES = 300, 30  # in all, and along one input


@dataclass(frozen=True, eq=False)
class Fixed(Storable):
    """What the user gave as numbers, or else `None`, and the most directions in a subspace."""

    bandwidth: Any
    scale: float | None
    noise: float | None
    selection: Array | None  # a pattern or a frame
    dimension: int | None
    width: int

    @classmethod
    def of(cls, leaf: Any, noise: float | None) -> Fixed:
        """Read a selecting term, whose other hyperparameters are tensors."""
        given = {k: v for k, v in leaf.hyperparameters.items() if not isinstance(v, Variable)}
        selection = given.get("pattern", given.get("frame"))
        width = int(length(leaf.frame.T)) if isinstance(leaf, Projected) else 0
        dimension = int(given["dimension"]) if "dimension" in given else None
        return cls(given.get("bandwidth"), given.get("scale"), noise, selection, dimension, width)


@dataclass(frozen=True, eq=False)
class Found:
    """An estimate, statistics that serve the posterior about it, and their gap tr(K − Q) / σ²."""

    at: Estimate
    log_evidence: float
    start: dict[str, Any]  # the hyperparameters, as the model has them
    compression: Compression
    gap: float


@dataclass(frozen=True, eq=False)
class Fit:
    """An estimate, and what it leaves of the rows."""

    at: Estimate
    residuals: Array
    slopes: Array  # of the posterior mean, along each direction
    gap: float

    @property
    def resolution(self) -> float:
        """The nats by which other anchors could change its log density."""
        return _SETTLED_NATS + self.gap / 10


def _standardised(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    return centred / centred.std(axis=0).clip(1e-8)


class Search:
    """The loop that every prior shares. `moves.py` has what differs between them."""

    margin = 1.1  # on the bandwidths, since the posterior spreads about its estimate
    fewest = FEWEST

    def __init__(self, leaf: Any, fixed: Fixed, data: Observations, level: float) -> None:
        self.values, self.owners = leaf.coordinates(data.points, np.arange(leaf.domain.ndim))
        self.fixed, self.inputs, self.width = fixed, leaf.domain.ndim, len(self.owners)
        self.fitter, self.weights = Fitter(self.values, data, level), 1 / data.noise_weights
        self.is_free = np.array(
            [one is None for one in (fixed.bandwidth, fixed.scale, fixed.noise)]
        )
        self.may_add = fixed.selection is None and not np.ndim(fixed.bandwidth)
        self.sizes = FEWEST, FIRST_SIZE

    def run(self, fewest: int, most: int) -> Found:
        fixed, spread = self.fixed, self.fitter.spread
        noise = fixed.noise or spread**2 * self.weights.mean()
        at = self.first(
            Estimate(np.zeros((0, self.width)), np.zeros(0), fixed.scale or spread, noise)
        )
        for size in dict.fromkeys([min(FIRST_SIZE, most), most]):
            self.sizes = min(FEWEST, size), size
            at = (fit := self.grown(self.settled(at))).at
            if fit.gap <= LARGEST_GAP:
                break
        sizes = max(fewest, self.fewest), most
        found = self.fitter.compress(at, self.margin, sizes, self.features(fit))
        start = self.start(at) | {"scale": float(at.scale)}
        return Found(at, self.fitter.evidence(at, found[0])[0], start, *found)

    def settled(self, at: Estimate) -> Fit:
        """Alternate between statistics that suit an estimate, and the best estimate under them."""
        best, top = None, -np.inf
        for _ in range(_MAX_REFITS):
            given, gap = self.fitter.compress(at, self.margin, self.sizes)
            start, mode = self.fitter.maximize(at, given, self.groups(at), self.is_free)
            if best and start.log_density < top and len(at.directions) == len(best.at.directions):
                break
            best, top = Fit(mode, *self.fitter.residuals(mode, given), gap), start.log_density
            at, gain = self.improved(best, given)
            if mode.log_density + gain < start.log_density + best.resolution:
                break
        assert best
        return best

    def grown(self, fit: Fit) -> Fit:
        """Add what the residuals show, while that pays."""
        tried: set[bytes] = set()
        failures = 0
        for _ in range(_MAX_ROUNDS):
            if failures == _MAX_FAILURES or (at := self._next(fit, tried)) is None:
                break
            other = self.settled(at)
            gain = other.at.log_density - fit.at.log_density
            failures += gain < fit.resolution
            fit = other if self.is_kept(fit.at, other.at, gain) else fit
        return fit

    def _next(self, fit: Fit, tried: set[bytes]) -> Estimate | None:
        """Return an estimate with the strongest effects of the lowest order that are untried."""
        at, others = fit.at, self.other_directions(fit)
        directions = np.vstack([at.directions, others, np.eye(self.width)])
        count, along = len(at.directions), self.values @ directions[: -self.width].T
        raw = np.vstack([along.T, self.values.T])
        # An input that is nearly an active one shows only by their difference.
        basis = orth(np.c_[np.ones(len(along)), along[:, :count]])
        partial = np.vstack([raw[:count], raw[count:] - raw[count:] @ basis @ basis.T])
        is_idle = (np.ptp(partial[count:], axis=1) > 1e-8) & self.may_add
        idle, scores = (count + np.flatnonzero(is_idle)).tolist(), fit.residuals * self.weights
        alone = cache(lambda known: screen.effects(partial[:count], scores, [known]))
        for order, columns in ((1, raw), *((order, partial) for order in screen.ORDERS)):
            found = screen.effects(columns, scores, screen.subsets(order, range(count), idle))
            taken: list[screen.Effect] = []
            for effect in found:
                own = list(effect.columns)
                bandwidth = effect.cells / 2 / np.ptp(raw[own], axis=1).max()
                if taken and not self._may_join(effect, taken, raw, count):
                    continue
                # What the anchors leave of the active columns would show with any other one.
                known = tuple(j for j in own if j < count)
                if 0 < len(known) < order and any(one.nats > effect.nats for one in alone(known)):
                    continue
                if not (wider := self.extended(at, directions[own], bandwidth, effect.nats)):
                    continue
                key = np.c_[wider.directions.round(1), np.log2(wider.bandwidths).round()] + 0.0
                if key.tobytes() not in tried:
                    tried.add(key.tobytes())
                    at, taken = wider, [*taken, effect]
            if taken:
                return at
        return None

    def _may_join(
        self, effect: screen.Effect, taken: list[screen.Effect], columns: Array, count: int
    ) -> bool:
        """Main effects are added together if they are alike in size and scale, and not proxies."""
        if len(effect.columns) > 1 or len(taken) >= self.batch(count):
            return False
        if effect.nats < _BATCH_SHARE * taken[0].nats or effect.cells > 2 * taken[0].cells:
            return False
        correlations = np.corrcoef(columns[[one.columns[0] for one in (effect, *taken)]])
        return bool(np.abs(correlations[0, 1:]).max() < _ALIKE)

    def main_effects(self, fit: Fit) -> tuple[Array, Array]:
        """Return lines and spare waves, in the inputs where the residuals slope or curve most."""
        lines, scores = _standardised(self.values), fit.residuals * self.weights
        own = np.argsort((scores @ lines) ** 2 + (scores @ _standardised(lines**2)) ** 2)
        own = own[-_FEATURED:]
        orders = 2 + np.arange(min(_WAVES // len(own), _MOST_WAVES))
        waves = np.cos(np.pi * orders * (self.values[:, own, None] + 0.5)) * 2 / orders
        return lines[:, own], SPARE**0.5 * waves.reshape(len(lines), -1)

    def batch(self, count: int) -> int:
        """Return how many inputs may join so many at once."""
        return max(_BATCH, count)

    def other_directions(self, fit: Fit) -> Array:
        """Return those to test besides the inputs."""
        return np.zeros((0, self.width))

    def groups(self, at: Estimate) -> Array:
        """Return which directions share a bandwidth."""
        return np.zeros(len(at.directions), dtype=int)

    def improved(self, fit: Fit, given: Compression) -> tuple[Estimate, float]:
        """Return an estimate with better directions, and about how many nats they gain."""
        return fit.at, 0.0

    def is_kept(self, old: Estimate, new: Estimate, gain: float) -> bool:
        """Return whether the anchors should serve the new estimate. The sampler settles doubts."""
        return gain > -DOUBT_NATS

    def first(self, empty: Estimate) -> Estimate:
        """Return where the search starts."""
        raise NotImplementedError

    def extended(
        self, at: Estimate, directions: Array, bandwidth: float, nats: float
    ) -> Estimate | None:
        """Return an estimate that could follow an effect along these, unless it already does."""
        raise NotImplementedError

    def features(self, fit: Fit) -> Features:
        """Return the changes in f that the posterior makes besides those of its kernel."""
        raise NotImplementedError

    def start(self, at: Estimate) -> dict[str, Any]:
        """Return the hyperparameters other than the scale."""
        raise NotImplementedError
