"""A process as a function of a Laplacian's eigenvalues, for manifolds and graphs."""

from typing import Self

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.processes.base import Process


class HasSpectrum(Process, implied_by=("log_spectrum", "at_length")):
    """Its `place` wraps it in an `Intrinsic`, which makes a kernel and a basis of the spectrum."""

    def log_spectrum(self, eigenvalues: Array) -> Numeric:
        """Return the log variances of the eigenfunctions' coefficients, up to a constant."""
        raise self._lacks("log_spectrum")

    def at_length(self, ls: float) -> Self:
        """Return the version with this lengthscale and a scale of 1."""
        raise self._lacks("at_length")
