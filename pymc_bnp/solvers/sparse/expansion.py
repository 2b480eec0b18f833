"""A sum of terms as standard normal coefficients, one for each node."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.common.arrays import Array, Numeric, Tensor, double
from pymc_bnp.common.memo import Memo
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.solvers.base import Expansion, Readout, Skew, Target
from pymc_bnp.solvers.conditional import Centre, Conditional
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.sites import check_at_sites
from pymc_bnp.solvers.sparse import sizing
from pymc_bnp.solvers.sparse.conditional import SparseConditional
from pymc_bnp.solvers.sparse.knots import KnotMargin
from pymc_bnp.solvers.sparse.margins import GraphMargin, MeanLogSd
from pymc_bnp.solvers.sparse.paths import derivative_paths, grid_paths
from pymc_bnp.solvers.sparse.prior import Grid, SparsePrior
from pymc_bnp.solvers.sparse.readout import NodeDesign, NodeValues, SparseReadout
from pymc_bnp.solvers.sparse.sizing import Signal
from pymc_bnp.solvers.sparse.structure import factors_of

_REPORTED_EXCESS = 4.0
_SKEW_STEP = 1 / 16  # saved draws rely on it
_SLIGHT_BIAS = 0.15  # of the level of f, in its standard deviations


def _logs(values: Iterable[Numeric]) -> Tensor:
    return pt.log(pt.concatenate([double(one).ravel() for one in values]))


@dataclass(frozen=True, eq=False)
class SparseExpansion(Expansion):
    """Its factor is `SparsePrior`'s. `rows` is the number that it was built on.

    A fit's level holds `skew` times half of the variance that the knots leave out. Paths draw that
    variance again, so they give up that part of the level.
    """

    grids: Sequence[Grid]
    rows: int
    skew: float = 0.0

    most_conditioning = 64

    @cached_property
    def prior(self) -> SparsePrior:
        """That of all the nodes."""
        return SparsePrior(self.grids)

    @property
    def size(self) -> int:
        return self.prior.size

    def columns_by_term(self) -> list[Array]:
        terms = np.repeat([one.term for one in self.grids], [one.size for one in self.grids])
        return [np.flatnonzero(terms == term) for term in np.unique(terms)]

    def term_sizes(self, count: int) -> list[int]:
        return [*map(len, self.columns_by_term())]

    def _hyperparameters(self, process: Process) -> Iterator[Numeric]:
        """Yield the numbers or tensors whose logs are the factor."""
        terms = process.terms
        for grid in self.grids:
            factors: list[Any] = factors_of(terms[grid.term])
            pairs = list(zip(grid.margins, factors, strict=False))  # groups have no factor
            yield prod(
                one.root_scales[margin.root]
                if isinstance(margin, GraphMargin)
                else one.hyperparameters["scale"]
                for margin, one in pairs
            )
            for margin, one in pairs:
                names = margin.learnt if isinstance(margin, KnotMargin) else []
                yield from (one.hyperparameters[name] for name in names)

    def factor(self, process: Process) -> Tensor:
        return pt.specify_shape(_logs(self._hyperparameters(process)), self.factor_shape)

    def _factor_at(self, process: Process) -> Array:
        return np.log(np.concatenate([*map(np.ravel, self._hyperparameters(process))]))

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return (self.prior.factor_size,)

    def log_innovation(self, process: Process, term: int) -> Tensor:
        sizes = [
            MeanLogSd(margin.regressions)(
                _logs(one.hyperparameters[name] for name in margin.learnt)
            )
            for grid in self.grids
            for margin, one in zip(grid.margins, factors_of(process.terms[term]), strict=False)
            if grid.term == term and isinstance(margin, KnotMargin) and margin.learnt
        ]
        return pt.add(np.float64(0), *(size for size, _ in sizes))

    def weights(self, u: Array, factor: Array) -> Array:
        return NodeValues(self.prior).run(u, self.prior.weights(factor))[0]

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        return SparseConditional(self.prior, quadratic, centre)

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        def design() -> NodeDesign:
            is_fitted = all(one.is_fitted(points) for grid in self.grids for one in grid.margins)
            check_at_sites("sparse", np.array([is_fitted - 1]), derivative)
            return NodeDesign(self.prior, points)

        return SparseReadout(self._designs.get((points, derivative), design))

    @cached_property
    def _designs(self) -> Memo:
        return Memo()

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        factors, total = np.array([*map(self._factor_at, draws)]), None
        parts = zip(self.grids, self.prior.factors, self.prior.columns, strict=True)
        for grid, own, columns in parts if len(target.points) else ():
            if target.terms is None or grid.term in target.terms:
                given = factors[:, own], coefficients[:, columns], target, rng
                if target.derivative:
                    found = derivative_paths(grid, [one.terms[grid.term] for one in draws], *given)
                else:
                    found = grid_paths(grid, *given, self.skew)
                total = found if total is None else np.add(total, found, out=total)
        return np.zeros((len(draws), len(target.points))) if total is None else total

    # The knots follow the data

    def has_learnt_metric(self, process: Process) -> bool:
        return any(isinstance(one, KnotMargin) for grid in self.grids for one in grid.margins)

    @staticmethod
    def _layout(grids: Sequence[Grid], skew: float = 0.0) -> tuple[int, ...]:
        margins = [one for grid in grids for one in grid.margins if isinstance(one, KnotMargin)]
        # Labels cannot hold a last level of zero.
        last = [1, steps] if (steps := round(skew / _SKEW_STEP)) else [1]
        return *(level for one in margins for level in sizing.margin_levels(one)), *last

    def with_layout(self, process: Process, layout: tuple[int, ...]) -> Expansion:
        def at_levels(grid: Grid) -> Grid:
            margins = [
                sizing.at_levels(one, levels) if isinstance(one, KnotMargin) else one
                for one in grid.margins
            ]
            return grid.evolve(margins=margins)

        def resized() -> Expansion:
            grids, (_, *steps) = [*map(at_levels, self.grids)], levels
            return self.evolve(grids=grids, skew=_SKEW_STEP * sum(steps))

        levels = iter(layout)
        return self._layouts.get((layout,), resized)

    @cached_property
    def _layouts(self) -> Memo:
        return Memo(2)

    def first_layout(self) -> tuple[int, ...]:
        layout = self._layout([*map(sizing.coarsest, self.grids)])
        return () if layout == self._layout(self.grids) else layout

    def _signals(
        self, process: Process, information: Numeric, spread: float = 0.0
    ) -> Iterator[tuple[Grid, Signal]]:
        factor, prior = self._factor_at(process), self.prior
        each = np.broadcast_to(information, len(process.terms)).clip(1e-100)
        for grid, scale, arguments in zip(self.grids, prior.scales, prior.arguments, strict=True):
            logs = [factor[own] for own in arguments]
            yield grid, Signal(np.exp(2 * factor[scale]), logs, each[grid.term], self.rows, spread)

    def layout_for(
        self, process: Process, information: Numeric, skew: Skew
    ) -> tuple[int, ...] | None:
        pairs = [*self._signals(process, information, skew.spread)]
        grids = [sizing.suited(*pair) for pair in pairs]
        is_same = all(new is old for new, old in zip(grids, self.grids, strict=True))
        bias = sum(map(sizing.level_bias, grids, (signal for _, signal in pairs), strict=True))
        if is_same and abs(skew.mean - self.skew) * bias < _SLIGHT_BIAS:
            return None
        return self._layout(grids, skew.mean if abs(skew.mean) * bias > _SLIGHT_BIAS / 4 else 0.0)

    def omission(self, process: Process, information: Numeric) -> str | None:
        for grid, signal in self._signals(process, information):
            if (found := sizing.omission_of(grid, signal)).excess > _REPORTED_EXCESS:
                return (
                    f"Its {grid.size:,} knots leave out detail whose variance is "
                    f"{found.of_noise:.0%} of the noise's. Pass solver=bnp.solvers.Sparse(size="
                    f"{sizing.needed(grid, signal).size}), or solver='vecchia'."
                )
        return None
