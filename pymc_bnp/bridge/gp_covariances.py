"""Read what a `pm.gp.cov` covariance keeps private."""

from typing import Any


def operands(combination: Any) -> list[Any]:
    """Return the terms of a `pm.gp.cov.Add`, or the factors of a `Prod`, numbers included."""
    return list(combination._factor_list)
