"""Covariances between listed pairs of slots, of eight points each, and their adjoint."""

from typing import NamedTuple

import numpy as np

from pymc_bnp.bridge.lanes import LANES
from pymc_bnp.bridge.linalg import helper
from pymc_bnp.bridge.lookup import PANELS, add_to_table, look_up
from pymc_bnp.bridge.simd import load, scratch, store, zeros
from pymc_bnp.common.arrays import Array

JITTER = 1e-10  # as a share of the variance, so that no conditional one cancels to nothing


class Kernel(NamedTuple):
    """A sum of radial terms, in numbers. Term t reads coordinates `edges[t]` to `edges[t + 1]`."""

    edges: Array
    rates: Array
    variances: Array
    powers: Array  # the terms' tables, end to end
    learns_shape: Array  # whether each table needs a gradient


class Pairs(NamedTuple):
    """Vectors: each slot's scaled coordinates; and for each term and pair, what `fill` found."""

    left: Array
    right: Array
    slots: Array
    squares: Array
    values: Array
    slopes: Array


class Sums(NamedTuple):
    """Cotangents. The first two keep the lanes apart, and the first is in the log of each rate."""

    rates: Array
    variances: Array
    powers: Array

    @classmethod
    def like(cls, kernel: Kernel) -> Sums:
        """Return zeros for this kernel's parameters."""
        rates, variances = (np.zeros((len(one), LANES)) for one in (kernel.rates, kernel.variances))
        return cls(rates, variances, np.zeros(kernel.powers.shape))


@helper
def new_pairs(kernel: Kernel, left: Array, right: Array, slots: int) -> Pairs:
    """Allocate the work space for the pairs of slots `left[i]` and `right[i]`."""
    size = len(left) * len(kernel.variances)
    found = scratch(size), scratch(size), scratch(size)
    return Pairs(left, right, scratch(slots * len(kernel.rates)), *found)


@helper
def fill(kernel: Kernel, pairs: Pairs, covariances: Array) -> None:
    """Write each pair's covariances, and keep what their gradient needs."""
    left, right, slots, squares, values, slopes = pairs
    width, count, powers = len(kernel.rates), len(left), kernel.powers
    for term in range(len(kernel.variances)):
        first, last, variance = kernel.edges[term], kernel.edges[term + 1], kernel.variances[term]
        for pair in range(count):
            square, i, j = zeros(), left[pair] * width, right[pair] * width
            for axis in range(first, last):
                lag = load(slots, i + axis) - load(slots, j + axis)
                square += lag * lag
            store(squares, term * count + pair, square)
        for pair in range(count):
            at = term * count + pair
            value, slope = look_up(powers, term * PANELS, load(squares, at))
            store(values, at, value)
            store(slopes, at, slope)
            store(
                covariances, pair, variance * value + (load(covariances, pair) if term else zeros())
            )


@helper
def pullback_fill(kernel: Kernel, pairs: Pairs, weights: Array, sums: Sums) -> None:
    """Add the gradient of `weights · covariances`, after `fill`."""
    left, right, slots, squares, values, slopes = pairs
    width, count, (d_rates, d_variances, d_powers) = len(kernel.rates), len(left), sums
    for term in range(len(kernel.variances)):
        offset, variance, total = term * count, kernel.variances[term], zeros()
        for pair in range(count):
            total += load(weights, pair) * load(values, offset + pair)
        store(d_variances, term, load(d_variances, term) + total)
        for axis in range(kernel.edges[term], kernel.edges[term + 1]):
            total = zeros()
            for pair in range(count):
                lag = load(slots, left[pair] * width + axis) - load(
                    slots, right[pair] * width + axis
                )
                total += load(weights, pair) * load(slopes, offset + pair) * (lag * lag)
            store(d_rates, axis, load(d_rates, axis) + 2 * variance * total)
        for pair in range(count if kernel.learns_shape[term] else 0):
            weight = variance * load(weights, pair)
            add_to_table(d_powers, term * PANELS, load(squares, offset + pair), weight)


@helper
def pullback_slots(kernel: Kernel, pairs: Pairs, weights: Array, d_slots: Array) -> None:
    """Write the gradient of `weights · covariances` in the unscaled coordinates, after `fill`."""
    left, right, slots, _, _, slopes = pairs
    width, count = len(kernel.rates), len(left)
    d_slots[:] = 0.0
    for term in range(len(kernel.variances)):
        for axis in range(kernel.edges[term], kernel.edges[term + 1]):
            multiple = 2 * kernel.variances[term] * kernel.rates[axis]
            for pair in range(count):
                i, j = left[pair] * width + axis, right[pair] * width + axis
                d_lag = multiple * load(weights, pair) * load(slopes, term * count + pair)
                d_lag = d_lag * (load(slots, i) - load(slots, j))
                store(d_slots, i, load(d_slots, i) + d_lag)
                store(d_slots, j, load(d_slots, j) - d_lag)
