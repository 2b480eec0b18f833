"""A product of a process that is exact on the covariates, and a basis on the last input.

With L the covariates' Cholesky factor and U the coefficients as a matrix, row i of L U diag(s)
holds the weights of the last input's features at site i. It serves a conditional density.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.common.arrays import Array, Numeric, Tensor
from pymc_bnp.common.gaussian import seeded_by
from pymc_bnp.domains.inputs import distinct_rows, find_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.base import Expansion, Readout, Target, TooLargeError
from pymc_bnp.solvers.basis.grid import GridDesign, GridFactors, OnGrid
from pymc_bnp.solvers.conditional import Centre, Conditional
from pymc_bnp.solvers.conditioning import continue_path, root
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.solvers.exact import Exact
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.separable.conditional import KroneckerConditional

MAX_SITES = 1_000


@dataclass(frozen=True, eq=False)
class SeparableExpansion(Expansion):
    """The factor is L and diag(s), side by side on the diagonal of one matrix."""

    rows: Any  # an exact expansion, whose sites have 0 for the last input
    basis: Any

    @classmethod
    def build(cls, process: Any, points: Array, request: BasisRequest) -> SeparableExpansion:
        """Expand a product of two parts: exactly on the distinct covariates, and in a basis."""
        first, last = process.parts.values()
        if (count := len(distinct_rows(points[:, :-1])[0])) > MAX_SITES:
            raise TooLargeError(
                f"given has {count:,} distinct rows, and select= takes at most {MAX_SITES:,} in a "
                "density. Fit a random subset of the rows."
            )
        return cls(
            Exact().expand(first, as_sites(points[:, :-1]), None),
            last.require(HasBasis).generous_basis(request),
        )

    @property
    def sites(self) -> Array:
        """The distinct rows of covariates, with 0 for the last input."""
        return self.rows.sites

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of U: sites by features."""
        return self.rows.size, self.basis.size

    @property
    def size(self) -> int:
        return self.rows.size * self.basis.size

    def factor(self, process: Any) -> Tensor:
        first, last = process.parts.values()
        scales = pt.exp(last.log_weights(self.basis))
        return pt.linalg.block_diag(self.rows.factor(first), pt.diag(scales))

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return (sum(self.shape),) * 2

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        return KroneckerConditional.of(self, quadratic)

    def split(self, factor: Numeric) -> tuple[Numeric, Numeric]:
        """Return L and s, from the factor."""
        count = self.rows.size
        return factor[:count, :count], factor[count:, count:].sum(axis=0)

    def weights(self, u: Numeric, factor: Numeric) -> Numeric:
        lower, scales = self.split(factor)
        return (lower @ u.reshape(self.shape) * scales).ravel()

    def on_grid(self, process: Any, grid: DensitySpace, given: Array) -> Readout:
        first, _ = process.parts.values()
        index = self.rows.readout(first, as_sites(given)).design.index
        leading = np.equal.outer(np.arange(self.rows.size), index).astype(float)
        places = np.divmod(np.arange(self.size), self.basis.size)
        factors = GridFactors(leading, self.features(process, grid.panels[0].nodes), *places)
        return _OnSeparableGrid(_SeparableDesign(factors, grid.masses), self)

    def paths_on_grid(
        self, draws: Sequence[Process], coefficients: Array, grid: DensitySpace, given: Array
    ) -> Iterator[Array]:
        features = self.features(draws[0], grid.panels[0].nodes)
        by_draw = self._seeded_weights(draws, coefficients, given, joint=True)
        return ((weights @ features).reshape(1, -1) for weights in by_draw)

    def paths_with_normalisers(
        self, draws: Sequence[Process], coefficients: Array, grid: DensitySpace, target: Target
    ) -> Iterator[tuple[Array, Array]]:
        given, index = distinct_rows(target.points[:, :-1])
        features = self.features(draws[0], np.r_[grid.panels[0].nodes, target.points[:, -1]])
        at_nodes, at_points = np.split(features, [grid.size], axis=1)
        for weights in self._seeded_weights(draws, coefficients, given, target.joint):
            normalisers = grid.log_normalisers((weights @ at_nodes).ravel())
            yield np.einsum("ij,ji->i", weights[index], at_points), normalisers[index]

    def _seeded_weights(
        self, draws: Sequence[Process], coefficients: Array, given: Array, joint: bool
    ) -> Iterator[Array]:
        """Yield `row_weights` for one draw at a time, seeded by that draw alone."""
        draws[0].check_points(as_sites(given))
        for process, u in zip(draws, coefficients, strict=True):
            yield self.row_weights([process], u[None], given, joint, seeded_by(u, given))[0]

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        raise ValueError("A conditional density's f is read only on its grid.")

    def features(self, process: Any, values: Array) -> Array:
        """Return the last input's features at its values, with shape (features, values)."""
        _, last = process.parts.values()
        return last.require(HasBasis).features(
            self.basis, np.outer(values, np.ones(self.sites.shape[1]))
        )

    def row_weights(
        self,
        draws: Sequence[Any],
        coefficients: Array,
        given: Array,
        joint: bool,
        rng: np.random.Generator,
    ) -> Array:
        """Return the features' weights at rows of covariates, as (draws, rows, features)."""
        points = as_sites(given)
        index, jitter = find_rows(self.sites, points), self.rows.jitter
        weights = np.empty((len(draws), len(given), self.basis.size))
        for out, draw, u in zip(weights, draws, coefficients.reshape(-1, *self.shape), strict=True):
            first, last = draw.parts.values()
            lower = root(first, self.sites, jitter)
            out[:] = (lower @ u)[index]
            if (index < 0).any():
                new = Target(points[index < 0], joint=joint)
                out[index < 0] = continue_path(first, self.sites, lower, u.T, new, rng).T
            out *= np.exp(last.log_weights(self.basis))
        return weights

    def paths(
        self, draws: Sequence[Any], coefficients: Array, target: Target, rng: np.random.Generator
    ) -> Array:
        points = target.points
        given, index = distinct_rows(points[:, :-1])
        features = self.features(draws[0], points[:, -1]).T
        weights = self.row_weights(draws, coefficients, given, target.joint, rng)
        return np.array([np.einsum("ij,ij->i", one[index], features) for one in weights])

    def shortfall(self, process: Any, information: Numeric) -> str | None:
        first, last = process.parts.values()
        # Rows that the covariates tell apart do not share what they know of the finest features.
        shared = first.kernel(self.sites[:100], self.sites[:100]).mean()
        return last.shortfall(self.basis, np.max(information) * shared, self.size)


def as_sites(given: Array) -> Array:
    """Give rows of covariates a last input of 0."""
    return np.column_stack([given, np.zeros(len(given))])


class _SeparableDesign(GridDesign):
    def expected_hessian(self, f: Array) -> Any:
        """Give every row the average information, which keeps the Hessian a Kronecker product."""
        assert self.masses
        masses, features = self.masses(f), self.factors.last
        means = masses @ features.T
        average = (features * masses.mean(axis=0)) @ features.T - means.T @ means / len(means)
        counts = sparse.diags_array(self.factors.leading.sum(axis=1))
        return sparse.kron(counts, average, format="csr")


class _OnSeparableGrid(OnGrid):
    def __init__(self, design: GridDesign, expansion: SeparableExpansion) -> None:
        super().__init__(design)
        self.expansion = expansion

    def __call__(self, u: Tensor, factor: Tensor) -> Tensor:
        weights = pt.specify_shape(self.expansion.weights(u, factor), self.expansion.size)
        return super().__call__(weights, np.zeros(self.expansion.size))
