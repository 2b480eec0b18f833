"""The default choice of solver."""

from dataclasses import dataclass

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes import Process
from pymc_bnp.processes.protocols import has_lean_basis, state_block
from pymc_bnp.solvers.base import Expansion, Response, Solver, TooLargeError
from pymc_bnp.solvers.basis import Basis
from pymc_bnp.solvers.basis.sizing import MAX_FEATURES, at_unit_scale, features_needed
from pymc_bnp.solvers.exact import MAX_SITES, Exact
from pymc_bnp.solvers.inducing import Inducing
from pymc_bnp.solvers.markov import Markov
from pymc_bnp.solvers.markov.system import obstacle
from pymc_bnp.solvers.radial import terms
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.vecchia import Vecchia
from pymc_bnp.solvers.vecchia.rough import RoughFit

_QUICKLY_EXACT, _SLOWLY_EXACT = 500, 800  # sites


@dataclass(frozen=True)
class Auto(Solver):
    """The Markov solver where it serves, else a basis if one is lean, else the exact solver.

    A rough process gets no basis, which would smooth it, unless it is a trend beside smooth terms
    and the response shows that nothing is lost. Past the limits of those solvers, a smooth
    regression gets inducing points if a few are enough, and the rest get Vecchia's. Where the
    response shows fine detail, a rough fit comes first, and no basis is taken that would miss it.
    """

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        if obstacle(process) is None and any(term.is_rough for term in process.terms):
            return Markov().expand(process, points, response)
        sites = len(distinct_rows(points)[0])
        if response and sites > _QUICKLY_EXACT and _is_trend_and_smooth(process):
            if whole := Basis().if_possible(process, points, response, whole=True):
                return whole
        is_integrated = response is not None and response.can_integrate
        is_radial = terms.obstacle(process, "vecchia", is_integrated) is None
        is_rough = any(term.is_rough for term in process.terms)
        if sites <= MAX_SITES and not has_lean_basis(process):
            is_slow = sites > _SLOWLY_EXACT and is_integrated and is_radial and not is_rough
            if is_slow and response and response.final:
                if few := Inducing.if_enough(RoughFit(Terms(process), points, response)):
                    return few
            return Exact().expand(process, points, response)
        if is_rough:
            if is_radial:
                return Vecchia().expand(process, points, response)
            raise TooLargeError(
                f"x has {sites:,} distinct rows, and a rough process is computed exactly on at "
                f"most {MAX_SITES:,}. Matern has no limit, nor has Brownian with one input. "
                "Or pass solver='basis', which leaves out the finest detail."
            )
        if response is None and is_radial and not has_lean_basis(process):
            return Vecchia().expand(process, points, response)
        fit = RoughFit(Terms(process), points, response) if response and is_radial else None
        least = _least_features(fit, sites) if fit and _may_overlook_detail(fit, sites) else 0
        try:
            basis = least <= MAX_FEATURES and Basis().expand(process, points, response)
            if basis and basis.size >= least:
                return basis
        except TooLargeError:
            if sites > MAX_FEATURES and not is_radial:
                raise
        # With this many sites the exact solver would be slower than the refused basis.
        if sites <= MAX_FEATURES:
            return Exact().expand(process, points, response)
        if fit and is_integrated and (few := Inducing.if_enough(fit)):
            return _smooth_basis(process, fit, sites) or few
        return Vecchia().expand(process, points, response, fit)


def _may_overlook_detail(fit: RoughFit, sites: int) -> bool:
    """Whether a basis's ladder could: it thins many rows, and moves a term's inputs together."""
    is_blind = sites > MAX_FEATURES or any(one.is_by_input for one in fit.roughnesses)
    return is_blind and fit.has_fine_detail


def _least_features(fit: RoughFit, sites: int) -> float:
    """Return the size of the least basis that resolves the fit."""
    return sum(features_needed(*pair, Basis().request(sites)) for pair in fit.versions)


def _smooth_basis(process: Process, fit: RoughFit, sites: int) -> Expansion | None:
    """Return a basis whose ladder may stop early, since the fit found nothing much rougher."""
    if not (has_lean_basis(process) and fit.response.has_statistics):
        return None
    if (least := _least_features(fit, sites)) > MAX_FEATURES:
        return None
    basis = Basis().if_possible(process, fit.points, fit.response, is_smooth=True)
    return basis if basis and basis.size >= least else None


def _is_trend_and_smooth(process: Process) -> bool:
    """Whether one Markov term, which learns only its scale, stands beside terms with lean bases."""
    others = [term for term in process.terms if not has_lean_basis(term)]
    return len(others) == 1 and bool(state_block(others[0]) and at_unit_scale(others[0]))


def read_solver(solver: Solver | str) -> Solver:
    named = {one.__name__.lower(): one for one in (Auto, Basis, Exact, Markov, Vecchia, Inducing)}
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, str) and solver in named:
        return named[solver]()
    raise ValueError(
        f"solver must be one of {list(named)} or a bnp.solvers object; got {solver!r}."
    )
