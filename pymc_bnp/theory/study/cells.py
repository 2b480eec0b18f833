"""Any Gaussian process on a grid of cells.

Under a quadratic log-likelihood the posterior is a mixture of Gaussians, over the lattice of
hyperparameters. Where that is an approximation, sequential Monte Carlo turns draws from it into
draws from the posterior.
"""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.conjugate import GaussianPosterior, ScaleScan
from pymc_bnp.numerics.newton import NewtonStep, maximize
from pymc_bnp.theory.placement import UnresolvedError
from pymc_bnp.theory.resampling import resample
from pymc_bnp.theory.spectrum import ROUNDING
from pymc_bnp.theory.study.design import Outcome, StudyDesign
from pymc_bnp.theory.study.likelihoods import SETTINGS, CellLikelihood, CellQuadratic

_CACHED_VALUES = 40_000_000
_REFITS, _STAGES, _MOVES = 3, 200, 5
_NEWTON_STEPS, _TOLERANCE = 60, 1e-4  # the latter in nats
_KEPT_SHARE = 0.7  # of the particles, in effective number, at each stage


class CellSimulator:
    """Simulates a study's replicates, which share the square roots of the prior covariances."""

    def __init__(self, design: StudyDesign) -> None:
        self.design, self.unit = design, design.prior.placed.midpoints(design.cells)
        self.root = lru_cache(max(_CACHED_VALUES // len(self.unit) ** 2, 128))(self._root)

    def _root(self, node: int) -> Array:
        """Return orthogonal rows whose sum, with standard normal weights, is a path."""
        variances, vectors = np.linalg.eigh(self.design.prior.at(node).kernel(self.unit))
        kept = variances > ROUNDING * variances[-1]
        return np.ascontiguousarray((vectors[:, kept] * np.sqrt(variances[kept])).T)

    def replicate(self, n: float, rng: np.random.Generator) -> Outcome:
        """Simulate one data set of size n, and measure its posterior."""
        design, (truth, detail) = self.design, self.design.truth or (None, 0.0)
        if truth is None:
            node, scale = design.prior.draw(rng)
            truth = scale * rng.standard_normal(len(self.root(node))) @ self.root(node)
        data = SETTINGS[design.setting](truth, n, design.rho, design.sigma, rng)
        fit = _Fit(self, data.near(0 * truth)) if data.is_quadratic else self._laplace(data)
        if fit.dimension > len(self.unit) / 2:
            raise UnresolvedError(
                f"The data inform {fit.dimension:.0f} directions, too many for {len(self.unit)} "
                "cells. Raise cells=, or lower n."
            )
        mixture = fit.mixture
        drawn = rng.choice(len(mixture.weights), design.draws, p=mixture.weights)
        f = fit.means[drawn] + fit.noise(drawn, rng)
        if data.is_quadratic:
            center = mixture.weights @ fit.means
        else:
            drawn, f = _correct(fit, lambda f: data(f) - fit.quadratic(f), drawn, f, rng)
            shares = np.bincount(drawn, minlength=len(mixture.weights)) / len(drawn)
            mixture, f = mixture._replace(weights=shares), data.response(f)
            center = f.mean(axis=0)
        error = np.sqrt(np.mean((center - data.response(truth)) ** 2) + detail)
        distances = np.sqrt(np.mean((f - center) ** 2, axis=1))
        return Outcome(error, distances, design.prior.means(mixture))

    def _laplace(self, data: CellLikelihood) -> _Fit:
        """Expand the log-likelihood at the mode for the likeliest hyperparameters."""
        prior = self.design.prior
        f = _mode(data, prior.scale.values[prior.scale.mode] * self.root(prior.shape.mode))
        for _ in range(_REFITS):
            fit = _Fit(self, data.near(f))
            best = np.argmax(fit.mixture.weights)
            if np.sum(fit.quadratic.whiten(fit.means[best] - f) ** 2) < 1 + fit.dimension / 4:
                break
            f = _mode(data, fit.mixture.scales[best] * self.root(fit.mixture.nodes[best]))
        return fit


def _mode(data: CellLikelihood, root: Array) -> Array:
    """Return the posterior mode of f = u @ root, for standard normal u."""

    def log_density(u: Array) -> float:
        return data(u @ root) - u @ u / 2

    def step_at(u: Array) -> NewtonStep:
        quadratic = data.near(u @ root)
        return NewtonStep(log_density, GaussianPosterior.of(*quadratic.in_coefficients(root)).mean)

    return maximize(step_at, np.zeros(len(root)), _TOLERANCE, _NEWTON_STEPS).point @ root


class _Fit:
    """The posterior under a quadratic log-likelihood."""

    def __init__(self, cells: CellSimulator, quadratic: CellQuadratic) -> None:
        is_even = cells.design.setting == "white_noise"

        @cache
        def scan_at(node: int) -> ScaleScan:
            root = cells.root(node)
            if is_even:  # the rows are orthogonal under equal precisions
                squares = np.einsum("ij,ij->i", root, root)
                return ScaleScan(quadratic.precisions[0] * squares, root @ quadratic.slope)
            return ScaleScan.of(*quadratic.in_coefficients(root))

        self.quadratic = quadratic
        self.mixture = cells.design.prior.posterior(scan_at, cells.design.maximise)
        nodes, scales, weights = self.mixture
        self.means, self.dimension = np.empty((len(nodes), len(cells.unit))), 0.0
        # For each node: its first component, its components' standard deviations, and their rows.
        self.groups: list[tuple[int, Array, Array]] = []
        for node in np.unique(nodes):
            own, scan, root = np.flatnonzero(nodes == node), scan_at(node), cells.root(node)
            self.means[own] = scan.mean(scales[own]) @ root
            self.dimension += weights[own] @ scan.degrees_of_freedom(scales[own])
            if weights[own] @ scales[own] ** 2 * scan.eigenvalues.max() * ROUNDING > 0.1:
                raise UnresolvedError("The data see past the covariance's rounding error. Lower n.")
            rows = root if scan.vectors is None else scan.vectors.T @ root
            self.groups.append((own[0], np.sqrt(scan.variances(scales[own])), rows))

    def noise(self, drawn: Array, rng: np.random.Generator) -> Array:
        """Draw about the mean of each of the components `drawn`."""
        noise = np.empty((len(drawn), self.means.shape[1]))
        for first, sds, rows in self.groups:
            own = (drawn >= first) & (drawn < first + len(sds))
            noise[own] = (
                sds[drawn[own] - first] * rng.standard_normal((own.sum(), len(rows)))
            ) @ rows
        return noise


def _correct(
    fit: _Fit, misfit: Callable[[Array], Array], drawn: Array, f: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Weight the draws by exp(misfit) in stages, with moves that keep each Gaussian invariant."""
    count, power, angle, logs = len(f), 0.0, 1.0, misfit(f)

    def excess(step: float) -> float:
        return 1 / np.sum(softmax(step * logs) ** 2) - _KEPT_SHARE * count

    for _ in range(_STAGES):
        is_last = excess(1 - power) >= 0
        step = 1 - power if is_last else brentq(excess, 0, 1 - power, xtol=1e-300, rtol=1e-2)
        kept = resample(softmax(step * logs), rng)
        drawn, f, logs, power = drawn[kept], f[kept], logs[kept], power + step
        # One mild reweighting leaves most draws distinct, so it needs few moves.
        for _ in range(1 if step == 1 else _MOVES):
            means = fit.means[drawn]
            proposal = means + np.cos(angle) * (f - means) + np.sin(angle) * fit.noise(drawn, rng)
            proposed = misfit(proposal)
            accepted = rng.exponential(size=count) > power * (logs - proposed)
            f[accepted], logs[accepted] = proposal[accepted], proposed[accepted]
            angle = min(angle * np.exp(2 * (accepted.mean() - 0.35)), np.pi / 2)
        if is_last:
            return drawn, f
    raise UnresolvedError("The posterior is too far from Gaussian. Raise n, or lower the scale.")
