"""A `Regression`'s intercept, and the default priors that its response sets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pymc.model import Model
from pytensor.graph.basic import Variable

from pymc_bnp.bridge.graphs import is_data
from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.hyperpriors.amplitude import Amplitude
from pymc_bnp.models.function import register_placed
from pymc_bnp.models.parameters import is_dist, register_parameter, stored
from pymc_bnp.models.refits import size_of
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.sum import Intercept, Sum

# In standard deviations of the response.
LEVEL_SD = 2.0
NOISE_FLOOR = 1e-4


def without_level(process: Process, mean: Any) -> tuple[Process, Any, bool]:
    """Return the process less a formula's constant, the mean, and whether to learn an intercept."""
    if not isinstance(process, Additive):
        return process, mean, mean is None
    mean = mean if process.has_intercept or mean is not None else 0.0
    return process.without_constant(), mean, process.has_intercept


def is_known_mean(mean: Any) -> bool:
    """Return whether a mean was given as numbers or data."""
    return mean is not None and (not isinstance(mean, Variable) or is_data(mean))


@dataclass(frozen=True)
class DefaultPriors:
    """They read the mean and the spread of what a known mean and offsets leave `unexplained`.

    The `largest` response stands for a spread of zero.
    """

    unexplained: Array
    mean: Any
    has_intercept: bool
    largest: float

    @cached_property
    def residuals(self) -> Array:
        """What f and the noise must explain."""
        is_level_known = is_known_mean(self.mean) and not self.has_intercept
        return self.unexplained - (0 if is_level_known else self.unexplained.mean())

    @cached_property
    def spread(self) -> float:
        """Their standard deviation."""
        return self.residuals.std() or self.largest or 1.0

    @property
    def level(self) -> float | None:
        """The centre of the intercept's prior, unless a mean was given."""
        return self.unexplained.mean() if self.mean is None else None

    def register(
        self, model: Model, name: str, placed: Process, schema: Schema, sigma: Any
    ) -> tuple[Process, Any, Any, tuple[Any, Any]]:
        """Return the process with any intercept, the mean, sigma, and those two for a record."""
        spread, amplitude = self.spread, size_of(self.residuals, 0.0) or self.spread
        process = register_placed(model, name, placed, schema, amplitude)
        if sigma is None:
            sigma = Amplitude.dist(spread, floor=NOISE_FLOOR * spread)
        sigma = _register(model, f"{name}_sigma", sigma)
        if self.has_intercept:
            reach = spread if self.mean is None else size_of(self.unexplained, 0.0) or spread
            process = Sum({"level": Intercept(LEVEL_SD * reach), "f": process})
        mean = _register(model, f"{name}_mean", self.level if self.mean is None else self.mean)
        return process, mean, sigma, (_recorded(mean), _recorded(sigma))


def _recorded(value: Any) -> Any:
    return None if np.ndim(value) else stored(value)


def _register(model: Model, name: str, value: Any) -> Any:
    """Register all but expressions with a value for each row, which would swell the draws."""
    if np.ndim(value) and not is_dist(model, value):
        return value
    return register_parameter(model, name, value)
