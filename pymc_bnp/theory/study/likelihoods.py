"""Data in equal cells, on each of which f is constant. Their cost does not grow with n."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logsumexp, softmax

from pymc_bnp.common.arrays import Array


@dataclass(frozen=True)
class CellQuadratic:
    """The log-likelihood −½ ‖whiten(f)‖² + slope · f.

    A density ignores a constant in f, so f is first centred by its average under `masses`.
    """

    precisions: Array
    slope: Array
    masses: Array | None = None

    def whiten(self, f: Array) -> Array:
        """`f` has the cells on its last axis."""
        centred = f if self.masses is None else f - (f @ self.masses)[..., None]
        return centred * np.sqrt(self.precisions)

    def in_coefficients(self, root: Array) -> tuple[Array, Array]:
        """Return the Hessian and the linear term in u, where f = u @ root."""
        whitened = self.whiten(root)
        return whitened @ whitened.T, root @ self.slope

    def __call__(self, f: Array) -> Array:
        return f @ self.slope - (self.whiten(f) ** 2).sum(axis=-1) / 2


class CellLikelihood:
    """One simulated data set, with its log-likelihood raised to the power rho."""

    is_quadratic: ClassVar[bool] = False  # whether `near` is exact, and the same at any f

    def __init__(self, truth: Array, n: float, rho: float, sigma: float, rng: np.random.Generator):
        raise NotImplementedError

    def __call__(self, f: Array) -> Array:
        raise NotImplementedError

    def near(self, f: Array) -> CellQuadratic:
        """Return the second-order expansion about f, up to a constant."""
        raise NotImplementedError

    @staticmethod
    def response(f: Array) -> Array:
        """Return the function whose L² distance is the loss."""
        return f


def _scatter(n: float, cells: int, rng: np.random.Generator) -> Array:
    return rng.multinomial(int(n), np.full(cells, 1 / cells))


class Regression(CellLikelihood):
    """Gaussian noise, at inputs that fall uniformly on the cells."""

    is_quadratic = True

    def __init__(self, truth: Array, n: float, rho: float, sigma: float, rng: np.random.Generator):
        counts = self.counts(n, len(truth), rng)
        sums = counts * truth + sigma * np.sqrt(counts) * rng.standard_normal(len(truth))
        self.quadratic = CellQuadratic(rho * counts / sigma**2, rho * sums / sigma**2)

    counts = staticmethod(_scatter)

    def __call__(self, f: Array) -> Array:
        return self.quadratic(f)

    def near(self, f: Array) -> CellQuadratic:
        return self.quadratic


class WhiteNoise(Regression):
    """Regression with the same precision in every cell."""

    @staticmethod
    def counts(n: float, cells: int, rng: np.random.Generator) -> Array:
        """Share n equally, in fractions if need be."""
        return np.full(cells, n / cells)


class Classification(CellLikelihood):
    """Binary outcomes whose log-odds are f, at inputs that fall uniformly on the cells."""

    response = staticmethod(expit)

    def __init__(self, truth: Array, n: float, rho: float, sigma: float, rng: np.random.Generator):
        trials = _scatter(n, len(truth), rng)
        self.trials, self.ones = rho * trials, rho * rng.binomial(trials, expit(truth))

    def __call__(self, f: Array) -> Array:
        return f @ self.ones - (f.clip(0) + np.log1p(np.exp(-np.abs(f)))) @ self.trials

    def near(self, f: Array) -> CellQuadratic:
        precisions = self.trials * expit(f) * expit(-f)
        return CellQuadratic(precisions, self.ones - self.trials * expit(f) + precisions * f)


class Density(CellLikelihood):
    """A sample from the density proportional to exp(f)."""

    def __init__(self, truth: Array, n: float, rho: float, sigma: float, rng: np.random.Generator):
        self.counts = rho * rng.multinomial(int(n), softmax(truth))

    def __call__(self, f: Array) -> Array:
        return f @ self.counts - self.counts.sum() * logsumexp(f, axis=-1)

    def near(self, f: Array) -> CellQuadratic:
        masses = softmax(f)
        expected = self.counts.sum() * masses
        return CellQuadratic(expected, self.counts - expected * (1 - f + masses @ f), masses)

    @staticmethod
    def response(f: Array) -> Array:
        return np.sqrt(f.shape[-1] * softmax(f, axis=-1))


SETTINGS: dict[str, type[CellLikelihood]] = {
    "white_noise": WhiteNoise,
    "regression": Regression,
    "classification": Classification,
    "density": Density,
}
