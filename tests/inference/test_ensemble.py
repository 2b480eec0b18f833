"""An ensemble of walkers and their Hamiltonian moves, on densities with known moments."""

import numpy as np
from support import assert_mean

from pymc_bnp.inference.ensemble import Ensemble
from pymc_bnp.inference.hamiltonian import Walker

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


def draws_of(density, starts, scale, tune, draws):
    rng, found = np.random.default_rng(0), []
    walkers = [Walker.at(density, one, np.full(len(one), scale)) for one in starts]
    ensemble = Ensemble(walkers, tune, 0.85)
    for _ in range(tune + draws):
        ensemble.advance(density, rng)
        found.append(ensemble.walker.state.point)
    return np.array(found[tune:])


def test_walkers_in_one_mode_draw_from_the_density_itself():
    draws = draws_of(lambda x: (-x @ x / 2, -x), np.zeros((4, 5)), 1.0, 50, 550)
    assert_mean(np.square([draws]).mean(-1), 1)


def test_warm_up_prefers_mass_to_height():
    density = mixture(np.array([0.0, 30.0]), np.array([1, 0.05]), np.array([0.0, -20.0]))
    starts = [np.full(10, centre) for centre in (30.0, 30.0, 30.0, 0.0)]
    assert density(starts[0])[0] > density(starts[-1])[0] + 5
    assert np.abs(draws_of(density, starts, 0.3, 100, 100)).max() < 10


def test_modes_of_equal_mass_share_the_draws_whatever_their_heights():
    density = mixture(np.array([0.0, 30.0]), np.array([1, 0.1]), np.zeros(2))
    draws = draws_of(density, [np.zeros(10), np.full(10, 30.0)], 0.3, 100, 400)
    assert_mean([draws[:, 0] > 15], 0.5, 0.05)  # the error of a weight
