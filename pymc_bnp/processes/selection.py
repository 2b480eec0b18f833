"""The squared-exponential process on those inputs, or directions, that the data select."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable

from pymc_bnp.bridge.graphs import is_random, length
from pymc_bnp.common.arrays import Array, Numeric, Tensor, namespace
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.hyperpriors import GammaBandwidth, HalfHorseshoe, SparsityPattern, Subspace
from pymc_bnp.hyperpriors.subspace import orthonormal_rows
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.gram import GramByInput, GramProjected, correlation
from pymc_bnp.processes.hyperparameters import check_single

NAMED = ("pattern", "horseshoe", "exponential", "subspace")
MAX_SUBSPACE_INPUTS = 50  # every draw holds the projection
_MAX_LEARNT_DIMENSION = 10


@dataclass(frozen=True, eq=False)
class Selected(Process):
    """One bandwidth for each input. Two categories of a column are a unit apart."""

    bandwidth: Any
    scale: Any
    columns: Sequence[Column]
    stretch: Array  # of each side of the unit cube; 0 for a constant column

    roughness = "bandwidth"
    is_stationary = True
    selector: ClassVar[str] = "bandwidth"  # the hyperparameter that the pilot must search

    def __post_init__(self) -> None:
        """`SqExp` has checked the arguments."""

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {self.selector: getattr(self, self.selector)} | {
            "bandwidth": self.bandwidth,
            "scale": self.scale,
        }

    @property
    def rates(self) -> Numeric:
        """The bandwidth along each input."""
        return self.bandwidth

    @property
    def pace(self) -> float:
        return float(np.max(self.bandwidth))

    @property
    def lengths(self) -> Array:
        """The unit of each input's bandwidth, in the user's units."""
        return self.domain.span / np.where(self.stretch > 0, self.stretch, 1)

    def reports(self) -> dict[str, Numeric]:
        return {"ls": self.lengths / np.sqrt(2) / self.bandwidth}

    def coordinates(self, points: Array, inputs: Array) -> tuple[Array, Array]:
        """Return the columns that the rates multiply, and the input that each comes from."""
        box, values = self.domain, points[:, np.asarray(self.domain.axes)[inputs]]
        codes = [self.columns[i].codes for i in inputs]
        is_ordered = np.array([one is None for one in codes], dtype=bool)
        ordered = inputs[is_ordered]
        parts = [(values[:, is_ordered] - box.low[ordered]) / box.span[ordered] - 0.5]
        owners = [ordered]
        for k in np.flatnonzero(~is_ordered):
            parts.append(np.equal.outer(values[:, k], codes[k]) / np.sqrt(2))
            owners.append(np.full(parts[-1].shape[1], inputs[k]))
        return np.hstack(parts) * self.stretch[np.concatenate(owners)], np.concatenate(owners)

    def mapping(self, owners: Array) -> Numeric:
        """Return W, such that f has unit bandwidth in W times the `coordinates` of all inputs."""
        return self.rates[owners, None] * np.eye(len(owners))

    def _warp(self, points: Array) -> tuple[Array, Array]:
        """Return the coordinates at unit bandwidth, and their slopes in the inputs."""
        rates = self.rates
        values, owners = self.coordinates(points, np.flatnonzero(rates))
        slopes = rates[owners, None] * (owners[:, None] == np.arange(len(rates)))
        return values * rates[owners], slopes

    def _gram(self, values: Array, owners: Array) -> Tensor:
        return GramByInput(values, owners)(self.rates, self.scale)

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        box = self.domain
        if self.values(Variable):
            points = a if a is b else np.concatenate([a, b])
            gram = self._gram(*self.coordinates(points, np.arange(box.ndim)))
            return gram if a is b else gram[: len(a), len(a) :]
        (s, by_input), (t, _) = self._warp(a), self._warp(b)
        slopes = np.zeros((len(by_input), a.shape[1]))
        slopes[:, box.axes] = by_input * self.stretch / box.span
        return self.scale**2 * correlation(s, t, slopes, da, db)

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        for axis, column in zip(self.domain.axes, self.columns, strict=True):
            if column.levels is not None:
                column.check_levels(points[:, axis])
                if derivative is not None and derivative[axis]:
                    raise ValueError(f"derivative is along {column.label!r}, a category.")

    def _lacks(self, method: str) -> Exception:
        """Say what to use in place of a basis, the only thing that solvers require and it lacks."""
        return ValueError(
            "select= has no basis. It needs the exact solver, which takes up to 5,000 distinct "
            "rows of x, in Regression, Latent or a conditional LogisticGP. A Regression may also "
            "have solver='inducing' or 'vecchia'."
        )


@dataclass(frozen=True, eq=False)
class Sparse(Selected):
    """One bandwidth, on the inputs that a pattern of indicators picks."""

    pattern: Any

    selector = "pattern"

    @property
    def rates(self) -> Numeric:
        return self.bandwidth * self.pattern

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        # A constant column must not change the prior of the bandwidth, or the data would judge it.
        count = (self.pattern * (self.stretch > 0)).sum()
        return {"bandwidth": lambda: GammaBandwidth.dist(namespace(count).maximum(count, 1))}

    def reports(self) -> dict[str, Numeric]:
        return {"size": self.pattern.sum()}


@dataclass(frozen=True, eq=False)
class Projected(Selected):
    """One bandwidth, on the span of a frame's first `dimension` columns."""

    frame: Any
    dimension: Any

    selector = "frame"

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {"dimension": self.dimension} | super().hyperparameters

    @property
    def _directions(self) -> Numeric:
        return self.bandwidth * orthonormal_rows(self.frame, self.dimension)

    @property
    def rates(self) -> Numeric:
        return (self._directions**2).sum(0) ** 0.5

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        return {"bandwidth": lambda: GammaBandwidth.dist(self.dimension)}

    def reports(self) -> dict[str, Numeric]:
        in_own_units = self.frame * (self.stretch / self.domain.span)[:, None]
        # Columns in very different units would leave the frame all but singular.
        if isinstance(in_own_units, Variable):
            in_own_units, _ = namespace(in_own_units).linalg.qr(in_own_units, mode="economic")
        return {"projection": Subspace.projection(in_own_units, self.dimension)}

    def mapping(self, owners: Array) -> Numeric:
        return self._directions

    def _warp(self, points: Array) -> tuple[Array, Array]:
        directions = self._directions[: int(self.dimension)]
        return self.coordinates(points, np.arange(self.domain.ndim))[0] @ directions.T, directions

    def _gram(self, values: Array, owners: Array) -> Tensor:
        return GramProjected(values, owners)(self._directions, self.scale)


def fit_columns(
    process: Process, schema: Schema, points: Array, isotropic: bool = False
) -> tuple[Box, list[Column], Array]:
    """Return the box, the columns and the stretch of a `Selected`."""
    box = Box.fit(
        schema, points, process.active_dims, process.domain, allow_constant=True, allow_text=True
    )
    columns = [schema.columns[axis] for axis in box.axes]
    is_ordered = np.array([column.levels is None for column in columns])
    stretch = (np.ptp(points[:, box.axes], axis=0) > 0) | (process.domain is not None)
    if isotropic and is_ordered.any():
        stretch = stretch * np.where(is_ordered, box.span / box.span[is_ordered].max(), 1)
    return box, columns, stretch.astype(float)


def place_selected(process: Any, schema: Schema, points: Array) -> Selected:
    """Return the placed form of a `SqExp` that has `select=`."""
    box, columns, stretch = fit_columns(process, schema, points, process.isotropic)
    count = box.ndim
    select, bandwidth = process.select, process.bandwidth
    shared = process.scale, columns, stretch
    options: dict[str, Any] = {"domain": box, "active_dims": process.active_dims}

    kind = select if isinstance(select, str) else _kind_of(select)
    if process.dimension is not None and kind != "subspace":
        raise ValueError("dimension= needs select='subspace'.")
    if kind in ("pattern", "subspace"):
        check_single("bandwidth", bandwidth)
    if kind == "pattern":
        pattern = SparsityPattern.dist(count) if isinstance(select, str) else select
        return Sparse(bandwidth, *shared, _by_input("select", pattern, count), **options)
    if kind == "subspace":
        frame = _read_frame(select, process.dimension, columns, stretch)
        return Projected(bandwidth, *shared, *frame, **options)
    if not isinstance(select, str) and bandwidth is not None:
        raise ValueError("select gives the bandwidths' prior already, so drop bandwidth=.")
    if bandwidth is None:
        named = {"horseshoe": HalfHorseshoe.dist(1 / count), "exponential": pm.Exponential.dist(1)}
        bandwidth = named[select] if isinstance(select, str) else select
    if is_unnamed(bandwidth) and not bandwidth.ndim:
        bandwidth = change_dist_size(bandwidth, count)
    return Selected(_by_input("bandwidth", bandwidth, count), *shared, **options)


def _kind_of(select: Any) -> str:
    if select.ndim == 2:
        return "subspace"
    return "bandwidths" if isinstance(select, Variable) and "float" in select.dtype else "pattern"


def is_unnamed(value: Any) -> bool:
    """Return whether the value is a `.dist()`, which may still be given a shape."""
    return is_random(value) and not value.name


def _by_input(argument: str, value: Any, count: int) -> Any:
    if not np.ndim(value) or length(value) != count:
        raise ValueError(f"{argument} must have an entry or a row for each of the {count} inputs.")
    return value


def _read_frame(
    select: Any, dimension: Any, columns: Sequence[Column], stretch: Array
) -> tuple[Any, Any]:
    count = len(columns)
    for column, varies in zip(columns, stretch, strict=True):
        if column.levels is not None or not varies:
            raise ValueError(
                f"{column.describe()} is {'a category' if varies else 'constant'}, which has no "
                "direction. Drop it or encode it as numbers, or use select='pattern'."
            )
    if count > MAX_SUBSPACE_INPUTS:
        raise ValueError(
            f"select='subspace' takes up to {MAX_SUBSPACE_INPUTS} inputs, and x has {count}. "
            "Screen them with select='pattern' first."
        )
    is_fixed = dimension is not None and not isinstance(dimension, Variable)
    if isinstance(select, str):
        width = min(int(dimension) if is_fixed else _MAX_LEARNT_DIMENSION, count)
        select = Subspace.dist(count, width)
        if dimension is None:
            dimension = pm.DiscreteUniform.dist(1, width) if width > 1 else 1
    width = length(select.T)
    if is_fixed and dimension > width:
        raise ValueError(f"dimension must be from 1 to {width}; got {dimension}.")
    return _by_input("select", select, count), width if dimension is None else dimension
