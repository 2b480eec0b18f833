"""The damped Newton iteration, against closed forms and SciPy's root finder."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from pymc_bnp.numerics.newton import NewtonStep, maximize


def hyperbola_step(x):
    """An undamped step on −√(1 + x²) goes from x to −x³, and so diverges from |x| > 1."""
    return NewtonStep(lambda at: -np.sqrt(1 + at @ at), -(x**3))


@given(st.integers(0, 2**32 - 1), st.floats(0.5, 1e4))
def test_it_finds_the_mode_of_a_poisson_regression(seed, rate):
    rng = np.random.default_rng(seed)
    design = np.c_[np.ones(30), rng.normal(size=(30, 3))]
    counts = rng.poisson(rate * np.exp(design[:, 1] / 2))

    def log_density(u):
        with np.errstate(over="ignore"):
            return counts @ design @ u - np.exp(design @ u).sum() - u @ u / 2

    def gradient(u):
        return (counts - np.exp(design @ u)) @ design - u

    def step_at(u):
        precision = np.eye(4) + design.T * np.exp(design @ u) @ design
        return NewtonStep(log_density, u + np.linalg.solve(precision, gradient(u)))

    start = np.zeros(4)
    found = maximize(step_at, start, 1e-8, max_steps=60)
    expected = optimize.root(gradient, [np.log(rate), 0.5, 0, 0], tol=1e-12).x
    assert found.is_converged and not start.any()
    np.testing.assert_allclose(found.point, expected, atol=1e-6)
    assert found.value == log_density(found.point)


def test_halving_converges_where_full_steps_diverge():
    found = maximize(hyperbola_step, np.array([30.0]), 1e-12)
    assert found.is_converged and found.point == pytest.approx([0], abs=1e-6)
    assert not maximize(hyperbola_step, np.array([30.0]), 1e-12, max_steps=2).is_converged


@pytest.mark.parametrize("outside", [np.nan, -np.inf])
def test_a_step_out_of_the_support_is_shortened(outside):
    def step_at(x):
        return NewtonStep(lambda at: np.log(at[0]) - at[0] if at[0] > 0 else outside, 2 * x - x**2)

    assert maximize(step_at, np.array([50.0]), 1e-12).point == pytest.approx([1])


def test_a_start_at_the_mode_costs_one_expansion():
    expansions = []
    found = maximize(lambda x: expansions.append(x) or hyperbola_step(x), np.zeros(1), 1e-8)
    assert found.is_converged and len(expansions) == 1


def test_a_first_step_that_gains_nothing_does_not_end_the_search():
    start = np.array([0.5])
    uphill = hyperbola_step(start)
    downhill = NewtonStep(uphill.objective, 2 * start)
    found = maximize(hyperbola_step, start, 1e-12, first_step=downhill)
    assert found.point == pytest.approx([0], abs=1e-6)


@pytest.mark.parametrize(("slack", "expected"), [(0.0, 0.0), (0.01, 0.1)])
def test_slack_accepts_a_small_loss(slack, expected):
    step = NewtonStep(lambda x: -(x @ x) / 2, np.array([0.1]))
    assert maximize(lambda _: step, np.zeros(1), 0.01, slack=slack).point == [expected]


def test_each_step_may_update_a_hyperparameter():
    """This is the EM algorithm for y ~ N(u, 1) with u ~ N(0, v), whose limit is in closed form."""
    y = np.array([3.0, -1.0, 2.0, 0.5])

    @dataclass(frozen=True)
    class Step(NewtonStep):
        variance: float

    def step_at(u):
        shrinkage = u @ y / (y @ y)
        variance = np.mean(u**2) + shrinkage

        def objective(at):
            return -(np.sum((y - at) ** 2) + at @ at / variance + len(y) * np.log1p(variance)) / 2

        return Step(objective, y * variance / (1 + variance), variance)

    found = maximize(step_at, y / 10, 1e-12, max_steps=200)
    assert found.last_step.variance == pytest.approx(np.mean(y**2) - 1, rel=1e-4)
