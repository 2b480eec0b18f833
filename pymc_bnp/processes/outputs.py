"""A copy of a process for each of several outputs, which may be correlated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.forms import RadialForm
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.processes.parametric import Constant, Parametric
from pymc_bnp.processes.sum import Intercept


@dataclass(frozen=True, eq=False, init=False)
class Outputs(Grouped):
    """The axis `by` numbers the outputs, which are `loadings` times independent copies.

    That upper triangular matrix is `None` if they are independent. It leaves out the intercept,
    slopes and factors, whose priors are weak and say nothing of how the outputs vary together.
    """

    loadings: Any = None

    @classmethod
    def of(cls, process: Process, count: int, axis: int, loadings: Any) -> Outputs:
        """Return `count` outputs of a placed process."""
        copies = cls(process, axis).evolve(count=count, by=axis, domain=process.domain)
        return copies.evolve(loadings=loadings)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        own = {} if self.loadings is None else {"loadings": self.loadings}
        return super().hyperparameters | own

    def map(self, function: Callable[[str, Any], Any]) -> Self:
        mapped = super().map(function)
        if self.loadings is None:
            return mapped
        return mapped.evolve(loadings=function("loadings", self.loadings))

    @property
    def terms(self) -> Sequence[Process]:
        """Those that are independent between outputs are plain groups, which any solver serves."""
        return [self._of_term(term) for term in self.inner.terms]

    def _of_term(self, term: Process) -> Process:
        if self.loadings is not None and may_be_correlated(term):
            return self.around(term).evolve(domain=term.domain)
        if isinstance(term, Intercept):  # solvers take that for a constant that all rows share
            term = Constant(term.sd, domain=term.domain)
        return Grouped.wrap(term, self.count, self.by)

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        if self.loadings is None or not all(map(may_be_correlated, self.inner.terms)):
            return sum(term.kernel(a, b, da, db) for term in self.terms)
        left, right = (self.loadings[one[:, self.by].astype(int)] for one in (a, b))
        return self.inner.kernel(a, b, da, db) * (left @ right.T)

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return Process.variance(self, points, derivative)

    @property
    def radial_form(self) -> RadialForm | None:
        return None


def may_be_correlated(term: Process) -> bool:
    """Return whether `correlated=True` applies to a term."""
    return not isinstance(term, Intercept | Constant | Parametric)


def without_outputs(process: Process) -> Process:
    """Return the process of one output."""
    return process.inner if isinstance(process, Outputs) else process


def at_output(points: Array, axis: int, output: int) -> Array:
    """Return encoded inputs with an output's number at `axis`."""
    return np.insert(points, axis, output, axis=1)
