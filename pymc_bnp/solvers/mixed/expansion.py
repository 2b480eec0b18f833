"""The coefficients of a sum whose terms have different solvers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.common.arrays import Array, Numeric, Tensor
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.sum import sum_of
from pymc_bnp.solvers.base import Expansion, Readout, Skew, Target
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.conditional import Centre, Conditional
from pymc_bnp.solvers.mixed.conditional import MixedConditional
from pymc_bnp.solvers.mixed.design import MixedReadout
from pymc_bnp.solvers.quadratic import Quadratic


@dataclass(frozen=True, eq=False)
class MixedExpansion(Expansion):
    """The coefficients of `basis`, for the terms at `on_basis`, and then those of the `rest`.

    Its factor is those of the two, flattened and laid end to end.
    """

    basis: BasisExpansion
    rest: Expansion
    on_basis: Sequence[int]
    on_rest: Sequence[int]

    most_conditioning = 32

    @property
    def size(self) -> int:
        return self.basis.size + self.rest.size

    def _by_term(self, of_basis: Sequence[Any], of_rest: Sequence[Any]) -> list[Any]:
        own = dict(zip([*self.on_basis, *self.on_rest], [*of_basis, *of_rest], strict=True))
        return [own[i] for i in range(len(own))]

    def term_solvers(self, count: int) -> list[str]:
        return self._by_term(
            self.basis.term_solvers(len(self.on_basis)), self.rest.term_solvers(len(self.on_rest))
        )

    def term_sizes(self, count: int) -> list[int]:
        return self._by_term(
            self.basis.term_sizes(len(self.on_basis)), self.rest.term_sizes(len(self.on_rest))
        )

    @property
    def bases_by_term(self) -> Sequence[Any]:
        return self._by_term(self.basis.bases, [None] * len(self.on_rest))

    def columns_by_term(self) -> list[Array]:
        rest = [self.basis.size + one for one in self.rest.columns_by_term()]
        return self._by_term(self.basis.columns_by_term(), rest * (len(self.on_rest) // len(rest)))

    def with_bases(self, bases: Sequence[Any]) -> Expansion:
        return self.evolve(basis=self.basis.with_bases([bases[i] for i in self.on_basis]))

    def has_learnt_metric(self, process: Process) -> bool:
        return self.rest.has_learnt_metric(sum_of(process.terms, self.on_rest))

    def stretches(self, process: Process) -> Array | None:
        return self.rest.stretches(sum_of(process.terms, self.on_rest))

    def with_layout(self, process: Process, layout: tuple[int, ...]) -> Expansion:
        return self.evolve(rest=self.rest.with_layout(sum_of(process.terms, self.on_rest), layout))

    def first_layout(self) -> tuple[int, ...]:
        return self.rest.first_layout()

    def _of_rest(self, process: Process, information: Numeric) -> tuple[Process, Array]:
        each = np.broadcast_to(information, len(process.terms))[list(self.on_rest)]
        return sum_of(process.terms, self.on_rest), each

    def layout_for(
        self, process: Process, information: Numeric, skew: Skew
    ) -> tuple[int, ...] | None:
        return self.rest.layout_for(*self._of_rest(process, information), skew)

    def omission(self, process: Process, information: Numeric) -> str | None:
        return self.rest.omission(*self._of_rest(process, information))

    def log_innovation(self, process: Process, term: int) -> Tensor:
        rest = sum_of(process.terms, self.on_rest)
        return self.rest.log_innovation(rest, list(self.on_rest).index(term))

    def term_shortfall(self, term: Process, basis: Any, information: float) -> str | None:
        return self.basis.term_shortfall(term, basis, information)

    def shortfall(self, process: Process, information: Numeric) -> str | None:
        each = np.broadcast_to(information, len(process.terms))[list(self.on_basis)]
        return self.basis.shortfall(sum_of(process.terms, self.on_basis), each)

    def _parts(self, process: Process) -> list[tuple[Expansion, Process]]:
        parts = (self.basis, self.on_basis), (self.rest, self.on_rest)
        return [(part, sum_of(process.terms, terms)) for part, terms in parts]

    def factor(self, process: Process) -> Tensor:
        return pt.concatenate([part.factor(own).ravel() for part, own in self._parts(process)])

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return (self.basis.size + int(np.prod(self.rest.factor_shape)),)

    def split(self, vector: Numeric) -> tuple[Numeric, Numeric]:
        """Return the basis's entries, and the rest."""
        return vector[: self.basis.size], vector[self.basis.size :]

    def split_factor(self, factor: Numeric) -> tuple[Numeric, Numeric]:
        """Return the factor of each part."""
        log_weights, other = self.split(factor)
        return log_weights, other.reshape(self.rest.factor_shape)

    def weights(self, u: Array, factor: Array) -> Array:
        (first, second), (own, other) = self.split(u), self.split_factor(factor)
        return np.r_[self.basis.weights(first, own), self.rest.weights(second, other)]

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        return MixedConditional(self, quadratic, centre)

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        basis, rest = (part.readout(own, points, derivative) for part, own in self._parts(process))
        return MixedReadout(self, basis, rest)

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        total, blocks = None, self.split(coefficients.T)
        parts = zip((self.basis, self.rest), (self.on_basis, self.on_rest), blocks, strict=True)
        for part, terms, block in parts:
            wanted = [j for j, i in enumerate(terms) if target.terms is None or i in target.terms]
            if wanted:
                own = replace(target, terms=None if len(wanted) == len(terms) else wanted)
                versions = [sum_of(draw.terms, terms) for draw in draws]
                found = part.paths(versions, np.ascontiguousarray(block.T), own, rng)
                total = found if total is None else np.add(total, found, out=total)
        return np.zeros((len(draws), len(target.points))) if total is None else total
