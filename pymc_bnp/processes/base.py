"""What every process has. What only some have is in `protocols`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array, Numeric, Seed, Tensor
from pymc_bnp.common.gaussian import check_joint_size, correlated_noise
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold, Orders
from pymc_bnp.hyperpriors.amplitude import Amplitude
from pymc_bnp.processes.hyperparameters import Stored, read_positive, require_value

# What `+` and `*` call. `Sum` and `Product` derive from `Process`, so they enter themselves here.
OPERATORS: dict[str, Callable[..., Process]] = {}
# Each protocol, and the methods that imply it.
_IMPLIED: dict[type[Process], Sequence[str]] = {}


@dataclass(frozen=True, eq=False)
class Process(Storable):
    """A Gaussian-process prior. It is immutable and needs no model.

    A hyperparameter is a number, a model variable, an unnamed `.dist()`, or left out for the
    adaptive default. Solvers work on a *placed* copy, whose `domain` has been fitted to the data
    and whose hyperparameters are numbers or tensors.

    A subclass is a frozen dataclass that gives `hyperparameters`, `default_priors` and `kernel`,
    which is enough for the exact solver. For the others it also derives from classes of
    `pymc_bnp.processes.protocols`, or just defines their methods.
    """

    domain: Any = field(default=None, kw_only=True)
    active_dims: Sequence[int | str] | None = field(default=None, kw_only=True)

    # The hyperparameter that sets how fast paths vary. Its posterior can have several modes.
    roughness: ClassVar[str | None] = None
    # Whether it holds something that saved draws cannot, so that predictions need the model.
    needs_model: ClassVar[bool] = False
    # Whether every input has the same variance, for f and for each derivative.
    is_stationary: ClassVar[bool] = False
    # Whether paths are linear in normal coefficients, so that it has a covariance.
    is_linear: ClassVar[bool] = True

    def __init_subclass__(cls, implied_by: Sequence[str] = ()) -> None:
        """Make each protocol whose methods the class defines a base, which gives it the rest."""
        super().__init_subclass__()
        for protocol, methods in _IMPLIED.items():
            if not issubclass(cls, protocol) and any(hasattr(cls, name) for name in methods):
                bases = [protocol if issubclass(protocol, one) else one for one in cls.__bases__]
                cls.__bases__ = tuple(dict.fromkeys([*bases, protocol]))
        if implied_by:
            _IMPLIED[cls] = implied_by

    def __post_init__(self) -> None:
        if self.active_dims is not None:
            keys = np.atleast_1d(np.asarray(self.active_dims, dtype=object)).tolist()
            if not keys or len(set(keys)) < len(keys):
                raise ValueError("active_dims must name one or more different columns.")
            keys = [key if isinstance(key, str) else int(key) for key in keys]
            object.__setattr__(self, "active_dims", keys)
        for name, value in self.hyperparameters.items():
            object.__setattr__(self, name, read_positive(name, value))

    def covariance(self, x1: Any, x2: Any = None) -> Numeric:
        """Return the covariance matrix. Without `domain=`, the box is that of `x1`.

        Examples
        --------
        >>> bnp.SqExp(ls=1, scale=1).covariance([0, 1]).round(3).tolist()
        [[1.0, 0.607], [0.607, 1.0]]
        """
        schema = Schema.read(x1, self.selections)
        first = schema.encode(x1, "x1")
        placed = self.place(schema, first).map(require_value)
        return placed.kernel(first, first if x2 is None else schema.encode(x2, "x2"))

    def draw(self, x: Any, draws: int = 1, random_seed: Seed = None) -> xr.DataArray:
        """Draw paths from the prior, hyperparameters included, with dimensions (draw, point).

        Examples
        --------
        >>> bnp.Series().draw(x, draws=5, random_seed=0).shape
        (5, 50)
        """
        rng = np.random.default_rng(random_seed)
        schema = Schema.read(x, self.selections)
        points = schema.encode(x)
        check_joint_size(len(points))
        placed = self.place(schema, points).with_default_priors(amplitude=1.0)
        if tensors := placed.values(Variable):
            columns = pm.draw(tensors, max(draws, 2), random_seed=rng, mode="FAST_COMPILE")
            each = [placed.fill(row, Variable) for row in zip(*columns, strict=True)][:draws]
            paths = [one.prior_paths(points, 1, rng)[0] for one in each]
        else:
            paths = list(placed.prior_paths(points, draws, rng))
        return xr.DataArray(paths, dims=("draw", "point"), coords=schema.coordinates(points))

    def __add__(self, other: Any) -> Process:
        return OPERATORS["+"](self, other) if isinstance(other, Process) else NotImplemented

    def __mul__(self, other: Any) -> Process:
        return OPERATORS["*"](self, other) if isinstance(other, Process) else NotImplemented

    def require[T: Process](self, protocol: type[T]) -> T:
        """Return itself as one that follows a protocol, or name a method that it lacks."""
        if not isinstance(self, protocol):
            raise self._lacks(_IMPLIED[protocol][0])
        return self

    def _lacks(self, method: str) -> Exception:
        return TypeError(
            f"{type(self).__name__} must define `{method}` to be used so. The manual's page on the "
            "architecture lists what each solver needs."
        )

    # Structure

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Each field that may have a prior, by its name."""
        raise self._lacks("hyperparameters")

    @property
    def terms(self) -> Sequence[Process]:
        """The independent processes that add up to this one."""
        return [self]

    @property
    def selections(self) -> list[Any]:
        """What `Schema.read` takes."""
        is_manifold = isinstance(self.domain, Manifold)
        return [self.domain.selection(self.active_dims) if is_manifold else self.active_dims]

    @property
    def input_axes(self) -> list[int]:
        """The encoded columns that it reads, once it is placed."""
        return list(self.domain.axes)

    def map(self, function: Callable[[str, Any], Any]) -> Self:
        """Replace each hyperparameter with `function(name, value)`."""
        return self.evolve(**{k: function(k, value) for k, value in self.hyperparameters.items()})

    def values(self, kind: type = Stored) -> list[Any]:
        """List the hyperparameters of one type, in the order that `fill` takes them."""
        return [value for value in self.hyperparameters.values() if isinstance(value, kind)]

    def fill(self, values: Sequence[Any], kind: type = Stored) -> Self:
        """Replace the hyperparameters of one type."""
        supply = iter(values)
        return self.map(lambda _, value: next(supply) if isinstance(value, kind) else value)

    def place(self, schema: Schema, points: Array) -> Self:
        """Fit the domain to the data."""
        return self.evolve(domain=Box.fit(schema, points, self.active_dims, self.domain))

    def standardised(self, points: Array) -> Self:
        """Take any mean or spread of the inputs from these rows, which are the fitted ones."""
        return self

    def with_default_priors(self, amplitude: Numeric) -> Self:
        """Give a hyperprior to what was left out. `amplitude` is the likely size of a path."""
        priors = self.default_priors() | {"scale": lambda: Amplitude.dist(amplitude)}
        return self.map(lambda name, value: priors[name]() if value is None else value)

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        """Return, for each hyperparameter but `scale`, a function that makes its `.dist()`."""
        return {}

    @property
    def pace(self) -> float:
        """A number that grows as the hyperparameter `roughness` makes paths rougher."""
        raise self._lacks("pace")

    @property
    def rates(self) -> Array | None:
        """The bandwidth along each input of a box, in the inverse of its units, if it has one."""
        return None

    def reports(self) -> dict[str, Numeric]:
        """Quantities in the user's units for the posterior to show."""
        return {}

    # Covariances

    @property
    def is_rough(self) -> bool:
        """Whether paths are so rough that any basis of workable size would smooth them."""
        return False

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        """Return the covariances between derivative `da` at `a` and derivative `db` at `b`."""
        raise self._lacks("kernel")

    def prior_paths(self, points: Array, count: int, rng: np.random.Generator) -> Array:
        """Return `count` paths in rows, at known hyperparameters."""
        return correlated_noise(self.kernel(points, points), count, rng)

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        """Return the diagonal of `kernel`."""

        def diagonal(x: Array) -> Array:
            return np.diag(self.kernel(x, x, derivative, derivative))

        if self.is_stationary:
            return np.full(len(points), diagonal(points[:1]))
        return np.concatenate([diagonal(x) for x in np.array_split(points, 1 + len(points) // 200)])

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        """Refuse inputs, or a derivative, for which the process is not defined."""
        self.domain.check(points, derivative)
