"""The search of all the rows for the inputs, or the directions, that f needs.

It fits those that it has, tests the residuals against every input, and adds what they show. It
ends when they show nothing that raises the marginal likelihood.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from pytensor.graph.basic import Variable
from scipy.linalg import null_space, orth

from pymc_bnp.bridge.graphs import length
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.hyperpriors.subspace import orthonormal_rows
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.selection import Projected, Sparse
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.selection import screen
from pymc_bnp.solvers.selection.compression import Compression
from pymc_bnp.solvers.selection.fits import GAP, LARGEST_GAP, Estimate, Features, Fitter

FIRST_SIZE = 500  # the most anchors until the inputs are known, since early fits are too rough
_FEWEST = 200  # anchors, which cost little
_MAX_REFITS, _MAX_ROUNDS, _MAX_FAILURES = 8, 30, 3
_SETTLED_NATS, _DOUBT_NATS = 2.0, 5.0
_BATCH, _BATCH_SHARE, _ALIKE = 5, 0.05, 0.5  # inputs added at once, their nats, their correlation
_ROUGHER = 1.5
# Prior variances, in squared standard errors. The anchors always serve a feature of the first,
# and spare ones serve the second. The third is an idle input's under a horseshoe.
_NEEDED, _SPARE, _IDLE = 3 * GAP, 0.03, 16.0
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


def search(process: Process, fixed: Fixed, data: Observations, sizes: tuple[int, int]) -> Found:
    """Search for the last term of the process. `sizes` bound the number of anchors."""
    *intercepts, leaf = process.terms
    kind = (
        _Directions if isinstance(leaf, Projected) else _Pattern if type(leaf) is Sparse else _Rates
    )
    level = float(sum(one.variance(data.points[:1])[0] for one in intercepts))
    with np.errstate(all="ignore"):
        return kind(leaf, fixed, data, level).run(*sizes)


@dataclass(frozen=True, eq=False)
class _Fit:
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


class _Search:
    margin = 1.1  # on the bandwidths, since the posterior spreads about its estimate
    fewest = _FEWEST

    def __init__(self, leaf: Any, fixed: Fixed, data: Observations, level: float) -> None:
        self.values, self.owners = leaf.coordinates(data.points, np.arange(leaf.domain.ndim))
        self.fixed, self.inputs, self.width = fixed, leaf.domain.ndim, len(self.owners)
        self.fitter, self.weights = Fitter(self.values, data, level), 1 / data.noise_weights
        self.is_free = np.array(
            [one is None for one in (fixed.bandwidth, fixed.scale, fixed.noise)]
        )
        self.may_add = fixed.selection is None and not np.ndim(fixed.bandwidth)
        self.sizes = _FEWEST, FIRST_SIZE

    def run(self, fewest: int, most: int) -> Found:
        fixed, spread = self.fixed, self.fitter.spread
        noise = fixed.noise or spread**2 * self.weights.mean()
        at = self.first(
            Estimate(np.zeros((0, self.width)), np.zeros(0), fixed.scale or spread, noise)
        )
        for size in dict.fromkeys([min(FIRST_SIZE, most), most]):
            self.sizes = min(_FEWEST, size), size
            at = (fit := self.grown(self.settled(at))).at
            if fit.gap <= LARGEST_GAP:
                break
        sizes = max(fewest, self.fewest), most
        found = self.fitter.compress(at, self.margin, sizes, self.features(fit))
        start = self.start(at) | {"scale": float(at.scale)}
        return Found(at, self.fitter.evidence(at, found[0])[0], start, *found)

    def settled(self, at: Estimate) -> _Fit:
        """Alternate between statistics that suit an estimate, and the best estimate under them."""
        best, top = None, -np.inf
        for _ in range(_MAX_REFITS):
            given, gap = self.fitter.compress(at, self.margin, self.sizes)
            start, mode = self.fitter.maximize(at, given, self.groups(at), self.is_free)
            if best and start.log_density < top and len(at.directions) == len(best.at.directions):
                break
            best, top = _Fit(mode, *self.fitter.residuals(mode, given), gap), start.log_density
            at, gain = self.improved(best, given)
            if mode.log_density + gain < start.log_density + best.resolution:
                break
        assert best
        return best

    def grown(self, fit: _Fit) -> _Fit:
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

    def _next(self, fit: _Fit, tried: set[bytes]) -> Estimate | None:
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

    def main_effects(self, fit: _Fit) -> tuple[Array, Array]:
        """Return lines and spare waves, in the inputs where the residuals slope or curve most."""
        lines, scores = _standardised(self.values), fit.residuals * self.weights
        own = np.argsort((scores @ lines) ** 2 + (scores @ _standardised(lines**2)) ** 2)
        own = own[-_FEATURED:]
        orders = 2 + np.arange(min(_WAVES // len(own), _MOST_WAVES))
        waves = np.cos(np.pi * orders * (self.values[:, own, None] + 0.5)) * 2 / orders
        return lines[:, own], _SPARE**0.5 * waves.reshape(len(lines), -1)

    def batch(self, count: int) -> int:
        """Return how many inputs may join so many at once."""
        return max(_BATCH, count)

    def other_directions(self, fit: _Fit) -> Array:
        """Return those to test besides the inputs."""
        return np.zeros((0, self.width))

    def groups(self, at: Estimate) -> Array:
        """Return which directions share a bandwidth."""
        return np.zeros(len(at.directions), dtype=int)

    def improved(self, fit: _Fit, given: Compression) -> tuple[Estimate, float]:
        """Return an estimate with better directions, and about how many nats they gain."""
        return fit.at, 0.0

    def is_kept(self, old: Estimate, new: Estimate, gain: float) -> bool:
        """Return whether the anchors should serve the new estimate. The sampler settles doubts."""
        return gain > -_DOUBT_NATS

    def first(self, empty: Estimate) -> Estimate:
        """Return where the search starts."""
        raise NotImplementedError

    def extended(
        self, at: Estimate, directions: Array, bandwidth: float, nats: float
    ) -> Estimate | None:
        """Return an estimate that could follow an effect along these, unless it already does."""
        raise NotImplementedError

    def features(self, fit: _Fit) -> Features:
        """Return the changes in f that the posterior makes besides those of its kernel."""
        raise NotImplementedError

    def start(self, at: Estimate) -> dict[str, Any]:
        """Return the hyperparameters other than the scale."""
        raise NotImplementedError


class _Rates(_Search):
    """Each input has a bandwidth."""

    margin = 1.25

    def with_rates(self, at: Estimate, rates: Array) -> Estimate:
        own = np.flatnonzero(rates[self.owners])
        directions = 1.0 * np.equal.outer(own, np.arange(self.width))
        return replace(at, directions=directions, bandwidths=rates[self.owners[own]])

    def rates(self, at: Estimate) -> Array:
        found = np.zeros(self.inputs)
        found[self.owners[at.directions.argmax(axis=1)]] = at.bandwidths
        return found

    def first(self, empty: Estimate) -> Estimate:
        return empty if self.is_free[0] else self.with_rates(empty, self.fixed.bandwidth)

    def groups(self, at: Estimate) -> Array:
        return self.owners[at.directions.argmax(axis=1)]

    def extended(
        self, at: Estimate, directions: Array, bandwidth: float, nats: float
    ) -> Estimate | None:
        rates, own = self.rates(at), self.owners[directions.argmax(axis=1)]
        if not self.is_free[0] or _ROUGHER * rates[own].min() > bandwidth:
            return None
        rates[own] = rates[own].clip(bandwidth)
        return self.with_rates(at, rates)

    def features(self, fit: _Fit) -> Features:
        """An idle input's slope is near its standard error, and varies along the active ones."""
        lines, waves = self.main_effects(fit)
        return Features(np.c_[_NEEDED**0.5 * lines, waves], _IDLE**0.5 * lines)

    def start(self, at: Estimate) -> dict[str, Any]:
        # At this bandwidth an idle input has a slope of about one standard error.
        idle = min(np.sqrt(6 * at.noise / self.fitter.precision) / at.scale, 1 / self.inputs)
        return {"bandwidth": self.rates(at).clip(idle)}


class _Pattern(_Rates):
    """The inputs of a pattern share a bandwidth."""

    margin, groups = _Search.margin, _Search.groups
    fewest = 2 * _FEWEST  # weak data leave the patterns with one more input in doubt

    def first(self, empty: Estimate) -> Estimate:
        pattern = np.zeros(self.inputs) if self.fixed.selection is None else self.fixed.selection
        return self.with_rates(empty, pattern * (self.fixed.bandwidth or 1.0))

    def extended(
        self, at: Estimate, directions: Array, bandwidth: float, nats: float
    ) -> Estimate | None:
        pattern, present = self.rates(at) > 0, at.bandwidths.max(initial=0)
        pattern[self.owners[directions.argmax(axis=1)]] = True
        is_rougher = self.is_free[0] and bandwidth > _ROUGHER * present
        wider = self.fixed.bandwidth or (bandwidth if is_rougher else present)
        found = self.with_rates(at, pattern * wider)
        return found if is_rougher or len(found.directions) > len(at.directions) else None

    def improved(self, fit: _Fit, given: Compression) -> tuple[Estimate, float]:
        """Drop the inputs that cost more than they explain, one at a time."""
        at, gain = fit.at, 0.0
        top = self.fitter.evidence(at, given)[0]
        for j in np.flatnonzero(self.rates(at) * self.may_add):
            fewer = self.with_rates(at, self.rates(at) * (np.arange(self.inputs) != j))
            if (reached := self.fitter.evidence(fewer, given)[0]) > top + _DOUBT_NATS:
                at, top, gain = fewer, reached, gain + reached - top
        return at, gain

    def features(self, fit: _Fit) -> Features:
        lines, waves = self.main_effects(fit)
        powers = legvander(lines / np.abs(lines).max(axis=0).clip(1e-8), 4)[..., 1:]
        return Features(waves, 2 * _SPARE**0.5 * (powers / np.arange(1, 5)).reshape(len(lines), -1))

    def start(self, at: Estimate) -> dict[str, Any]:
        bandwidth = float(at.bandwidths[0]) if len(at.bandwidths) else 1.0
        return {"pattern": 1.0 * (self.rates(at) > 0), "bandwidth": bandwidth}


class _Directions(_Search):
    """The directions of a subspace share a bandwidth."""

    def first(self, empty: Estimate) -> Estimate:
        fixed, frame = self.fixed, self.fixed.selection
        if frame is None:
            others = self.other_directions(_Fit(empty, self.fitter.y, np.zeros(0), 0.0))
            frame = np.linalg.qr(np.c_[others.T, np.eye(self.width)])[0]
        dimension = fixed.dimension or (1 if fixed.selection is None else fixed.width)
        directions = orthonormal_rows(frame[:, :dimension], dimension)
        bandwidths = np.full(dimension, fixed.bandwidth or 1.0)
        return replace(empty, directions=directions, bandwidths=bandwidths)

    def batch(self, count: int) -> int:
        return 1

    def _outside(self, at: Estimate) -> tuple[Array, Array]:
        """Return directions that complete the subspace, and the uncorrelated values along them."""
        centred = self.values - self.values.mean(axis=0)
        covariance = centred.T @ centred / len(centred) + 1e-8 * np.eye(self.width)
        others = null_space(at.directions @ covariance)
        variances, axes = np.linalg.eigh(others.T @ covariance @ others)
        others = others @ axes / np.sqrt(variances)
        return others.T, centred @ others

    def other_directions(self, fit: _Fit) -> Array:
        """Return those along which the residuals slope, and curve, most."""
        (others, values), scores = self._outside(fit.at), fit.residuals * self.weights
        curvatures, axes = np.linalg.eigh((values.T * (scores - scores.mean())) @ values)
        found = np.vstack([scores @ values, axes.T[np.argsort(-np.abs(curvatures))[:2]]]) @ others
        return found / np.linalg.norm(found, axis=1, keepdims=True).clip(1e-300)

    def _turns(self, fit: _Fit) -> tuple[Array, Array]:
        """Return the directions outside, and the change in f as each own one turns to each."""
        others, values = self._outside(fit.at)
        return others, (fit.slopes[:, :, None] * values[:, None]).reshape(len(values), -1)

    def improved(self, fit: _Fit, given: Compression) -> tuple[Estimate, float]:
        """Drop the flattest direction if it does not pay, or else take a Gauss–Newton step."""
        at, count = fit.at, len(fit.at.directions)
        if not self.may_add:
            return at, 0.0
        steepest_first = np.linalg.eigh(fit.slopes.T @ fit.slopes)[1].T[::-1]
        if count > 1 and not self.fixed.dimension:
            kept = steepest_first[:-1] @ at.directions
            fewer = replace(at, directions=kept, bandwidths=at.bandwidths[1:])
            gain = self.fitter.evidence(at, given)[0] - self.fitter.evidence(fewer, given)[0]
            if not self.is_kept(fewer, at, gain):
                return fewer, np.inf
        others, turns = self._turns(fit)
        weighted = turns.T * (self.weights / at.noise)
        prior = self.width * np.kron(np.eye(count), others @ others.T)
        step = np.linalg.solve(weighted @ turns + prior, slope := weighted @ fit.residuals)
        moved = steepest_first @ (at.directions + step.reshape(count, len(others)) @ others)
        return replace(at, directions=orthonormal_rows(moved.T, count)), float(step @ slope) / 2

    def extended(
        self, at: Estimate, directions: Array, bandwidth: float, nats: float
    ) -> Estimate | None:
        present, own = at.bandwidths[0], at.directions
        outside = directions - directions @ own.T @ own
        new = orth(outside[np.linalg.norm(outside, axis=1) > 1e-6].T).T
        is_rougher = self.is_free[0] and bandwidth > _ROUGHER * present
        if not (nats > self.width - len(own) if len(new) else is_rougher):
            return None
        if len(own) + len(new) > (most := self.fixed.dimension or self.fixed.width):
            own = own[: max(most - len(new), 0)]  # the last may be no use
        own = np.vstack([own, new])[:most]
        bandwidths = np.full(len(own), bandwidth if is_rougher else present)
        return replace(at, directions=own, bandwidths=bandwidths)

    def is_kept(self, old: Estimate, new: Estimate, gain: float) -> bool:
        """A new direction pays for each angle that the data fix."""
        angles = (len(new.directions) - len(old.directions)) * (self.width - len(new.directions))
        return gain > angles / 2 * (1 + np.log1p(2 * max(gain, 0) / max(angles, 1)))

    def features(self, fit: _Fit) -> Features:
        turns = self._turns(fit)[1] * self.may_add
        turns = turns / np.sqrt(np.mean(turns**2, axis=0)).clip(1e-300)
        lines, waves = self.main_effects(fit)
        return Features(np.c_[_NEEDED**0.5 * turns, _SPARE**0.5 * lines, waves], lines[:, :0])

    def start(self, at: Estimate) -> dict[str, Any]:
        count = len(at.directions)
        unused = np.random.default_rng(0).normal(size=(self.width, self.fixed.width - count))
        frame = np.c_[at.directions.T * max(self.width - count, 1) ** 0.5, unused]
        return {"frame": frame, "dimension": count, "bandwidth": float(at.bandwidths[0])}
