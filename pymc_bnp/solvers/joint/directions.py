"""The search for the directions of a joint density, by projection pursuit."""

from dataclasses import replace

import numpy as np
from scipy.linalg import null_space
from scipy.special import ndtr

from pymc_bnp.common.arrays import Array
from pymc_bnp.hyperpriors.subspace import orthonormal_rows
from pymc_bnp.numerics.newton import NewtonStep, maximize
from pymc_bnp.solvers.joint.cube import polynomials
from pymc_bnp.solvers.joint.evidence import Evidence, JointFit
from pymc_bnp.solvers.joint.patterns import smooth_test

_PURSUED_ROWS, _RANDOM_STARTS = 2_000, 100
_ROUNDS = (0.3, 12), (0.1, 20)  # the share of starts that each keeps, and its steps
_ORDER, _KNOWN_ORDER = 6, 3  # of the index, along the new direction and along each known one
_CHANCE_NATS = 2.0  # for each free coordinate of a direction, which noise alone may gain
_REFITS = 2


def fit_directions(evidence: Evidence) -> list[JointFit]:
    """Return a fit for each dimension from 0. One that shows nothing new extends the last."""
    sample, prior = evidence.sample, evidence.prior
    expansion, width = sample.expansion, sample.coordinates.shape[1]
    fits, least = [evidence.flat((), np.zeros((0, width)))], np.isfinite(prior.log_sizes).argmax()
    for dimension in range(1, len(expansion.cubes)):
        last, gain = fits[-1], np.inf
        if prior.selection is not None:
            axes = orthonormal_rows(expansion.root @ prior.selection, dimension)[:dimension]
        else:
            direction, gain = _pursue(sample.coordinates, last.selection.axes, evidence.rho)
            axes = np.vstack([last.selection.axes, direction])
        kept = _aligned(evidence, np.eye(width) if dimension == width else axes)
        flat = evidence.flat(tuple(range(dimension)), kept)
        found = replace(flat, score=-np.inf)
        if dimension <= least or gain > _CHANCE_NATS * (width - dimension + 2):
            found = evidence.scan(flat)
            if prior.selection is None and dimension < width:
                found = _turned_to_mode(evidence, found)
        if found.score < max((fit.score for fit in fits), default=0) and dimension < width:
            cube, own = flat.selection.cube, last.selection
            table = cube.extended(last.table, own.cube, own.members)
            selection = replace(flat.selection, bandwidth=own.bandwidth, scale=own.scale)
            found = JointFit(selection, table, min(found.score, last.score - 1))
        fits.append(found)
    return fits


def _aligned(evidence: Evidence, axes: Array) -> Array:
    """Return the axes that the model gives their span."""
    expansion, dimension = evidence.sample.expansion, len(axes)
    frame = np.pad(axes.T, [(0, 0), (0, len(expansion.cubes) - 1 - dimension)])
    return expansion.axes(frame, dimension)[:dimension]


def _turned_to_mode(evidence: Evidence, fit: JointFit) -> JointFit:
    """Alternate between the axes and f, and charge the score for having found the axes."""
    sample, cube = evidence.sample, fit.selection.cube
    width = sample.coordinates.shape[1]

    def information(slopes: Array) -> Array:
        return width + evidence.rho * (slopes**2).sum(axis=1)

    def log_likelihood(axes: Array) -> float:
        return evidence.rho * float(sample.moments(cube, _aligned(evidence, axes)) @ fit.table)

    def step_at(axes: Array) -> NewtonStep:
        slopes = sample.slopes(cube, axes := _aligned(evidence, axes), fit.table)
        gradient = evidence.rho * slopes @ sample.coordinates
        step = (gradient - gradient @ axes.T @ axes) / information(slopes)[:, None]
        return NewtonStep(log_likelihood, axes + step)

    for _ in range(_REFITS):
        axes = _aligned(evidence, maximize(step_at, fit.selection.axes, 0.05).point)
        fit = evidence.scan(replace(fit, selection=replace(fit.selection, axes=axes)), is_near=True)
    ratios = information(sample.slopes(cube, axes, fit.table)) / width
    return replace(fit, score=fit.score - (width - cube.ndim) * np.log(ratios).sum() / 2)


def _pursue(scores: Array, known: Array, rho: float) -> tuple[Array, float]:
    """Return the new direction that departs most from the base, and roughly the nats it gains.

    The index is the sum of squares of a smooth test, which includes interactions with known ones.
    """
    rng = np.random.default_rng(0)
    rows, free = rng.permutation(scores)[:_PURSUED_ROWS], null_space(known)
    x, others = rows @ free, np.ones((1, len(rows)))
    for levels in ndtr(known @ rows.T):
        others = (others[:, None] * polynomials(_KNOWN_ORDER, levels)).reshape(-1, len(rows))

    def index(directions: Array) -> tuple[Array, Array]:
        t = directions @ x.T
        waves = np.cumprod(np.broadcast_to(np.exp(1j * np.pi * ndtr(t)), (_ORDER, *t.shape)), 0)
        sums = waves.real @ others.T
        orders = np.arange(1, _ORDER + 1)[:, None, None]
        slopes = -(orders * sums @ others * waves.imag).sum(axis=0) * np.exp(-(t**2) / 2)
        return 2 * (sums**2).sum(axis=(0, 2)) / len(rows), slopes @ x

    moments = x.T @ x, (x.T * (x**2).sum(axis=1)) @ x  # the second finds kurtosis
    starts = [free, *(np.linalg.eigh(one)[1].T for one in moments)]
    directions = _unit(np.vstack([*starts, rng.normal(size=(_RANDOM_STARTS, x.shape[1]))]))
    for share, steps in _ROUNDS:
        (values, slopes), angles = index(directions), np.full(len(directions), 0.4)
        for _ in range(steps):
            tangents = _unit(slopes - (slopes * directions).sum(1, keepdims=True) * directions)
            trials = _unit(directions + angles[:, None] * tangents)
            reached, new = index(trials)
            up = reached > values
            directions[up], values[up], slopes[up] = trials[up], reached[up], new[up]
            angles = np.minimum(angles * np.where(up, 1.3, 0.4), 0.6)
        kept = np.argsort(-values)[: int(share * len(values))]
        directions, values = directions[kept], values[kept]
    return free @ directions[0], float(smooth_test(rho * values[0], _ORDER * len(others)))


def _unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
