"""What the solvers share that hold f at the distinct inputs, and nowhere else."""

import numpy as np
from scipy import sparse

from pymc_bnp.backend.arrays import Array
from pymc_bnp.backend.linking import Held
from pymc_bnp.processes.base import Orders


class SiteDesign:
    """The linear map that gives each row its site's value."""

    def __init__(self, index: Array, sites: int, held: Held) -> None:
        self.index, self.sites, self.rows, self.held = index, sites, len(index), held
        self._matrix = sparse.csr_array(
            (np.ones(self.rows), index, np.arange(self.rows + 1)), (self.rows, sites)
        )

    def apply(self, values: Array) -> Array:
        return values[self.index]

    def adjoint(self, values: Array) -> Array:
        return self._matrix.T @ values

    def gram(self, precision: Array, other: "SiteDesign") -> sparse.csr_array:
        return self._matrix.T @ sparse.diags_array(precision) @ other._matrix


def check_at_sites(solver: str, index: Array, derivative: Orders) -> Array:
    """Return each row's site, where -1 stands for none."""
    if derivative is not None or (index < 0).any():
        raise ValueError(
            f"Under solver={solver!r} a likelihood can use f only at the x that it was built on. "
            "Build the model on the new x, or use solver='basis'."
        )
    return index
