"""The nearest mode of a density's hyperparameters, with f integrated out by Laplace's method."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotri

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.numerics.conjugate import GaussianPosterior
from pymc_bnp.numerics.newton import Maximum, NewtonStep, maximize
from pymc_bnp.processes import Process
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.density.base import DensityGrid
from pymc_bnp.solvers.density.evidence import DensityFit
from pymc_bnp.solvers.density.sample import DensityLikelihood, DensitySample

_TOLERANCE, _SETTLED = 0.1, 10.0  # nats that a step gains
_MOST_STEPS = 40
_DIFFERENCE = 0.01  # in a logarithm, as are the next two
_LONGEST_STEP, _FURTHEST = 1.0, 0.4
_LIKELY_DEVIATIONS = 2.5
_LEAST_CURVATURE = 0.5  # of a log prior, which may be flat
_LEAST_LOG_SCALE = -50.0  # so that products of weights do not underflow
_HIDDEN_MASS = 0.1  # the share between the nodes from which a fit is void
_STEP_LENGTHS = 1, 0.4, 0.1


@dataclass(frozen=True)
class Hyperparameters:
    """A process and its log prior, as functions of the logarithms of all that is learnt."""

    version: Callable[[Array], Process]
    log_priors: Callable[[Array], Array]  # a term for each logarithm

    def log_prior(self, logs: Array) -> float:
        """Return the sum of those terms."""
        return float(self.log_priors(logs).sum())


@dataclass(frozen=True, eq=False)
class DensityMode(DensityFit):
    """`logs` are the hyperparameters' logarithms, and `likely` the versions at and about them."""

    logs: Array
    likely: list[Process]


def nearest_mode(
    family: Hyperparameters,
    logs: Array,
    bases: list[Any],
    space: DensityGrid,
    sample: DensitySample,
    last: DensityFit | None,
) -> DensityMode | None:
    """Take steps of Fisher scoring in the weights and, once those settle, in the hyperparameters.

    Return `None` if f peaks between the nodes, or rounding defeats a factorisation.
    """
    likelihood = DensityLikelihood(space, family.version(logs), bases, sample)
    is_hidden = _quadrature_check(likelihood, family.version(logs), bases)
    information, is_settled = np.eye(len(logs)), False

    def value(weights: Array, scales: Array) -> float:
        return likelihood(likelihood.f_at(weights))[0] - ((weights / scales) ** 2).sum() / 2

    weights = np.zeros((len(sample.totals), sum(basis.size for basis in bases)))
    if last:  # a basis usually begins with the smaller one
        parts = np.split(last.weights, np.cumsum([one.size for one in last.bases])[:-1], axis=1)
        pairs = zip(parts, bases, strict=True)
        padded = np.hstack([np.pad(w, [(0, 0), (0, one.size - w.shape[1])]) for w, one in pairs])
        weights = max(weights, padded, key=lambda one: likelihood(likelihood.f_at(one))[0])
    for _ in range(_MOST_STEPS):
        evidence = _QuadraticEvidence(
            family, bases, likelihood.quadratics(likelihood.f_at(weights))
        )
        gain = np.inf
        if is_settled:
            logs, information, gain = evidence.improve(logs)
        scales, posteriors = evidence.posteriors(logs)
        step = NewtonStep(partial(value, scales=scales), scales * [one.mean for one in posteriors])
        before = step.objective(weights)
        moved = _take(step, weights)
        weights, is_settled = moved.point, moved.value - before < _SETTLED * len(weights)
        if is_settled and is_hidden(weights):
            return None
        if gain < _TOLERANCE:
            break
    score = moved.value - sum(one.log_determinant for one in posteriors) / 2
    if np.isnan(score) or is_hidden(weights):
        return None
    precisions, axes = np.linalg.eigh(information)
    shifts = (axes * np.minimum(_LIKELY_DEVIATIONS / np.sqrt(precisions), _FURTHEST)).T
    near = [one for one in (*logs + shifts, *logs - shifts) if np.isfinite(family.log_prior(one))]
    likely, f = [*map(family.version, [logs, *near])], likelihood.f_at(weights)
    score += family.log_prior(logs)
    return DensityMode(likely[0], score, space, f, bases, weights, logs, likely)


def _take(step: NewtonStep, start: Array) -> Maximum[NewtonStep]:
    return maximize(lambda _: step, start, _TOLERANCE, max_steps=1)


def _quadrature_check(
    likelihood: DensityLikelihood, process: Process, bases: list[Any]
) -> Callable[[Array], bool]:
    """Return a function that says whether weights put much mass between the nodes."""
    if (space := likelihood.space).is_conditional or not space.margins:
        return lambda weights: False  # a finer grid would be too large, or there is none
    fine = space.refined()
    design = fine.design(process, bases, np.zeros((1, 0)))

    def is_hidden(weights: Array) -> bool:
        exact = fine.log_normalisers(design.apply(weights.T).T)
        gaps = exact - space.log_normalisers(likelihood.f_at(weights))
        return not np.abs(gaps).max() < _HIDDEN_MASS

    return is_hidden


class _QuadraticEvidence:
    """The log posterior of the hyperparameters, under a quadratic for each group."""

    def __init__(
        self, family: Hyperparameters, bases: list[Any], quadratics: list[tuple[Array, Array]]
    ) -> None:
        self.family, self.bases, self.quadratics = family, bases, quadratics
        self._memo = Memo()

    def _log_scales(self, logs: Array) -> Array:
        pairs = zip(self.family.version(logs).terms, self.bases, strict=True)
        found = np.concatenate([term.require(HasBasis).log_weights(own) for term, own in pairs])
        return found.clip(_LEAST_LOG_SCALE)

    def posteriors(self, logs: Array) -> tuple[Array, list[GaussianPosterior]]:
        """Return the weights' prior standard deviations, and each group's coefficients' law."""

        def factorise() -> tuple[Array, list[GaussianPosterior]]:
            scales = np.exp(self._log_scales(logs))
            return scales, [GaussianPosterior.of(*one, scales) for one in self.quadratics]

        return self._memo.get((logs,), factorise)

    def _value(self, logs: Array) -> float:
        if not np.isfinite(prior := self.family.log_prior(logs)):
            return -np.inf
        return prior + sum(float(one.log_evidence) for one in self.posteriors(logs)[1])

    def improve(self, logs: Array) -> tuple[Array, Array, float]:
        """Return better logarithms, the Fisher information at the given ones, and the gain."""
        if not len(logs):
            return logs, np.zeros((0, 0)), 0.0
        moved = [self._log_scales(at) for at in logs + _DIFFERENCE * np.eye(len(logs))]
        jacobian = (moved - self._log_scales(logs)) / _DIFFERENCE
        below, at, above = (self.family.log_priors(logs + k * _DIFFERENCE) for k in (-1, 0, 1))
        # Beside a bound of the prior, only the line search can keep to it.
        slope = np.nan_to_num((above - below) / (2 * _DIFFERENCE), posinf=0, neginf=0)
        curvature = np.nan_to_num((2 * at - above - below) / _DIFFERENCE**2, posinf=1e4)
        information = np.diag(curvature.clip(_LEAST_CURVATURE))
        for posterior in self.posteriors(logs)[1]:
            # The lower triangle of I − Σ, by which the data lower the coefficients' covariance.
            learnt = np.eye(len(posterior.root)) - dpotri(posterior.root, lower=True)[0]
            slope += jacobian @ (posterior.mean**2 - learnt.diagonal())
            half = jacobian @ (learnt**2 - np.diag(learnt.diagonal() ** 2 / 2)) @ jacobian.T
            information += 2 * (half + half.T)
        if not np.isfinite(information).all():  # rounding has defeated a factorisation
            return logs, np.eye(len(logs)), 0.0
        step = np.linalg.solve(information, slope)
        step /= max(np.abs(step).max() / _LONGEST_STEP, 1)
        value = self._value(logs)
        trials = (logs + length * step for length in _STEP_LENGTHS)
        better = next((one for one in trials if self._value(one) > value), logs)
        return better, information, self._value(better) - value
