"""Score each roughness of a density's f by Laplace's approximation to its marginal likelihood."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.conjugate import ScaleScan
from pymc_bnp.numerics.newton import NewtonStep, maximize
from pymc_bnp.processes import Process
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.density.base import DensityGrid
from pymc_bnp.solvers.density.sample import (
    DensityLikelihood,
    DensitySample,
    frequency_left,
    interpolated,
    is_line,
)
from pymc_bnp.solvers.roughness import GridPoint, RoughnessScan

AMPLITUDE = 2.0  # the width of the half-Cauchy prior on f's scale
PLAUSIBLE_NATS = 8.0
_SCALES = np.geomspace(0.03, 3e3, 80)
_LOG_HYPERPRIOR = -np.log(_SCALES / AMPLITUDE + AMPLITUDE / _SCALES)
_TOLERANCE = 0.05  # nats
_GRID_STEP = 1.2  # the least ratio of successive sizes
_FEWEST_NODES = 250  # on fewer, a huge scale is rewarded for peaks between them


@dataclass(frozen=True, eq=False)
class DensityFit(GridPoint):
    """The mode of each group's f for one version: on the grid, and as weights on the bases."""

    space: DensityGrid
    f: Array
    bases: list[Any]
    weights: Array


@dataclass(frozen=True, eq=False)
class _ScoringStep(NewtonStep):
    scale: float


def scan_roughness(
    trials: Iterable[tuple[Process, Any]],
    log_prior: Callable[[Process], float],
    grid_for: Callable[[Process, Any], DensityGrid | None],
    sample: DensitySample,
) -> RoughnessScan[DensityFit]:
    """Score ever rougher trials, until they lose or `grid_for` has no grid for them."""
    scan = RoughnessScan[DensityFit]()
    left = cache(lambda fit: frequency_left(fit.space, fit.f, sample))
    for version, basis in trials:
        last = scan[-1] if scan else None
        if last:
            if basis.size < _GRID_STEP * last.bases[0].size:
                continue
            # The score can fall and then rise again at fine structure, such as a comb.
            if scan.deficit(-1) > PLAUSIBLE_NATS:
                if version.require(HasBasis).bandlimit(last.bases[0]) > 3 * left(scan.best):
                    break
        if not np.isfinite(prior := log_prior(version)):
            continue
        if (space := grid_for(version, basis)) is None:
            break
        space = space.refined_to(_FEWEST_NODES * is_line(space))
        if not scan:
            rows = sample.condensed(space)
        scan.append(_fit(version, basis, space, rows, prior, last))
    return scan


def _fit(
    version: Process,
    basis: Any,
    space: Any,
    sample: DensitySample,
    log_prior: float,
    last: DensityFit | None,
) -> DensityFit:
    """Alternate Fisher scoring with the choice of the scale that is best for its quadratic."""
    scales = np.exp(version.require(HasBasis).log_weights(basis))
    likelihood = DensityLikelihood(space, version, [basis], sample)

    def step_at(f: Array) -> _ScoringStep:
        scans = [
            ScaleScan.of(hessian * np.outer(scales, scales), scales * linear)
            for hessian, linear in likelihood.quadratics(f)
        ]
        best = np.argmax(sum(scan.log_evidence(_SCALES) for scan in scans) + _LOG_HYPERPRIOR)
        scale = _SCALES[best]
        constant = _LOG_HYPERPRIOR[best] - sum(scan.log_determinant(scale) for scan in scans) / 2

        def log_evidence(u: Array) -> float:
            value = likelihood(likelihood.f_at(scales * u))[0]
            return value - np.vdot(u, u) / scale**2 / 2 + constant

        return _ScoringStep(log_evidence, np.array([scan.mean(scale) for scan in scans]), scale)

    # The last version's f is near this one's mode, so the first quadratic is taken there.
    start = np.zeros((len(sample.totals), basis.size))
    f = likelihood.f_at(start)
    if last:
        f = space.design(last.version, last.bases, sample.given).apply(last.weights.T).T
    first = step_at(f)
    mode = maximize(
        lambda u: step_at(likelihood.f_at(scales * u)), start, _TOLERANCE, first_step=first
    )
    weights, score = scales * mode.point, mode.value
    f = likelihood.f_at(weights)
    if is_line(space):
        # A huge scale can hide a peak between the nodes, and would be rewarded for it.
        fine = space.panels[0].split(8)
        exact = logsumexp(interpolated(space, f, fine.nodes), axis=1, b=fine.weights)
        score -= sample.totals @ np.abs(exact - space.log_normalisers(f)[:, 0])
    version = version.map(lambda name, value: mode.last_step.scale if name == "scale" else value)
    return DensityFit(version, score + log_prior, space, f, [basis], weights)
