"""What stationary processes share: a bandwidth or a lengthscale, and a spectral basis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from pytensor.graph.basic import Variable
from scipy.spatial.distance import cdist

from pymc_bnp.bridge.graphs import length
from pymc_bnp.common.arrays import Array, Numeric, Tensor
from pymc_bnp.domains.ambient import Ambient
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.frequencies import MARGIN, SpectralBasis
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.domains.times import in_days, is_duration
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.processes.forms import BasisRequest, RadialForm
from pymc_bnp.processes.hyperparameters import check_single
from pymc_bnp.processes.intrinsic import Intrinsic, Wavenumbers
from pymc_bnp.processes.protocols import HasBasis, HasSpectrum

# The smallest bandwidth that a basis tells from a constant, by number of inputs.
_SLOWEST = {1: 0.02, 2: 0.25, 3: 0.5}
# Frequencies up to this many bandwidths hold all but 2e-5 of the variance.
REACH = 6.0


@dataclass(frozen=True, eq=False)
class StationaryBase(HasBasis, HasSpectrum):
    """A stationary process W(A·t), with t on the unit cube and A a bandwidth.

    The lengthscale is 1/(√2 A). `Rescaled` sizes the basis of a smooth one, and `Radial` of a
    rough one.
    """

    bandwidth: Any = None
    ls: Any = field(default=None, kw_only=True)
    scale: Any = None
    isotropic: bool = field(default=False, kw_only=True)
    extrinsic: bool = field(default=False, kw_only=True)
    # Whether `ls` was a duration, or None if it serves numbers and days alike.
    timed: bool | None = field(default=False, init=False, repr=False)

    is_series = False
    is_stationary = True

    def __post_init__(self) -> None:
        if self.bandwidth is not None and self.ls is not None:
            raise ValueError("Give bandwidth (an inverse lengthscale) or ls, not both.")
        if self.ls is not None and not isinstance(self.ls, Variable):
            lengths = list(self.ls) if np.ndim(self.ls) else [self.ls]
            days = [in_days(one) for one in lengths]
            object.__setattr__(self, "timed", any(map(is_duration, lengths)))
            object.__setattr__(self, "ls", days if np.ndim(self.ls) else days[0])
        super().__post_init__()
        check_single("scale", self.scale)

    @property
    def roughness(self) -> str:  # type: ignore[override]
        """Whichever of `bandwidth` and `ls` is in use."""
        return "bandwidth" if self.ls is None else "ls"

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {self.roughness: getattr(self, self.roughness), "scale": self.scale}

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        return {"bandwidth": self._default_bandwidth}

    def _default_bandwidth(self) -> Tensor:
        """Each rate is set for the extent that the inputs occupy, which may be part of the box."""
        box, d = self.domain, self.domain.dimension
        if box.ndim == 1 or self.isotropic:
            return GammaBandwidth.dist(d, log_beta=np.log(2) + d * np.log(self._occupied / 10))
        # Exponential, so that an input can drop out, and shorter with more inputs to fill.
        return GammaBandwidth.dist(1, 1.0, d * box.occupied * np.ones(d) / 10, shape=d)

    @property
    def _occupied(self) -> float:
        """The share of the box that the inputs occupy, along the side where that counts most."""
        shares = self.domain.occupied * self._stretch
        return float(shares.max() if self._keeps_proportions else shares.min())

    def place(self, schema: Schema, points: Array) -> Any:
        given, keys = getattr(self, self.roughness), self.active_dims
        box: Box
        if is_curved := self.extrinsic or isinstance(self.domain, Manifold):
            check_single(f"On a manifold, {self.roughness}", given)
            fit = partial(Ambient.around, self.domain) if self.extrinsic else self.domain.fit
            box = fit(schema, points, keys)
        else:
            box = Box.fit(schema, points, keys, self.domain, allow_constant=self.ls is not None)
        if getattr(given, "ndim", 0) and (given.ndim > 1 or length(given) != box.ndim):
            raise ValueError(
                f"{self.roughness} must be one value, or one for each of the {box.ndim} inputs."
            )
        has_time = any(schema.columns[axis].kind in ("dates", "durations") for axis in box.axes)
        if isinstance(self.ls, float | np.ndarray) and self.timed not in (has_time, None):
            wanted = "a Timedelta, as x holds times" if has_time else "a number, as x is numeric"
            raise ValueError(f"ls must be {wanted}.")
        # A basis is accurate only near its box, so the box must hold the data.
        if not box.contains(points, MARGIN).all():
            raise ValueError("x has values outside domain=. Widen it, or leave it out.")
        placed = self.evolve(domain=box, isotropic=self.isotropic or is_curved)
        return Intrinsic.wrap(placed, points) if is_curved and not self.extrinsic else placed

    def log_spectrum(self, eigenvalues: Array) -> Numeric:
        return 2 * self.log_weights(Wavenumbers.of(eigenvalues, self.domain))

    def at_length(self, ls: float) -> Self:
        bandwidth = self.domain.span.max() / (np.sqrt(2) * ls)
        return self.evolve(scale=1.0, **{self.roughness: bandwidth if self.ls is None else ls})

    @property
    def pace(self) -> float:
        return float(np.max(self._rate))

    @property
    def rates(self) -> Array | None:
        return self._rate * self._stretch / self.domain.span if type(self.domain) is Box else None

    def reports(self) -> dict[str, Numeric]:
        lengths = self.domain.span / (np.sqrt(2) * self._stretch)
        single = self.domain.ndim == 1 or self._keeps_proportions
        return {
            "ls": self.ls if self.ls is not None else lengths[0 if single else ...] / self._rate
        }

    @property
    def _keeps_proportions(self) -> bool:
        return self.isotropic if self.ls is None else not getattr(self.ls, "ndim", 0)

    @property
    def _stretch(self) -> Array:
        """The bandwidth along each axis of the unit cube is `_rate * _stretch`."""
        span = self.domain.span
        return span / span.max() if self._keeps_proportions else np.ones_like(span)

    @property
    def _rate(self) -> Numeric:
        if self.ls is None:
            return self.bandwidth
        span = self.domain.span
        return (span.max() if self._keeps_proportions else span) / np.sqrt(2) / self.ls

    def _centred(self, points: Array) -> Array:
        """The inputs in the units that `_rate` multiplies."""
        return (self.domain.to_unit(points) - 0.5) * self._stretch

    def _squares(self, s: Array, t: Array) -> Numeric:
        """The squared distances between centred inputs, once rescaled."""
        rate = self._rate
        if not getattr(rate, "ndim", 0):
            return rate**2 * cdist(s, t, "sqeuclidean")
        if isinstance(rate, Variable) and s.shape[1] <= 3:  # exact at near ties
            return sum(rate[i] ** 2 * (s[:, i, None] - t[:, i]) ** 2 for i in range(s.shape[1]))
        if isinstance(rate, Variable):
            return _squared_distances(rate * s, rate * t)
        return cdist(rate * s, rate * t, "sqeuclidean")

    def _in_lengthscales(self, correlation: Callable, smoothness: Numeric = np.inf) -> RadialForm:
        rates = self._rate * np.full(self.domain.ndim, np.sqrt(2))
        return RadialForm(self._centred, rates, self.scale**2, correlation, smoothness)

    def covers(self, points: Array) -> Array:
        return self.domain.contains(points, MARGIN)

    def anchors(self, draws: Sequence[Self], points: Array) -> Array:
        fastest = np.quantile([draw._rate * self._stretch for draw in draws], 0.9, axis=0)
        return self.domain.grid_near(points, 10 + 3 * fastest, MARGIN)

    def finer_basis(self, basis: SpectralBasis, multiple: float) -> SpectralBasis:
        return SpectralBasis.build(basis.floor, multiple * basis.top, self._stretch, basis.floor)

    @property
    def _slowest(self) -> float:
        return _SLOWEST.get(self.domain.ndim, 1.0)

    def _basis(self, request: BasisRequest, slowest: float, top: float) -> SpectralBasis:
        if request.max_bandwidth:
            top = REACH * request.max_bandwidth
        slowest = float(request.min_bandwidth or slowest)
        return SpectralBasis.build(slowest, top, self._stretch, self._slowest)


def _squared_distances(s: Tensor, t: Tensor) -> Tensor:
    """Expand the square, so that no array has a third axis for the inputs."""
    return (s**2).sum(1)[:, None] + (t**2).sum(1) - 2 * s @ t.T
