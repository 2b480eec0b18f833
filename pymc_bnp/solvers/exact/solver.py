"""The exact solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.domains.inputs import find_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.solvers.base import (
    Expansion,
    Marginal,
    Readout,
    Response,
    Solver,
    Target,
)
from pymc_bnp.solvers.conditional import (
    Centre,
    Conditional,
    FittedLikelihood,
    GaussianNoise,
    diagonal_of,
)
from pymc_bnp.solvers.conditioning import root
from pymc_bnp.solvers.exact.conditional import (
    ConjugateConditional,
    ExactConditional,
    couples_sites,
    dense_hessian,
)
from pymc_bnp.solvers.exact.covariance import covariance_graph, read_path, read_sites
from pymc_bnp.solvers.exact.marginal import ExactMarginal
from pymc_bnp.solvers.exact.ops import CholeskyProduct, selection
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.sites import check_at_sites


@dataclass(frozen=True)
class Exact(Solver):
    """The Cholesky factor of the covariance at the distinct inputs. A gradient costs n³.

    Examples
    --------
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.Matern(), x, observed=y, solver="exact")
    """

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        return ExactExpansion(read_sites(points)[0], jitter=1e-10)


@dataclass(frozen=True, eq=False)
class ExactExpansion(Expansion):
    """f at `sites` is the lower Cholesky factor of their covariance, times the coefficients."""

    sites: Array
    jitter: float

    @property
    def size(self) -> int:
        return len(self.sites)

    @property
    def has_dense_paths(self) -> bool:
        return True

    @property
    def marginal(self) -> Marginal:
        return ExactMarginal(self.jitter)

    def factor(self, process: Process) -> Tensor:
        return pt.linalg.cholesky(covariance_graph(process, self.sites, self.jitter))

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return self.size, self.size

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        reduce = dense_hessian if couples_sites(quadratic) else diagonal_of
        return ExactConditional(self, FittedLikelihood(quadratic, reduce))

    def gaussian_conditional(self, noise: GaussianNoise) -> Conditional | None:
        return ConjugateConditional(self, noise)

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        index = check_at_sites("exact", find_rows(self.sites, points), derivative)
        return CholeskyProduct(selection(index, self.size))

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        index = find_rows(self.sites, target.points)
        values, roots = np.empty((len(draws), len(index))), Memo()
        for row, draw, u in zip(values, draws, coefficients, strict=True):
            key = tuple(draw.hyperparameters.values())
            factor = roots.get(key, partial(root, draw, self.sites, self.jitter))
            row[:] = read_path(draw, self.sites, factor, u, index, target, rng)
        return values
