"""The adaptive proposal and its weights, on densities whose moments are known."""

from functools import partial

import numpy as np
from scipy import stats

from pymc_bnp.inference.importance import Proposal, Weighted, adapt, gather


def funnel(rows):
    scale, level = rows.T
    return stats.norm.logpdf(scale, 0.5) + stats.norm.logpdf(level, 2, 3 * np.exp(0.6 * scale))


def test_a_proposal_learns_a_funnel():
    rng = np.random.default_rng(0)
    proposal, _ = adapt(Proposal.standard(2, 1), funnel, rng)
    batch = partial(proposal.weighted, funnel, rng=rng)
    sample = gather(batch, 20_000, Weighted(*batch(1_000)))
    assert sample.is_reliable() and sample.efficiency > 0.6 and sample.effective_size >= 20_000
    # The weights average to the constant of the Student t that `draw` leaves out.
    weights = np.exp(sample.log_weights)
    assert abs(weights.mean() - 1 / (2 * np.pi)) < 4.5 * stats.sem(weights)
    scale, level = sample.rows[sample.resample(20_000, rng)].T
    for normal in (scale - 0.5, (level - 2) / 3 / np.exp(0.6 * scale)):
        assert abs(normal.mean()) < 4.5 / np.sqrt(15_000)
        assert abs(normal.var() - 1) < 4.5 * np.sqrt(2 / 15_000)


def test_pareto_k_is_the_shape_of_the_weights():
    rng, rows = np.random.default_rng(0), np.zeros((40_000, 1))
    for shape in (0.3, 1.0):
        sample = Weighted(rows, shape * rng.exponential(size=len(rows)))
        assert abs(sample.pareto_k - shape) < 4.5 * (1 + shape) / np.sqrt(600)
        assert sample.is_reliable() == (shape < 0.7)


def test_impossible_draws_are_never_chosen():
    rng, rows = np.random.default_rng(0), np.zeros((1_000, 1))
    logs = np.r_[np.nan, -np.inf, np.inf, rng.normal(0, 0.1, 997)]
    assert Weighted(rows, logs).resample(5_000, rng).min() == 3
    assert not Weighted(rows, np.full(1_000, -np.inf)).is_reliable()
