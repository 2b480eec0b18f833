"""Regression on a selecting process, under the statistics of a `Compression`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_solve, cholesky

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Marginal, Observations, Target
from pymc_bnp.solvers.conditioning import continue_path, jittered
from pymc_bnp.solvers.exact.covariance import covariance_graph
from pymc_bnp.solvers.exact.ops import Evidence
from pymc_bnp.solvers.inducing.marginal import InducingMarginal, tiles_of
from pymc_bnp.solvers.radial.pairs import JITTER
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.selection.compression import Compression
from pymc_bnp.solvers.selection.moves import search
from pymc_bnp.solvers.selection.radial import as_radial, mapping_of
from pymc_bnp.solvers.selection.search import Fixed


@dataclass(frozen=True, eq=False)
class Searched(Marginal):
    """It holds what a search found in the data of one `checksum`, and searches any others anew."""

    fixed: Fixed
    checksum: int
    start: dict[str, Any]

    def searched(self, process: Process, data: Observations) -> Self:
        """Return one with the same settings, for other data."""
        raise NotImplementedError

    @cached_property
    def _others(self) -> Memo:
        return Memo(2)

    def suited(self, process: Process, data: Observations) -> Self:
        """Return one that serves these data."""
        if data.checksum == self.checksum:
            return self
        return self._others.get((data.checksum,), lambda: self.searched(process, data))

    def starts(self, process: Process, data: Observations) -> list[dict[str, Any]]:
        return [self.suited(process, data).start]


@dataclass(frozen=True, eq=False)
class CompressedMarginal(Searched):
    """The exact posterior given the statistics. `sizes` bound their number."""

    compression: Compression
    sizes: list[int]

    @property
    def inducing_count(self) -> int:
        return len(self.compression.rows)

    def searched(self, process: Process, data: Observations) -> Self:
        found = search(process, self.fixed, data, (self.sizes[0], self.sizes[1]))
        return self.evolve(checksum=data.checksum, start=found.start, compression=found.compression)

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        given = self.suited(process, data).compression
        covariance = covariance_graph(process, data.points[given.rows], JITTER)
        y, no_noise = given.y + (data.y.mean() - mean), np.zeros(len(given.y))
        return Evidence()(covariance + noise * given.noise, no_noise, y) + given.remainder(noise)

    def _on_anchors(self, process: Process, data: Observations) -> tuple[Marginal, Process]:
        """Return the variational posterior of one draw, which reads every row."""
        anchors = data.points[self.suited(process, data).compression.rows]
        return InducingMarginal(anchors, None), as_radial(process, *mapping_of(process, data))

    def gap(self, process: Process, data: Observations, noise: float) -> float | None:
        method, radial = self._on_anchors(process, data)
        return method.gap(radial, data, noise)

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        method, radial = self._on_anchors(process, data)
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
        given = self.suited(process, data).compression
        covariance = jittered(process, anchors := data.points[given.rows], JITTER)
        root = cholesky(covariance, lower=True, check_finite=False)
        u, errors = rngs[0].standard_normal((2, len(anchors)))
        if noise is not None:
            # A draw from the prior, corrected by the gap between its noisy values and the data.
            noisy = cholesky(covariance + noise * given.noise, lower=True, check_finite=False)
            drawn = mean + root @ u + np.sqrt(noise) * (given.root @ errors)
            u += cho_solve((noisy, True), given.y + data.y.mean() - drawn) @ root
        found = np.empty(len(target.points))
        for rows in tiles_of(target, lambda: Terms(as_radial(process, *mapping_of(process, data)))):
            found[rows] = continue_path(process, anchors, root, u, target.at(rows), rngs[1])
        return found
