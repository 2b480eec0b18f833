"""The solver for a function with several outputs."""

from contextlib import suppress

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.outputs import Outputs
from pymc_bnp.processes.protocols import HasBasis, has_lean_basis
from pymc_bnp.solvers.auto import Auto, expand
from pymc_bnp.solvers.base import Expansion, Solver, TooLargeError
from pymc_bnp.solvers.basis import Basis
from pymc_bnp.solvers.costs import WITH_COEFFICIENTS
from pymc_bnp.solvers.exact import MAX_SITES, Exact
from pymc_bnp.solvers.outputs.expansion import correlated_basis

_MOST_COEFFICIENTS = 12_000  # whose Hessian is dense


def expand_outputs(solver: Solver, process: Outputs, points: Array) -> Expansion:
    """Independent outputs are groups. Correlated ones take a basis or the exact solver."""
    if process.loadings is None:
        return expand(solver, process, points, None)
    if not isinstance(solver, Auto | Basis | Exact):
        raise ValueError("correlated=True needs solver='auto', 'basis' or 'exact'.")
    if isinstance(solver, Basis):
        return _on_basis(solver, process, points)
    sites = len(distinct_rows(points)[0])
    if isinstance(solver, Auto) and _suits_basis(process, sites):
        with suppress(*[TooLargeError] * (sites <= MAX_SITES)):
            return _on_basis(Basis(), process, points)
    if sites > MAX_SITES:
        raise TooLargeError(
            f"x's distinct rows times the outputs are {sites:,}, and correlated outputs of this "
            f"process are computed exactly on at most {MAX_SITES:,}. Use smooths of one or two "
            "inputs, or correlated=False."
        )
    return Exact().expand(process, points, None)


def _suits_basis(process: Outputs, sites: int) -> bool:
    """A rough term takes one only where the exact solver is slow. A fit then checks its size."""
    is_possible = all(
        has_lean_basis(term) or (isinstance(term, HasBasis) and len(term.input_axes) <= 2)
        for term in process.inner.terms
    )
    is_slow = WITH_COEFFICIENTS.neighbors(sites, is_smooth=False) is not None
    return has_lean_basis(process) or (is_possible and is_slow)


def _on_basis(solver: Basis, process: Outputs, points: Array) -> Expansion:
    expansion = correlated_basis(solver.expand(process, points, None), process)
    if expansion.size > _MOST_COEFFICIENTS:
        raise TooLargeError(
            f"The correlated outputs have {expansion.size:,} coefficients, and the limit is "
            f"{_MOST_COEFFICIENTS:,}. Use fewer outputs, terms or groups, or correlated=False."
        )
    return expansion
