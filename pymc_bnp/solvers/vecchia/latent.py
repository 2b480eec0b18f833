"""f at the sites as U⁻¹ times standard normal coefficients, for any likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array, Numeric, Tensor
from pymc_bnp.common.progress import with_progress
from pymc_bnp.domains.inputs import distinct_rows, find_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.protocols import is_finite
from pymc_bnp.solvers.base import Expansion, Marginal, Readout, Target
from pymc_bnp.solvers.conditional import (
    Centre,
    Conditional,
    FittedLikelihood,
)
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.radial.limits import check_memory
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.radial.terms import Layout, Terms, obstacle
from pymc_bnp.solvers.sites import SiteDesign, check_at_sites
from pymc_bnp.solvers.vecchia import triangular
from pymc_bnp.solvers.vecchia.conditional import VecchiaConditional
from pymc_bnp.solvers.vecchia.conditionals import conditionals, pullback_conditionals
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.marginal import VecchiaMarginal
from pymc_bnp.solvers.vecchia.metric import distortion, input_of, is_metric_learnt, metric_of
from pymc_bnp.solvers.vecchia.paths import Continuation

_USUAL_DRAWS = 2_000
_TOLERATED_DISTORTION = np.log(2.5)  # new neighbours take another pilot
# Saved draws rely on these. Neighbours that suit the fit are stable with a smaller nugget.
_JITTER, _STAND_IN_NEIGHBORS, _FITTED_NUGGET = 1e-8, 20, 3e-4


class Factor(Stepped):
    """U from the kernel's parameters, and under a deep term from the sites' positions too."""

    ranks = (2,)

    def __init__(
        self, layout: Layout, coordinates: Array, members: Array, nuggets: Numeric
    ) -> None:
        self.layout, self.coordinates, self.members = layout, coordinates, members
        self.nuggets = nuggets

    def _given(self, inputs: Sequence[Array]) -> tuple[Kernel, Array, Array, Array]:
        positions = inputs[3] if len(inputs) > 3 else self.coordinates
        nugget = np.full(len(positions), np.sum(self.nuggets * inputs[1]))
        return self.layout.kernel(*inputs[:3]), positions, nugget, self.members

    def forward(self, *inputs: Array) -> list[Array]:
        return [conditionals(*self._given(inputs))]

    def reverse(self, *arguments: Array) -> list[Array]:
        *inputs, _, d_factor = arguments
        found, d_nugget = pullback_conditionals(
            *self._given(inputs), d_factor.copy(), len(inputs) > 3
        )
        found[1] += self.nuggets * d_nugget.sum()
        return found


class FactorPattern(NamedTuple):
    """The columns of each row of U, and the site of each row of the inputs."""

    members: Array
    of_row: Array


@kernel
def _solve(sites: FactorPattern, u: Array, factor: Array) -> tuple[Array, Array]:
    at_sites = triangular.solve(sites.members, factor, u, np.empty(len(u)))
    f = np.empty(len(sites.of_row))
    for row in range(len(f)):
        f[row] = at_sites[sites.of_row[row]]
    return f, at_sites


@kernel
def _solve_reverse(
    sites: FactorPattern, u: Array, factor: Array, f: Array, at_sites: Array, d_f: Array
) -> tuple[Array, Array]:
    adjoint, d_factor = np.zeros(len(u)), np.zeros(factor.shape)
    for row in range(len(f)):
        adjoint[sites.of_row[row]] -= d_f[row]
    adjoint = triangular.transposed_solve(sites.members, factor, adjoint)
    triangular.add_outer(sites.members, d_factor, adjoint, at_sites)
    for i in range(len(u)):
        adjoint[i] = -adjoint[i]
    return adjoint, d_factor


class TriangularSolve(Readout):
    """f at the rows, from `(u, U)`."""

    forward, reverse = staticmethod(_solve), staticmethod(_solve_reverse)
    saved = (1,)
    default_output = 0


@dataclass(frozen=True, eq=False)
class VecchiaExpansion(Expansion):
    """The members are saved, since another version of SciPy might break ties otherwise."""

    rule: Rule
    sites: Array
    members: Array
    nuggets: Numeric = 0.0  # white noise at the sites, as a share of each term's variance

    @classmethod
    def without_neighbors(cls, process: Process, points: Array) -> VecchiaExpansion:
        """Return one to stand in for a basis, once `stretched` has chosen its neighbours."""
        coordinates = _terms_of_record(process).coordinates(points)
        rows = np.unique(distinct_rows(coordinates)[1], return_index=True)[1]
        rule = Rule(_STAND_IN_NEIGHBORS, np.ones(coordinates.shape[1]), None)
        nuggets = np.array([_FITTED_NUGGET * (not is_finite(term)) for term in process.terms])
        return cls(rule, points[rows], np.zeros((len(rows), 0), np.uint32), nuggets)

    @property
    def size(self) -> int:
        return len(self.sites)

    @cached_property
    def marginal(self) -> Marginal:
        return VecchiaMarginal(self.rule)

    def factor(self, process: Process) -> Tensor:
        if reason := obstacle(process, "vecchia", has_features=False):
            raise ValueError(reason)
        check_memory(
            self.size * (8 * _USUAL_DRAWS + 4 * self.members.shape[1] ** 2),
            f"{_USUAL_DRAWS:,} draws of a coefficient at each of {self.size:,} inputs",
            "Use solver='basis'. Or, with Gaussian noise, use a Regression whose mean and sigma "
            "are not random vectors, which has no coefficients.",
        )
        terms = Terms(process, has_features=False)
        op = Factor(
            terms.layout(self.sites), terms.coordinates(self.sites), self.members, self.nuggets
        )
        return op(*terms.parameters, *terms.moving(self.sites))

    def weights(self, u: Array, factor: Array) -> Array:
        arrays = (np.require(one, float, ["C", "W"]) for one in (factor, u))
        return triangular.solve(self.members, *arrays, np.empty(self.size))

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return self.members.shape

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        return VecchiaConditional(self, FittedLikelihood(quadratic))

    def has_learnt_metric(self, process: Process) -> bool:
        if obstacle(process, "vecchia", has_features=False):  # which `factor` reports
            return False
        terms = Terms(process, has_features=False)
        is_choice = self.rule.degree is None and self.rule.neighbors < self.size - 1
        has_inputs = input_of(terms.coordinates(self.sites)).any()
        return bool(is_choice and has_inputs and is_metric_learnt(terms, self.sites))

    def stretches(self, process: Process) -> Array | None:
        terms = Terms(process, has_features=False)
        fitted = metric_of(terms.kernel(self.sites))
        inputs = input_of(terms.coordinates(self.sites))
        is_far = distortion(fitted, self.rule.metric, inputs) > _TOLERATED_DISTORTION
        is_blind = np.max(self.nuggets) > _FITTED_NUGGET
        return fitted / self.rule.metric if is_far or is_blind else None

    def stretched(self, process: Process, factors: Array) -> Expansion:
        rule = self.rule.evolve(metric=self.rule.metric * factors)
        coordinates = _terms_of_record(process).coordinates(self.sites)
        # These members are not saved, so no tie may be left for SciPy to break.
        jitter = np.random.RandomState(0).uniform(0, _JITTER, coordinates.shape)
        graph = rule.graph(coordinates + jitter * np.ptp(coordinates, axis=0))
        nuggets = np.minimum(self.nuggets, _FITTED_NUGGET)
        return type(self)(rule, self.sites[graph.rows], graph.members, nuggets)

    def find(self, terms: Terms, points: Array) -> Array:
        """Return each point's site, or -1."""
        return find_rows(terms.coordinates(self.sites), terms.coordinates(points))

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        index = check_at_sites("vecchia", self.find(_terms_of_record(process), points), derivative)
        return TriangularSolve(
            SiteDesign(index, self.size, Held(partial(FactorPattern, self.members, index)))
        )

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        first = Terms(draws[0], has_features=False)
        index = self.find(first, target.points)
        is_new = (index < 0) | (not target.is_plain)
        continuation = Continuation(self.rule, first, self.sites)
        found, target = np.empty((len(draws), len(index))), target.at(is_new)
        for i in with_progress(range(len(draws))):
            own = Terms(draws[i], has_features=False)
            numbers = own.kernel(self.sites)
            nugget = np.full(self.size, np.sum(self.nuggets * numbers.variances))
            factor = conditionals(numbers, own.positions(self.sites), nugget, self.members)
            values = self.weights(coefficients[i], factor)
            found[i] = values[index]
            found[i, is_new] = continuation.draw(own, numbers, values, nugget, target, rng)
        return found


def _terms_of_record(process: Process) -> Terms:
    """Coordinates read no hyperparameter, so any values serve for those that are `Stored`."""
    return Terms(process.fill([1.0] * len(process.values())), has_features=False)
