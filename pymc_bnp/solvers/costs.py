"""What the exact solver and Vecchia's cost, so that `auto` can pass smoothly from one to the other.

The constants were measured on one core. Only their ratios decide, so a choice is the same on every
machine.
"""

from dataclasses import dataclass

from pymc_bnp.bridge.callers import DEFAULT_TUNING

_FEWEST_NEIGHBORS, _MOST_NEIGHBORS = 20, 60
# Seconds for one chain. Near neighbours hide less of a smooth process, so it may take longer.
_BUDGET, _SMOOTH_BUDGET = 120.0, 400.0
ITERATIONS = 1_000 + DEFAULT_TUNING  # of `pm.sample()`


@dataclass(frozen=True)
class Costs:
    """The leapfrog steps of a draw, and the seconds of a gradient on n sites with k neighbours."""

    steps: int
    exact: float  # times n³
    vecchia: float  # times n (k / 20)²

    def neighbors(self, sites: int, is_smooth: bool) -> int | None:
        """Return as many as the budget allows, or `None` if it allows the exact solver."""
        seconds = (_SMOOTH_BUDGET if is_smooth else _BUDGET) / (ITERATIONS * self.steps)
        if self.exact * sites**3 <= seconds:
            return None
        affordable = _FEWEST_NEIGHBORS * (seconds / (self.vecchia * sites)) ** 0.5
        return min(max(int(affordable), _FEWEST_NEIGHBORS), _MOST_NEIGHBORS)


WITH_COEFFICIENTS = Costs(steps=15, exact=4.8e-10, vecchia=3.7e-6)
MARGINALIZED = Costs(steps=6, exact=1e-10, vecchia=2.3e-6)
