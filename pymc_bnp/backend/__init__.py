"""What the other layers need from PyTensor and numba. Nothing here knows about priors."""

# They say how a graph that holds our Ops is compiled and batched.
from pymc_bnp.backend import assembly, batching, vectorising  # noqa: F401
