"""The default choice of solver."""

from dataclasses import dataclass

from pymc_bnp.backend.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes import Process
from pymc_bnp.solvers.base import Expansion, Response, Solver, TooLargeError
from pymc_bnp.solvers.basis import Basis
from pymc_bnp.solvers.basis.sizing import MAX_FEATURES, at_unit_scale
from pymc_bnp.solvers.exact import MAX_SITES, Exact
from pymc_bnp.solvers.inducing import Inducing
from pymc_bnp.solvers.markov import Markov
from pymc_bnp.solvers.markov.system import obstacle
from pymc_bnp.solvers.radial import terms
from pymc_bnp.solvers.vecchia import Vecchia

_QUICKLY_EXACT = 500  # sites
_FEW_INDUCING = 300  # with more, a gradient costs ten times the Vecchia solver's


@dataclass(frozen=True)
class Auto(Solver):
    """The Markov solver where it serves, else a basis if one is lean, else the exact solver.

    A rough process gets no basis, which would smooth it, unless it is a trend beside smooth terms
    and the response shows that nothing is lost. Past the limits of those solvers, a smooth
    regression gets inducing points if a few are enough, and the rest get Vecchia's.
    """

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        if obstacle(process) is None and any(term.is_rough for term in process.terms):
            return Markov().expand(process, points, response)
        sites = len(distinct_rows(points)[0])
        if response and sites > _QUICKLY_EXACT and _is_trend_and_smooth(process):
            if whole := Basis().if_possible(process, points, response, whole=True):
                return whole
        if sites <= MAX_SITES and not all(term.has_lean_basis for term in process.terms):
            return Exact().expand(process, points, response)
        is_integrated = response is not None and response.can_integrate
        is_radial = terms.obstacle(process, "vecchia", is_integrated) is None
        if any(term.is_rough for term in process.terms):
            if is_radial:
                return Vecchia().expand(process, points, response)
            raise TooLargeError(
                f"x has {sites:,} distinct rows, and a rough process is computed exactly on at "
                f"most {MAX_SITES:,}. Matern has no limit, nor has Brownian with one input. "
                "Or pass solver='basis', which leaves out the finest detail."
            )
        if response is None and is_radial and not process.has_lean_basis:
            return Vecchia().expand(process, points, response)
        try:
            return Basis().expand(process, points, response)
        except TooLargeError:
            # With this many sites the exact solver would be slower than the refused basis.
            if sites <= MAX_FEATURES:
                return Exact().expand(process, points, response)
            if not is_radial:
                raise
        if response and is_integrated:
            if few := Inducing.if_enough(process, points, response, _FEW_INDUCING):
                # They come from a fit that holds at any roughness, so the ladder may stop early.
                is_lean = process.has_lean_basis and response.has_statistics
                basis = is_lean and Basis().if_possible(process, points, response, is_smooth=True)
                return basis or few
        return Vecchia().expand(process, points, response)


def _is_trend_and_smooth(process: Process) -> bool:
    """Whether one Markov term, which learns only its scale, stands beside terms with lean bases."""
    others = [term for term in process.terms if not term.has_lean_basis]
    return len(others) == 1 and bool(others[0].state_block and at_unit_scale(others[0]))


def read_solver(solver: Solver | str) -> Solver:
    named = {one.__name__.lower(): one for one in (Auto, Basis, Exact, Markov, Vecchia, Inducing)}
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, str) and solver in named:
        return named[solver]()
    raise ValueError(
        f"solver must be one of {list(named)} or a bnp.solvers object; got {solver!r}."
    )
