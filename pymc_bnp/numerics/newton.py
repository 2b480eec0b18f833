"""Newton's method with step halving, as in the search for the mode of a Laplace approximation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_bnp.common.arrays import Array

_STEP_LENGTHS = 0.5 ** np.arange(20)


@dataclass(frozen=True, eq=False)
class NewtonStep:
    """An objective, and the maximum of a quadratic approximation to it.

    The objective may change between steps, as when each also updates a hyperparameter.
    """

    objective: Callable[[Array], float]
    target: Array


@dataclass(frozen=True, eq=False)
class Maximum[Step: NewtonStep]:
    """Where the iteration stopped. `value` is that of the last step's objective."""

    point: Array
    value: float
    last_step: Step
    is_converged: bool


def maximize[Step: NewtonStep](
    step_at: Callable[[Array], Step],
    start: Array,
    tolerance: float,
    max_steps: int = 25,
    slack: float = 0.0,
    first_step: Step | None = None,
) -> Maximum[Step]:
    """Take damped steps until one changes the value by less than `tolerance`.

    `step_at` expands the objective about a point. A step is halved until it gains, or loses under
    `slack`. `first_step` comes from an expansion elsewhere, so it cannot show convergence.
    """
    step = first_step or step_at(start)
    point, value = start, float(step.objective(start))
    previous = -np.inf if first_step else value
    for count in range(max_steps):
        if count:
            step, previous = step_at(point), value
            value = float(step.objective(point))
        point, value = _line_search(step, point, value, slack)
        if abs(value - previous) < tolerance:
            return Maximum(point, value, step, True)
    return Maximum(point, value, step, False)


def _line_search(step: NewtonStep, point: Array, value: float, slack: float) -> tuple[Array, float]:
    for length in _STEP_LENGTHS:
        trial = point + length * (step.target - point)
        if (reached := float(step.objective(trial))) > value - slack:
            return trial, reached
    return point, value
