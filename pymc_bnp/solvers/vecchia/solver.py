"""The Vecchia solver."""

from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.numbers import read_count
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Expansion, Response, Solver
from pymc_bnp.solvers.radial.hyperparameters import extents, learnt_roughnesses
from pymc_bnp.solvers.radial.limits import check_memory
from pymc_bnp.solvers.radial.terms import Terms, obstacle
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.latent import VecchiaExpansion
from pymc_bnp.solvers.vecchia.metric import is_metric_learnt
from pymc_bnp.solvers.vecchia.rough import RoughFit

_MAX_NEIGHBORS, _MAX_DEGREE = 200, 6
# Without it a smooth term's weights on its neighbours are huge, and the transport overflows.
# It takes more where neighbours need not be near: in a deep term's warped space, and where each
# input learns a bandwidth that no response has shown.
_NUGGET, _FAR_NUGGET = 3e-5, 3e-3
_BYTES = 40  # for each parent: its number, thrice, and its weight in each of a few chains


@dataclass(frozen=True)
class Vecchia(Solver):
    """Each input is conditioned on a few earlier ones. A gradient costs n · neighbors³.

    It serves `Matern`, `SqExp` and their sums, and in a `Regression` also `Linear` terms.

    Parameters
    ----------
    neighbors : int
        How many of the nearest, in maximin order. A prediction takes 2.5 times as many.
    parents : "nearest" or "norming"
        On a full grid, "norming" takes the fewest parents from coarser grids that determine a
        polynomial. That keeps the contraction rate, but is further from the process named.
    degree : int, optional
        Of that polynomial. Left out, it is ⌈ν⌉ − 1.

    References
    ----------
    Szabó and Zhu (2025), *Vecchia Gaussian processes: on probabilistic and statistical properties*.

    Examples
    --------
    >>> near = bnp.solvers.Vecchia(neighbors=10)
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.Matern(1.0), x, observed=y, solver=near)
    """

    neighbors: int = 20
    parents: str = "nearest"
    degree: int | None = None

    def __post_init__(self) -> None:
        read_count("neighbors", self.neighbors, 1, _MAX_NEIGHBORS)
        if self.parents not in ("nearest", "norming"):
            raise ValueError(f"parents must be 'nearest' or 'norming'; got {self.parents!r}.")
        if self.degree is not None:
            read_count("degree", self.degree, 0, _MAX_DEGREE)
            if self.parents != "norming":
                raise ValueError("degree= needs parents='norming'.")

    def expand(
        self,
        process: Process,
        points: Array,
        response: Response | None,
        fit: RoughFit | None = None,
    ) -> Expansion:
        """Choose the neighbours, at a rough `fit` if the caller has made one."""
        if reason := obstacle(process, "vecchia"):
            raise ValueError(reason)
        check_memory(
            _BYTES * len(points) * (self.neighbors + 1),
            f"{self.neighbors} neighbours for each of {len(points):,} rows",
            "Pass solver=bnp.solvers.Vecchia(neighbors=) with fewer, or solver='inducing'.",
        )
        terms = Terms(process)
        degree = self._degree(terms)
        rule = Rule(int(self.neighbors), self._metric(terms, points, response, fit), degree)
        graph = rule.graph(terms.coordinates(points))
        # Norming sets have small weights, and with every neighbour the transport is exact.
        is_stable = rule.degree is not None or self.neighbors >= len(graph.rows) - 1
        is_by_input = any(one.is_by_input for one in learnt_roughnesses(terms, points))
        is_blind = is_by_input and response is None
        nuggets = [0.0 if is_stable else _nugget(term, is_blind) for term in process.terms]
        return VecchiaExpansion(rule, points[graph.rows], graph.members, np.array(nuggets))

    def _metric(
        self, terms: Terms, points: Array, response: Response | None, fit: RoughFit | None
    ) -> Array:
        """Measure distances in lengthscales. Only their proportions matter."""
        metric = terms.metric(points)
        if self.parents == "norming" or not is_metric_learnt(terms, points):
            return metric
        if response and self.neighbors < len(points) - 1:
            return (fit or RoughFit(terms, points, response)).metric
        for axes in (one.axes for one in learnt_roughnesses(terms, points) if one.is_by_input):
            metric[axes] /= extents(terms.coordinates(points)[:, axes])
        return metric

    def _degree(self, terms: Terms) -> int | None:
        if self.parents == "nearest" or self.degree is not None:
            return self.degree and int(self.degree)
        nus = [form.smoothness for form in terms.forms]
        if any(isinstance(nu, Variable) or nu > _MAX_DEGREE + 1 for nu in nus):
            raise ValueError("parents='norming' needs degree=, or Matern terms with a fixed nu.")
        return int(np.ceil(max(nus))) - 1


def _nugget(term: Process, is_blind: bool) -> float:
    alone = Terms(term)  # an intercept has no form
    orders = [form.smoothness for form in alone.forms]
    is_smooth = any(isinstance(order, Variable) or order > 2 for order in orders)
    return _FAR_NUGGET if alone.is_warped or (is_blind and is_smooth) else _NUGGET * is_smooth
