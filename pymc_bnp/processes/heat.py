"""The heat-kernel process on a manifold or a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from pymc_bnp.common.arrays import Array, Numeric, Tensor
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.hyperpriors.heat_time import HeatTime, c_on_patch
from pymc_bnp.processes.hyperparameters import check_single
from pymc_bnp.processes.intrinsic import Intrinsic
from pymc_bnp.processes.protocols import HasSpectrum


@dataclass(frozen=True, eq=False)
class Heat(HasSpectrum):
    """The process whose coefficient on each eigenfunction has a variance ∝ exp(−λ · time).

    Parameters
    ----------
    time : optional
        In the domain's units of length, squared. The lengthscale is √(2 · time), which the
        posterior reports as `ls`. Left out, it is `HeatTime`, which adapts to any smoothness.
    scale : optional
        The standard deviation, as a root mean square over each component of the domain. Left out,
        it is half-Cauchy.
    domain : `Circle`, `Torus`, `Sphere`, `Graph` or `PointCloud`
    active_dims : positions or column names, optional

    References
    ----------
    Castillo, Kerkyacharian and Picard (2014), *Thomas Bayes' walk on manifolds*.

    Examples
    --------
    >>> on_globe = bnp.Heat(time=0.05, scale=1, domain=bnp.Sphere())
    >>> on_globe.draw({"lon": [0, 90], "lat": [0, 45]}, draws=3).shape
    (3, 2)
    """

    time: Any = None
    scale: Any = None

    roughness = "time"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.hyperparameters.items():
            check_single(name, value)
        if not isinstance(self.domain, Manifold | None):
            raise ValueError(_NEEDS_MANIFOLD)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {"time": self.time, "scale": self.scale}

    def place(self, schema: Schema, points: Array) -> Any:
        if not isinstance(self.domain, Manifold):
            raise ValueError(_NEEDS_MANIFOLD)
        space = self.domain.fit(schema, points, self.active_dims)
        return Intrinsic.wrap(self.evolve(domain=space), points)

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        space = self.domain
        c = c_on_patch(space.ndim, space.occupied)
        return {"time": lambda: HeatTime.dist(space.ndim, c=c, scale=space.mixing_time)}

    @property
    def pace(self) -> float:
        return -float(self.time)

    def reports(self) -> dict[str, Numeric]:
        return {"ls": (2 * self.time) ** 0.5}

    def log_spectrum(self, eigenvalues: Array) -> Numeric:
        return -self.time * eigenvalues

    def at_length(self, ls: float) -> Self:
        return self.evolve(time=ls**2 / 2, scale=1.0)


_NEEDS_MANIFOLD = (
    "Heat needs domain= to be a Circle, Torus, Sphere, Graph or PointCloud. On a line or in a box, "
    "the heat kernel is SqExp."
)
