"""A straight line, or a plane, with random slopes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.domains.bases import Legendre, ProductBasis
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.forms import BasisRequest, StateBlock
from pymc_bnp.processes.parametric import INTERCEPT, VALUE, FewFeatures, Parametric
from pymc_bnp.processes.protocols import HasStateSpace


@dataclass(frozen=True, eq=False)
class Linear(FewFeatures, HasStateSpace):
    """f = scale · Σ Z[j] · (t[j] − ½), with t on the unit cube. It is zero at the box's centre.

    A column of text is a factor. f is then centred over the rows, and `scale` is about the standard
    deviation of each level's effect, and of each slope times its input's.

    Parameters
    ----------
    scale : optional
        The standard deviation of the rise across each input's range. Left out, it is half-Cauchy.
    domain : (low, high) or a list of such pairs, optional
        The box that is scaled to the unit cube; by default the data's. The line extends beyond it.
    active_dims : positions or column names, optional

    Examples
    --------
    >>> bnp.Linear(scale=2, domain=(0, 10)).covariance([10], [0, 5, 10]).tolist()
    [[-1.0, 0.0, 1.0]]
    """

    def place(self, schema: Schema, points: Array) -> Any:
        read = {axis: schema.columns[axis] for axis in schema.locate(self.active_dims)}
        has_factor = any(column.kind == "text" and column.levels for column in read.values())
        if not has_factor or isinstance(self.domain, Manifold):  # a graph's labels are no factor
            return super().place(schema, points)
        columns = [(INTERCEPT, dict[int, int]())]
        for axis, column in read.items():
            readings = range(1, len(column.levels or ())) if column.kind == "text" else [VALUE]
            columns += [(column.label, {axis: reading}) for reading in readings]
        return Parametric.of(columns, points, self.scale)

    def _at(self, points: Array, derivative: Orders) -> Array:
        return super()._at(points, derivative) / np.sqrt(12)

    @property
    def state_block(self) -> StateBlock | None:
        box = self.domain
        centre = float(box.low[0] + box.span[0] / 2)
        return StateBlock(2, box.axes[0], centre, free=1) if box.ndim == 1 else None

    def dynamics(self) -> tuple[Numeric, Numeric, Numeric]:
        return 1 / self.domain.span[0], 0.0, self.scale**2

    def generous_basis(self, request: BasisRequest) -> ProductBasis:
        return ProductBasis([Legendre(2)] * self.domain.ndim, np.eye(self.domain.ndim, dtype=int))

    def log_weights(self, basis: ProductBasis) -> Numeric:
        return namespace(self.scale).log(self.scale) - np.full(basis.size, np.log(12) / 2)

    def bandlimit(self, basis: ProductBasis) -> float:
        return 0.0  # interpolation is exact on a line
