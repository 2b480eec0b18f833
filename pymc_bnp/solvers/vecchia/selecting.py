"""Regression on a selecting process whose f is too detailed for inducing points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from pymc_bnp.bridge.closures import NumpyOp, WithPullback
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Observations, Target
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.selection.marginal import Searched
from pymc_bnp.solvers.selection.moves import search
from pymc_bnp.solvers.selection.radial import as_radial, mapping_of
from pymc_bnp.solvers.selection.search import FIRST_SIZE
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.marginal import VecchiaMarginal

_TIE_BREAK = 1e-4  # the weight of all the inputs, so that rows which differ only in idle ones count
_GRAPHS = 24


@dataclass(frozen=True, eq=False)
class SelectingVecchia(Searched):
    """Neighbours are near after the search's `mapping`. Their covariances may read any input."""

    mapping: Array
    neighbors: int

    def searched(self, process: Process, data: Observations) -> Self:
        found = search(process, self.fixed, data, (1, FIRST_SIZE))
        return self.evolve(checksum=data.checksum, start=found.start, mapping=found.at.mapping)

    @cached_property
    def _plain(self) -> Memo:
        return Memo(_GRAPHS)

    def _served(
        self, process: Process, data: Observations, own: Array, scale: float
    ) -> tuple[VecchiaMarginal, Process]:
        """Return the usual solver and the process as it takes it, at the mapping `own`."""
        suited, leaf = self.suited(process, data), process.terms[-1]
        near = suited.mapping
        # Neighbours that are near along a direction would explain it for a draw that drops it.
        if leaf.hyperparameters.keys() & {"pattern", "frame"}:
            reach = np.linalg.norm(own @ near.T, axis=0) / np.linalg.norm(near, axis=1)
            near = near[reach > np.linalg.norm(own, axis=1).max() / 2]
        near = np.vstack([near, _TIE_BREAK * np.cos(1 + np.arange(near.shape[1]))])
        rule = Rule(self.neighbors, np.ones(len(near)), None)
        method = suited._plain.get((near, own.any(axis=1).sum()), partial(VecchiaMarginal, rule))
        return method, as_radial(process, own, scale, near)

    def likelihood(self, process: Process, data: Observations) -> Callable[..., WithPullback]:
        """Return the log marginal likelihood as a function of `(mapping, scale, mean, noise)`."""
        leaf: Any = process.terms[-1]
        values = leaf.coordinates(data.points, np.arange(leaf.domain.ndim))[0]

        def total(own: Array, scale: Array, mean: Array, noise: Array) -> WithPullback:
            if not np.isfinite(own).all():
                return [np.array(np.nan)], lambda _: [own, scale, mean, noise]
            method, radial = self._served(process, data, own, float(scale))
            op = method.op(terms := Terms(radial), data)
            rows, columns = own.any(axis=1), own.any(axis=0)
            used = values[:, columns][op.rows]
            positions = np.c_[used @ own[np.ix_(rows, columns)].T, np.zeros(len(used))]
            value, _, d_variance, _, d_positions, _, d_mean, d_noise = op.forward(
                *terms.parameters, positions, terms.log_scales, mean, noise
            )
            d_own = np.zeros(own.shape)
            d_own[np.ix_(rows, columns)] = d_positions[:, :-1].T @ used
            slopes = d_own, 2 * scale * d_variance[0], d_mean, d_noise
            return [value], lambda d_value: [d_value * one for one in slopes]

        return total

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        op = NumpyOp(self.likelihood(process, data), [None])
        return op(*mapping_of(process, data), mean, noise)

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        method, radial = self._served(process, data, *mapping_of(process, data))
        return method.leave_one_out(radial, data, mean, noise)

    def path(
        self,
        process: Process,
        data: Observations,
        mean: float,
        noise: float | None,
        rngs: tuple[np.random.Generator, np.random.Generator],
        target: Target,
    ) -> Array:
        method, radial = self._served(process, data, *mapping_of(process, data))
        return method.path(radial, data, mean, noise, rngs, target)
