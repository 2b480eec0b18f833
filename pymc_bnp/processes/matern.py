"""The Matérn process, of any smoothness."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import factorial, prod
from typing import Any

import numpy as np
import pymc as pm
from scipy import special
from scipy.spatial.distance import cdist

from pymc_bnp.common.arrays import Array, Numeric, Tensor, log_gamma, namespace
from pymc_bnp.numerics.piecewise import TERMS, Piecewise, nodes
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.forms import RadialForm, StateBlock
from pymc_bnp.processes.hyperparameters import check_single
from pymc_bnp.processes.protocols import HasRadialForm, HasStateSpace
from pymc_bnp.processes.radial import Radial
from pymc_bnp.processes.smoothness import check_derivative

_MAX_NU = 500.0  # where the mixture's quadrature ends
_MAX_STATES = 5
_EDGES = 1 + 3 * np.sinh(np.linspace(-3.6, 1.8, 17))  # in the log of (distance / ls)²


@dataclass(frozen=True, eq=False)
class _Smoothness:
    nu: Any = None


@dataclass(frozen=True, eq=False)
class Matern(Radial, HasStateSpace, HasRadialForm, _Smoothness):
    """The process with covariance scale² · 2¹⁻ᵛ uᵛ Kᵥ(u) / Γ(ν), where u = √(2ν) · distance / ls.

    Parameters
    ----------
    nu : optional
        The smoothness. Left out, it is log-normal about 1.5. Fixed at 0.5, 1.5, 2.5, …, with one
        input, it is computed in time linear in n.
    bandwidth : optional
        A, an *inverse* lengthscale on the unit cube, with ls = range / (√2 A): as ν grows, the
        process tends to `SqExp` of the same bandwidth. Left out, it has the prior of `SqExp`'s.
    ls : optional
        In place of `bandwidth`, the lengthscale of `pm.gp.cov.Matern32` and its kin.
    scale, isotropic, extrinsic, domain, active_dims : optional
        As for `SqExp`.

    References
    ----------
    Rosa, Borovitskiy, Terenin and Rousseau (2023), *Posterior contraction rates for Matérn Gaussian
    processes on Riemannian manifolds*.

    Examples
    --------
    >>> bnp.Matern(0.5, ls=1, scale=1).covariance([0], [1]).round(3).item()  # exp(-1)
    0.368
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        check_single("nu", self.nu)
        if isinstance(self.nu, float) and self.nu > _MAX_NU:
            raise ValueError(f"nu must be at most {_MAX_NU:.0f}. Beyond that, use SqExp.")

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {"nu": self.nu} | super().hyperparameters

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        return super().default_priors() | {"nu": lambda: pm.LogNormal.dist(np.log(1.5), 0.75)}

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        super().check_points(points, derivative)
        check_derivative(self, derivative, self.nu)

    @property
    def _degree(self) -> int | None:
        """ν − ½, if that is a small whole number. The covariance is then elementary."""
        is_whole = isinstance(self.nu, float) and self.nu - 0.5 in range(_MAX_STATES)
        return int(self.nu) if is_whole else None

    def _correlation(self, squares: Numeric) -> Numeric:
        xp = namespace(self.nu, squares)
        if (degree := self._degree) is None:
            return _mixture(namespace(self.nu).minimum(self.nu, _MAX_NU))(xp.log(squares))
        u, polynomial = xp.sqrt(2 * self.nu * squares), 0.0
        for k in range(degree, -1, -1):
            term = 2**k * special.comb(degree, k) / special.perm(2 * degree, k)
            polynomial = polynomial * u + term
        return polynomial * xp.exp(-u)

    @property
    def radial_form(self) -> RadialForm:
        return self._in_lengthscales(self._correlation, self.nu)

    def _differentiated(self, s: Array, t: Array, left: Array, right: Array) -> Array:
        """Differentiate a function of u² along each axis, by Faà di Bruno's formula."""
        box, nu = self.domain, self.nu
        rates, orders = 2 * np.sqrt(nu) * self._rate * np.ones(box.ndim), left + right
        u, total = cdist(rates * s, rates * t), np.zeros((len(s), len(t)))
        for pairs in product(*(range(order // 2 + 1) for order in orders)):
            term = _in_square(nu, orders.sum() - sum(pairs), u)
            for axis in np.flatnonzero(orders):
                n, k = orders[axis], pairs[axis]
                lags = 2 * rates[axis] * (s[:, axis, None] - t[:, axis])
                term *= factorial(n) / (factorial(k) * factorial(n - 2 * k)) * lags ** (n - 2 * k)
            total += term
        return (-1) ** right.sum() * prod((rates * self._stretch / box.span) ** orders) * total

    def _log_spectrum(self, squares: Numeric) -> Numeric:
        xp, nu, half = namespace(squares, self.nu), self.nu, self.domain.ndim / 2
        constant = log_gamma(nu + half) - log_gamma(nu) - half * xp.log(2 * np.pi * nu)
        return constant - (nu + half) * xp.log1p(squares / (2 * nu))

    @property
    def _decay(self) -> float:
        return 0.5 + self.nu / self.domain.ndim

    @property
    def state_block(self) -> StateBlock | None:
        if self._degree is None or self.domain.ndim > 1:
            return None
        return StateBlock(self._degree + 1, self.domain.axes[0], origin=None)

    def dynamics(self) -> tuple[Numeric, Numeric, Numeric]:
        degree, rate = int(self.nu), self._rate
        rate = rate[0] if getattr(rate, "ndim", 0) else rate
        intensity = 2 ** (2 * degree + 1) / special.comb(2 * degree, degree) * self.scale**2
        return 2 * np.sqrt(self.nu) / self.domain.span[0] * rate, intensity, 0.0


@cache
def _gaussians() -> tuple[Array, Array, Array]:
    """Return nodes in log W, dense where a large ν needs it, their steps, and exp(−r²/2W)."""
    ranks = np.arange(-225.0, 51)
    logs, steps = 0.3 * (ranks - 22.5 * np.tanh(ranks / 25)), 0.3 - 0.27 / np.cosh(ranks / 25) ** 2
    return logs, steps, np.exp(-np.exp(nodes(_EDGES).reshape(-1, 1) - logs) / 2)


def _mixture(nu: Numeric) -> Piecewise:
    """Tabulate E exp(−r²/2W) for W ~ Gamma(ν, rate ν), which unlike Kᵥ has a gradient in ν."""
    xp, (logs, steps, gaussians) = namespace(nu), _gaussians()
    masses = steps * xp.exp(nu * (xp.log(nu) + logs - np.exp(logs)) - log_gamma(nu))
    return Piecewise.through(_EDGES, xp.dot(gaussians, masses).reshape((-1, TERMS)))


def _in_square(nu: float, order: int, u: Array) -> Array:
    """Return a derivative of the correlation in u². Where it is infinite a lag of 0 cancels it."""
    left = nu - order
    with np.errstate(all="ignore"):
        logs = (1 - left) * np.log(2) + left * np.log(u) - u + np.log(special.kve(left, u))
    at_zero = special.gammaln(left) if left > 0 else -np.inf
    return (-0.25) ** order * np.exp(np.where(np.isfinite(logs), logs, at_zero) - log_gamma(nu))
