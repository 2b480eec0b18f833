"""How the search adds and drops inputs under a horseshoe, a pattern and a subspace."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.linalg import null_space, orth

from pymc_bnp.common.arrays import Array
from pymc_bnp.hyperpriors.subspace import orthonormal_rows
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.selection import Projected, Sparse
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.selection.compression import Compression
from pymc_bnp.solvers.selection.fits import GAP, Estimate, Features
from pymc_bnp.solvers.selection.search import DOUBT_NATS, FEWEST, SPARE, Fit, Fixed, Found, Search

_ROUGHER = 1.5
# Prior variances, in squared standard errors. The anchors always serve a feature of the first. The
# second is an idle input's under a horseshoe.
_NEEDED, _IDLE = 3 * GAP, 16.0


def search(process: Process, fixed: Fixed, data: Observations, sizes: tuple[int, int]) -> Found:
    """Search for the last term of the process. `sizes` bound the number of anchors."""
    *intercepts, leaf = process.terms
    kind = (
        _Directions if isinstance(leaf, Projected) else _Pattern if type(leaf) is Sparse else _Rates
    )
    level = float(sum(one.variance(data.points[:1])[0] for one in intercepts))
    with np.errstate(all="ignore"):
        return kind(leaf, fixed, data, level).run(*sizes)


class _Rates(Search):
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

    def features(self, fit: Fit) -> Features:
        """An idle input's slope is near its standard error, and varies along the active ones."""
        lines, waves = self.main_effects(fit)
        return Features(np.c_[_NEEDED**0.5 * lines, waves], _IDLE**0.5 * lines)

    def start(self, at: Estimate) -> dict[str, Any]:
        # At this bandwidth an idle input has a slope of about one standard error.
        idle = min(np.sqrt(6 * at.noise / self.fitter.precision) / at.scale, 1 / self.inputs)
        return {"bandwidth": self.rates(at).clip(idle)}


class _Pattern(_Rates):
    """The inputs of a pattern share a bandwidth."""

    margin, groups = Search.margin, Search.groups
    fewest = 2 * FEWEST  # weak data leave the patterns with one more input in doubt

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

    def improved(self, fit: Fit, given: Compression) -> tuple[Estimate, float]:
        """Drop the inputs that cost more than they explain, one at a time."""
        at, gain = fit.at, 0.0
        top = self.fitter.evidence(at, given)[0]
        for j in np.flatnonzero(self.rates(at) * self.may_add):
            fewer = self.with_rates(at, self.rates(at) * (np.arange(self.inputs) != j))
            if (reached := self.fitter.evidence(fewer, given)[0]) > top + DOUBT_NATS:
                at, top, gain = fewer, reached, gain + reached - top
        return at, gain

    def features(self, fit: Fit) -> Features:
        lines, waves = self.main_effects(fit)
        powers = legvander(lines / np.abs(lines).max(axis=0).clip(1e-8), 4)[..., 1:]
        return Features(waves, 2 * SPARE**0.5 * (powers / np.arange(1, 5)).reshape(len(lines), -1))

    def start(self, at: Estimate) -> dict[str, Any]:
        bandwidth = float(at.bandwidths[0]) if len(at.bandwidths) else 1.0
        return {"pattern": 1.0 * (self.rates(at) > 0), "bandwidth": bandwidth}


class _Directions(Search):
    """The directions of a subspace share a bandwidth."""

    def first(self, empty: Estimate) -> Estimate:
        fixed, frame = self.fixed, self.fixed.selection
        if frame is None:
            others = self.other_directions(Fit(empty, self.fitter.y, np.zeros(0), 0.0))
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

    def other_directions(self, fit: Fit) -> Array:
        """Return those along which the residuals slope, and curve, most."""
        (others, values), scores = self._outside(fit.at), fit.residuals * self.weights
        curvatures, axes = np.linalg.eigh((values.T * (scores - scores.mean())) @ values)
        found = np.vstack([scores @ values, axes.T[np.argsort(-np.abs(curvatures))[:2]]]) @ others
        return found / np.linalg.norm(found, axis=1, keepdims=True).clip(1e-300)

    def _turns(self, fit: Fit) -> tuple[Array, Array]:
        """Return the directions outside, and the change in f as each own one turns to each."""
        others, values = self._outside(fit.at)
        return others, (fit.slopes[:, :, None] * values[:, None]).reshape(len(values), -1)

    def improved(self, fit: Fit, given: Compression) -> tuple[Estimate, float]:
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

    def features(self, fit: Fit) -> Features:
        turns = self._turns(fit)[1] * self.may_add
        turns = turns / np.sqrt(np.mean(turns**2, axis=0)).clip(1e-300)
        lines, waves = self.main_effects(fit)
        return Features(np.c_[_NEEDED**0.5 * turns, SPARE**0.5 * lines, waves], lines[:, :0])

    def start(self, at: Estimate) -> dict[str, Any]:
        count = len(at.directions)
        unused = np.random.default_rng(0).normal(size=(self.width, self.fixed.width - count))
        frame = np.c_[at.directions.T * max(self.width - count, 1) ** 0.5, unused]
        return {"frame": frame, "dimension": count, "bandwidth": float(at.bandwidths[0])}
