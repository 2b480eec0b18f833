"""Refuse to refit a piece to a response far from the one that its defaults were scaled to.

The defaults cannot follow `pm.set_data`: a placeholder response, set for a predictive, would
then change what the draws mean.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.model import BaseModel

from pymc_bnp.bridge.graphs import current, is_data
from pymc_bnp.common.arrays import Array
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.solvers.density.space import DensitySpace

# A half-Cauchy's tail lets a response overrule a scale that is too small, more than one too large.
_NARROWEST, _WIDEST = 1 / 20, 100
_FURTHEST = 6  # standard deviations of the response, which are 3 of the intercept's prior
_WORST_BASE = 1.5  # nats for each observation: about a sample five times as narrow, or as wide
_REMEDY = "Build the model anew on this response"


def _observed(model: BaseModel, name: str) -> Array | None:
    """Return a piece's response, unless an intervention has replaced it."""
    rv = model.named_vars.get(name)
    return current(model.rvs_to_values[rv]) if rv in model.observed_RVs else None


def has_default_scale(process: Process) -> bool:
    """Return whether any term leaves its scale to a prior that the response sets."""
    return any(leaf.hyperparameters.get("scale", 1) is None for leaf in leaves(process).values())


def size_of(y: Array, mean: Any) -> float:
    """Return the root mean square about a known mean, or else the standard deviation."""
    return float(np.sqrt(np.mean((y - (y.mean() if mean is None else mean)) ** 2)))


@dataclass(frozen=True)
class SimilarResponse:
    """For Gaussian noise. `size` and `intercept` are `None` where no default took them."""

    name: str
    size: float | None
    intercept: float | None
    spread: float
    has_known_mean: bool
    output: int | None = None  # the response's column

    def __call__(self, model: BaseModel) -> None:
        if (y := _observed(model, self.name)) is None:
            return
        y = y if self.output is None else y[:, self.output]
        mean: Any = model[self.name].owner.inputs[2]
        mean = current(mean) if self.has_known_mean and is_data(mean) else None
        if np.shape(mean) not in ((), y.shape):
            raise ValueError(f"observed has {len(y)} values, and mean has {np.size(mean)}.")
        size = size_of(y, mean)
        if self.size and size and not _NARROWEST < size / self.size < _WIDEST:
            raise ValueError(
                f"The default priors of {self.name!r} were scaled to a response of size "
                f"{self.size:.3g}, and the present one's is {size:.3g}. {_REMEDY}, or give scale=, "
                "sigma= and mean= priors that suit both."
            )
        furthest = _FURTHEST * max(size, self.spread)
        if self.intercept is not None and abs(y.mean() - self.intercept) > furthest:
            raise ValueError(
                f"The level of {self.name!r} has a prior about {self.intercept:.6g}, the mean of "
                f"the response that it was built on, and the present mean is {y.mean():.6g}. "
                f"{_REMEDY}, or give mean= a prior that suits both."
            )


@dataclass(frozen=True)
class SimilarSample:
    """For a density. For each column, the flags say whether the sample chose its base and step."""

    name: str
    space: DensitySpace
    has_default_base: list[bool]
    has_default_resolution: list[bool]

    def __call__(self, model: BaseModel) -> None:
        if (y := _observed(model, self.name)) is None or not self.space.margins:
            return
        y = y.reshape(len(y), -1)
        columns = zip(self.space.margins, y.T, self.has_default_resolution, strict=True)
        for margin, values, is_inferred in columns:
            margin.check(values)
            if is_inferred and not margin.is_rounded_alike(values):
                raise ValueError(
                    f"{self.name!r} was built on a sample rounded to {margin.resolution:g}, and "
                    f"the present one is not. {_REMEDY}, or give resolution=."
                )
        if self.space.gain_from_new_base(y, self.has_default_base) > _WORST_BASE:
            raise ValueError(
                f"The default base of {self.name!r} was fitted to a sample with another place or "
                f"spread than the present one. {_REMEDY}, or give a base= that suits both."
            )
