"""A conformal map of the sphere onto itself, which magnifies the place where a sample lies."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.sphere import to_degrees, to_vectors

# The likeliest law would crowd half the sample into the far hemisphere, and shrink its details.
_WIDENING = 3.0


@dataclass(frozen=True, eq=False)
class ConformalMap(Storable):
    """It takes the spherical Cauchy law about `centre`, a point inside the ball, to the uniform.

    So it does for that law what a CDF does on the line.
    """

    centre: Array

    @classmethod
    def fit(cls, degrees: Array) -> ConformalMap:
        """Take the direction of the likeliest such law, and a wider spread."""
        vectors = to_vectors(degrees[:: 1 + len(degrees) // 50_000])

        def loss(free: Array) -> tuple[float, Array]:
            height = np.sqrt(1 + free @ free)  # on the hyperboloid, where the problem is convex
            gaps = height - vectors @ free
            return np.log(gaps).mean(), ((free / height - vectors) / gaps[:, None]).mean(axis=0)

        bounds = [(-1e4, 1e4)] * 3  # a majority of ties would have no best
        options = {"ftol": 1e-15, "gtol": 1e-12}
        free = minimize(loss, np.zeros(3), jac=True, bounds=bounds, options=options).x
        free /= _WIDENING
        return cls(free / (1 + np.sqrt(1 + free @ free)))

    def _stretch(self, vectors: Array) -> Array:
        return (1 - self.centre @ self.centre) / ((vectors - self.centre) ** 2).sum(axis=1)

    def __call__(self, degrees: Array) -> Array:
        vectors = to_vectors(degrees)
        return to_degrees(self._stretch(vectors)[:, None] * (vectors - self.centre) - self.centre)

    @property
    def inverse(self) -> ConformalMap:
        """The map that undoes this one."""
        return ConformalMap(-self.centre)

    def log_magnification(self, degrees: Array) -> Array:
        """Of areas."""
        return 2 * np.log(self._stretch(to_vectors(degrees)))
