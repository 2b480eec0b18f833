"""The exact solver."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.backend.arrays import Array, Numeric, Tensor, double
from pymc_bnp.domains.inputs import distinct_rows, find_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.solvers.base import Expansion, Readout, Response, Solver, Target, TooLargeError
from pymc_bnp.solvers.conditioning import PINNED, continue_path, root
from pymc_bnp.solvers.exact.ops import Colour, selection
from pymc_bnp.solvers.sites import check_at_sites

MAX_SITES = 5_000


@dataclass(frozen=True)
class Exact(Solver):
    """The Cholesky factor of the covariance at the distinct inputs. A gradient costs n³."""

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        sites, _ = distinct_rows(points)
        if len(sites) > MAX_SITES:
            raise TooLargeError(
                f"x has {len(sites):,} distinct rows, and the exact solver takes at most "
                f"{MAX_SITES:,}. Use solver='basis' or 'vecchia', or fewer rows."
            )
        return ExactExpansion(sites, jitter=1e-10)


def _is_single(value: Numeric) -> bool:
    return getattr(value, "dtype", None) == "float32"


@dataclass(frozen=True, eq=False)
class ExactExpansion(Expansion):
    """f at `sites` is the lower Cholesky factor of their covariance, times the coefficients."""

    sites: Array
    jitter: float

    @property
    def size(self) -> int:
        return len(self.sites)

    def factor(self, process: Process) -> Tensor:
        # A formula's float32 rounding would be far above the jitter.
        process = process.map(lambda _, one: double(one) if _is_single(one) else one)
        covariance, diagonal = double(process.kernel(self.sites, self.sites)), np.arange(self.size)
        nugget = self.jitter * covariance[diagonal, diagonal] + PINNED
        return pt.linalg.cholesky(covariance[diagonal, diagonal].inc(nugget))

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        index = check_at_sites("exact", find_rows(self.sites, points), derivative)
        return Colour(selection(index, self.size))

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        index = find_rows(self.sites, target.points)
        is_new = (index < 0) | (not target.is_plain)
        values, new = np.empty((len(draws), len(index))), target.at(is_new)
        for row, draw, u in zip(values, draws, coefficients, strict=True):
            factor = root(draw, self.sites, self.jitter)
            row[:] = (factor @ u)[index]
            if is_new.any():
                row[is_new] = continue_path(draw, self.sites, factor, u, new, rng)
        return values
