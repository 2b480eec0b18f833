"""A series prior in white noise, where the coefficients are independent."""

from functools import lru_cache

import numpy as np
from scipy import stats
from scipy.special import softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.conjugate import ScaleScan
from pymc_bnp.theory.placement import UnresolvedError
from pymc_bnp.theory.study.design import Outcome, StudyDesign
from pymc_bnp.theory.truths import MAX_TERMS

# Ranks within 2% of each other share a prior variance, and then only their sum of squares counts.
_EDGES = np.unique(np.r_[0, 2 ** np.linspace(0, 16, 16 * 35 + 1)].round()).astype(int)
_DRAWN = 40  # coefficients; the many small squares of the rest add up to nearly a gamma variable
_LAST_GAIN = 0.1
_LEAST_LOG_VARIANCE = -300.0


class _Sequence:
    def __init__(self, design: StudyDesign) -> None:
        self.design, self.basis = design, design.prior.placed.basis(MAX_TERMS)
        self.truth, self.rest, given = np.zeros(self.basis.size), 0.0, design.truth
        if given is not None:
            leading, self.rest = given.coefficients()
            self.truth[: len(leading)] = leading

    def log_variances(self, node: int) -> tuple[Array, float]:
        """Return them at unit scale, and the total variance of the terms beyond."""
        logs = 2 * self.design.prior.at(node).process.log_weights(self.basis)
        logs = logs.clip(_LEAST_LOG_VARIANCE)
        _, before, last = map(np.sum, np.split(np.exp(logs), [len(logs) // 4, len(logs) // 2]))
        return logs, last**2 / max(before - last, 1e-6 * last)

    def check_resolved(self, gain: float) -> None:
        if gain > _LAST_GAIN:
            raise UnresolvedError(f"The data inform over {self.basis.size:,} terms. Lower n.")


def _gamma(mean: Array, variance: Array, draws: int, rng: np.random.Generator) -> Array:
    return rng.gamma(mean**2 / variance, variance / mean, draws)


class GaussianSequence(_Sequence):
    """Normal coefficients, pooled where their prior variances nearly agree."""

    def __init__(self, design: StudyDesign) -> None:
        super().__init__(design)
        self.starts = _EDGES[_EDGES < self.basis.size]
        self.counts = np.diff(self.starts, append=self.basis.size).astype(float)
        self.energies = np.add.reduceat(self.truth**2, self.starts)
        self.pooled = lru_cache(None)(self._pool)

    def _pool(self, node: int) -> tuple[Array, float]:
        logs, beyond = self.log_variances(node)
        return np.exp(np.add.reduceat(logs, self.starts) / self.counts), beyond

    def replicate(self, n: float, rng: np.random.Generator) -> Outcome:
        """Simulate the coefficients in noise of variance 1 / n, and measure the posterior."""
        design, energies, rest = self.design, self.energies, self.rest
        if design.truth is None:
            node, scale = design.prior.draw(rng)
            own, beyond = self.pooled(node)
            energies, rest = scale**2 * own * rng.chisquare(self.counts), scale**2 * beyond
        # The data in each pool: along the truth, and the squared length across it.
        along = np.sqrt(energies) + rng.standard_normal(len(energies)) / np.sqrt(n)
        across = 2 * rng.standard_gamma((self.counts - 1) / 2) / n
        squares, precision = along**2 + across, design.rho * n

        def scan_at(node: int) -> ScaleScan:
            gains = precision * self.pooled(node)[0]
            projections = np.sqrt(gains * precision * squares)
            return ScaleScan(gains, projections, multiplicities=self.counts)

        mixture = design.prior.posterior(scan_at, design.maximise)
        own, beyonds = map(np.array, zip(*map(self.pooled, mixture.nodes), strict=True))
        gains = precision * mixture.scales[:, None] ** 2 * own
        self.check_resolved(mixture.weights @ gains[:, -1])
        shrinkage = gains / (1 + gains)
        average = mixture.weights @ shrinkage
        error = ((average * along - np.sqrt(energies)) ** 2 + average**2 * across).sum() + rest

        variances, offsets = shrinkage / precision, (shrinkage - average) ** 2 * squares
        means = (variances * self.counts + offsets)[:, _DRAWN:].sum(axis=1)
        spreads = (variances * (2 * variances * self.counts + 4 * offsets))[:, _DRAWN:].sum(axis=1)
        drawn = rng.choice(len(means), design.draws, p=mixture.weights)
        head = np.sqrt(variances[:, :_DRAWN])[drawn] * rng.standard_normal((design.draws, _DRAWN))
        head += np.sqrt(offsets[:, :_DRAWN])[drawn]
        tail = _gamma(means[drawn], spreads[drawn], design.draws, rng)
        total = (head**2).sum(axis=1) + tail + (mixture.scales**2 * beyonds)[drawn]
        return Outcome(np.sqrt(error), np.sqrt(total), design.prior.means(mixture))


class StudentSequence(_Sequence):
    """A t variable is normal given an inverse-gamma variance λ, and quadrature is over log λ.

    That resolves both the spike at zero and the bump at the observation.
    """

    def __init__(self, design: StudyDesign) -> None:
        super().__init__(design)
        self.tails = float(design.prior.placed.tails or np.nan)
        self.logs, self.beyond = self.log_variances(0)
        self.variances = np.exp(self.logs)
        self.least = np.log(stats.invgamma.ppf(1e-10, self.tails / 2, scale=self.tails / 2))
        # With 2 degrees of freedom or fewer, only the likelihood bounds an unseen term's variance.
        self.inflation = self.tails / (self.tails - 2) if self.tails > 2 else 1.0

    def replicate(self, n: float, rng: np.random.Generator) -> Outcome:
        """Simulate the coefficients in noise of variance 1 / n, and measure the posterior."""
        design, truth, rest, precision = self.design, self.truth, self.rest, self.design.rho * n
        self.check_resolved(precision * self.variances[-1])
        if design.truth is None:
            truth = np.sqrt(self.variances) * rng.standard_t(self.tails, len(truth))
            rest = self.inflation * self.beyond
        y = truth + rng.standard_normal(len(truth)) / np.sqrt(n)
        log_gains, squares = self.logs + np.log(precision), precision * y**2
        # Elsewhere the posterior is the prior, to a part in 10⁴.
        seen = squares + min(self.tails, 3) * log_gains > -28
        seen[:_DRAWN] = True
        y, shrinkage, weights = y[seen], *self._given_data(log_gains[seen], squares[seen])
        average = (weights * shrinkage).sum(axis=1)
        error = ((average * y - truth[seen]) ** 2).sum() + (truth[~seen] ** 2).sum() + rest

        variances, offsets = shrinkage / precision, (shrinkage - average[:, None]) * y[:, None]
        second = (weights * (variances + offsets**2)).sum(axis=1)
        fourth = (weights * (3 * variances**2 + 6 * variances * offsets**2 + offsets**4)).sum(
            axis=1
        )
        drawn, others = np.split(np.argsort(second**2 - fourth), [_DRAWN - 1])
        total = _gamma(second[others].sum(), (fourth - second**2)[others].sum(), design.draws, rng)
        for k in drawn:
            nodes = np.searchsorted(weights[k].cumsum()[:-1], rng.random(design.draws))
            total += rng.normal(offsets[k, nodes], np.sqrt(variances[k, nodes])) ** 2
        total += self.inflation * (self.variances[~seen].sum() + self.beyond)
        return Outcome(np.sqrt(error), np.sqrt(total), {})

    def _given_data(self, log_gains: Array, squares: Array) -> tuple[Array, Array]:
        """Return each coefficient's shrinkage at every node, and the nodes' probabilities."""
        top = max(np.max(np.log1p(squares) - log_gains), 0) + 2 + 30 / (self.tails + 1)
        nodes = np.arange(self.least, top, min(0.5, self.tails**-0.5))
        gains = np.exp(log_gains[:, None] + nodes)
        log_prior = -self.tails / 2 * (nodes + np.exp(-nodes))
        log_likelihood = -(np.log1p(gains) + squares[:, None] / (1 + gains)) / 2
        return gains / (1 + gains), softmax(log_prior + log_likelihood, axis=1)
