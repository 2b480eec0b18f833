"""A joint density's sample, and its log-likelihood, which is linear in f but for the normaliser."""

import numpy as np

from pymc_bnp.bridge.closures import NumpyOp, WithPullback
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.solvers.joint.cube import Cube
from pymc_bnp.solvers.joint.expansion import JointExpansion
from pymc_bnp.solvers.joint.space import JointSpace

_KEPT_PATTERNS, _KEPT_SUBSPACES = 200, 8


class JointSample:
    """Rows of observations. `f` is the coefficients and then the factor, in one vector."""

    def __init__(self, space: JointSpace, expansion: JointExpansion, y: Array) -> None:
        for margin, values in zip(space.margins, y.T, strict=True):
            margin.check(values)
        # A rounded value stands for the middle of its cell, which an end of the support may cut.
        cells = [margin.cell(values) for margin, values in zip(space.margins, y.T, strict=True)]
        y = np.mean(cells, axis=1).T
        self.space, self.expansion, self.ones = space, expansion, np.ones(len(y))
        self.coordinates, self.log_base = space.coordinates(y), space.log_base(y)
        self.total_op = NumpyOp(self.total, [None])
        self._moments = Memo(_KEPT_PATTERNS if space.root is None else _KEPT_SUBSPACES)

    def moments(self, cube: Cube, axes: Array, counts: Array | None = None) -> Array:
        """Return the table whose product with f's is the sum of f over the rows."""

        def compute(counts: Array) -> Array:
            return cube.moments(self.space.project(self.coordinates, axes), counts)

        if counts is not None:
            return compute(counts)
        return self._moments.get((axes.tobytes(), cube), lambda: compute(self.ones))

    def slopes(self, cube: Cube, axes: Array, table: Array) -> Array:
        """Return f's derivative along each direction of a subspace, at each row."""
        densities = np.exp(-((axes @ self.coordinates.T) ** 2) / 2) / np.sqrt(2 * np.pi)
        return cube.slopes(table, self.space.project(self.coordinates, axes)) * densities

    def axes_gradient(self, cube: Cube, axes: Array, table: Array, counts: Array) -> Array:
        """Return that of the weighted sum of f over the rows. A pattern has none."""
        if self.space.root is None:
            return np.zeros(0)
        return (self.slopes(cube, axes, table) * counts) @ self.coordinates

    def terms(self, f: Array) -> Array:
        """Return each row's log density."""
        u, factor = np.split(f, [self.expansion.size])
        table, cube = (own := self.expansion.unpack(factor)).table(u), own.cube
        values = cube.values(table, self.space.project(self.coordinates, own.axes))
        return self.log_base + values - cube.normalise(table)[0]

    def total(self, f: Array, counts: Array | None = None) -> WithPullback:
        """Return the sum of those terms, weighted by any `counts`."""
        u, factor = f[: self.expansion.size], f[self.expansion.size :]
        own = self.expansion.unpack(factor)
        cube, weights = own.cube, own.weights(u)
        table, moments = own.features.table(weights), self.moments(cube, own.axes, counts)
        rows = self.ones if counts is None else counts
        normaliser, masses = cube.normalise(table)

        def pullback(d_total: Array) -> list[Array]:
            score = moments - rows.sum() * cube.grid_moments(masses)
            d_weights, d_u = own.features.adjoint(score), np.zeros(len(u))
            d_u[: cube.size] = own.weights(d_weights)
            d_axes = self.axes_gradient(cube, own.axes, table, rows)
            d_factor = own.cotangent(len(factor), d_weights * weights, d_axes, (score, weights))
            return [d_total * np.concatenate([d_u, d_factor])]

        return [rows @ self.log_base + moments @ table - rows.sum() * normaliser], pullback
