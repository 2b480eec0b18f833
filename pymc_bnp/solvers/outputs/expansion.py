"""Several outputs on a basis, which may be correlated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Numeric, Tensor, double, namespace
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.grouped import Copies
from pymc_bnp.processes.outputs import at_output
from pymc_bnp.processes.sum import Sum
from pymc_bnp.solvers.base import Expansion, Readout, Target
from pymc_bnp.solvers.basis.conditional import BasisConditional
from pymc_bnp.solvers.basis.design import as_dense
from pymc_bnp.solvers.basis.paths import term_paths
from pymc_bnp.solvers.composed import ComposedReadout
from pymc_bnp.solvers.conditional import Centre, Conditional, State
from pymc_bnp.solvers.outputs.transform import CorrelatedTransform, JointQuadratic
from pymc_bnp.solvers.quadratic import Quadratic

_DEVIATIONS = 24


def output_columns(bases: Sequence[Copies]) -> Array:
    """Return the positions of each output's coefficients, in a row."""
    ends = np.cumsum([basis.size for basis in bases])
    by_term = np.split(np.arange(ends[-1]), ends[:-1])
    return np.hstack([one.reshape(bases[0].count, -1) for one in by_term])


@dataclass(frozen=True, eq=False)
class CorrelatedExpansion(Expansion):
    """The loadings mix each feature's copies in `basis`, for the terms that are `correlated`.

    Its factor is the basis's, and then the loadings by rows.
    """

    basis: Any  # a `BasisExpansion` of `Copies`
    correlated: Sequence[bool]

    @property
    def size(self) -> int:
        return self.basis.size

    @property
    def count(self) -> int:
        """The number of outputs."""
        return self.basis.bases[0].count

    @property
    def solver_name(self) -> str:
        return self.basis.solver_name

    def term_sizes(self, count: int) -> list[int]:
        return self.basis.term_sizes(count)

    @property
    def bases_by_term(self) -> Sequence[Any]:
        return self.basis.bases

    def with_bases(self, bases: Sequence[Any]) -> Expansion:
        return self.evolve(basis=self.basis.with_bases(bases))

    def term_shortfall(self, term: Process, basis: Any, information: float) -> str | None:
        return self.basis.term_shortfall(term, basis, information)

    def shortfall(self, process: Process, information: Numeric) -> str | None:
        return self.basis.shortfall(process, information)

    def factor(self, process: Any) -> Tensor:
        return pt.concatenate([self.basis.factor(process), double(process.loadings).ravel()])

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return (self.size + self.count**2,)

    def mixed(self, u: Numeric, factor: Numeric) -> tuple[Numeric, Numeric]:
        """Return the coefficients and the factor that give f on the plain basis."""
        loadings = factor[self.size :].reshape((self.count, self.count))
        by_term = [u[self.term_columns(i)] for i in range(len(self.correlated))]
        parts = [
            (loadings @ own.reshape((self.count, -1))).ravel() if is_correlated else own
            for own, is_correlated in zip(by_term, self.correlated, strict=True)
        ]
        return namespace(u).concatenate(parts), factor[: self.size]

    def weights(self, u: Array, factor: Array) -> Array:
        return self.basis.weights(*self.mixed(u, factor))

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        return CorrelatedConditional(self, quadratic)

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        return OutputsReadout(self, process, points, derivative)

    def paths(
        self, draws: Sequence[Any], coefficients: Array, target: Target, rng: np.random.Generator
    ) -> Array:
        """Mix the paths, and not the coefficients, since beyond the box they are drawn afresh."""
        wanted = range(len(self.correlated)) if target.terms is None else target.terms
        alone = replace(target, terms=[i for i in wanted if not self.correlated[i]])
        total, axis = self.basis.paths(draws, coefficients, alone, rng), draws[0].by
        inputs, index = distinct_rows(np.delete(target.points, axis, axis=1))
        every = np.concatenate([at_output(inputs, axis, k) for k in range(self.count)])
        loadings, outputs = np.array([one.loadings for one in draws]), target.points[:, axis]
        for i in (i for i in wanted if self.correlated[i]):
            copies = [draw.evolve(loadings=None).terms[i] for draw in draws]
            own, basis = coefficients[:, self.term_columns(i)], self.basis.bases[i]
            paths = term_paths(copies, basis, own, replace(target, points=every), rng)
            mixed = loadings @ paths.reshape(len(draws), self.count, -1)
            total += mixed[:, outputs.astype(int), index]
        return total


class OutputsReadout(ComposedReadout):
    """Every output at the same inputs, from one table of a basis's features."""

    def __init__(self, expansion: Any, process: Any, points: Array, derivative: Orders) -> None:
        self.is_correlated = isinstance(expansion, CorrelatedExpansion)
        basis = expansion.basis if self.is_correlated else expansion
        super().__init__(expansion, basis.readout(process, points, derivative).design)
        alone = Sum({str(i): term.inner for i, term in enumerate(process.terms)})
        inner, rows = (
            basis.with_bases([one.basis for one in basis.bases]),
            len(points) // process.count,
        )
        self.of_one = inner.readout(alone, points[:rows], derivative)
        self.columns = output_columns(basis.bases)

    def each_design(self) -> list[tuple[Any, Array]]:
        """Return what `by_output` does."""
        return [(self.of_one.design, own) for own in self.columns]

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, factor = self.expansion.mixed(*inputs) if self.is_correlated else inputs
        return [pt.concatenate([self.of_one(u[own], factor[own]) for own in self.columns])]


class CorrelatedConditional(BasisConditional):
    """Its precision is dense on the features that the data inform, for all outputs together."""

    def __init__(self, expansion: CorrelatedExpansion, quadratic: Quadratic) -> None:
        self.expansion, self.quadratic = expansion, quadratic
        self.op: Any = CorrelatedTransform(Held(partial(_joint, expansion, quadratic)))

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return self.op(z, factor, *conditioning)[:2]

    def update(self, quadratic: Quadratic, centre: Centre) -> None:
        self.quadratic = quadratic
        self.op.held.rebuild(partial(_joint, self.expansion, quadratic))

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        return CorrelatedConditional(self.expansion, self.quadratic)

    def deviations(self, factor: Array, conditioning: Array) -> Array:
        normals = np.random.default_rng(0).standard_normal((_DEVIATIONS, self.expansion.size))
        mean, *draws = (
            self.expansion.weights(self.op.run(z, factor, conditioning)[0], factor)
            for z in (0 * normals[0], *normals)
        )
        return (draws - mean).T


def _joint(expansion: CorrelatedExpansion, quadratic: Quadratic) -> JointQuadratic:
    bases = expansion.bases_by_term
    kinds = np.repeat(expansion.correlated, [one.basis.size for one in bases]).astype(np.int64)
    parts = output_columns(bases).T, kinds, as_dense(quadratic.hessian), quadratic.linear
    return JointQuadratic(*map(np.ascontiguousarray, (*parts, quadratic.log_precision)))


def correlated_basis(basis: Expansion, process: Process) -> CorrelatedExpansion:
    """Return the basis with the loadings applied to those terms that have them."""
    return CorrelatedExpansion(basis, ["loadings" in one.hyperparameters for one in process.terms])
