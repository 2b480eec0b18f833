"""What stationary processes share: a bandwidth or a lengthscale, and a spectral basis."""

from collections.abc import Callable, Iterator, Sequence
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
from pymc_bnp.domains.manifold import Manifold, Space
from pymc_bnp.domains.times import in_days, is_duration
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.forms import BasisRequest, RadialForm
from pymc_bnp.processes.hyperparameters import check_single
from pymc_bnp.processes.intrinsic import Intrinsic, Wavenumbers

# The largest bandwidth that a basis serves when the response is unknown, and the smallest that
# it tells from a constant, by number of inputs.
_FASTEST = {1: 200.0, 2: 13.0, 3: 2.0}
_SLOWEST = {1: 0.02, 2: 0.25, 3: 0.5}
# Frequencies up to this many bandwidths hold all but 2e-5 of the variance.
_REACH = 6.0
# A basis for one input costs so little that it always serves the default prior's usual range.
_USUAL = 50.0
_GRID_STEP = 1.25


@dataclass(frozen=True, eq=False)
class Rescaled(Process):
    """A stationary process W(A·t), with t on the unit cube and A a bandwidth.

    A subclass gives `kernel`, `log_weights` and `_top_needed`. The lengthscale is 1/(√2 A).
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
            return GammaBandwidth.dist(d, beta=2 * (self._occupied / 10) ** d)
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
        if is_round := self.extrinsic or isinstance(self.domain, Manifold):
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
        placed = self.evolve(domain=box, isotropic=self.isotropic or is_round)
        return Intrinsic.wrap(placed, points) if isinstance(box, Space) else placed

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

    @property
    def has_lean_basis(self) -> bool:
        # Most of a basis would be spent on the gaps, unless the bandwidth is known to be low.
        is_learnt = not isinstance(getattr(self, self.roughness), float | np.ndarray)
        is_sparse = not isinstance(self.domain, Space) and self._occupied**self.domain.ndim < 0.1
        return self.domain.ndim <= 2 and not (is_learnt and is_sparse)

    def generous_basis(self, request: BasisRequest) -> SpectralBasis:
        ndim = self.domain.ndim
        if not isinstance(self._rate, Variable):
            return self._basis(request, np.min(self._rate), 1.5 * _REACH * np.max(self._rate))
        designed = max(_USUAL / self._occupied, 0.6 * request.sites ** (1 / ndim))
        # Short axes need few frequencies, which leaves room for more along the long ones.
        cap = _FASTEST.get(ndim, 2.0) * max(self._stretch.prod(), 0.1) ** (-0.5 / ndim)
        return self._basis(request, self._slowest, _REACH * min(designed, cap))

    def finer_basis(self, basis: SpectralBasis, multiple: float) -> SpectralBasis:
        return SpectralBasis.build(basis.floor, multiple * basis.top, self._stretch, basis.floor)

    def trials(self, request: BasisRequest) -> Iterator[tuple[Self, SpectralBasis]]:
        if not isinstance(self._rate, Variable):
            yield self.evolve(scale=1.0), self.generous_basis(request)
            return
        rate = max(self._slowest, 0.1)
        # Past this, neighbouring inputs are independent and the process is white noise.
        while rate * self._occupied < max(2 * _USUAL, 3 * request.sites ** (1 / self.domain.ndim)):
            longest = self.domain.span.max() / (np.sqrt(2) * rate)
            shape = longest if self.ls is not None and self._keeps_proportions else rate
            if self.ls is not None and not self._keeps_proportions:
                shape = self.domain.span / (np.sqrt(2) * rate)
            trial = self.evolve(scale=1.0, **{self.roughness: shape})
            yield trial, SpectralBasis.build(rate, 7 * rate + 2, self._stretch, rate)
            rate *= _GRID_STEP if rate > 1 else _GRID_STEP**2

    def basis_for(
        self, request: BasisRequest, plausible: Sequence[Self], information: float, tight: bool
    ) -> SpectralBasis:
        if not isinstance(self._rate, Variable):
            return self.generous_basis(request)
        top = _GRID_STEP * max(version._top_needed(0.01 / information) for version in plausible)
        slowest = min(np.min(version._rate) for version in plausible) / _GRID_STEP
        one_input = self.domain.ndim == 1
        if self._rate.ndim:  # the trials moved all inputs together, and the pilot may refine it
            tight = False
        if not tight or (one_input and slowest < _USUAL / 2):
            slowest = self._slowest
        return self._basis(
            request, max(slowest, self._slowest), max(top, _REACH * _USUAL if one_input else 0)
        )

    def shortfall(self, basis: SpectralBasis, information: float, sites: int) -> str | None:
        fastest, slowest = np.max(self._rate), np.min(self._rate)
        if (needed := self._top_needed(1 / information)) > basis.top:
            return (
                f"The data call for a bandwidth (inverse lengthscale) of {fastest:.3g} or more, "
                "which the basis does not resolve. Pass solver=bnp.solvers.Basis("
                f"max_bandwidth={1.5 * needed / _REACH:.0f}) or, outside a density, "
                "solver='exact'. If such detail is noise, let the likelihood allow for it, or "
                "bound the bandwidth's prior."
            )
        if slowest < basis.slowest / 1.001 and basis.slowest > self._slowest:
            return (
                f"The data call for a bandwidth (inverse lengthscale) under {basis.slowest:.3g}, "
                "the least that the basis serves. Pass solver=bnp.solvers.Basis("
                f"min_bandwidth={self._slowest})."
            )
        return None

    @property
    def _slowest(self) -> float:
        return _SLOWEST.get(self.domain.ndim, 1.0)

    def _top_needed(self, variance: float) -> float:
        """The frequency past which a feature has less than this variance, and all have little."""
        raise NotImplementedError

    def _basis(self, request: BasisRequest, slowest: float, top: float) -> SpectralBasis:
        if request.max_bandwidth:
            top = _REACH * request.max_bandwidth
        slowest = float(request.min_bandwidth or slowest)
        return SpectralBasis.build(slowest, top, self._stretch, self._slowest)


def _squared_distances(s: Tensor, t: Tensor) -> Tensor:
    """Expand the square, so that no array has a third axis for the inputs."""
    return (s**2).sum(1)[:, None] + (t**2).sum(1) - 2 * s @ t.T
