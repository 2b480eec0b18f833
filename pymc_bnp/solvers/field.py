"""One random function in a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.graph.replace import graph_replace

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.gaussian import seeded_by
from pymc_bnp.common.memo import Memo
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.solvers.base import Expansion, Readout, Target


@dataclass(frozen=True, eq=False)
class Field(Storable):
    """How to read inputs, the process with `Stored` for what is learnt, and its expansion."""

    schema: Schema
    process: Process
    expansion: Expansion

    @property
    def values_per_row(self) -> int:
        """How many values of f each row of x has."""
        return 1

    def encode(self, x: Array) -> Array:
        """Return inputs as numbers."""
        return self.schema.encode(x)

    def shaped(self, values: Tensor) -> Tensor:
        """Return a readout's values as the user gets them."""
        return values

    def readout(self, points: Array, derivative: Orders = None) -> Readout:
        """Return the Op for f at `points`, or raise `ValueError` if the draws leave it open."""
        self.process.check_points(points)
        return self.expansion.readout(self.process, points, derivative)

    def factor(self, hyperparameters: Sequence[Tensor]) -> Tensor:
        """Return what turns coefficients into weights: see `Readout`."""

        def build() -> tuple[list[Tensor], Tensor]:
            stand_ins = [one.type() for one in hyperparameters]
            return stand_ins, self.expansion.factor(self.process.fill(stand_ins))

        # Copies of one graph have the same Ops, so a density computes them once.
        stand_ins, factor = self._factors.get(tuple(one.type for one in hyperparameters), build)
        return graph_replace(
            factor, dict(zip(stand_ins, hyperparameters, strict=True)), strict=False
        )

    @cached_property
    def _factors(self) -> Memo:
        return Memo()

    def versions(self, hyperparameters: Sequence[Array], count: int) -> list[Process]:
        """Return the process at each of `count` draws."""
        columns = [np.asarray(values, dtype=float) for values in hyperparameters]
        return [self.process.fill([values[i] for values in columns]) for i in range(count)]

    def paths(
        self,
        hyperparameters: Sequence[Array],
        coefficients: Array,
        points: Array,
        derivative: Orders = None,
        joint: bool = True,
        rng: np.random.Generator | None = None,
        terms: Sequence[int] | None = None,
    ) -> Array:
        """Return f at `points`, a row for each draw.

        Without `rng`, what the coefficients leave open is seeded by them and by the points.
        """
        draws = self.versions(hyperparameters, len(coefficients))
        draws[0].check_points(points)
        for draw in draws if derivative else []:
            for term in [draw] if terms is None else [draw.terms[i] for i in terms]:
                term.check_points(points[:1], derivative)
        target = Target(points, derivative, joint, terms)
        return self.expansion.paths(
            draws, coefficients, target, rng or seeded_by(coefficients, points)
        )
