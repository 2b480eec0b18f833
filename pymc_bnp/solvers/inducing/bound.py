"""The evidence lower bound, with the optimal variational posterior put in, and its gradient."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from pymc_bnp.bridge.stepped import ValueAndGradient
from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.conjugate import lower_root
from pymc_bnp.solvers.base import Observations
from pymc_bnp.solvers.inducing.cross import cross, pullback_cross
from pymc_bnp.solvers.radial.pairs import JITTER, Kernel, Sums
from pymc_bnp.solvers.radial.terms import Terms, gradients
from pymc_bnp.solvers.radial.weights import Weights

_CHUNK = 250_000  # covariances held at once
_KEPT = 25_000_000  # loadings kept for the gradient; beyond that they are computed twice


class Whitening:
    """`matrix` turns f at the anchors into inducing variables that are standard normal."""

    def __init__(self, kernel: Kernel, anchors: Array, mixing: Array | None) -> None:
        self.kernel, self.anchors, self.is_triangular = kernel, anchors, mixing is None
        self.variance = kernel.variances.sum()
        own = cross(kernel, anchors, anchors) + JITTER * self.variance * np.eye(len(anchors))
        root = lower_root(own if mixing is None else mixing.T @ own @ mixing)
        inverse = dtrtri(root, lower=True)[0]
        self.matrix = inverse if mixing is None else inverse @ mixing.T

    def loadings(self, coordinates: Array) -> Array:
        """Return the covariances of the inducing variables, one in each row, with f."""
        covariances = cross(self.kernel, self.anchors, coordinates).T
        if self.is_triangular:
            return dtrmm(1.0, self.matrix, covariances, lower=True, overwrite_b=True)
        return self.matrix @ covariances


class TitsiasBound(ValueAndGradient):
    """The collapsed bound, from `(*the kernel's parameters, log_scales, mean, noise)`."""

    ranks, default_output = (0, 1, 1, 1, 1, 0, 0), 0

    def __init__(
        self, anchors: Array, mixing: Array | None, terms: Terms, data: Observations
    ) -> None:
        self.anchors, self.mixing = terms.coordinates(anchors), mixing
        self.coordinates, self.layout = terms.coordinates(data.points), terms.layout(data.points)
        self.gains, self.centre = data.noise_weights**-0.5, data.y.mean()
        self.columns = terms.columns(data)
        self.constant = np.log(2 * np.pi * data.noise_weights).sum()
        self.size = len(anchors) if mixing is None else mixing.shape[1]

    def chunks(self, whitening: Whitening) -> Iterator[tuple[slice, Array]]:
        """Yield some rows, and as columns their loadings, features, one and y, times the gain."""
        step = max(_CHUNK // len(self.anchors), 256)
        for start in range(0, len(self.gains), step):
            rows = slice(start, start + step)
            loadings = whitening.loadings(self.coordinates[rows])
            stacked = np.hstack([loadings.T, self.columns[:, rows].T])
            stacked *= self.gains[rows, None]
            yield rows, stacked.T

    def gram(self, chunks: Iterable[tuple[slice, Array]]) -> Array:
        """Return the Gram matrix of the chunks' rows, at a noise variance of 1."""
        return reduce(np.add, (chunk @ chunk.T for _, chunk in chunks))

    def weights(self, gram: Array, scales: Array, mean: float, noise: float) -> Weights:
        """Return the posterior of the inducing variables, and then the finite terms' weights."""
        return Weights(gram / noise, np.r_[np.ones(self.size), scales], mean - self.centre)

    def trace(self, whitening: Whitening, gram: Array) -> float:
        """Return tr(K − Q)."""
        return whitening.variance * (self.gains @ self.gains) - gram.diagonal()[: self.size].sum()

    def forward(self, *inputs: Array) -> list:
        *parameters, log_scales, mean, noise = inputs
        kernel, size, count = self.layout.kernel(*parameters), self.size, len(self.gains)
        whitening = Whitening(kernel, self.anchors, self.mixing)
        kept = list(self.chunks(whitening)) if size * count <= _KEPT else []
        gram = self.gram(kept or self.chunks(whitening))
        weights = self.weights(gram, np.exp(log_scales), float(mean), float(noise))
        total, d_gram, d_log_scales, d_mean = weights.evidence()
        trace = self.trace(whitening, gram)
        total -= (self.constant + count * np.log(noise) + trace / noise) / 2
        d_noise = ((trace / 2 - np.sum(d_gram * gram)) / noise - count / 2) / noise

        d_cross = whitening.matrix.T @ (2 * d_gram[:size] + np.eye(size, len(gram))) / noise
        sums = Sums.like(kernel)
        for rows, chunk in kept or self.chunks(whitening):
            chunk *= self.gains[rows]
            pullback_cross(kernel, self.anchors, self.coordinates[rows], chunk.T @ d_cross.T, sums)
        d_own = -d_cross @ gram[:, :size] @ whitening.matrix / 2
        pullback_cross(kernel, self.anchors, self.anchors, d_own, sums)
        d_parameters = gradients(kernel, [sums])
        d_parameters[1] += JITTER * np.trace(d_own) - self.gains @ self.gains / (2 * noise)
        return [total, *d_parameters, d_log_scales[size:], d_mean, d_noise]
