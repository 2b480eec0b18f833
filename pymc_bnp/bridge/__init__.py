"""All that touches the internals of PyMC, PyTensor and numba. Nothing here knows about priors."""

# They say how a graph that holds our Ops is compiled and batched.
from pymc_bnp.bridge import assembly, batching, vectorising  # noqa: F401
