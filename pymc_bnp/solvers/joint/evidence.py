"""Laplace's approximation to the marginal likelihood of one choice of columns or directions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.common.arrays import Array
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.numerics.conjugate import ScaleScan
from pymc_bnp.numerics.newton import NewtonStep, maximize
from pymc_bnp.solvers.density.evidence import AMPLITUDE, PLAUSIBLE_NATS
from pymc_bnp.solvers.joint.expansion import Selection
from pymc_bnp.solvers.joint.sample import JointSample

_STEP = 1.35  # between bandwidths
_BANDWIDTHS, _SCALES = _STEP ** np.arange(14), np.geomspace(0.02, 300, 70)
_TOLERANCE = 0.1  # nats
# A feature is fitted if, at a few times the last scale, it has this share of the prior's precision.
_LEAST_INFORMATION, _MOST_FEATURES = 0.005, 1_300
_FLAT_BANDWIDTH, _FLAT_SCALE = 8.0, 0.3  # where a flat sample leaves the default priors


@dataclass(frozen=True)
class JointPrior:
    """What is known of the process. `None` is learnt, and is searched under its default prior."""

    bandwidth: float | None
    scale: float | None
    selection: Array | None  # a pattern or a frame
    log_sizes: Array  # the log prior of one selection of each size, from 0


@dataclass(frozen=True, eq=False)
class JointFit:
    """The mode of f at the best hyperparameters. `score` is the evidence against the base."""

    selection: Selection
    table: Array
    score: float


@dataclass(frozen=True, eq=False)
class _ScoringStep(NewtonStep):
    scale: float


@dataclass(frozen=True)
class Evidence:
    """Fits a sample whose likelihood has the power `rho`."""

    sample: JointSample
    prior: JointPrior
    rho: float

    @property
    def total(self) -> float:
        """The number of rows that the tempered sample is worth."""
        return self.rho * len(self.sample.coordinates)

    def flat(self, members: tuple[int, ...], axes: Array) -> JointFit:
        """Return f = 0 on these axes."""
        cube = self.sample.expansion.cubes[len(members)]
        values = self.prior.bandwidth or _FLAT_BANDWIDTH, self.prior.scale or _FLAT_SCALE
        return JointFit(
            Selection(cube, members, axes, *values), np.zeros(cube.degree**cube.ndim), 0
        )

    def scan(self, start: JointFit, is_near: bool = False) -> JointFit:
        """Try rising bandwidths on the axes of `start`, or only those that are near its own."""
        own, fits = start.selection, [start]
        bandwidths = _BANDWIDTHS[_BANDWIDTHS < own.cube.radius]
        if is_near:
            bandwidths = own.bandwidth * _STEP ** np.array([0.0, -0.5, 0.5])
        for bandwidth in [self.prior.bandwidth] if self.prior.bandwidth else bandwidths:
            fits.append(self._fit(replace(own, bandwidth=bandwidth), fits[-1]))
            best = max(fits[1:], key=lambda fit: fit.score)
            # A line is cheap enough to go on past a valley.
            if own.cube.ndim > 1 and fits[-1].score < best.score - PLAUSIBLE_NATS:
                break
        return best

    def _fit(self, own: Selection, last: JointFit) -> JointFit:
        """Alternate Newton's method with the choice of the scale that is best for its quadratic."""
        cube, features, total = own.cube, own.features, self.total
        moments, roots = self.rho * self.sample.moments(cube, own.axes), np.exp(features.log_scales)
        reach = total * (roots * max(last.selection.scale, 1)) ** 2
        live = np.argsort(-reach)[: np.clip(np.sum(reach > _LEAST_INFORMATION), 2, _MOST_FEATURES)]
        scales = _SCALES if self.prior.scale is None else np.array([self.prior.scale])
        priors = np.log(scales * stats.halfcauchy.pdf(scales, scale=AMPLITUDE))
        priors *= self.prior.scale is None

        def table_of(u: Array) -> Array:
            return features.table(np.bincount(live, roots[live] * u, cube.size))

        def step_at(table: Array) -> _ScoringStep:
            f, masses = cube.on_grid(table), cube.normalise(table)[1]
            hessian = total * features.covariance(masses, live) * np.outer(roots[live], roots[live])
            linear = moments - total * cube.grid_moments(masses * (1 - f + masses @ f))
            scan = ScaleScan.of(hessian, (roots * features.adjoint(linear))[live])
            scale = scales[best := np.argmax(scan.log_evidence(scales) + priors)]
            constant = priors[best] - scan.log_determinant(scale) / 2

            def log_evidence(u: Array) -> float:
                table = table_of(u)
                value = moments @ table - total * cube.normalise(table)[0]
                return value - u @ u / scale**2 / 2 + constant

            return _ScoringStep(log_evidence, scan.mean(scale), scale)

        start, first = np.zeros(len(live)), step_at(last.table)
        mode = maximize(lambda u: step_at(table_of(u)), start, _TOLERANCE, first_step=first)
        score = mode.value + (0 if self.prior.bandwidth else _log_prior(cube.ndim)(own.bandwidth))
        return JointFit(replace(own, scale=mode.last_step.scale), table_of(mode.point), score)


@cache
def _log_prior(ndim: int) -> Callable[[float], float]:
    """Return the default log density of the log bandwidth."""
    value = pt.dscalar()
    density = interpret([value], [pm.logp(GammaBandwidth.dist(ndim), value) + pt.log(value)])
    return lambda bandwidth: float(density(bandwidth)[0])
