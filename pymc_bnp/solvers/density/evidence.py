"""Score each roughness of a density's f by Laplace's approximation to its marginal likelihood."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.numerics.conjugate import ScaleScan
from pymc_bnp.numerics.newton import NewtonStep, maximize
from pymc_bnp.processes import Process
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.solvers.roughness import GridPoint, RoughnessScan

AMPLITUDE = 2.0  # the width of the half-Cauchy prior on f's scale
PLAUSIBLE_NATS = 8.0
_SCALES = np.geomspace(0.03, 3e3, 80)
_LOG_HYPERPRIOR = -np.log(_SCALES / AMPLITUDE + AMPLITUDE / _SCALES)
_TOLERANCE = 0.05  # nats
_GRID_STEP = 1.2  # the least ratio of successive sizes
_BINS = {1: 2**14, 2: 2**8}
_FEWEST_NODES = 250  # on fewer, a huge scale is rewarded for peaks between them
_MOST_ROWS = 10_000
_CHANCE_POWER = 20.0  # a periodogram's ordinates are standard exponential


@dataclass(frozen=True, eq=False)
class DensityFit(GridPoint):
    """The mode of f for one version: on the quadrature grid, and as weights on the basis."""

    space: DensitySpace
    f: Array
    basis: Any
    weights: Array


@dataclass(frozen=True, eq=False)
class _ScoringStep(NewtonStep):
    scale: float


class DensityLikelihood:
    """A sample's log-likelihood and its gradient, as a function of f on one grid."""

    def __init__(self, space: DensitySpace, y: Array, counts: Array) -> None:
        self.space, self.chunks = space, [(counts[part], one) for part, one in space.cells(y)]
        self.log_weights = space.log_weights
        self.totals = counts if space.is_conditional else counts.sum(keepdims=True)

    def __call__(self, f: Array) -> tuple[float, Array]:
        normalisers, masses = _normalised(f.reshape(len(self.totals), -1) + self.log_weights)
        value, slope = -self.totals @ normalisers, -(self.totals[:, None] * masses).ravel()
        for counts, cells in self.chunks:
            width = cells.to_points.shape[1]
            logs = (cells.to_points @ f[:width]).reshape(len(counts), -1) + cells.log_weights
            terms, shares = _normalised(logs)
            value += counts @ terms
            slope[:width] += (counts[:, None] * shares).ravel() @ cells.to_points
        return float(value), slope


def _normalised(logs: Array) -> tuple[Array, Array]:
    """Return each row's log-sum-exp and its softmax, from one pass."""
    shares = softmax(logs, axis=1)
    return logs.max(axis=1) - np.log(shares.max(axis=1)), shares


def scan_roughness(
    trials: Iterable[tuple[Process, Any]],
    log_prior: Callable[[Process], float],
    grid_for: Callable[[Process, Any], DensitySpace | None],
    given: Array,
    y: Array,
    rho: float = 1.0,
) -> RoughnessScan[DensityFit]:
    """Score ever rougher trials, until they lose or `grid_for` has no grid for them."""
    scan = RoughnessScan[DensityFit]()
    frequency_left = cache(lambda fit: _frequency_left(fit, y, rho))
    for version, basis in trials:
        last = scan[-1] if scan else None
        if last:
            if basis.size < _GRID_STEP * last.basis.size:
                continue
            # The score can fall and then rise again at fine structure, such as a comb.
            if scan.deficit(-1) > PLAUSIBLE_NATS:
                if version.require(HasBasis).bandlimit(last.basis) > 3 * frequency_left(scan.best):
                    break
        if not np.isfinite(prior := log_prior(version)):
            continue
        if (space := grid_for(version, basis)) is None:
            break
        while space.width == 1 and not space.is_conditional and space.size < _FEWEST_NODES:
            space = space.refined()
        if not scan:
            rows, counts = _condensed(space, y)
        likelihood = DensityLikelihood(space, rows, rho * counts)
        scan.append(_fit(version, basis, likelihood, given, prior, last))
    return scan


def _condensed(space: DensitySpace, y: Array) -> tuple[Array, Array]:
    """Return rows and their counts, with those merged that no basis tells apart."""
    if space.is_conditional:
        return y, np.ones(len(y))
    y, counts = np.unique(y if y.shape[1] > 1 else y[:, 0], axis=0, return_counts=True)
    y = y.reshape(len(y), -1)
    if len(y) <= _MOST_ROWS:
        return y, counts.astype(float)
    levels, bins = space.levels(y), _BINS[space.width]
    cells = ((levels - levels.min(axis=0)) / np.ptp(levels, axis=0) * (bins - 1)).astype(int)
    _, index = np.unique(cells @ bins ** np.arange(space.width), return_inverse=True)
    totals = np.bincount(index, counts)
    means = np.column_stack([np.bincount(index, counts * column) / totals for column in y.T])
    return means.clip(y.min(axis=0), y.max(axis=0)), totals


def _fit(
    version: Process,
    basis: Any,
    likelihood: DensityLikelihood,
    given: Array,
    log_prior: float,
    last: DensityFit | None,
) -> DensityFit:
    """Alternate Fisher scoring with the choice of the scale that is best for its quadratic."""
    space, scales = likelihood.space, np.exp(version.require(HasBasis).log_weights(basis))
    design, count = space.design(version, [basis], given), likelihood.totals[0]
    design.masses = space.masses  # a rounded sample's information is at most an exact one's
    values, evaluations = Memo(), Memo()  # a line search ends where the next step starts

    def f_at(u: Array) -> Array:
        return values.get((u,), lambda: design.apply(scales * u))

    def evaluate(f: Array) -> tuple[float, Array]:
        return evaluations.get((f,), lambda: likelihood(f))

    def step_at(f: Array) -> _ScoringStep:
        masses = space.masses(f)
        centred = f.reshape(masses.shape)
        centred = centred - (masses * centred).sum(axis=1, keepdims=True)
        linear = design.adjoint(evaluate(f)[1] + count * (masses * centred).ravel())
        hessian = count * design.expected_hessian(f)
        scan = ScaleScan.of(hessian * np.outer(scales, scales), scales * linear)
        best = np.argmax(scan.log_evidence(_SCALES) + _LOG_HYPERPRIOR)
        scale = _SCALES[best]
        constant = _LOG_HYPERPRIOR[best] - scan.log_determinant(scale) / 2

        def log_evidence(u: Array) -> float:
            return evaluate(f_at(u))[0] - u @ u / scale**2 / 2 + constant

        return _ScoringStep(log_evidence, scan.mean(scale), scale)

    # The last version's f is near this one's mode, so the first quadratic is taken there.
    first = step_at(np.zeros(design.rows) if last is None else _on_grid(last, space, given))
    mode = maximize(lambda u: step_at(f_at(u)), np.zeros(basis.size), _TOLERANCE, first_step=first)
    f, score = f_at(mode.point), mode.value
    if space.width == 1 and not space.is_conditional:
        # A huge scale can hide a peak between the nodes, and would be rewarded for it.
        fine = space.panels[0].split(8)
        exact = logsumexp(_interpolated(space, f, fine.nodes), b=fine.weights)
        score -= count * abs(exact - space.log_normalisers(f)[0])
    version = version.map(lambda name, value: mode.last_step.scale if name == "scale" else value)
    return DensityFit(version, score + log_prior, space, f, basis, scales * mode.point)


def _on_grid(fit: DensityFit, space: DensitySpace, given: Array) -> Array:
    return space.design(fit.version, [fit.basis], given).apply(fit.weights)


def _interpolated(space: DensitySpace, f: Array, levels: Array) -> Array:
    nodes, stencil = space.panels[0].stencil(levels)
    return (f[nodes] * stencil).sum(axis=1)


def _frequency_left(fit: DensityFit, y: Array, rho: float) -> float:
    """Return the frequency at which one column's sample most departs from the fit, or 0."""
    space = fit.space
    if space.width > 1 or space.is_conditional:
        return 0.0
    [margin] = space.margins
    edges = np.linspace(margin.levels[0], margin.levels[1], _BINS[1] + 1)
    masses = softmax(_interpolated(space, fit.f, (edges[1:] + edges[:-1]) / 2))
    # A rounded value is placed within its cell as the fit would place it.
    below, rng = np.r_[0, masses.cumsum()], np.random.default_rng(0)
    low, high = (np.interp(margin.level(end), edges, below) for end in margin.cell(y[:, 0], rng))
    counts = np.histogram(low + rng.random(len(y)) * (high - low), below)[0]
    power = np.abs(np.fft.rfft(counts - len(y) * masses, 2 * len(masses))) ** 2 * rho / len(y)
    power /= max(np.median(power) / np.log(2), 1)  # repeated rows raise all of it
    return np.pi * np.argmax(power) / np.ptp(edges) if power.max() > _CHANCE_POWER else 0.0
