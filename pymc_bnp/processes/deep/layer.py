"""A hidden layer: squared-exponential units, each fixed by its values at a few knots."""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import cholesky, solve_triangular

from pymc_bnp.bridge import linalg
from pymc_bnp.bridge.fused import Fused, Shape
from pymc_bnp.bridge.linalg import add_multiple, decay, dot, helper
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.common.arrays import Array, Numeric, Tensor, namespace
from pymc_bnp.common.gaussian import seeded_by
from pymc_bnp.processes.gram import correlation

JITTER = 1e-8
_FREQUENCIES = 128


class Options(NamedTuple):
    """What the kernels of `Units` hold."""

    has_hidden_inputs: Array  # one flag; the data's own columns need no gradient


@helper
def correlations(inputs: Array, rates: Array, knot: int, row: Array) -> None:
    """Write the correlations of every column of `inputs` with one of them to `row`."""
    row[:] = 0.0
    for axis in range(len(rates)):
        square = rates[axis] ** 2
        if square != 0:
            line, own = inputs[axis], inputs[axis, knot]
            for j in range(len(row)):
                row[j] += square * (line[j] - own) ** 2
    for j in range(len(row)):
        row[j] = decay(row[j])


@helper
def _weights(cross: Array, u: Array) -> tuple[Array, Array]:
    """Return the knots' upper Cholesky factor U, and U⁻¹u."""
    root, weights = linalg.workspace(len(u)), np.empty(len(u))
    for i in range(len(u)):
        for j in range(np.uint64(i), np.uint64(len(u))):
            root[i, j] = cross[i, j]
        root[i, i] += JITTER
        weights[i] = u[i]
    linalg.cholesky(root)
    linalg.solve(root, weights)
    return root, weights


@kernel
def _units(_: Options, inputs: Array, rates: Array, u: Array) -> tuple[Array, Array]:
    (width, knots), count, inputs = u.shape, inputs.shape[1], np.ascontiguousarray(inputs)
    values, cross = np.zeros((width, count)), np.empty((width, knots, count))
    for unit in range(width):
        for i in range(knots):
            correlations(inputs, rates[unit], i, cross[unit, i])
        weights = _weights(cross[unit], u[unit])[1]
        for i in range(knots):
            add_multiple(values[unit], weights[i], cross[unit, i], 0, count)
    return values, cross


@helper
def _cholesky_reverse(root: Array, u: Array, d_u: Array) -> Array:
    """Return the cotangent of UᵀU through U⁻¹u: −U⁻¹ P U⁻ᵀ, with P the upper half of ū uᵀ."""
    size, lower = len(u), linalg.inverse_transpose(root)
    found, later, row = np.zeros((size, size)), np.zeros(size), np.empty(size)
    for i in range(size - 1, -1, -1):
        for j in range(size):
            row[j] = -d_u[i] * (later[j] + u[i] * lower[i, j] / 2)
            later[j] += u[i] * lower[i, j]
        for k in range(i + 1):
            add_multiple(found[k], lower[i, k], row, 0, size)
    return found


@kernel
def _units_reverse(
    options: Options,
    inputs: Array,
    rates: Array,
    u: Array,
    values: Array,
    cross: Array,
    d_values: Array,
) -> tuple[Array, Array, Array]:
    (width, knots), count = u.shape, inputs.shape[1]
    inputs, cross = np.ascontiguousarray(inputs), np.ascontiguousarray(cross)
    d_inputs, d_rates, d_u = np.zeros(inputs.shape), np.zeros(rates.shape), np.empty(u.shape)
    products = np.empty(count)
    for unit in range(width):
        d_unit, (root, weights) = d_values[unit].copy(), _weights(cross[unit], u[unit])
        for i in range(knots):
            d_u[unit, i] = dot(cross[unit, i], d_unit, 0, count)
        linalg.solve_transposed(root, d_u[unit])
        among_knots = _cholesky_reverse(root, u[unit], d_u[unit])
        for i in range(knots):
            row, weight = cross[unit, i], weights[i]
            for j in range(count):
                products[j] = weight * d_unit[j] * row[j]
            for j in range(knots):
                products[j] += among_knots[i, j] * row[j]
            for axis in range(len(inputs)):
                rate = rates[unit, axis]
                if rate == 0:
                    continue
                line, own, total = inputs[axis], inputs[axis, i], 0.0
                for j in range(count):
                    total += products[j] * (line[j] - own) ** 2
                d_rates[unit, axis] -= 2 * rate * total
                if options.has_hidden_inputs[0]:
                    d_line, total = d_inputs[axis], 0.0
                    for j in range(count):
                        term = 2 * rate**2 * products[j] * (line[j] - own)
                        d_line[j] -= term
                        total += term
                    d_line[i] += total
    return d_inputs, d_rates, d_u


class Units(Fused):
    """A row of values for each unit, from `(inputs, rates, u)`.

    `inputs` has a column for each point, the knots first. A unit's row of `rates` holds its
    bandwidths, and its row of `u` its whitened values at the knots.
    """

    forward, reverse = staticmethod(_units), staticmethod(_units_reverse)
    saved = (3,)
    default_output = 0

    def __init__(self, has_hidden_inputs: bool) -> None:
        super().__init__(_OPTIONS[has_hidden_inputs])

    def result_shapes(self, *inputs: Tensor) -> list[Shape]:
        return [(inputs[2].type.shape[0], inputs[0].type.shape[1])]

    def apply(self, inputs: Numeric, rates: Numeric, u: Numeric) -> Numeric:
        """Return a tensor for tensors, and numbers for numbers."""
        if namespace(inputs, rates, u) is pt:
            return self(inputs, rates, u)
        return self.run(inputs, rates, u)[0]

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        columns, rates, u = inputs
        knots = u.shape[1]
        lags = (columns[:, :knots, None] - columns[:, None, :]) ** 2
        cross = pt.exp(-pt.tensordot(rates**2, lags, 1))
        root = pt.linalg.cholesky(cross[:, :, :knots] + JITTER * pt.eye(knots), lower=False)
        weights = pt.linalg.solve_triangular(root, u, b_ndim=1)
        return [(weights[:, :, None] * cross).sum(1)]


def _fixed_inputs() -> Options:
    return Options(np.array([False]))


def _hidden_inputs() -> Options:
    return Options(np.array([True]))


_OPTIONS = {False: Held(_fixed_inputs), True: Held(_hidden_inputs)}


def left_out(inputs: Array, rates: Array, u: Array) -> Array:
    """Draw what the knots leave open of each unit: a prior path, less its own interpolant.

    The draw is seeded by `u`, so that it is one function wherever it is evaluated.
    """
    rng = seeded_by(u)
    knots, paths, whitened = u.shape[1], [], []
    for own in rates:
        frequencies = np.sqrt(2) * own * rng.standard_normal((_FREQUENCIES, len(own)))
        waves = np.cos(frequencies @ inputs + rng.uniform(0, 2 * np.pi, (_FREQUENCIES, 1)))
        paths.append(rng.normal(0, np.sqrt(2 / _FREQUENCIES), _FREQUENCIES) @ waves)
        root = _knot_root(inputs[:, :knots].T * own)
        whitened.append(solve_triangular(root, paths[-1][:knots], lower=True))
    return np.array(paths) - Units(False).apply(inputs, rates, np.array(whitened))


def variance_left_out(inputs: Array, rates: Array, knots: int) -> Array:
    """Return each unit's prior variance that the knots miss, on average over the other points."""
    shares = []
    for own in rates:
        at_knots, others = np.split(inputs.T * own, [knots])
        cross = correlation(at_knots, others, np.diag(own))
        loadings = solve_triangular(_knot_root(at_knots), cross, lower=True)
        shares.append(1 - np.sum(loadings**2) / len(others))
    return np.array(shares)


def _knot_root(knots: Array) -> Array:
    among = correlation(knots, knots, np.eye(knots.shape[1]))
    return cholesky(among + JITTER * np.eye(len(knots)), lower=True)
