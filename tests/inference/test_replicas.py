"""Replica exchange and its Hamiltonian moves, on densities with known moments."""

import numpy as np
from support import assert_mean

from pymc_bnp.inference.hamiltonian import Walker
from pymc_bnp.inference.replicas import REPLICAS, Replicas

WIDTHS = np.array([1.0, 0.05])


def two_sided(x):
    """A half normal on each side of zero, with two different widths."""
    precision = WIDTHS[int(x[0] > 0)] ** -2
    return -precision * x[0] ** 2 / 2, -precision * x


def test_retries_keep_the_density_where_the_first_step_is_unstable():
    rng, walker = np.random.default_rng(0), Walker.at(two_sided, -np.ones(1), np.ones(1))
    walker.step, moves, draws = 0.2, [], []
    for _ in range(3000):
        moves.append(walker.move(two_sided, rng))
        draws.append(walker.state.point[0])
    assert np.mean([move.retries > 0 for move in moves]) > 0.3
    assert not any(move.diverged for move in moves)
    x = np.array([draws])
    expected = np.array([WIDTHS[1], (WIDTHS**3).sum()]) / WIDTHS.sum()
    assert_mean(np.dstack([x > 0, x**2]), expected)


def mixture(centres, widths, log_weights):
    def density(x):
        gaps = (x - centres[:, None]) / widths[:, None]
        terms = log_weights - (gaps**2).sum(1) / 2 - len(x) * np.log(widths)
        total = np.logaddexp.reduce(terms)
        return total, -(np.exp(terms - total) / widths) @ gaps

    return density


def test_coldest_replica_has_the_density_itself():
    def normal(x):
        return -x @ x / 2, -x

    rng, draws = np.random.default_rng(0), []
    walkers = [Walker.at(normal, np.zeros(5), np.ones(5)) for _ in range(REPLICAS)]
    replicas = Replicas(walkers, 50, 0.85)
    for _ in range(600):
        replicas.advance(normal, rng)
        draws.append(replicas.walkers[0].state.point)
    assert_mean(np.square([draws[50:]]).mean(-1), 1)


def test_warm_up_prefers_mass_to_height():
    density = mixture(np.array([0.0, 30.0]), np.array([1, 0.05]), np.array([0.0, -20.0]))
    starts = [np.full(10, centre) for centre in (30.0, 30.0, 30.0, 0.0)]
    assert density(starts[0])[0] > density(starts[-1])[0] + 5
    rng = np.random.default_rng(0)
    replicas = Replicas([Walker.at(density, one, np.full(10, 0.3)) for one in starts], 100, 0.85)
    for _ in range(100):
        replicas.advance(density, rng)
    assert all(np.abs(one.state.point).max() < 10 for one in replicas.walkers)
