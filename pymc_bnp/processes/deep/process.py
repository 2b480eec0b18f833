"""The deep Gaussian process, as users state it."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from scipy import stats

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.numbers import read_count
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.hyperpriors import GammaBandwidth, HalfHorseshoe, SparsityPattern
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.deep.network import Wiring
from pymc_bnp.processes.deep.warped import Warped
from pymc_bnp.processes.hyperparameters import check_single, read_positive
from pymc_bnp.processes.selection import Selected, fit_columns, is_unnamed

_PRIORS = {
    "horseshoe": lambda inputs: HalfHorseshoe.dist(1 / inputs),
    "exponential": lambda inputs: pm.Exponential.dist(1.0),
    "gamma": lambda inputs: GammaBandwidth.dist(1),
    "pattern": lambda inputs: pm.Exponential.dist(0.5),
}
_LIMITS = {"layers": 5, "width": 10, "knots": 500}
_USUAL_WIDTH, _USUAL_KNOTS = 3, 32
MAX_INPUTS = 100


@dataclass(frozen=True, eq=False)
class Deep(Process):
    """A composition of squared-exponential layers, for a function whose lengthscale varies.

    It also suits a function of many inputs that is built from functions of few. Every unit has a
    bandwidth (an *inverse* lengthscale) for each value that it reads. Hidden units have variance 1.

    Parameters
    ----------
    layers : int
        The last one, which is f, included.
    width : int, optional
        The units in each hidden layer. Left out, it is the number of inputs, up to 3.
    bandwidth : optional
        Of a unit on an input, on the unit cube. Left out, `select` gives the prior.
    coupling : optional
        The bandwidth of a unit on a hidden unit. Left out, it is Gamma(2, 2).
    scale : optional
        The standard deviation of f. Left out, it is half-Cauchy.
    select : "horseshoe", "exponential", "gamma", "pattern" or a `SparsityPattern`
        The bandwidths' prior. A pattern switches each connection on or off, which makes `layers`
        and `width` upper bounds.
    clip : float or None
        Hidden units are clipped to ±clip.
    skip : bool
        Whether every layer reads the inputs too. Without it, only the first does.
    knots : int, optional
        How many rows of x, spread evenly, a hidden unit is pinned at. Left out, it is 32.
    domain, active_dims
        As for `SqExp`, but always a box.

    References
    ----------
    Castillo and Randrianarisoa (2025), *Deep horseshoe Gaussian processes*.

    Examples
    --------
    >>> bnp.Deep().draw(np.linspace(0, 1, 50), draws=3, random_seed=0).shape
    (3, 50)
    """

    layers: int = 2
    width: int | None = None
    bandwidth: Any = field(default=None, kw_only=True)
    coupling: Any = field(default=None, kw_only=True)
    scale: Any = field(default=None, kw_only=True)
    select: Any = field(default="horseshoe", kw_only=True)
    clip: float | None = field(default=1.0, kw_only=True)
    skip: bool = field(default=True, kw_only=True)
    knots: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, limit in _LIMITS.items():
            if getattr(self, name) is not None or name == "layers":
                read_count(name, getattr(self, name), 1, limit)
        if isinstance(self.clip, bool | Variable) or np.ndim(read_positive("clip", self.clip)):
            raise ValueError(f"clip must be a positive number or None; got {self.clip!r}.")
        check_single("scale", self.scale)
        is_pattern = isinstance(self.select, Variable) and self.select.dtype.startswith("int")
        if not (is_pattern or (isinstance(self.select, str) and self.select in _PRIORS)):
            raise ValueError(
                f"select must be one of {list(_PRIORS)} or a SparsityPattern; got {self.select!r}. "
                "For another prior, pass bandwidth=."
            )
        if isinstance(self.domain, Manifold):
            raise ValueError("Deep needs a box as its domain. On a manifold, use Heat or Matern.")

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {"bandwidth": self.bandwidth, "coupling": self.coupling, "scale": self.scale}

    def covariance(self, x1: Any, x2: Any = None) -> NoReturn:
        """Refuse: a deep process is not Gaussian."""
        raise ValueError("Deep has no covariance in closed form. Estimate it from Deep.draw.")

    def place(self, schema: Schema, points: Array) -> Any:
        box, columns, stretch = fit_columns(self, schema, points)
        if (inputs := box.ndim) > MAX_INPUTS:
            raise ValueError(
                f"Deep takes up to {MAX_INPUTS} inputs, and x has {inputs}. Screen them with "
                "SqExp(select='pattern') first."
            )
        width = int(self.width or min(inputs, _USUAL_WIDTH))
        network = Wiring(int(self.layers), width, inputs, bool(self.skip))
        options: dict[str, Any] = {"domain": box, "active_dims": self.active_dims}
        unit = Selected(None, None, columns, stretch, **options)
        values = unit.coordinates(points, np.arange(inputs))[0]
        chosen, reach = _spread_out(values, int(self.knots or _USUAL_KNOTS))

        kind = self.select if isinstance(self.select, str) else "pattern"
        bandwidth = _PRIORS[kind](inputs) if self.bandwidth is None else self.bandwidth
        coupling = pm.Gamma.dist(2.0, 2.0) if self.coupling is None else self.coupling
        return Warped(
            _in_shape("bandwidth", bandwidth, (len(network.readers), inputs)),
            self.scale,
            columns,
            stretch,
            network,
            self.clip and float(self.clip),
            points[chosen],
            reach,
            np.array([values.min(axis=0), values.max(axis=0)]),
            _in_shape("coupling", coupling, (len(network.links),)) if network.links else None,
            None,
            self._pattern(network) if kind == "pattern" else None,
            **options,
        )

    def _pattern(self, network: Wiring) -> Tensor:
        count = len(network.readers) * network.inputs + len(network.links)
        if isinstance(self.select, str):
            chance = 1 / (network.inputs + network.width + 2)
            return SparsityPattern.dist(count, stats.binom.pmf(np.arange(count + 1), count, chance))
        if self.select.type.shape != (count,):
            raise ValueError(f"select must have an entry for each of the {count} connections.")
        return self.select


def _spread_out(values: Array, count: int) -> tuple[list[int], float]:
    """Return rows that are each the furthest from those before, and the gap that they leave."""
    chosen: list[int] = []
    squares = np.full(len(values), np.inf)
    # Rounding settles ties the same way in any units.
    row = np.argmin(np.sum(values**2, axis=1).round(9))
    while len(chosen) < count and squares.max() > 0:
        chosen.append(int(row))
        squares = np.minimum(squares, np.sum((values - values[row]) ** 2, axis=1))
        row = np.argmax(squares.round(9) + (squares > 0))
    return chosen, float(np.sqrt(squares.max()))


def _in_shape(argument: str, value: Any, shape: tuple[int, ...]) -> Any:
    """Give a scalar `.dist()` a draw for each connection. Any other scalar is shared."""
    if not np.ndim(value):
        return change_dist_size(value, shape) if is_unnamed(value) else value
    if (value.type.shape if isinstance(value, Variable) else value.shape) != shape:
        raise ValueError(f"{argument} must be a single value, or have the shape {shape}.")
    return value
