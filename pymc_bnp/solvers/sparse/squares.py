"""A field's sum of squared residuals from its Gram matrix, at a cost that is flat in the rows."""

from functools import partial

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.basis.design import Design, as_dense
from pymc_bnp.solvers.basis.ops import Combine
from pymc_bnp.solvers.sites import SparseDesign
from pymc_bnp.solvers.sparse.elimination import Rows
from pymc_bnp.solvers.sparse.readout import Interpolate, NodeDesign

# With fewer rows for each node, or for each entry of the features' products with the nodes, the
# rows themselves cost no more.
_ROWS_PER_NODE, _ROWS_PER_ENTRY = 8, 0.25


class _Gram(SparseDesign):
    def __init__(self, design: SparseDesign) -> None:
        self.matrix = design.gram(np.ones(design.rows), design)
        self.rows, self.held = self.matrix.shape[0], Held(partial(tuple, Rows.of(self.matrix)))


def field_parts(f: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """Return f's field and any part on a basis, if it is their sum and has many rows for them."""
    *others, field = f.owner.inputs if f.owner_op == pt.add else [f]
    if not (isinstance(field.owner_op, Interpolate) and len(others) <= 1):
        return None
    design, features = field.owner.op.design, 0
    for other in others:
        if not isinstance(other.owner_op, Combine) or other.owner.op.design.is_sparse:
            return None
        features = other.owner.op.design.features.size
    least = design.prior.size * max(_ROWS_PER_NODE, _ROWS_PER_ENTRY * features)
    return (field, others[0] if others else None) if design.rows >= least else None


def sum_of_squares(field: Tensor, on_basis: Tensor | None, y: Array, mean: Tensor) -> Tensor:
    """Return that of y − mean − field − on_basis, where y sums to zero."""
    design: NodeDesign = field.owner.op.design
    [w], ones = field.owner.inputs, np.ones(len(y))
    linear = design.adjoint(y) - mean * design.adjoint(ones)
    total = y @ y + len(y) * mean**2
    if on_basis is not None:
        basis: Design = on_basis.owner.op.design
        u, log_scales = on_basis.owner.inputs
        weights, gram = pt.exp(log_scales) * u, as_dense(basis.gram(ones, basis))
        total += weights @ (weights @ gram - 2 * (basis.adjoint(y) - mean * basis.adjoint(ones)))
        linear -= weights @ basis.adjoint(sparse.csr_array(design.matrix))
    return total + w @ (Interpolate(_Gram(design))(w) - 2 * linear)
