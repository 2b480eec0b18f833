"""The coefficients of a joint density's f, which serve whichever columns or directions it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bnp.common.arrays import Array, Numeric, Tensor, double, namespace
from pymc_bnp.hyperpriors.subspace import orthonormal_rows
from pymc_bnp.processes.stationary_base import REACH
from pymc_bnp.solvers.base import Expansion
from pymc_bnp.solvers.joint.cube import Cube, Eigenfunctions

MOST_SELECTED = 3
# The radius of a cube's features, by its dimension.
USUAL_RADII, LARGEST_RADII = (1, 40, 20, 10), (1, 80, 40, 14)
_SCALARS = 3  # at the start of a factor


@dataclass(frozen=True, eq=False)
class Selection:
    """A factor, unpacked. `members` are the columns or, in a subspace, number the directions."""

    cube: Cube
    members: tuple[int, ...]
    axes: Array
    bandwidth: float
    scale: float

    @cached_property
    def features(self) -> Eigenfunctions:
        """Those of the cube, at this bandwidth."""
        return Eigenfunctions(self.cube, self.bandwidth)

    @property
    def log_scales(self) -> Array:
        """The logs of the weights' prior sds."""
        return self.features.log_scales + np.log(self.scale)

    def weights(self, u: Array) -> Array:
        """Return the features' weights. A smaller cube leaves the last coefficients idle."""
        return np.exp(self.log_scales) * u[: self.cube.size]

    def table(self, u: Array) -> Array:
        """Return f, from the coefficients."""
        return self.features.table(self.weights(u))

    def is_short(self, information: float) -> bool:
        """Return whether data with this precision would inform a feature beyond the cube's."""
        if not self.members:
            return False
        last = self.log_scales[self.cube.orders[:, 0].argmax()]
        return bool(information * np.exp(2 * last) > 1)

    def cotangent(
        self, size: int, d_log_scales: Array, d_axes: Array, *pairs: tuple[Array, Array]
    ) -> Array:
        """Return that of a factor of this size: see `Eigenfunctions.bandwidth_slope`."""
        found = np.zeros(size)
        found[0] = self.features.bandwidth_slope(d_log_scales, *pairs) / self.bandwidth
        found[1] = d_log_scales.sum() / self.scale
        found[_SCALARS : _SCALARS + d_axes.size] = d_axes.ravel()
        return found


@dataclass(frozen=True, eq=False)
class JointExpansion(Expansion):
    """A cube for each dimension from 0, and for a subspace its space's `root` and the `anchors`.

    The factor is the bandwidth, the scale, the dimension, and then the pattern or the axes.
    A subspace's axes are the projections of the anchors for its dimension, made orthonormal. So f
    depends on a frame only through its span, and does not turn when the frame turns within that.
    """

    cubes: Sequence[Cube]
    inputs: int
    root: Array | None
    anchors: Array | None  # (dimension - 1, input, direction)

    @property
    def size(self) -> int:
        return max(cube.size for cube in self.cubes)

    @property
    def solver_name(self) -> str:
        return "basis"

    @property
    def factor_shape(self) -> tuple[int, ...]:
        rows = 1 if self.root is None else len(self.cubes) - 1
        return (_SCALARS + rows * self.inputs,)

    def axes(self, frame: Numeric, dimension: Numeric) -> Numeric:
        """Return a row for each direction of a frame of whitened scores, and then rows of zeros."""
        rows = orthonormal_rows(frame, dimension)
        if self.anchors is None:
            return rows
        anchors = double(self.anchors) if namespace(dimension) is pt else self.anchors
        return orthonormal_rows(rows.T @ (rows @ anchors[dimension - 1]), dimension)

    def _parts(self, process: Any) -> list[Numeric]:
        if self.root is None:
            return [process.bandwidth, process.scale, process.pattern.sum(), process.pattern]
        dimension = namespace(process.dimension).clip(process.dimension, 1, len(self.cubes) - 1)
        dimension = dimension.astype("int64")
        axes = self.axes(namespace(process.frame).dot(self.root, process.frame), dimension)
        return [process.bandwidth, process.scale, dimension, axes]

    def factor(self, process: Any) -> Tensor:
        joined = pt.concatenate([double(one).ravel() for one in self._parts(process)])
        return pt.specify_shape(joined, self.factor_shape)

    def unpack(self, factor: Array) -> Selection:
        """Read a factor. A pattern that is too large gets a scale of NaN, which samplers refuse."""
        (bandwidth, scale, dimension), rest = factor[:_SCALARS], factor[_SCALARS:]
        if self.root is not None:
            members = np.arange(int(dimension))
            axes = rest.reshape(-1, self.inputs)[members]
        else:
            if len(members := np.flatnonzero(rest)) >= len(self.cubes):
                members, scale = members[:0], np.nan
            axes = np.eye(self.inputs)[members]
        return Selection(self.cubes[len(members)], tuple(members.tolist()), axes, bandwidth, scale)

    def selection(self, process: Any) -> Selection:
        """Return what a draw of the process selects."""
        return self.unpack(np.concatenate([np.ravel(one) for one in self._parts(process)]))

    def shortfall(self, process: Any, information: Numeric) -> str | None:
        if not (own := self.selection(process)).is_short(np.max(information)):
            return None
        remedy = "Narrow the domain, give a base= that is nearer the sample, or fix the bandwidth."
        if own.cube.radius < LARGEST_RADII[own.cube.ndim]:
            wanted = max(1.5 * own.bandwidth, 1.5 * np.pi * own.cube.radius / REACH)
            remedy = f"Pass solver=bnp.solvers.Basis(max_bandwidth={wanted:.0f})."
        return (
            f"The data call for a bandwidth (inverse lengthscale) of {own.bandwidth:.3g} or more, "
            f"which the basis does not resolve. {remedy}"
        )
