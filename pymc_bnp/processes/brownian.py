"""Brownian motion and its integrals, of whole or fractional order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import comb, factorial
from numbers import Real
from typing import Any, Self

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy import special

from pymc_bnp.common.arrays import Array, Numeric, Tensor, namespace
from pymc_bnp.domains.pinned import IntegratedLegendre
from pymc_bnp.numerics.piecewise import Piecewise, nodes
from pymc_bnp.processes.forms import StateBlock
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.protocols import HasStateSpace
from pymc_bnp.processes.self_similar import SelfSimilar

_MAX_INTEGRALS = 4
_LEARNT_DEGREE = 3
# Panels in log(1 − s/t), and the trapezoid rule in the logit of the variable of integration.
_EDGES = -4 * np.sinh(np.linspace(3, 0, 8))
_LOGITS, _STEP = np.arange(-92, 30, 0.6), 0.6


@dataclass(frozen=True, eq=False)
class Brownian(SelfSimilar, HasStateSpace):
    """Brownian motion on the unit interval, integrated k times. Its smoothness is k + ½.

    Parameters
    ----------
    integrated : int
        k, from 0 to 4. With 1, the posterior mean is close to a cubic smoothing spline.
    released : bool, or a standard deviation
        Add Σ Z[j] · tʲ/j! for j up to k, so that the path and its derivatives need not start at
        0. `True` multiplies that by `scale`; a number, variable or `.dist()` stands in its place.
    scale : optional
        Left out, it is half-Cauchy. Rescaling time, t → t/c, is `scale = c**-(k + ½)`.
    domain : (low, high), optional
        The interval that is scaled to (0, 1); by default the data's. Paths extend beyond both
        ends: before `low` runs an independent copy, mirrored.
    active_dims : position or column name, optional

    References
    ----------
    van der Vaart and van Zanten (2008), *Rates of contraction of posterior distributions based on
    Gaussian process priors*.

    Examples
    --------
    >>> motion = bnp.Brownian(released=False, scale=1, domain=(0, 1))
    >>> motion.covariance([0.25], [0.5]).round(3).item()  # the earlier time
    0.25
    """

    integrated: int = 0
    released: Any = True
    scale: Any = None

    roughness = "scale"  # which rescales time

    def __post_init__(self) -> None:
        if not isinstance(self.integrated, Real) or self.integrated not in range(
            _MAX_INTEGRALS + 1
        ):
            raise ValueError(
                f"integrated must be a whole number from 0 to {_MAX_INTEGRALS}; got "
                f"{self.integrated!r}. For other orders use RiemannLiouville."
            )
        object.__setattr__(self, "integrated", int(self.integrated))
        super().__post_init__()

    @property
    def smoothness(self) -> float:
        return self.integrated + 0.5

    @property
    def pace(self) -> float:
        return float(self.scale)

    def with_default_priors(self, amplitude: float) -> Self:
        # Each integral leaves a path about a tenth as far from its polynomial trend.
        return super().with_default_priors(amplitude * 10.0**self.integrated)

    @property
    def _powers(self) -> Array:
        return 1 / special.factorial(np.arange(self.integrated + 1))

    def _pinned(self, s: Array, t: Array, left: int, right: int) -> Numeric:
        a, b = self.integrated - left, self.integrated - right
        return _two_sided(s, t, a, b, left + right) / (factorial(a) * factorial(b))

    def _family(self, leading: int, size: int) -> IntegratedLegendre:
        return IntegratedLegendre(leading, size, self.integrated + 1.0)

    def _pinned_log_weights(self, family: IntegratedLegendre) -> Array:
        return family.log_sizes

    @property
    def state_block(self) -> StateBlock:
        return StateBlock(self.integrated + 1, self.domain.axes[0], float(self.domain.low[0]))

    def dynamics(self) -> tuple[Numeric, Numeric, Numeric]:
        return 1 / self.domain.span[0], self.scale**2, self._release**2


@dataclass(frozen=True, eq=False)
class RiemannLiouville(SelfSimilar):
    """∫ (t − u)**(alpha − ½) dB(u) from 0 to t, on the unit interval.

    Parameters
    ----------
    alpha : optional
        The smoothness. Left out, it is Gamma(2, rate 2).
    released : bool, or a standard deviation
        As for `Brownian`, with Σ Z[j] · tʲ for j up to ⌊alpha⌋ + 1, or up to 3 if alpha is learnt.
    scale, domain, active_dims : optional
        As for `Brownian`.

    References
    ----------
    van der Vaart and van Zanten (2008), *Rates of contraction of posterior distributions based on
    Gaussian process priors*.

    Examples
    --------
    >>> bnp.RiemannLiouville(alpha=0.8, scale=1).draw(x, draws=3).shape
    (3, 50)
    """

    alpha: Any = None
    released: Any = True
    scale: Any = None
    degree: int = field(default=_LEARNT_DEGREE, init=False, repr=False)

    roughness = "alpha"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.alpha, float):
            object.__setattr__(self, "degree", int(self.alpha) + 1)

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        return {"alpha": lambda: pm.Gamma.dist(2.0, 2.0)}

    @property
    def _powers(self) -> Array:
        return np.ones(self.degree + 1)

    def _pinned(self, s: Array, t: Array, left: int, right: int) -> Numeric:
        power = self.alpha - 0.5
        covariance = _two_sided(s, t, power - left, power - right, left + right)
        for k in (*range(left), *range(right)):
            covariance = covariance * (power - k)
        return covariance

    def _family(self, leading: int, size: int) -> IntegratedLegendre:
        if isinstance(self.alpha, Variable | Stored):
            raise ValueError(
                "RiemannLiouville has a basis only for a fixed alpha. Fix alpha, use "
                "solver='exact', or learn the smoothness of FractionalBrownian, Matern or Series."
            )
        return IntegratedLegendre(leading, size, self.alpha + 0.5)

    def _pinned_log_weights(self, family: IntegratedLegendre) -> Array:
        return family.log_sizes + special.gammaln(family.order)


def _two_sided(s: Array, t: Array, a: Numeric, b: Numeric, derivatives: int) -> Numeric:
    """Return ∫ |s − u|ᵃ |t − u|ᵇ du over the stretch from 0 that s and t share."""
    shared = s * t > 0
    signs = shared * np.sign(s) ** derivatives
    s, t = (np.where(shared, np.abs(x), 1.0) for x in (s, t))
    near, far = np.minimum(s, t), np.maximum(s, t)
    if not derivatives:
        return signs * _overlap(near, far, a, b)
    return signs * np.where(s < t, _overlap(near, far, a, b), _overlap(near, far, b, a))


def _overlap(near: Array, far: Array, a: Numeric, b: Numeric) -> Numeric:
    """Return ∫ (near − u)ᵃ (far − u)ᵇ du from 0 to `near`."""
    if isinstance(b, int):
        return sum(
            comb(b, j) * (far - near) ** (b - j) * near ** (a + j + 1) / (a + j + 1)
            for j in range(b + 1)
        )
    # With gap = 1 − near/far, it is nearᵃ⁺¹ farᵇ ∫ wᵃ (gap + (1 − gap) w)ᵇ dw over (0, 1).
    xp, log_w = namespace(a, b), special.log_expit(_LOGITS)
    gaps = np.exp(nodes(_EDGES)).reshape(-1, 1)
    weights = _STEP * special.expit(-_LOGITS) * xp.exp((a + 1) * log_w)
    values = xp.exp(b * np.log(gaps + (1 - gaps) * np.exp(log_w))) @ weights
    table, tied = Piecewise.through(_EDGES, values.reshape((len(_EDGES) - 1, -1))), near == far
    integral = xp.where(tied, 1 / (a + b + 1), table(np.log((far - near) / far + tied)))
    return xp.exp((a + 1) * np.log(near) + b * np.log(far)) * integral
