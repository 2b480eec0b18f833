"""A process less its average over the fitted rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.common.memo import Memo
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.extent import long_gaps
from pymc_bnp.domains.inputs import Schema, distinct_rows
from pymc_bnp.numerics.interpolation import STENCIL, interpolation
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.intrinsic import Intrinsic
from pymc_bnp.processes.protocols import Factorised, has_lean_basis
from pymc_bnp.processes.wrapped_basis import BasisWrapper

_MOST_NODES = 1_024  # along one input
_CHUNK, _FEW_SITES = 2_000, 64


@dataclass(frozen=True, eq=False)
class Average(Storable):
    """A rule for the mean over some rows: `shares` at `nodes` of the encoded columns `axes`."""

    axes: Sequence[int]
    nodes: Array
    shares: Array

    @classmethod
    def over(cls, term: Process, points: Array) -> Average:
        """Take the distinct rows or, for many values of one input, a grid that interpolates."""
        nodes, index = distinct_rows(points[:, term.input_axes])
        shares = np.bincount(index) / len(points)
        is_line = type(term.domain) is Box and len(term.input_axes) == 1
        if len(nodes) > _MOST_NODES and is_line and not long_gaps(nodes).size:
            grid, start, stencil = interpolation(nodes[:, 0], _MOST_NODES - STENCIL)
            places = (start[:, None] + np.arange(STENCIL)).ravel()
            nodes, shares = grid[:, None], np.bincount(places, (shares[:, None] * stencil).ravel())
        return cls(term.input_axes, nodes, shares)

    def of(self, function: Callable[[Array], Numeric], width: int = 0) -> Numeric:
        """Return the mean along the last axis of a function of points with `width` columns."""
        points = np.zeros((len(self.nodes), max(width, max(self.axes) + 1)))
        points[:, self.axes] = self.nodes
        chunks = (slice(start, start + _CHUNK) for start in range(0, len(points), _CHUNK))
        return sum(function(points[rows]) @ self.shares[rows] for rows in chunks)

    @cached_property
    def of_features(self) -> Memo:
        """The means of the last few bases, which every draw of a term shares."""
        return Memo(4)


@dataclass(frozen=True, eq=False, init=False)
class Centred(BasisWrapper):
    """Each path has a mean of zero over the fitted rows."""

    average: Any = None

    def place(self, schema: Schema, points: Array) -> Self:
        placed = super().place(schema, points)
        return placed.around(_without_constant(placed.inner)).standardised(points)

    def standardised(self, points: Array) -> Self:
        return self.evolve(average=Average.over(self.inner, points), domain=self.inner.domain)

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        def with_mean(points: Array, derivative: Orders) -> Numeric:
            return self.average.of(lambda x: self.inner.kernel(points, x, derivative), a.shape[1])

        found = self.inner.kernel(a, b, da, db)
        if db is None:
            found = found - with_mean(a, da)[:, None]
        if da is None:
            found = found - with_mean(b, db)[None, :]
        if da is db is None:
            found = found + self.average.of(lambda x: with_mean(x, None), a.shape[1])
        return found

    def generous_basis(self, request: BasisRequest) -> Any:
        """A formula has many terms, so each starts with what its prior needs, and may grow."""
        return super().generous_basis(replace(request, sites=min(request.sites, _FEW_SITES)))

    def factorised(self, basis: Any, points: Array, derivative: Orders = None) -> Factorised:
        if derivative:
            return Factorised(self.copied, basis)
        means = self.average.of_features.get(
            (basis,), lambda: self.average.of(lambda x: self.copied.features(basis, x))
        )
        return Factorised(self.copied, basis, means=means)


def _without_constant(process: Process) -> Process:
    """Make a season's scale that of what centring leaves.

    At a low bandwidth A the constant holds all but exp(-π²/A²) of the variance. A plain sine wave
    would need a scale that grows as fast, along a ridge that no placement follows.
    """
    is_closed = isinstance(process, Intrinsic) and np.isinf(process.domain.capacity)
    return process.evolve(has_constant=False) if is_closed and has_lean_basis(process) else process
