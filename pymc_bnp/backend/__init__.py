"""What the other layers need from PyTensor and numba. Nothing here knows about priors."""

from pymc_bnp.backend import assembly, vectorising  # noqa: F401  # they change how graphs compile
