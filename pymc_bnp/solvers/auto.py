"""The default choice of solver."""

from dataclasses import dataclass

from pymc_bnp.backend.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes import Process
from pymc_bnp.solvers.base import Expansion, Response, Solver, TooLargeError
from pymc_bnp.solvers.basis import Basis
from pymc_bnp.solvers.basis.sizing import MAX_FEATURES
from pymc_bnp.solvers.exact import MAX_SITES, Exact


@dataclass(frozen=True)
class Auto(Solver):
    """A basis where one is small enough, and the exact solver otherwise."""

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        sites = len(distinct_rows(points)[0])
        if sites <= MAX_SITES and not all(term.has_lean_basis for term in process.terms):
            return Exact().expand(process, points, response)
        try:
            return Basis().expand(process, points, response)
        except TooLargeError:
            # With this many sites the exact solver would be slower than the refused basis.
            if sites > MAX_FEATURES:
                raise
            return Exact().expand(process, points, response)


def read_solver(solver: Solver | str) -> Solver:
    named = {"auto": Auto, "basis": Basis, "exact": Exact}
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, str) and solver in named:
        return named[solver]()
    raise ValueError(
        f"solver must be one of {list(named)} or a bnp.solvers object; got {solver!r}."
    )
