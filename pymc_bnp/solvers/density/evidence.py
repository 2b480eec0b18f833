"""Score each roughness of a density's f by Laplace's approximation to its marginal likelihood."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.processes import Process
from pymc_bnp.solvers.density.space import DensitySpace

AMPLITUDE = 2.0  # the width of the half-Cauchy prior on f's scale
PLAUSIBLE_NATS = 8.0
_SCALES = np.geomspace(0.03, 3e3, 80)
_MOST_STEPS, _SETTLED = 25, 0.05
_GRID_STEP = 1.2  # the least ratio of successive sizes
_BINS = {1: 2**14, 2: 2**8}
_FEWEST_NODES = 250  # on fewer, a huge scale is rewarded for peaks between them
_MOST_ROWS = 10_000
_CHANCE_POWER = 20.0  # a periodogram's ordinates are standard exponential


@dataclass(frozen=True)
class GridPoint:
    """A version of the process at its best scale, and f on the grid at the mode."""

    version: Process
    score: float
    space: DensitySpace
    f: Array
    basis: Any
    weights: Array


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


def climb(
    trials: Iterable[tuple[Process, Any]],
    log_prior: Callable[[Process], float],
    grid_for: Callable[[Process, Any], DensitySpace | None],
    given: Array,
    y: Array,
    rho: float = 1.0,
) -> list[GridPoint]:
    """Score ever rougher trials, until they lose or `grid_for` has no grid for them."""
    rungs: list[GridPoint] = []
    wanted: dict[int, float] = {}
    for version, basis in trials:
        if rungs:
            if basis.size < _GRID_STEP * rungs[-1].basis.size:
                continue
            best = max(rungs, key=lambda rung: rung.score)
            if rungs[-1].score < best.score - PLAUSIBLE_NATS:
                # Fine structure, such as a comb, lies beyond a valley.
                if id(best) not in wanted:
                    wanted[id(best)] = _frequency_left(best, y, rho)
                if version.bandlimit(rungs[-1].basis) > 3 * wanted[id(best)]:
                    break
        if not np.isfinite(prior := log_prior(version)):
            continue
        if (space := grid_for(version, basis)) is None:
            break
        while space.width == 1 and not space.is_conditional and space.size < _FEWEST_NODES:
            space = space.refined()
        if not rungs:
            rows, counts = _condensed(space, y)
        likelihood = DensityLikelihood(space, rows, rho * counts)
        rungs.append(_fit(version, basis, likelihood, given, prior, rungs[-1] if rungs else None))
    return rungs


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
    last: GridPoint | None,
) -> GridPoint:
    """Alternate Fisher scoring with the choice of the scale that is best for its quadratic."""
    space, scales = likelihood.space, np.exp(version.log_weights(basis))
    design = space.design(version, [basis], given)
    design.masses = space.masses  # a rounded sample's information is at most an exact one's
    hyperprior = -np.log(_SCALES / AMPLITUDE + AMPLITUDE / _SCALES)
    weights, f, score = np.zeros(basis.size), np.zeros(design.rows), -np.inf
    # The last rung's f is near this one's mode, so the first quadratic is taken there.
    start = f if last is None else _on_grid(last, space, given)
    for step in range(_MOST_STEPS):
        at = f if step else start
        (value, slope), count = likelihood(at), likelihood.totals[0]
        masses = space.masses(at)
        hessian = design.expected_hessian(at)
        centred = at.reshape(masses.shape)
        centred = centred - (masses * centred).sum(axis=1, keepdims=True)
        eigenvalues, vectors = np.linalg.eigh(count * hessian * np.outer(scales, scales))
        pull = scales * design.adjoint(slope + count * (masses * centred).ravel()) @ vectors
        precisions = eigenvalues.clip(0) + _SCALES[:, None] ** -2
        occam = hyperprior - np.log(precisions * _SCALES[:, None] ** 2).sum(axis=1) / 2
        best = np.argmax((pull**2 / precisions).sum(axis=1) / 2 + occam)
        move = vectors @ (pull / precisions[best]) - weights
        if not step:
            value = likelihood(f)[0]
        height = value - weights @ weights / _SCALES[best] ** 2 / 2
        for length in 0.5 ** np.arange(20):
            trial = weights + length * move
            tried = design.apply(scales * trial)
            if (new := likelihood(tried)[0] - trial @ trial / _SCALES[best] ** 2 / 2) > height:
                weights, f, height = trial, tried, new
                break
        score, before = height + occam[best], score
        if abs(score - before) < _SETTLED:
            break
    if space.width == 1 and not space.is_conditional:
        # A huge scale can hide a peak between the nodes, and would be rewarded for it.
        fine = space.panels[0].split(8)
        exact = logsumexp(_interpolated(space, f, fine.nodes), b=fine.weights)
        score -= count * abs(exact - space.log_normalisers(f)[0])
    version = version.map(lambda name, value: _SCALES[best] if name == "scale" else value)
    return GridPoint(version, score + log_prior, space, f, basis, scales * weights)


def _on_grid(rung: GridPoint, space: DensitySpace, given: Array) -> Array:
    return space.design(rung.version, [rung.basis], given).apply(rung.weights)


def _interpolated(space: DensitySpace, f: Array, levels: Array) -> Array:
    nodes, stencil = space.panels[0].stencil(levels)
    return (f[nodes] * stencil).sum(axis=1)


def _frequency_left(rung: GridPoint, y: Array, rho: float) -> float:
    """Return the frequency at which one column's sample most departs from the fit, or 0."""
    space = rung.space
    if space.width > 1 or space.is_conditional:
        return 0.0
    [margin] = space.margins
    edges = np.linspace(margin.levels[0], margin.levels[1], _BINS[1] + 1)
    masses = softmax(_interpolated(space, rung.f, (edges[1:] + edges[:-1]) / 2))
    # A rounded value is placed within its cell as the fit would place it.
    below, rng = np.r_[0, masses.cumsum()], np.random.default_rng(0)
    low, high = (np.interp(margin.level(end), edges, below) for end in margin.cell(y[:, 0], rng))
    counts = np.histogram(low + rng.random(len(y)) * (high - low), below)[0]
    power = np.abs(np.fft.rfft(counts - len(y) * masses, 2 * len(masses))) ** 2 * rho / len(y)
    power /= max(np.median(power) / np.log(2), 1)  # repeated rows raise all of it
    return np.pi * np.argmax(power) / np.ptp(edges) if power.max() > _CHANCE_POWER else 0.0
