"""f at the fitted rows, from the nodes."""

from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Identity
from pytensor.tensor.basic import Join
from pytensor.tensor.rewriting.basic import register_canonicalize
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import Subtensor
from scipy import sparse

from pymc_bnp.bridge.fused import Fused, plain_pullback
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.bridge.markers import Marker
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.base import Readout
from pymc_bnp.solvers.sites import SparseDesign
from pymc_bnp.solvers.sparse.prior import PriorWeights, SparsePrior
from pymc_bnp.solvers.sparse.sweeps import (
    NodeOrder,
    Sets,
    centred,
    conditional_sds,
    no_messages,
    reverse_conditional_sds,
    reverse_sweep,
    sweep,
)
from pymc_bnp.solvers.sparse.transform import SparseTransform


class NodeDesign(SparseDesign):
    """It is built when first used, since a fit seldom keeps the knots of the built model."""

    def __init__(self, prior: SparsePrior, points: Array) -> None:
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

    def __init__(self, design: SparseDesign) -> None:
        super().__init__(design.held)
        self.design = design

    def result_shapes(self, *inputs: Tensor) -> list[tuple[int]]:
        return [(self.design.rows,)]


@kernel
def _values(held: tuple, u: Array, weights: Array) -> tuple[Array, Array, Array]:
    nodes, weights, zeros = NodeOrder(*held[:4]), np.ascontiguousarray(weights), np.zeros(len(u))
    sd = conditional_sds(nodes, weights)
    found = sweep(nodes, weights, sd, no_messages(len(u)), zeros, zeros, u.copy())
    return centred(Sets(*held[4:]), found[0]), found, sd


@kernel
def _reverse_values(
    held: tuple, u: Array, weights: Array, w: Array, found: Array, sd: Array, d_w: Array
) -> tuple[Array, Array]:
    nodes, zeros, d_u = NodeOrder(*held[:4]), np.zeros(len(u)), np.zeros(len(u))
    weights, sd = np.ascontiguousarray(weights), np.ascontiguousarray(sd)
    given = weights, sd, no_messages(len(u)), zeros, np.ascontiguousarray(found)
    d_weights = reverse_sweep(nodes, *given, centred(Sets(*held[4:]), d_w), d_u)
    reverse_conditional_sds(nodes, d_weights, d_u * u)
    return d_u, d_weights


class NodeValues(Fused):
    """The nodes' values, from `(u, weights)`."""

    forward, reverse = staticmethod(_values), staticmethod(_reverse_values)
    saved, default_output = (2, 1), 0

    def __init__(self, prior: SparsePrior) -> None:
        super().__init__(prior.held)
        self.prior = prior

    def result_shapes(self, *inputs: Tensor) -> list[tuple[int]]:
        return [(self.prior.size,)]


class SparseReadout(Readout):
    """The pilot meets it as one readout. A compiled graph has its two steps instead."""

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        (u, factor), prior = inputs, self.design.prior
        return [Interpolate(self.design)(NodeValues(prior)(u, PriorWeights(prior)(factor)))]

    def run(self, *inputs: Any) -> Array:
        (u, factor), prior = inputs, self.design.prior
        return self.design.apply(NodeValues(prior).run(u, prior.weights(factor))[0])

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        return plain_pullback(self, inputs, cotangents)


@register_canonicalize("fast_compile")
@node_rewriter([SparseReadout])
def _read_in_steps(fgraph: Any, node: Apply) -> list[Tensor]:
    """The sampler's transform has found the nodes' values already, on its way to u."""
    if (values := _values_behind(node.inputs[0], node.op.design.prior)) is not None:
        return [Interpolate(node.op.design)(values)]
    return node.op.plain(*node.inputs)


def _values_behind(u: Tensor, prior: SparsePrior) -> Tensor | None:
    """Find a transform's, behind what only copies, labels or guards its coefficients.

    Beside a basis those are the last part of a longer vector, and are cut from it again.
    """
    if not (node := u.owner):
        return None
    if isinstance(op := node.op, SparseTransform):
        return node.outputs[2] if op.prior is prior else None
    is_copy = isinstance(getattr(op, "scalar_op", None), Identity)
    if not (is_copy or isinstance(op, Marker | CheckAndRaise | SpecifyShape | Subtensor | Join)):
        return None
    values = _values_behind(node.inputs[-1 if isinstance(op, Join) else 0], prior)
    is_guarded = values is not None and isinstance(op, CheckAndRaise)
    return op(values, *node.inputs[1:]) if is_guarded else values
