"""Fractional Brownian motion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import roots_laguerre

from pymc_bnp.common.arrays import Array, Numeric, Tensor, log_gamma, namespace
from pymc_bnp.domains.pinned import PinnedWaves
from pymc_bnp.processes.self_similar import SelfSimilar

_LAGUERRE = roots_laguerre(16)
_TAIL_WAVES = 16  # those with a quadrature of their own


@dataclass(frozen=True, eq=False)
class FractionalBrownian(SelfSimilar):
    """The process on the unit interval whose increments have sd scale · abs(s − t)**hurst.

    Parameters
    ----------
    hurst : optional
        The smoothness, between 0 and 1. At ½ this is `Brownian`. Left out, it is Beta(2, 2).
    released : bool, or a standard deviation
        Add a normal constant, so that the path need not start at 0. `True` gives it sd `scale`.
    scale : optional
        Left out, it is half-Cauchy.
    domain : (low, high), optional
        The interval that is scaled to (0, 1); by default the data's. Paths extend beyond it.
    active_dims : position or column name, optional

    References
    ----------
    van der Vaart and van Zanten (2008), *Rates of contraction of posterior distributions based on
    Gaussian process priors*.

    Examples
    --------
    >>> bnp.FractionalBrownian(hurst=0.3, scale=1).draw(x, draws=3).shape
    (3, 50)
    """

    hurst: Any = None
    released: Any = True
    scale: Any = None

    roughness = "hurst"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.hurst, float) and self.hurst >= 1:
            raise ValueError(
                f"hurst must be under 1; got {self.hurst}. For smoother paths use RiemannLiouville."
            )

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        return {"hurst": lambda: pm.Beta.dist(2.0, 2.0)}

    @property
    def _powers(self) -> Array:
        return np.ones(1)

    def _pinned(self, s: Array, t: Array, left: int, right: int) -> Numeric:
        def power(x: Array) -> Numeric:
            logs = np.log(np.abs(x) + (x == 0))
            return (x != 0) * namespace(self.hurst).exp(2 * self.hurst * logs)

        return (power(s) + power(t) - power(s - t)) / 2

    def _family(self, leading: int, size: int) -> PinnedWaves:
        return PinnedWaves(leading, -(-size // 2))

    def _pinned_log_weights(self, family: PinnedWaves) -> Numeric:
        """From the cosine series of |t|ᵃ − a t²/2 on (−1, 1), where a = 2 · hurst.

        The variance at frequency ω is a/ω ∫ (tᵃ⁻¹ − t) sin ωt dt over (0, 1). That is a Gamma
        function less a tail, which turns into E Re (1 + iS/ω)ᵃ⁻¹ for an exponential S.
        """
        xp, a, k = namespace(self.hurst), 2 * self.hurst, 1 + np.arange(family.count)
        omega, (points, masses) = np.pi * k, _LAGUERRE
        logs = np.log(1 + 1j * points / omega[:_TAIL_WAVES, None])
        low = 1 - (xp.exp((a - 1) * logs.real) * xp.cos((a - 1) * logs.imag)) @ masses
        squares = omega[_TAIL_WAVES:] ** -2
        high = (a - 1) * (a - 2) * squares * (1 - (a - 3) * (a - 4) * squares)
        whole = xp.sin(np.pi * a / 2) * xp.exp(log_gamma(a) - a * np.log(omega))
        variances = a / omega * (whole + (-1.0) ** k / omega * xp.concatenate([low, high]))
        variances = xp.concatenate([self.hurst * np.ones(1), xp.repeat(variances, 2)])
        return xp.log(variances) / 2
