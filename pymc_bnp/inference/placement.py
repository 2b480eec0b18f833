"""Maps from a standard normal z to one hyperparameter, given the hyperparameters that it follows.

    v = own(z) · exp(Σ spread(leader)) + Σ shift(leader)

Each of these curves is a broken line with rounded corners. Its slope is an average of the line's
slopes, so `own`, through increasing points, is invertible.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.replace import clone_replace, graph_replace
from scipy.optimize import brentq

from pymc_bnp.bridge.fused import Fused, Interpreted
from pymc_bnp.bridge.linalg import helper
from pymc_bnp.bridge.linking import Held, kernel
from pymc_bnp.common.arrays import Array, Numeric, Tensor, double, namespace

Z_SCORES = np.arange(-3.0, 4.0)  # the values of z at which curves are pinned
ROUNDING = 0.6  # the width of a corner, over the spacing of the knots


def curve(x: Array, y: Array, level_ends: bool = False, rounding: float = ROUNDING) -> Array:
    """Return columns (weight, knot, width) of Σ weight · √((t − knot)² + width²), and a line.

    The first column holds the line's intercept and slope. The curve meets the middle point.
    """
    slopes = np.diff(y) / np.diff(x)
    slopes = np.r_[0, slopes, 0] if level_ends else np.r_[slopes[0], slopes, slopes[-1]]
    corners = np.array([np.diff(slopes) / 2, x, rounding * np.gradient(x)])
    table = np.column_stack([[0, (slopes[0] + slopes[-1]) / 2, 0], corners])
    table[0, 0] = y[len(y) // 2] - along(table, x[len(x) // 2])[0]
    return table


def along(table: Array, t: Numeric) -> tuple[Numeric, Numeric]:
    """Return a curve's value and slope at t."""
    (intercept, slope, _), (weights, knots, widths) = table[:, 0], table[:, 1:]
    radii = namespace(t).sqrt((t - knots) ** 2 + widths**2)
    return intercept + slope * t + (weights * radii).sum(), slope + (
        weights * (t - knots) / radii
    ).sum()


@helper
def _curve(table: Array, t: float) -> tuple[float, float, float]:
    value, slope, bend = table[0, 0] + table[1, 0] * t, table[1, 0], 0.0
    for k in range(1, table.shape[1]):
        weight, offset, width = table[0, k], t - table[1, k], table[2, k]
        radius = np.sqrt(offset**2 + width**2)
        value += weight * radius
        slope += weight * offset / radius
        bend += weight * width**2 / radius**3
    return value, slope, bend


class Curves(NamedTuple):
    """The tables of a placement's own curve, and of its response to each leader."""

    own: Array
    shifts: Array  # one table for each of the two leaders
    spreads: Array


@kernel
def _place(curves: Curves, z: Array, first: Array, second: Array) -> tuple:
    own, slope, bend = _curve(curves.own, z[()])
    shift_1, d_shift_1, _ = _curve(curves.shifts[0], first[()])
    shift_2, d_shift_2, _ = _curve(curves.shifts[1], second[()])
    spread_1, d_spread_1, _ = _curve(curves.spreads[0], first[()])
    spread_2, d_spread_2, _ = _curve(curves.spreads[1], second[()])
    factor = np.exp(spread_1 + spread_2)
    value, log_slope, partials = np.empty(()), np.empty(()), np.empty(6)
    value[()] = own * factor + shift_1 + shift_2
    log_slope[()] = np.log(slope) + spread_1 + spread_2
    partials[0], partials[1] = slope * factor, bend / slope
    partials[2], partials[3] = own * factor * d_spread_1 + d_shift_1, d_spread_1
    partials[4], partials[5] = own * factor * d_spread_2 + d_shift_2, d_spread_2
    return value, log_slope, partials


@kernel
def _place_reverse(
    curves: Curves,
    z: Array,
    first: Array,
    second: Array,
    value: Array,
    log_slope: Array,
    partials: Array,
    d_value: Array,
    d_log_slope: Array,
) -> tuple:
    d_z, d_first, d_second = np.empty(()), np.empty(()), np.empty(())
    d_z[()] = partials[0] * d_value[()] + partials[1] * d_log_slope[()]
    d_first[()] = partials[2] * d_value[()] + partials[3] * d_log_slope[()]
    d_second[()] = partials[4] * d_value[()] + partials[5] * d_log_slope[()]
    return d_z, d_first, d_second


class Place(Fused):
    """`(v, log dv/dz)` from `(z, first leader, second leader)`."""

    forward, reverse = staticmethod(_place), staticmethod(_place_reverse)
    saved = (1,)

    def result_shapes(self, *inputs: Tensor) -> list[tuple[()]]:
        return [(), ()]

    def following(self, *leaders: Numeric) -> tuple[Numeric, Numeric]:
        """Return the total shift and spread."""
        _, shifts, spreads = self.held.arrays
        shift, spread = (
            sum(along(table, leader)[0] for table, leader in zip(tables, leaders, strict=True))
            for tables in (shifts, spreads)
        )
        return shift, spread

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        own, slope = along(self.held.arrays.own, inputs[0])
        shift, spread = self.following(*inputs[1:])
        return [own * pt.exp(spread) + shift, pt.log(slope) + spread]


class _InversePlacement(Interpreted):
    __props__ = ("place",)

    def __init__(self, place: Place) -> None:
        self.place = place

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, [double(value) for value in inputs], [pt.dscalar()])

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        shift, spread = self.place.following(*inputs[1:])
        own, table = (inputs[0] - shift) / np.exp(spread), self.place.held.arrays.own
        if np.isfinite(own):
            own = brentq(lambda z: along(table, z)[0] - own, -1e9, 1e9, xtol=1e-14)
        storage[0][0] = np.asarray(own)


def _padded(table: Array, size: int) -> Array:
    """Add corners of no weight to a curve."""
    return np.c_[table, np.tile([[0.0], [0.0], [1.0]], size - table.shape[1])]


class Warp:
    """A scalar's placement. `follows` gives a shift and a spread curve for each leader's name."""

    def __init__(self, own: Array, follows: dict[str, tuple[Array, Array]]) -> None:
        self.leaders = list(follows)
        flat = curve(Z_SCORES, 0 * Z_SCORES)
        pairs = [*follows.values(), (flat, flat), (flat, flat)][:2]
        size = max(shift.shape[1] for shift, _ in pairs)
        shifts, spreads = (
            [_padded(one, size) for one in each] for each in zip(*pairs, strict=True)
        )
        self.op = Place(Held(partial(Curves, *map(np.ascontiguousarray, (own, shifts, spreads)))))

    def apply(self, z: Tensor, leaders: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the value and the log Jacobian."""
        return self.op(z, *[*leaders, 0.0, 0.0][:2])[:2]

    def invert(self, value: Tensor, leaders: Sequence[Tensor]) -> Tensor:
        """Return the z that `apply` takes to this value."""
        return _InversePlacement(self.op)(value, *[*leaders, 0.0, 0.0][:2])


@dataclass(frozen=True)
class Affine:
    """An array's placement. `rotation` is orthogonal, and acts on its first axis."""

    centre: Numeric = 0.0
    deviation: Numeric = 1.0
    rotation: Array | None = None
    leaders = ()

    def apply(self, z: Tensor, leaders: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the value and each entry's log Jacobian."""
        move = self.deviation * z if self.rotation is None else self.rotation @ (self.deviation * z)
        return self.centre + move, pt.zeros_like(z) + np.log(self.deviation)

    def invert(self, value: Tensor, leaders: Sequence[Tensor]) -> Tensor:
        """Return the z that `apply` takes to this value."""
        move = value - self.centre
        return (move if self.rotation is None else self.rotation.T @ move) / self.deviation


@dataclass(frozen=True)
class InAngles:
    """A frame's placement, where the data fix the span of its first `dimension` columns.

    In the basis of `inner`'s rotation, their part outside the span is multiplied by their part
    inside. So z sets angles, whose posterior is as wide however the columns stretch and turn.
    """

    inner: Affine
    dimension: int
    leaders = ()

    def _turned(self, frame: Tensor, is_inverse: bool) -> tuple[Tensor, Tensor]:
        count, rotation = self.dimension, np.asarray(self.inner.rotation)
        rotated, at_centre = rotation.T @ frame, (rotation.T @ self.inner.centre)[:count, :count]
        change = np.linalg.inv(at_centre) @ rotated[:count, :count]
        outside = rotated[count:, :count] @ (pt.linalg.inv(change) if is_inverse else change)
        log_det = pt.log(pt.diag(pt.linalg.cholesky(change.T @ change))).sum()
        return rotation @ rotated[count:, :count].set(outside), (len(rotation) - count) * log_det

    def apply(self, z: Tensor, leaders: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the value, and the log Jacobian shared among its entries."""
        frame, log_slopes = self.inner.apply(z, leaders)
        frame, log_det = self._turned(frame, is_inverse=False)
        return frame, log_slopes + log_det / np.size(self.inner.centre)

    def invert(self, value: Tensor, leaders: Sequence[Tensor]) -> Tensor:
        """Return the z that `apply` takes to this value."""
        return self.inner.invert(self._turned(value, is_inverse=True)[0], leaders)


@dataclass(frozen=True)
class Shifted:
    """Another placement, plus `shift`: a graph in the `stand_ins` of more leaders, by name."""

    inner: Placement
    shift: Tensor
    stand_ins: dict[str, Tensor]

    @property
    def leaders(self) -> list[str]:
        """The names of the variables that it follows."""
        return [*self.inner.leaders, *self.stand_ins]

    def _split(self, leaders: Sequence[Tensor]) -> tuple[Sequence[Tensor], Tensor]:
        count = len(self.inner.leaders)
        pairs = zip(self.stand_ins.values(), leaders[count:], strict=True)
        given = {one: pt.as_tensor(value).astype(one.dtype) for one, value in pairs}
        return leaders[:count], graph_replace(clone_replace(self.shift), given)

    def apply(self, z: Tensor, leaders: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the value and the log Jacobian, which a shift leaves as it is."""
        own, shift = self._split(leaders)
        value, log_slope = self.inner.apply(z, own)
        return value + shift, log_slope

    def invert(self, value: Tensor, leaders: Sequence[Tensor]) -> Tensor:
        """Return the z that `apply` takes to this value."""
        own, shift = self._split(leaders)
        return self.inner.invert(value - shift, own)


type Placement = Warp | Affine | InAngles | Shifted
