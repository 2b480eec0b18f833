"""A process on a graph as a sum of fields with sparse precisions."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy import sparse

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.processes.base import Process


@dataclass(frozen=True, eq=False)
class SparseRoot:
    """The field w[i] = weights[i] @ w + exp(log_sd[i]) · u[i], less its mean on each component.

    u is standard normal, and `weights` is strictly lower triangular, with sorted indices.
    `position` has the row of each node. `component` has, for each row, the number of the component
    that sums to zero, or −1 if the row is unconstrained. A component's first row has no parents
    and an sd of 10, and the weights in each of its other rows add up to 1.
    """

    weights: sparse.csr_array
    log_sd: Array
    position: Array
    component: Array


class HasSparseRoots(Process, implied_by=("sparse_roots",)):
    """f is a sum of independent fields on the same nodes, each times its scale."""

    @property
    def sparse_roots(self) -> Sequence[SparseRoot]:
        """The fields at unit scale, which depend on no hyperparameter."""
        raise self._lacks("sparse_roots")

    @property
    def root_scales(self) -> Sequence[Numeric]:
        """The standard deviation that multiplies each field."""
        raise self._lacks("root_scales")

    def nodes(self, points: Array) -> Array:
        """Return the node of each encoded input."""
        raise self._lacks("nodes")
