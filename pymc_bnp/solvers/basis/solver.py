"""The basis solver."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.common.arrays import Array, Numeric, Tensor, double
from pymc_bnp.common.numbers import read_count
from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.grouped import copies_of
from pymc_bnp.processes.hyperparameters import read_positive
from pymc_bnp.processes.parametric import Parametric
from pymc_bnp.processes.protocols import HasBasis, covers
from pymc_bnp.processes.wrapped_basis import BasisWrapper
from pymc_bnp.solvers.base import Expansion, Readout, Response, Solver, Target, TooLargeError
from pymc_bnp.solvers.basis.blocks import basis_conditional
from pymc_bnp.solvers.basis.conditional import DiagonalConditional
from pymc_bnp.solvers.basis.design import MAX_TABLE, Design, Features, has_many_groups
from pymc_bnp.solvers.basis.functionals import DiagonalDesign
from pymc_bnp.solvers.basis.monotone import MonotoneDesign, MonotoneReadout
from pymc_bnp.solvers.basis.ops import Combine
from pymc_bnp.solvers.basis.paths import term_paths
from pymc_bnp.solvers.basis.sizing import MAX_FEATURES, size_from_response, too_many
from pymc_bnp.solvers.conditional import (
    Centre,
    Conditional,
    GaussianNoise,
)
from pymc_bnp.solvers.quadratic import Quadratic

_MAX_REQUESTED = 10_000
MAX_COEFFICIENTS = 1_000_000  # of all the groups


@dataclass(frozen=True)
class Basis(Solver):
    """Fixed features, weighted by the hyperparameters. The default size is automatic.

    Parameters
    ----------
    size : int, optional
        The number of terms of a `Series`, which then ends there.
    min_bandwidth, max_bandwidth : float, optional
        The range of bandwidths (inverse lengthscales on the unit cube) that a stationary
        process's basis serves.

    Examples
    --------
    >>> fine = bnp.solvers.Basis(max_bandwidth=50)
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y, solver=fine)
    """

    size: int | None = None
    min_bandwidth: float | None = None
    max_bandwidth: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            read_positive(name, value)
        if self.size:
            read_count("size", self.size, 1, _MAX_REQUESTED)
        if (self.min_bandwidth or 0) > (self.max_bandwidth or np.inf):
            raise ValueError("min_bandwidth must not exceed max_bandwidth.")

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        sites = len(distinct_rows(points)[0])
        if response is None or self.is_by_hand or is_sized_by_pilot(process):
            expansion = self.for_sites(process, sites)
        else:
            bases = size_from_response(process, points, response, self.request(sites))
            expansion = self._within_limit(BasisExpansion(bases, sites))
        needs_every_row = response is None or not response.has_statistics
        needs_every_row |= has_many_groups(expansion.bases)
        if needs_every_row and process.is_linear and sites * expansion.size > MAX_TABLE:
            Design(Features(process.terms, expansion.bases), points).check_size()
        return expansion

    def if_possible(
        self, process: Process, points: Array, response: Response, **options: bool
    ) -> Expansion | None:
        """Return a basis under these options of `size_from_response`, unless it is too large."""
        sites = len(distinct_rows(points)[0])
        with suppress(TooLargeError):
            bases = size_from_response(process, points, response, self.request(sites), **options)
            return self._within_limit(BasisExpansion(bases, sites))
        return None

    def for_sites(self, process: Process, sites: int) -> BasisExpansion:
        """Return a basis for whatever this many distinct inputs could show, up to a cap."""
        bases = [
            term.require(HasBasis).generous_basis(self.request(sites)) for term in process.terms
        ]
        # A series that the user cut short is complete at that size.
        expansion = BasisExpansion(bases, int(min(sites, self.size or sites)))
        if self.is_by_hand or not is_sized_by_pilot(process):
            return self._within_limit(expansion)
        for basis in bases:  # a fit starts from smaller ones
            self._within_limit(BasisExpansion([basis], sites))
        return expansion

    @property
    def is_by_hand(self) -> bool:
        """Whether the user set the size, which then stays as it is."""
        return bool(self.size or self.max_bandwidth)

    def request(self, sites: int, **defaults: Any) -> BasisRequest:
        """Return what a basis must serve. The user's limits overrule the `defaults`."""
        given = {name: value for name, value in vars(self).items() if value}
        return BasisRequest(sites, **(defaults | given | {"size": self.size and int(self.size)}))

    def _within_limit(self, expansion: BasisExpansion) -> BasisExpansion:
        limit = _MAX_REQUESTED if self.is_by_hand else MAX_FEATURES
        if distinct_features(expansion.bases) > limit + 1:  # a Regression's level does not count
            raise too_many(limit)
        if expansion.size > MAX_COEFFICIENTS:
            raise TooLargeError(
                f"The groups' curves have {expansion.size:,} coefficients, and the limit is "
                f"{MAX_COEFFICIENTS:,}. Use fewer groups, or group effects in place of curves."
            )
        return expansion


def is_sized_by_pilot(process: Process) -> bool:
    """Return whether it has groups or many inputs, whose terms show their needs only together."""
    if any(isinstance(term, BasisWrapper | Parametric) for term in process.terms):
        return True
    return len({tuple(term.input_axes) for term in process.terms if term.roughness}) > 2


def distinct_features(bases: Sequence[Any]) -> int:
    """Count the features of the terms that have a basis, and those that groups share only once."""
    return sum(copies_of(basis).basis.size for basis in bases if basis)


@dataclass(frozen=True, eq=False)
class BasisExpansion(Expansion):
    """One basis for each term of the process."""

    bases: Sequence[ProductBasis]
    sites: int

    @property
    def size(self) -> int:
        return sum(basis.size for basis in self.bases)

    def term_sizes(self, count: int) -> list[int]:
        return [basis.size for basis in self.bases]

    def _pairs(self, process: Process) -> zip:
        return zip((term.require(HasBasis) for term in process.terms), self.bases, strict=True)

    def factor(self, process: Process) -> Tensor:
        parts = [double(term.log_weights(basis)) for term, basis in self._pairs(process)]
        return pt.concatenate(parts) if len(parts) > 1 else parts[0]

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return (self.size,)

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        return basis_conditional(self.bases, quadratic, centre)

    def gaussian_conditional(self, noise: GaussianNoise) -> Conditional | None:
        is_diagonal = isinstance(noise.design, DiagonalDesign)
        return DiagonalConditional(noise.design, noise.rho) if is_diagonal else None

    @property
    def bases_by_term(self) -> Sequence[Any]:
        return self.bases

    def with_bases(self, bases: Sequence[Any]) -> Expansion:
        return self.evolve(bases=bases)

    def term_shortfall(self, term: Process, basis: Any, information: float) -> str | None:
        return term.require(HasBasis).shortfall(basis, information, self.sites)

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        if not covers(process, points).all():
            raise ValueError(
                "x has values beyond the box that the basis was built on. Build the model with "
                "a domain= that holds them."
            )
        features = Features(process.terms, self.bases, derivative)
        if not process.is_linear:
            return MonotoneReadout(self, MonotoneDesign(features, points))
        return Combine(Design(features, points))

    def shortfall(self, process: Process, information: Numeric) -> str | None:
        each = np.broadcast_to(information, len(self.bases))
        found = map(self.term_shortfall, process.terms, self.bases, each, strict=True)
        return next(filter(None, found), None)

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        total = np.zeros((len(draws), len(target.points)))
        by_term = [*zip(*(draw.terms for draw in draws), strict=True)]
        for i in range(len(self.bases)) if target.terms is None else target.terms:
            own = coefficients[:, self.term_columns(i)]
            total += term_paths(by_term[i], self.bases[i], own, target, rng)
        return total
