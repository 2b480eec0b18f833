"""f at the fitted rows, from the nodes."""

from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.rewriting.basic import register_canonicalize
from scipy import sparse

from pymc_bnp.bridge.fused import Fused, plain_pullback
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.bridge.stepped import Stepped
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.sites import SparseDesign
from pymc_bnp.solvers.sparse.prior import Prior


class NodeDesign(SparseDesign):
    """It is built when first used, since a fit seldom keeps the nodes that a model was built with."""

    def __init__(self, prior: Prior, points: Array) -> None:
        self.prior, self.points, self.rows = prior, points, len(points)
        self.held = Held(self._arrays)

    @cached_property
    def matrix(self) -> sparse.csr_array:  # type: ignore[override]
        """A row for each point, and a column for each node."""
        found = sparse.hstack(
            [grid.loadings(self.points) for grid in self.prior.grids], format="csr"
        )
        found.data = found.data.astype(np.float32).astype(float)  # as the sampler reads it
        return found

    def _arrays(self) -> tuple[Array, Array, Array]:
        matrix = self.matrix
        indices = (one.astype(np.uint32) for one in (matrix.indptr, matrix.indices))
        return *indices, matrix.data.astype(np.float32)  # type: ignore[return-value]


@kernel
def _interpolate(rows: tuple, w: Array) -> Array:
    starts, columns, values = rows
    f = np.empty(len(starts) - 1)
    for i in range(len(f)):
        total = 0.0
        for j in range(starts[i], starts[i + 1]):
            total += values[j] * w[columns[j]]
        f[i] = total
    return f


@kernel
def _reverse_interpolate(rows: tuple, w: Array, f: Array, d_f: Array) -> Array:
    starts, columns, values = rows
    d_w = np.zeros(len(w))
    for i in range(len(f)):
        for j in range(starts[i], starts[i + 1]):
            d_w[columns[j]] += values[j] * d_f[i]
    return d_w


class Interpolate(Fused):
    """f at the rows, from the nodes' values."""

    forward, reverse = staticmethod(_interpolate), staticmethod(_reverse_interpolate)

    def __init__(self, design: NodeDesign) -> None:
        super().__init__(design.held)
        self.rows = design.rows

    def result_shapes(self, *inputs: Tensor) -> list[tuple[int]]:
        return [(self.rows,)]


class NodeValues(Stepped):
    """The nodes' values, from `(u, factor)`."""

    __props__ = ("prior",)
    ranks, default_output = (1, 2), 0

    def __init__(self, prior: Prior) -> None:
        self.prior = prior

    def forward(self, *inputs: Array) -> list[Array]:
        found = self.prior.solve(self.prior.root(inputs[1]), inputs[0])
        return [self.prior.centred(found[0]).copy(), found]

    def reverse(self, *arguments: Array) -> tuple[Array, Array]:
        _, factor, _, found, d_w = arguments
        prior = self.prior
        return prior.reverse_solve(prior.root(factor), found, prior.centred(d_w).copy())


class SparseReadout(Readout):
    """The pilot meets it as one readout. A compiled graph has its two steps instead."""

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        return [Interpolate(self.design)(NodeValues(self.design.prior)(*inputs))]

    def run(self, *inputs: Any) -> Array:
        return self.design.apply(NodeValues(self.design.prior).forward(*inputs)[0])

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        return plain_pullback(self, inputs, cotangents)


@register_canonicalize("fast_compile")
@node_rewriter([SparseReadout])
def _read_in_steps(fgraph: Any, node: Apply) -> list[Tensor]:
    return node.op.plain(*node.inputs)
