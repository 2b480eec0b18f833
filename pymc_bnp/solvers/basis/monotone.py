"""A sum with monotone terms at fixed inputs, and its linearisation for the transport."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import expit

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Numeric, Tensor, namespace
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.centred import Average, Centred
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.processes.monotone import SOFTNESS, Monotone, MonotoneBasis, integrated, locate
from pymc_bnp.processes.varying import Varying
from pymc_bnp.solvers.base import NonlinearDesign, read_weights, tangent_of
from pymc_bnp.solvers.basis.design import Design, Features
from pymc_bnp.solvers.basis.ops import Combine
from pymc_bnp.solvers.basis.parts import GroupedPart, Part
from pymc_bnp.solvers.composed import ComposedReadout

# A slope is clearly not zero from this many standard errors, or this share of the steepest.
_SIGNIFICANT, _STEEP = 2.5, 0.4


@dataclass(frozen=True, eq=False)
class MonotoneTerm:
    """A `Monotone` with its basis, and what its wrappers add: groups, weights and centring."""

    core: Monotone
    basis: MonotoneBasis
    groupings: list[Grouped]
    weightings: list[Varying]
    centring: Average | None

    @classmethod
    def of(cls, term: Process, basis: Any) -> MonotoneTerm:
        """Unwrap a term that is not linear."""
        groupings, weightings, centring = [], [], None
        while not isinstance(term, Monotone):
            if isinstance(term, Grouped):
                groupings.append(term)
                basis = basis.basis
            elif isinstance(term, Varying):
                weightings.append(term)
            elif isinstance(term, Centred):
                centring = term.average
            else:
                raise ValueError("A product with Monotone would not be monotone. Use a sum.")
            term = term.inner
        return cls(term, basis, groupings, weightings, centring)

    @property
    def count(self) -> int:
        """The number of fitted curves."""
        return prod(one.count for one in self.groupings)

    @property
    def unit(self) -> float:
        """The term's weights are this multiple of the core's."""
        return prod(one.unit for one in self.weightings)

    @cached_property
    def nodes(self) -> Array:
        """The positions at which the slope is integrated."""
        return self.core.nodes(self.basis)

    @cached_property
    def _table(self) -> Array:
        """The features of the slope, before the softplus, at the nodes. The level has none."""
        inputs = self.core.slope_inputs(self.nodes)
        found = self.core.slope.features(self.basis.basis, inputs)
        return np.vstack([np.zeros(len(inputs)), np.ones(len(inputs)), found])

    @cached_property
    def _shares(self) -> Array:
        return self.core.shares(self.nodes, self.centring)

    def order(self, derivative: Orders) -> int:
        """Return that of a derivative along the curve's own input."""
        return derivative[self.core.domain.axes[0]] if derivative else 0

    def curves_of(self, points: Array) -> Array:
        """Return the number of each row's curve. Those that were not fitted come last."""
        if not self.groupings:
            return np.zeros(len(points), int)
        codes = points[:, [one.by for one in self.groupings]].astype(int)
        counts = [one.count for one in self.groupings]
        found = np.ravel_multi_index(tuple(codes.T), counts, mode="clip")
        if (is_new := (codes >= counts).any(axis=1)).any():
            found[is_new] = self.count + distinct_rows(codes[is_new])[1]
        return found

    def multipliers(self, points: Array, derivative: Orders) -> Array:
        """Return what multiplies the curve, or its slope in `position`, in each row."""
        orders, [axis] = dict(enumerate(derivative or ())), self.core.domain.axes
        found = np.ones(len(points)) / self.unit
        if orders.pop(axis, 0):
            if any(one.weight == axis for one in self.weightings):
                raise ValueError("derivative= needs a Monotone whose weight is another column.")
            found *= self.core.position_rate(points, derivative)
        for one in self.weightings:
            found *= (points[:, one.weight], 1, 0)[min(orders.pop(one.weight, 0), 2)]
        return found * (not any(orders.values()))

    def at_nodes(self, weights: Numeric, scale: Numeric, order: int) -> Numeric:
        """Return a curve, or its slope, for each row of weights."""
        slopes = self.core.rectified(weights @ self._table, scale)
        if order:
            return slopes
        curves = integrated(slopes, self.nodes, self._shares)
        return curves if self.centring else curves + weights[:, :1]

    def jacobian(self, weights: Array, scale: float, order: int, deviations: Any = None) -> Array:
        """Return the derivative of `at_nodes` in one curve's weights, with a row for each.

        Where the curve may be flat, data bound the process on one side only, and it varies much as
        under the prior. A quadratic would bind both sides, so `deviations` drop those nodes.
        """
        ratios = weights @ self._table / (softness := SOFTNESS * scale)
        gains, sizes = expit(ratios), softness * np.logaddexp(0, ratios)
        if deviations is not None:
            errors = gains * np.sqrt(np.mean((deviations.T @ self._table) ** 2, axis=0))
            gains *= (sizes > _SIGNIFICANT * errors) | (sizes > _STEEP * sizes.max())
        slopes = self.core.sign * gains * self._table
        if order:
            return slopes
        found = integrated(slopes, self.nodes, self._shares)
        found[0] = not self.centring
        return found


class _Tangent(Part):
    """A part whose features are given at the nodes."""

    def __init__(self, rows: MonotoneRows, values: Array) -> None:
        self.rows, self.width, self.values = rows.rows, len(values), values
        self.layout = rows.term.nodes, rows.start, rows.stencil


class _GroupedTangent(GroupedPart):
    """A part whose features are given at the rows."""

    def __init__(self, rows: MonotoneRows, features: Array) -> None:
        (self.rows, self.width), self.features = features.shape, features
        self.groups, self.count = rows.curves, rows.term.count

    def at_rows(self) -> Array:
        return self.features


class MonotoneRows(NonlinearDesign):
    """One monotone term, which each row interpolates between two nodes of its curve."""

    def __init__(self, term: MonotoneTerm, points: Array, derivative: Orders) -> None:
        self.term, self.rows, self.order = term, len(points), term.order(derivative)
        self.curves = term.curves_of(points)
        self.start, past = locate(term.nodes, term.core.position(points))
        self.stencil = np.c_[1 - past, past] * term.multipliers(points, derivative)[:, None]

    def values(self, weights: Numeric, factor: Numeric) -> Numeric:
        term, scale = self.term, namespace(factor).exp(factor[0])
        curves = term.at_nodes(weights.reshape((term.count, term.basis.size)), scale, self.order)
        first = self.curves * len(term.nodes) + self.start
        return (curves.ravel()[first[:, None] + np.arange(2)] * self.stencil).sum(axis=1)

    def tangent(self, weights: Array, factor: Array, deviations: Array | None = None) -> Part:
        term, scale = self.term, np.exp(factor[0])
        if not term.groupings:
            return _Tangent(self, term.jacobian(weights, scale, self.order, deviations))
        features = np.empty((self.rows, term.basis.size))
        for curve, own in enumerate(np.arange(len(weights)).reshape(term.count, -1)):
            spread = None if deviations is None else deviations[own]
            table = term.jacobian(weights[own], scale, self.order, spread)
            rows = np.flatnonzero(self.curves == curve)
            pairs = table.T[self.start[rows, None] + np.arange(2)]
            features[rows] = np.einsum("ij,ijk->ik", self.stencil[rows], pairs)
        return _GroupedTangent(self, features)


class MonotoneDesign(NonlinearDesign):
    """The sum of `summands`: each monotone term, and each run of linear ones, with its weights."""

    def __init__(self, features: Features, points: Array) -> None:
        self.features, self.points, self.rows = features, points, len(points)
        self.held = Held(tuple)  # it only tells one readout from another
        self.summands: list[tuple[Any, slice]] = []
        start, derivative = 0, features.derivative
        pairs = zip(features.terms, features.bases, strict=True)
        for is_linear, run in groupby(pairs, lambda pair: pair[0].is_linear):
            for own in [[*run]] if is_linear else [[pair] for pair in run]:
                terms, bases = zip(*own, strict=True)
                design = (
                    Design(Features(terms, bases, derivative), points)
                    if is_linear
                    else MonotoneRows(MonotoneTerm.of(*own[0]), points, derivative)
                )
                size = sum(basis.size for basis in bases)
                self.summands.append((design, slice(start, start := start + size)))

    def values(self, weights: Numeric, factor: Numeric) -> Numeric:
        return sum(read_weights(one, weights[own], factor[own]) for one, own in self.summands)

    def tangent(self, weights: Array, factor: Array, deviations: Array | None = None) -> Design:
        each = [tangent_of(one, weights, factor, deviations, own) for one, own in self.summands]
        design = Design(self.features, self.points)
        design.parts = [part for one in each for part in getattr(one, "parts", [one])]
        return design


class MonotoneReadout(ComposedReadout):
    """f at the rows, from `(u, log_scales)` and a `MonotoneDesign`."""

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        u, factor = inputs
        first, *others = (
            Combine(one)(u[own], factor[own])
            if isinstance(one, Design)
            else one.values(pt.exp(factor[own]) * u[own], factor[own])
            for one, own in self.design.summands
        )
        return [pt.specify_shape(sum(others, first), self.design.rows)]
