"""Independent processes added together, and the intercept that a regression adds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.domains.box import Box
from pymc_bnp.processes.base import OPERATORS, Orders, Process
from pymc_bnp.processes.combination import Combination
from pymc_bnp.processes.composite import Wrapper
from pymc_bnp.processes.forms import BasisRequest, RadialForm, StateBlock
from pymc_bnp.processes.protocols import HasBasis, HasRadialForm, HasStateSpace


class Sum(Combination):
    """Independent processes added together, as in `Sum(trend=p, season=q)`.

    `p + q` labels the terms by their classes. `predict(..., term=)` takes the labels.

    Parameters
    ----------
    **terms : Process
        By label.

    Examples
    --------
    >>> process = bnp.Sum(trend=bnp.Linear(), season=bnp.SqExp(domain=bnp.Circle(12)))
    >>> list(process.hyperparameters)
    ['trend_scale', 'season_bandwidth', 'season_scale']
    """

    @property
    def terms(self) -> Sequence[Process]:
        return [term for part in self.parts.values() for term in part.terms]

    def label_of(self, key: str) -> str:
        """Return what `term=` calls a part."""
        return key

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return sum(term.kernel(a, b, da, db) for term in self.terms)

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return np.sum([term.variance(points, derivative) for term in self.terms], axis=0)


OPERATORS["+"] = Sum.of


@dataclass(frozen=True, eq=False)
class Intercept(HasBasis, HasStateSpace, HasRadialForm):
    """A constant with a normal prior of standard deviation `sd`."""

    sd: float

    is_finite = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "domain", Box([], np.zeros(0), np.zeros(0)))

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {}

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        return 0.0 if da or db else self.sd**2

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return np.full(len(points), self.kernel(points, points, derivative))

    @property
    def radial_form(self) -> RadialForm:
        return RadialForm(lambda points: points[:, :0], np.zeros(0), self.sd**2, np.ones_like)

    @property
    def state_block(self) -> StateBlock:
        return StateBlock(1)

    def dynamics(self) -> tuple[Numeric, Numeric, Numeric]:
        return 1.0, 0.0, self.sd**2

    def generous_basis(self, request: BasisRequest) -> ProductBasis:
        return ProductBasis([], np.zeros((1, 0), dtype=int))

    def log_weights(self, basis: ProductBasis) -> Numeric:
        return np.log([self.sd])


def sum_of(terms: Sequence[Process], positions: Sequence[int]) -> Process:
    """Return the sum of the terms at these positions."""
    return Sum({str(i): terms[i] for i in positions})


def without_intercept(process: Process) -> Process:
    """Return the process that the user gave to `Regression`, which may have added an intercept."""
    parts = [*process.parts.values()] if isinstance(process, Sum) else [process]
    return parts[1] if isinstance(parts[0], Intercept) else process


def term_labels(process: Process) -> list[set[str]]:
    """Return, for each term, the labels of the sums that hold it. An intercept is "mean"."""
    if without_intercept(process) is not process:
        return [{"mean"}, *term_labels(without_intercept(process))]
    if isinstance(process, Sum):
        parts = process.parts.items()
        return [{process.label_of(key), *inner} for key, one in parts for inner in term_labels(one)]
    if isinstance(process, Wrapper):
        return term_labels(process.inner)
    return [set() for _ in process.terms]
