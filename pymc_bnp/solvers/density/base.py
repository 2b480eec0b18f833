"""What every grid of a density offers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.margins import Margin
from pymc_bnp.processes import Process
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.basis.grid import GridDesign, OnGrid

_CHUNK = 10_000_000  # values of f held at once


@dataclass(frozen=True)
class CellRule:
    """Observation i has log density logsumexp(log_weights[i] + f at its points) − log Z."""

    to_points: sparse.csr_array  # from f on the grid
    log_weights: Array
    group: Array  # which normaliser Z

    @classmethod
    def of(
        cls, nodes: Array, weights: Array, log_weights: Array, group: Array, size: int
    ) -> CellRule:
        """The last axis of `nodes` and `weights` is one point's stencil."""
        offsets = np.arange(log_weights.size + 1) * weights.shape[-1]
        shape = log_weights.size, (group.max() + 1) * size
        to_points = sparse.csr_array((weights.ravel(), nodes.ravel(), offsets), shape)
        return cls(to_points, log_weights, group)


class DensityGrid(Storable):
    """The nodes at which f is computed, with the weights that normalise g · exp(f).

    `y` has a row for each observation. `given` has rows of covariates, or else one empty row.
    """

    margins: Sequence[Margin]  # empty if observations are nodes, which have no base or rounding
    cell_points: Sequence[int]  # across a rounding cell, for each coordinate
    is_conditional: bool

    @property
    def width(self) -> int:
        """The columns of an observation."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """The nodes under one normaliser."""
        raise NotImplementedError

    @property
    def log_weights(self) -> Array:
        """The logs of the nodes' quadrature weights."""
        raise NotImplementedError

    def refined(self) -> Self:
        """Return it with twice the nodes along each axis, if it has any to add."""
        return self

    def refined_to(self, size: int) -> Self:
        """Refine it until it has this many nodes, if it has any to add."""
        space = self
        while space.size < size and space.margins:
            space = space.refined()
        return space

    def contains(self, y: Array) -> Array:
        """Return which rows lie in the support."""
        raise NotImplementedError

    def log_base(self, y: Array) -> Array:
        """Return log g at each row."""
        raise NotImplementedError

    def levels(self, y: Array) -> Array:
        """Return the inputs of f."""
        raise NotImplementedError

    def design(self, process: Process, bases: Sequence[Any], given: Array) -> GridDesign:
        """Return the map from the weights to f on the grid."""
        raise NotImplementedError

    def cells(self, y: Array, groups: Array) -> Iterator[tuple[slice, CellRule]]:
        """Yield chunks of rows, each with the rule that gives their log densities.

        f holds the grid once for each group or, in a conditional density, for each row.
        """
        raise NotImplementedError

    def draw(self, f: Array, uniforms: Array) -> Array:
        """Draw a point for each row of `uniforms`: one to choose a small cell, then one an axis."""
        raise NotImplementedError

    def log_normalisers(self, f: Array) -> Array:
        """Return log ∫ g · exp(f) for each run of `size` values along the last axis."""
        return logsumexp(f.reshape(*f.shape[:-1], -1, self.size) + self.log_weights, axis=-1)

    def masses(self, f: Array) -> Array:
        """Return the probability that each node stands for, with a row for each normaliser."""
        return softmax(f.reshape(-1, self.size) + self.log_weights, axis=-1)

    def readout(self, process: Process, bases: Sequence[Any], given: Array) -> OnGrid:
        """Return the Op for f on the grid, from a basis for each term."""
        return OnGrid(self.design(process, bases, given))

    def paths(
        self, draws: Sequence[Process], bases: Sequence[Any], coefficients: Array, given: Array
    ) -> Iterator[Array]:
        """Yield f on the grid, for a batch of draws at a time."""
        design = self.design(draws[0], bases, given)
        pairs = (zip(process.terms, bases, strict=True) for process in draws)
        logs = [
            np.concatenate([term.require(HasBasis).log_weights(basis) for term, basis in own])
            for own in pairs
        ]
        weights = np.exp(logs) * coefficients
        count = min(1 + len(weights) * design.rows // _CHUNK, len(weights))
        return (design.apply(batch.T).T for batch in np.array_split(weights, count))
