"""A monotone function, as the integral of a Gaussian process made positive."""

from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array, Numeric, namespace
from pymc_bnp.common.gaussian import correlated_noise
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.centred import Average
from pymc_bnp.processes.composite import Composite, leaves
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.gaps import ShortenedGaps
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.processes.stationary_base import StationaryBase
from pymc_bnp.processes.wrapped_basis import BasisWrapper

# The softplus's width, as a share of the scale. A wider one tilts flat stretches, and a narrower
# one bounds them more sharply, which slows the sampler. Saved draws depend on it.
SOFTNESS = 0.1
_FEWEST_CELLS, _MOST_CELLS, _PRIOR_CELLS = 200, 4_000, 400
_ROUNDING = 1e-9  # of the range


@dataclass(frozen=True, eq=False)
class MonotoneBasis(Storable):
    """A coefficient for the level, one for the slope's constant, and then those of `basis`."""

    basis: Any

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return 2 + self.basis.size


@dataclass(frozen=True, eq=False, init=False)
class Monotone(BasisWrapper):
    """A function of one input that never falls or, if not `increasing`, never rises.

    Its slope is a softplus of `process` plus a constant. Where that sum is positive the slope is
    close to it, and where it is negative the function is flat. In a formula it is
    `s(x, monotone="increasing")`.

    Parameters
    ----------
    process : Process
        One process of one input, such as `SqExp()` or `Matern(1.5)`. Its lengthscale is that of the
        slope, and its `scale` is a typical change in the function across the domain.
    increasing : bool

    Examples
    --------
    >>> paths = bnp.Monotone(bnp.SqExp()).draw(x, draws=20, random_seed=0)
    >>> bool((paths.diff("point") >= 0).all())
    True
    """

    increasing: bool = True
    ends: Any = None  # the least and the greatest `position` that the coefficients fix
    average: Any = None  # over the fitted rows, which is the level

    is_linear = False

    def __init__(self, process: Process, increasing: bool = True) -> None:
        if not isinstance(increasing, bool | np.bool_):
            raise ValueError(f"increasing must be True or False; got {increasing!r}.")
        process = as_process(process)
        has_scale = isinstance(process, HasBasis) and "scale" in process.hyperparameters
        if isinstance(process, Composite) or not has_scale or "mixing" in process.hyperparameters:
            raise ValueError(
                "Monotone takes one Gaussian process with a basis, such as SqExp() or Matern(1.5). "
                "Put a sum, Grouped or Varying around it, as in Grouped(Monotone(SqExp()), by)."
            )
        super().__init__({"": process})
        self.__dict__["increasing"] = bool(increasing)

    def place(self, schema: Schema, points: Array) -> Self:
        inner, given = self.inner.place(schema, points), self.inner
        is_on_line = type(inner.domain) is Box and inner.domain.ndim == 1
        if not is_on_line or type(inner) is not type(given):
            names = [schema.columns[axis].label for axis in inner.input_axes]
            raise ValueError(
                f"Monotone needs one input on a line, with no manifold or select=, and it has "
                f"{names}. Choose one with active_dims=, and give each other a term of its own."
            )
        if (
            isinstance(given, StationaryBase)
            and given.domain is given.bandwidth is given.ls is None
        ):
            inner = ShortenedGaps({"": given}).place(schema, points)
        placed = self.around(inner).evolve(domain=inner.domain)
        reached = np.r_[0, 1, placed.position(points)]
        return placed.evolve(ends=np.array([reached.min(), reached.max()])).standardised(points)

    def standardised(self, points: Array) -> Self:
        return self.evolve(average=Average.over(self.inner, points))

    @property
    def slope(self) -> Any:
        """The process that was given, which reads the inputs once any long gaps are shortened."""
        [leaf] = leaves(self).values()
        return leaf

    def position(self, points: Array) -> Array:
        """Return each input as a share of the slope's domain."""
        is_moved = isinstance(self.inner, ShortenedGaps)
        return self.domain.to_unit(self.inner.moved(points) if is_moved else points)[:, 0]

    def position_rate(self, points: Array, derivative: Orders) -> Numeric:
        """Return the derivative of `position`."""
        is_moved = isinstance(self.inner, ShortenedGaps)
        return (self.inner.slopes(points, derivative) if is_moved else 1) / self.domain.span[0]

    def slope_inputs(self, positions: Array) -> Array:
        """Return the points at which `slope` has these positions."""
        [axis], box = self.domain.axes, self.domain
        points = np.zeros((len(positions), axis + 1))
        points[:, axis] = box.low[0] + box.span[0] * positions
        return points

    def nodes(self, basis: MonotoneBasis) -> Array:
        """Return the positions of the trapezoid rule, a radian of the top frequency apart."""
        radians = self.slope.bandlimit(basis.basis) * self.domain.span[0]
        return self._even(int(np.clip(radians, _FEWEST_CELLS, _MOST_CELLS)))

    def _even(self, cells: int) -> Array:
        return np.linspace(self.ends[0], self.ends[1], cells + 1)

    def rectified(self, values: Numeric, scale: Numeric) -> Numeric:
        """Return the slope in `position`, from the values of the process plus its constant."""
        softness = SOFTNESS * scale
        ratios = values / softness
        positive = pt.softplus(ratios) if isinstance(ratios, Variable) else np.logaddexp(0, ratios)
        return self.sign * softness * positive

    @property
    def sign(self) -> float:
        """That of the slope."""
        return 1.0 if self.increasing else -1.0

    def shares(self, nodes: Array, average: Average | None = None) -> Array:
        """Return the weights on values at the nodes that give their mean over the fitted rows."""
        average = average or self.average
        cell, past = locate(nodes, self.position(average.nodes.repeat(average.axes[0] + 1, axis=1)))
        before = np.bincount(cell, average.shares * (1 - past), len(nodes))
        return before + np.bincount(cell + 1, average.shares * past, len(nodes))

    def prior_paths(self, points: Array, count: int, rng: np.random.Generator) -> Array:
        nodes, scale = self._even(_PRIOR_CELLS), self.slope.scale
        inputs, (level, constant) = self.slope_inputs(nodes), rng.normal(0, scale, (2, count, 1))
        values = constant + correlated_noise(self.slope.kernel(inputs, inputs), count, rng)
        paths = level + integrated(self.rectified(values, scale), nodes, self.shares(nodes))
        return np.array([np.interp(self.position(points), nodes, path) for path in paths])

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        self.inner.check_points(points)
        if derivative and derivative[self.domain.axes[0]] > 1:
            raise ValueError("Monotone gives the function and its slope: use derivative=1.")

    def covers(self, points: Array) -> Array:
        positions = self.position(points)
        return (positions > self.ends[0] - _ROUNDING) & (positions < self.ends[1] + _ROUNDING)

    @property
    def is_rough(self) -> bool:
        return False

    @property
    def has_lean_basis(self) -> bool:
        return True  # the integral smooths away what any basis leaves out of the slope

    def generous_basis(self, request: BasisRequest) -> Any:
        return MonotoneBasis(super().generous_basis(request))

    def finer_basis(self, basis: MonotoneBasis, multiple: float) -> MonotoneBasis:
        return MonotoneBasis(super().finer_basis(basis.basis, multiple))

    def narrower_basis(self, basis: MonotoneBasis, multiple: float) -> MonotoneBasis:
        return MonotoneBasis(super().narrower_basis(basis.basis, multiple))

    def shortfall(self, basis: MonotoneBasis, information: float, sites: int) -> str | None:
        return super().shortfall(basis.basis, information, sites)

    def log_weights(self, basis: Any) -> Numeric:
        logs = super().log_weights(basis.basis)
        xp = namespace(logs, self.slope.scale)
        return xp.concatenate([xp.log(self.slope.scale) + np.zeros(2), logs])

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "Monotone is not Gaussian, so it has no covariance. It serves Latent, Regression, "
            "PointProcess and Survival under solver='auto' or 'basis', alone or in a sum."
        )

    kernel = features = factorised = bandlimit = _refuse


def locate(nodes: Array, positions: Array) -> tuple[Array, Array]:
    """Return each position's cell between the nodes, and the share of that cell before it."""
    cell = (np.searchsorted(nodes, positions) - 1).clip(0, len(nodes) - 2)
    return cell, (positions - nodes[cell]) / (nodes[cell + 1] - nodes[cell])


def integrated(slopes: Numeric, nodes: Array, shares: Array) -> Numeric:
    """Apply the trapezoid rule at even nodes along the last axis, and subtract the mean."""
    totals = (slopes.cumsum(axis=-1) - slopes / 2) * (nodes[1] - nodes[0])
    return totals - (totals * shares).sum(axis=-1, keepdims=True)


def monotone_parts(process: Process) -> list[Monotone]:
    """Return every `Monotone` inside a process."""
    if isinstance(process, Monotone):
        return [process]
    parts = process.parts.values() if isinstance(process, Composite) else ()
    return [one for part in parts for one in monotone_parts(part)]
