"""What the other layers need from PyTensor and numba. Nothing here knows about priors."""

from pymc_bnp.backend import assembly  # noqa: F401  # it registers how graphs are compiled
