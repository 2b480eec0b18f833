"""The covariance scale² · exp(−‖w − w′‖²), for coordinates w that are linear in the inputs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy.spatial.distance import cdist

from pymc_bnp.bridge.fused import Fused, Shape
from pymc_bnp.bridge.linalg import decay, helper, mirror
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.manifold import Orders


def correlation(a: Array, b: Array, slopes: Array, da: Orders = None, db: Orders = None) -> Array:
    """Return exp(−‖a − b‖²), or a derivative in the inputs, where `slopes` is dw/dx."""
    values = cdist(a, b, "sqeuclidean")
    np.exp(-values.clip(None, 700, out=values), out=values)
    left, right = ([] if d is None else np.repeat(np.arange(len(d)), d).tolist() for d in (da, db))

    def polynomial(axes: Sequence[int]) -> Array | float:
        """The Hermite recursion, along directions that need not be orthogonal."""
        if not axes:
            return 1.0
        first, rest = slopes[:, axes[0]], list(axes[1:])
        total = np.subtract.outer(a @ first, b @ first) * polynomial(rest)
        for k, axis in enumerate(rest):
            if overlap := first @ slopes[:, axis]:
                total += overlap * polynomial(rest[:k] + rest[k + 1 :])
        return -2 * total

    return (-1) ** len(right) * polynomial(left + right) * values if left or right else values


@helper
def _gram(w: Array, variance: float) -> Array:
    count = w.shape[1]
    gram = np.empty((count, count))
    for i in range(count):
        row = gram[i]
        row[i:] = 0.0
        for k in range(len(w)):
            line, own = w[k], w[k, i]
            for j in range(np.uint64(i), np.uint64(count)):
                row[j] += (line[j] - own) ** 2
        for j in range(np.uint64(i), np.uint64(count)):
            row[j] = variance * decay(row[j])
    mirror(gram)
    return gram


@helper
def _gram_reverse(w: Array, scale: float, gram: Array, d_gram: Array) -> tuple[Array, Array]:
    count, d_w, d_scale = w.shape[1], np.zeros(w.shape), np.zeros(())
    products = np.empty(count)
    for i in range(count):
        total, row, d_row = 0.0, gram[i], d_gram[i]
        for j in range(count):
            products[j] = 2 * row[j] * d_row[j]
            total += products[j]
        d_scale[()] += total / scale
        for k in range(len(w)):
            line, d_line, own, d_own = w[k], d_w[k], w[k, i], 0.0
            for j in range(count):
                term = products[j] * (own - line[j])
                d_own += term
                d_line[j] += term
            d_line[i] -= d_own
    return d_w, d_scale


def _plain_gram(w: Tensor, scale: Tensor) -> list[Tensor]:
    squares = (w**2).sum(0)
    return [scale**2 * pt.exp(2 * w.T @ w - squares - squares[:, None])]


class Coordinates(NamedTuple):
    """A row of values at the points for each coordinate, and the input that it comes from."""

    values: Array
    inputs: Array


class _Gram(Fused):
    def __init__(self, values: Array, inputs: Array) -> None:
        super().__init__(Held(partial(Coordinates, np.ascontiguousarray(values.T), inputs)))

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [(self.held.arrays.values.shape[1],) * 2]


@helper
def _live(held: Coordinates, rates: Array) -> tuple[Array, Array]:
    rows, count = np.empty(len(held.inputs), np.int64), 0
    for row in range(len(rows)):
        if rates[held.inputs[row]] != 0:
            rows[count] = row
            count += 1
    w = np.empty((count, held.values.shape[1]))
    for k in range(count):
        for i in range(w.shape[1]):
            w[k, i] = rates[held.inputs[rows[k]]] * held.values[rows[k], i]
    return rows, w


@kernel
def _by_input(held: Coordinates, rates: Array, scale: Array) -> Array:
    return _gram(_live(held, rates)[1], scale[()] ** 2)


@kernel
def _by_input_reverse(
    held: Coordinates, rates: Array, scale: Array, gram: Array, d_gram: Array
) -> tuple[Array, Array]:
    (rows, w), d_rates = _live(held, rates), np.zeros(len(rates))
    contiguous = np.ascontiguousarray(gram), np.ascontiguousarray(d_gram)
    d_w, d_scale = _gram_reverse(w, scale[()], *contiguous)
    for k in range(len(w)):
        for i in range(w.shape[1]):
            d_rates[held.inputs[rows[k]]] += d_w[k, i] * held.values[rows[k], i]
    return d_rates, d_scale


class GramByInput(_Gram):
    """From `(a rate for each input, scale)`. An input whose rate is 0 costs nothing."""

    forward, reverse = staticmethod(_by_input), staticmethod(_by_input_reverse)

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        values, owners = self.held.arrays
        return _plain_gram(inputs[0][owners][:, None] * values, inputs[1])


@helper
def _project(held: Coordinates, directions: Array) -> Array:
    w = np.zeros((len(directions), held.values.shape[1]))
    for k in range(len(w)):
        for row in range(len(held.values)):
            for i in range(w.shape[1]):
                w[k, i] += directions[k, row] * held.values[row, i]
    return w


@kernel
def _projected(held: Coordinates, directions: Array, scale: Array) -> Array:
    return _gram(_project(held, directions), scale[()] ** 2)


@kernel
def _projected_reverse(
    held: Coordinates, directions: Array, scale: Array, gram: Array, d_gram: Array
) -> tuple[Array, Array]:
    contiguous = np.ascontiguousarray(gram), np.ascontiguousarray(d_gram)
    d_w, d_scale = _gram_reverse(_project(held, directions), scale[()], *contiguous)
    d_directions = np.zeros(directions.shape)
    for k in range(len(d_w)):
        for row in range(len(held.values)):
            for i in range(d_w.shape[1]):
                d_directions[k, row] += d_w[k, i] * held.values[row, i]
    return d_directions, d_scale


class GramProjected(_Gram):
    """From `(a row for each direction, scale)`."""

    forward, reverse = staticmethod(_projected), staticmethod(_projected_reverse)

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        return _plain_gram(inputs[0] @ self.held.arrays.values, inputs[1])


@kernel
def _of_columns(_: Coordinates, w: Array, scale: Array) -> Array:
    return _gram(np.ascontiguousarray(w), scale[()] ** 2)


@kernel
def _of_columns_reverse(
    _: Coordinates, w: Array, scale: Array, gram: Array, d_gram: Array
) -> tuple[Array, Array]:
    contiguous = np.ascontiguousarray(gram), np.ascontiguousarray(d_gram)
    return _gram_reverse(np.ascontiguousarray(w), scale[()], *contiguous)


class GramOfColumns(_Gram):
    """From `(w, scale)`, where w has a column for each of `count` points."""

    forward, reverse = staticmethod(_of_columns), staticmethod(_of_columns_reverse)

    def __init__(self, count: int) -> None:
        super().__init__(np.zeros((count, 0)), np.zeros(0, dtype=int))

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        return _plain_gram(*inputs)
