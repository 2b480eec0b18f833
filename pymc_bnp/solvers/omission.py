"""Size the sparse solver's knots for clustered data, whether or not a basis stands beside."""

from pymc_bnp.solvers.base import Expansion
from pymc_bnp.solvers.mixed import MixedExpansion
from pymc_bnp.solvers.sparse.expansion import SparseExpansion


def for_concentrated_data(expansion: Expansion, rows: float) -> Expansion:
    """Have the knots chosen as if at most this many rows shared the data's precision."""
    if isinstance(expansion, MixedExpansion):
        return expansion.evolve(rest=for_concentrated_data(expansion.rest, rows))
    if isinstance(expansion, SparseExpansion) and rows < expansion.rows:
        return expansion.evolve(rows=max(round(rows), 1))
    return expansion
