"""A hyperparameter with two modes is mapped to one, and takes the others with it."""

import numpy as np
from scipy import special, stats

from pymc_bnp.inference.objective import Objective
from pymc_bnp.inference.placement import Warp, along
from pymc_bnp.inference.profiles import Profile

MEANS, SDS, SHARES = np.array([0.0, 2.0]), np.array([0.45, 0.22]), np.array([0.6, 0.4])


def log_mixture(v, shares=SHARES):
    return special.logsumexp(stats.norm.logpdf(np.expand_dims(v, -1), MEANS, SDS), -1, shares)


def traced(shares):
    """The second coordinate is normal about tanh of the first."""

    def log_density(point):
        return log_mixture(point[0], shares) - 50 * (point[1] - np.tanh(point[0])) ** 2

    def evaluate(point):
        slopes = [log_density(point + h) - log_density(point - h) for h in 1e-5 * np.eye(2)]
        return log_density(point), np.array(slopes) / 2e-5

    objective = Objective(evaluate, [np.array([0]), np.array([1])], np.ones(2, bool))
    start, free = np.array([0.0, 0.0]), np.array([False, True])
    return Profile.trace(objective, start, np.array([0.15, 0.1]), 0, free, [1], fineness=2)


def test_one_mode_has_no_other():
    assert not len(traced([1.0, 0.0]).other_modes())


def test_the_valley_between_two_modes_is_filled():
    profile = traced(SHARES)
    [other] = profile.other_modes()
    assert abs(other[0] - 2) < 0.35

    table, scores = profile.own_curve(0.0), np.linspace(-2, 2, 400)
    values, slopes = np.array([along(table, z) for z in scores]).T
    errors = log_mixture(values) + np.log(slopes) - stats.norm.logpdf(scores)
    assert np.ptp(log_mixture(np.linspace(0, 2, 50))) > 3.5
    assert np.ptp(errors) < 1.5


def test_a_follower_of_two_leaders_keeps_to_the_ridge_of_the_one_with_more_knots():
    one, two = traced([1.0, 0.0]), traced(SHARES)
    follows = {"one": one.follow_curves(1, 0.0, {}), "two": two.follow_curves(1, 0.0, {})}
    place = Warp(one.own_curve(0.0), follows).op
    for value in (-0.5, 1.0, 2.0):
        assert abs(place.following(0.0, value)[0] - np.tanh(value)) < 0.05
