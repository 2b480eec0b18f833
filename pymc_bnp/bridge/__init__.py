"""All that touches the internals of PyMC, PyTensor and numba. Nothing here knows about priors."""

# They say how a graph that holds our Ops is compiled and batched. No kernel reads them, so they
# are imported in the form that `caching.source_key` does not follow.
import pymc_bnp.bridge.assembly
import pymc_bnp.bridge.batching
import pymc_bnp.bridge.constants
import pymc_bnp.bridge.merging
import pymc_bnp.bridge.vectorising  # noqa: F401
