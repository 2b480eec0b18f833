"""The concentration function of a Gaussian process, its two parts, and the rate that it gives."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy.optimize import brentq

from pymc_bnp.common.arrays import Seed
from pymc_bnp.common.numbers import read_numbers
from pymc_bnp.processes import Process
from pymc_bnp.theory.l2_ball import l2_exponent
from pymc_bnp.theory.placement import Placed, UnresolvedError
from pymc_bnp.theory.rkhs import L2Approximation, SupApproximation, squared_norm
from pymc_bnp.theory.spectrum import CovarianceSpectrum
from pymc_bnp.theory.sup_ball import SupBall
from pymc_bnp.theory.truths import Truth

_DOUBT = 0.05  # the share of the concentration function that may rest on unresolved detail
_RESOLVED = 10.0  # times the spectrum's floor, from which an eigenvalue is trusted


def rkhs_norm(process: Process, h: Any) -> float:
    """Return the norm of `h` in the process's reproducing-kernel Hilbert space, or `inf`.

    Parameters
    ----------
    process : Process
        Gaussian, with numbers for its hyperparameters. Its domain is (0, 1) unless it has one.
    h : function, vector or `PowerLaw`
        A function gets an array for each input. A vector holds coefficients in a `Series`' own
        basis, and for any other process in the cosine basis.

    Returns
    -------
    float

    Examples
    --------
    >>> motion = bnp.Brownian(released=False, scale=1)
    >>> round(bnp.theory.rkhs_norm(motion, lambda t: 2 * t), 2)  # the L² norm of its slope
    2.0
    """
    placed = _read_gaussian(process)
    return float(np.sqrt(squared_norm(placed, Truth.read(h, placed, "h"))))


def rkhs_entropy(process: Process, eps: Any) -> Any:
    """Return the metric entropy in L² of the unit ball of the process's RKHS, by volumes.

    That ball is an ellipsoid whose semi-axes are the roots of the covariance's eigenvalues. The
    result is Σ log(semi-axis / eps), over those longer than eps. It is a lower bound on the log of
    the number of balls of radius eps that cover the ellipsoid, and grows at the same rate.

    Parameters
    ----------
    process : Process
        As for `rkhs_norm`.
    eps : float or array

    Returns
    -------
    float or array
        In nats.

    Examples
    --------
    >>> motion = bnp.Brownian(released=False, scale=1)
    >>> round(0.001 * bnp.theory.rkhs_entropy(motion, 0.001), 2)  # the limit is 1/π
    0.32
    """
    spectrum = CovarianceSpectrum.of(_read_gaussian(process))

    def entropy(radius: float) -> float:
        if radius**2 < _RESOLVED * spectrum.floor:
            raise UnresolvedError(
                f"eps={radius:.3g} depends on finer detail of this process than can be computed. "
                "Raise it."
            )
        return float(spectrum.counts @ np.log(spectrum.variances / radius**2).clip(0) / 2)

    return _each(entropy, "eps", eps)


def small_ball(process: Process, eps: Any, norm: str = "l2", *, random_seed: Seed = 0) -> Any:
    """Return the small-ball exponent −log P(‖W‖ < eps).

    Parameters
    ----------
    process : Process
        As for `rkhs_norm`.
    eps : float or array
    norm : "l2" or "sup"
        "l2" is the root mean square over the domain. "sup" takes one input, and is simulated.
    random_seed : int or Generator
        For "sup".

    Returns
    -------
    float or array
        Like `eps`.

    Examples
    --------
    >>> motion = bnp.Brownian(released=False, scale=1)
    >>> round(0.01**2 * bnp.theory.small_ball(motion, 0.01), 3)  # the limit is 1/8
    0.125
    """
    return _each(_Concentration(process, norm, random_seed).small_ball, "eps", eps)


def concentration(
    process: Process, f0: Any, eps: Any, norm: str = "l2", *, random_seed: Seed = 0
) -> Any:
    """Return φ(eps): the small-ball exponent, plus half the least ‖h‖² with ‖h − f0‖ ≤ eps.

    φ(eps) ≤ −log P(‖W − f0‖ < eps) ≤ φ(eps / 2).

    Parameters
    ----------
    process, eps, norm, random_seed
        As for `small_ball`.
    f0 : function, vector or `PowerLaw`
        The truth, like `rkhs_norm`'s `h`.

    Returns
    -------
    float or array
        Like `eps`.

    References
    ----------
    van der Vaart and van Zanten (2008), *Rates of contraction of posterior distributions based on
    Gaussian process priors*.

    Examples
    --------
    >>> motion = bnp.Brownian(scale=1)
    >>> bool(bnp.theory.concentration(motion, np.cos, 0.1) > bnp.theory.small_ball(motion, 0.1))
    True
    """
    return _each(_Concentration(process, norm, random_seed).around(f0), "eps", eps)


def rate(process: Process, f0: Any, n: Any, norm: str = "l2", *, random_seed: Seed = 0) -> Any:
    """Return the eps at which `concentration` equals n · eps²: the posterior's contraction rate.

    `n` is one sample size or an array of them. The theory fixes the rate only up to a constant.

    Parameters
    ----------
    process, f0, norm, random_seed
        As for `concentration`.
    n : float or array

    Returns
    -------
    float or array
        Like `n`.

    References
    ----------
    van der Vaart and van Zanten (2008), *Rates of contraction of posterior distributions based on
    Gaussian process priors*.

    Examples
    --------
    >>> rates = bnp.theory.rate(bnp.Brownian(scale=1), np.cos, n=[1e4, 1e8])
    >>> round(float(rates[0] / rates[1]))  # as n ** -0.25
    10
    """
    phi = _Concentration(process, norm, random_seed).around(f0)
    return _each(lambda size: _solve(phi, size, 1e-8 if norm == "l2" else 3e-3), "n", n)


class _Concentration:
    """Keeps what does not depend on eps."""

    def __init__(self, process: Process, norm: str, random_seed: Seed) -> None:
        if norm not in ("l2", "sup"):
            raise ValueError(f"norm must be 'l2' or 'sup'; got {norm!r}.")
        self.placed, self.sup = _read_gaussian(process), None
        if norm == "sup":
            seed = int(np.random.default_rng(random_seed).integers(2**63))
            self.sup = SupBall(self.placed, lambda: self.spectrum.decay, seed)

    @cached_property
    def spectrum(self) -> CovarianceSpectrum:
        return CovarianceSpectrum.of(self.placed)

    def small_ball(self, eps: float) -> float:
        return self.sup.exponent(eps) if self.sup else l2_exponent(self.spectrum, eps)

    def around(self, f0: Any) -> Callable[[float], float]:
        approximate = SupApproximation if self.sup else L2Approximation.of
        approximation = approximate(self.placed, Truth.read(f0, self.placed, "f0"))

        def phi(eps: float) -> float:
            cost, doubtful = approximation.cost(eps)
            total = self.small_ball(eps) + cost / 2
            if doubtful / 2 > _DOUBT * total or np.isinf(doubtful):
                raise UnresolvedError(
                    f"eps={eps:.3g} depends on finer detail of f0 than can be computed. Raise it."
                )
            return total

        return phi


def _solve(phi: Callable[[float], float], n: float, tolerance: float) -> float:
    beyond: list[float] = []

    @cache
    def excess(log_eps: float) -> float:
        try:
            ratio = phi(np.exp(log_eps)) / (n * np.exp(2 * log_eps))
        except UnresolvedError:
            # φ only grows as eps falls, so the search turns back.
            beyond.append(log_eps)
            ratio = np.inf
        return float(np.log(np.clip(ratio, 1e-20, 1e20)))

    start = -np.log(n) / 4
    step = 1.0 if excess(start) > 0 else -1.0
    while excess(start + step) * step > 0:
        start += step
    root = brentq(excess, start, start + step, xtol=tolerance)
    if any(root - one < 3 * tolerance for one in beyond):
        raise UnresolvedError(
            f"n={n:g} has a rate under {np.exp(root):.3g}, which depends on finer detail than can "
            "be computed. Lower n."
        )
    return float(np.exp(root))


def _each(function: Callable[[float], float], argument: str, values: Any) -> Any:
    numbers = read_numbers(argument, values)
    results = np.reshape([function(float(one)) for one in numbers.flat], numbers.shape)
    return results if results.ndim else float(results)


def _read_gaussian(process: Process) -> Placed:
    placed = Placed.read(process)
    if placed.tails:
        raise ValueError("process must be Gaussian: drop tails=, or use contraction_study.")
    values = placed.process.hyperparameters.items()
    if free := [name for name, value in values if value is None or isinstance(value, Variable)]:
        raise ValueError(f"process must have fixed hyperparameters: give a number for {free}.")
    return placed
