"""The choice of solver."""

from contextlib import suppress
from dataclasses import dataclass

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import reporting
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.parametric import Constant, Parametric
from pymc_bnp.processes.protocols import has_lean_basis, is_finite, state_block
from pymc_bnp.processes.sum import sum_of
from pymc_bnp.solvers.base import Expansion, Response, Solver, TooLargeError
from pymc_bnp.solvers.basis import Basis
from pymc_bnp.solvers.basis.sizing import MAX_FEATURES, at_unit_scale, features_needed
from pymc_bnp.solvers.basis.solver import is_sized_by_pilot
from pymc_bnp.solvers.costs import MARGINALIZED, WITH_COEFFICIENTS
from pymc_bnp.solvers.deep import expand_deep, is_deep
from pymc_bnp.solvers.exact import MAX_SITES, Exact
from pymc_bnp.solvers.inducing import Inducing
from pymc_bnp.solvers.markov import Markov
from pymc_bnp.solvers.markov.system import obstacle
from pymc_bnp.solvers.mixed import MixedExpansion
from pymc_bnp.solvers.radial import terms
from pymc_bnp.solvers.radial.terms import Terms
from pymc_bnp.solvers.selection.solver import expand_selecting, selects
from pymc_bnp.solvers.sparse import Sparse
from pymc_bnp.solvers.sparse.sizing import MAX_NODES
from pymc_bnp.solvers.sparse.structure import structure_of
from pymc_bnp.solvers.vecchia import Vecchia
from pymc_bnp.solvers.vecchia.rough import RoughFit

_FEW_SITES, _EXACT_SITES, _NODES_PER_SITE = 64, 100, 20
_INTEGRATED_SITES = 5_000  # up to which Vecchia's marginal likelihood is fast enough
_MAX_MIXED_TABLE = 20_000_000  # features times sites
_MAX_STORED_SITES = 20_000  # with more, a regression's draws should not hold each coefficient


@dataclass(frozen=True)
class Auto(Solver):
    """The Markov solver where it serves, else a basis if one is lean, else whatever costs allow.

    That is the exact solver on few inputs. On more, each term of a sum gets a solver that suits it:
    a field gets the sparse one, a smooth regression gets inducing points if a few are enough, and
    the rest get Vecchia's, with as many neighbours as keep the time level. A rough process gets no
    basis, which would smooth it, unless it is a trend beside smooth terms and the response shows
    that nothing is lost.

    Examples
    --------
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y, solver=bnp.solvers.Auto())
    """

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        return _Choice(process, points, response).expansion()


@dataclass(frozen=True)
class AutoForFineMaps(Auto):
    """As `Auto`, but a smooth field gets the sparse solver too, since its basis would be large."""

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        terms = process.terms
        lean = [i for i, one in enumerate(terms) if has_lean_basis(one) and not is_field(one)]
        others = [one for i, one in enumerate(terms) if i not in lean]
        is_served = all(map(structure_of, others)) and not _has_heavy_tails(process)
        if not (is_served and any(map(is_field, others))):
            return super().expand(process, points, response)
        if lean:
            return _mixed(process, lean, Sparse(), points)
        return Sparse().expand(process, points, response)


def is_field(term: Process) -> bool:
    """Return whether the sparse solver serves a term as a function of several inputs."""
    return bool((found := structure_of(term)) and len(found.factors[0].input_axes) > 1)


def expand(solver: Solver, process: Process, points: Array, response: Response | None) -> Expansion:
    """Return the process as the solver computes it at these inputs."""
    with reporting("Choosing a solver and its size"):
        response = response if process.is_linear else None  # which only sizes a linear model
        named = None if isinstance(solver, Auto) else solver
        if is_deep(process):
            return expand_deep(named, process, points, response)
        if selects(process) and (found := expand_selecting(named, process, points, response)):
            return found
        if beside := _beside(solver, process):
            return _mixed(process, beside, solver, points)
        if not (process.is_linear or isinstance(solver, Auto | Basis)):
            raise ValueError("Monotone is not Gaussian, so it needs solver='auto' or 'basis'.")
        return solver.expand(process, points, response)


def _beside(solver: Solver, process: Process) -> list[int]:
    """Return the terms that take a basis beside a solver that the user named.

    A model matrix always does, so that the draws hold its coefficients, and a monotone term has no
    other form. So does a season, or any other smooth term, beside Markov ones, and a level or
    a baseline beside fields.
    """
    if isinstance(solver, Auto | Basis):
        return []
    own = process.terms
    is_markov = isinstance(solver, Markov) and any(one.is_rough and state_block(one) for one in own)
    is_sparse = isinstance(solver, Sparse) and any(map(structure_of, own))

    def is_left_over(term: Process) -> bool:
        return (is_markov and not state_block(term)) or (is_sparse and not structure_of(term))

    found = [
        i
        for i, term in enumerate(own)
        if _needs_basis(term) or (is_left_over(term) and has_lean_basis(term))
    ]
    found += [i for i, term in enumerate(own) if found and i not in found and is_finite(term)]
    return sorted(found) if len(found) < len(own) else []


def _needs_basis(term: Process) -> bool:
    is_matrix = all(isinstance(leaf, Constant | Parametric) for leaf in leaves(term).values())
    return is_matrix or not term.is_linear


def _mixed(process: Process, on_basis: list[int], solver: Solver, points: Array) -> Expansion:
    """Give some terms a basis, and the others to the solver."""
    own, sites = process.terms, len(distinct_rows(points)[0])
    others = [i for i in range(len(own)) if i not in on_basis]
    # Each feature meets each site in a gradient, so the pilot may refine a small basis.
    basis = Basis().for_sites(sum_of(own, on_basis), _FEW_SITES).evolve(sites=sites)
    if isinstance(solver, Inducing):
        raise ValueError("solver='inducing' takes no slopes, factors or effects. Use 'auto'.")
    rest = expand(solver, sum_of(own, others), points, None)
    # A fit that chooses its knots starts from far fewer than were built.
    if basis.size * rest.size > _MAX_MIXED_TABLE and not rest.first_layout():
        raise TooLargeError(
            f"The rough terms have {rest.size:,} sites and the others {basis.size:,} features; "
            f"their product may be at most {_MAX_MIXED_TABLE:,}. Round x so that rows repeat."
        )
    return MixedExpansion(basis, rest, on_basis, others)


class _Choice:
    def __init__(self, process: Process, points: Array, response: Response | None) -> None:
        self.process, self.points, self.response = self.given = process, points, response
        self.sites = len(distinct_rows(points)[0])
        self.is_integrated = response is not None and response.can_integrate
        self.is_radial = terms.obstacle(process, "vecchia", self.is_integrated) is None
        self.is_smooth = not any(term.is_rough for term in process.terms)
        costs = MARGINALIZED if self.is_integrated else WITH_COEFFICIENTS
        self.neighbors = costs.neighbors(self.sites, self.is_smooth)
        self.fit = (
            RoughFit(Terms(process), points, response) if response and self.is_radial else None
        )

    def expansion(self) -> Expansion:
        if not self.is_smooth and obstacle(self.process) is None:
            return Markov().expand(*self.given)
        lean = [i for i, term in enumerate(self.process.terms) if has_lean_basis(term)]
        needs_basis = any(map(_needs_basis, self.process.terms))
        if len(lean) == len(self.process.terms):
            return Basis().expand(*self.given) if needs_basis else self._basis() or self._at_sites()
        if needs_basis:
            return _mixed(self.process, lean, Auto(), self.points)
        rest = [i for i in range(len(self.process.terms)) if i not in lean]
        if found := self._sparse(lean, rest):
            return found
        if self.neighbors is None:
            is_markov = obstacle(sum_of(self.process.terms, rest)) is None
            return (is_markov and self._mixed(lean, rest)) or Exact().expand(*self.given)
        if self.response and _is_trend_and_smooth(self.process):
            if whole := Basis().if_possible(self.process, self.points, self.response, whole=True):
                return whole
        return self._mixed(lean, rest) or self._at_sites()

    def _basis(self) -> Expansion | None:
        """Return none that would miss detail which a rough fit finds."""
        fit, sites = self.fit, self.sites
        least = _least_features(fit, sites) if fit and _may_overlook_detail(fit, sites) else 0
        try:
            basis = Basis().expand(*self.given) if least <= MAX_FEATURES else None
        except TooLargeError:
            # With this many sites the exact solver would be slower than the refused basis.
            if sites > MAX_FEATURES and not self.is_radial:
                raise
            return None
        return basis if basis and basis.size >= least else None

    def _mixed(self, lean: list[int], others: list[int]) -> Expansion | None:
        """Give a basis to the terms that have a lean one, if one solver serves all the others."""
        rest = sum_of(self.process.terms, others)
        is_markov = obstacle(rest) is None
        if not lean or _has_heavy_tails(self.process):
            return None
        if not is_markov and (self.is_radial or terms.obstacle(rest, "vecchia", False)):
            return None
        if self.is_radial and self.is_integrated and self.sites > _MAX_STORED_SITES:
            return None
        with suppress(TooLargeError):
            return _mixed(self.process, lean, Auto(), self.points)
        return None

    def _sparse(self, lean: list[int], others: list[int]) -> Expansion | None:
        """Give the sparse solver the terms without a lean basis, unless another is cheaper."""
        rest = sum_of(self.process.terms, others)
        is_served = all(map(structure_of, rest.terms)) and not _has_heavy_tails(self.process)
        is_exact_cheap = self.neighbors is None and (self.is_integrated or not rest.is_rough)
        if not is_served or obstacle(rest) is None or is_exact_cheap or self.sites <= _EXACT_SITES:
            return None
        # Integrating f out needs no knots, so it holds any detail on any number of sites.
        has_many = _INTEGRATED_SITES < self.sites <= MAX_NODES
        if self.is_integrated and self.is_radial and not (has_many and rest.is_rough):
            return None
        found = (
            _mixed(self.process, lean, Sparse(), self.points)
            if lean
            else Sparse().expand(*self.given)
        )
        # A product has a node for every place at every time, however few of those were observed.
        pairs = max(found.term_sizes(len(self.process.terms))[i] for i in others)
        return None if self.sites <= MAX_SITES and pairs > _NODES_PER_SITE * self.sites else found

    def _at_sites(self) -> Expansion:
        fit, is_exact_possible = self.fit, self.sites <= MAX_SITES
        if self.neighbors is None or (is_exact_possible and not self.is_radial):
            return Exact().expand(*self.given)
        if not self.is_radial:
            if self.is_smooth:
                return Basis().expand(*self.given)
            raise TooLargeError(
                f"x has {self.sites:,} distinct rows, and a rough process is computed exactly on "
                f"at most {MAX_SITES:,}. Matern has no limit, nor has Brownian with one input. "
                "Or pass solver='basis', which leaves out the finest detail."
            )
        # Inducing points suit one response, and neighbours any that may take its place.
        if fit and self.is_smooth and self.is_integrated:
            if (fit.response.final or not is_exact_possible) and (few := Inducing.if_enough(fit)):
                return _smooth_basis(self.process, fit, self.sites) or few
        return Vecchia(self.neighbors).expand(*self.given, fit)


def _has_heavy_tails(process: Process) -> bool:
    return any("mixing" in one.hyperparameters for one in leaves(process).values())


def _may_overlook_detail(fit: RoughFit, sites: int) -> bool:
    """Whether a basis's sizing could: it thins many rows, and moves a term's inputs together."""
    is_blind = sites > MAX_FEATURES or any(one.is_by_input for one in fit.roughnesses)
    return is_blind and fit.has_fine_detail


def _least_features(fit: RoughFit, sites: int) -> float:
    """Return the size of the least basis that resolves the fit."""
    return sum(features_needed(*pair, Basis().request(sites)) for pair in fit.versions)


def _smooth_basis(process: Process, fit: RoughFit, sites: int) -> Expansion | None:
    """Return a basis whose sizing may stop early, since the fit found nothing much rougher."""
    if is_sized_by_pilot(process) or not (has_lean_basis(process) and fit.response.has_statistics):
        return None
    if (least := _least_features(fit, sites)) > MAX_FEATURES:
        return None
    basis = Basis().if_possible(process, fit.points, fit.response, is_smooth=True)
    return basis if basis and basis.size >= least else None


def _is_trend_and_smooth(process: Process) -> bool:
    """Whether one Markov term, which learns only its scale, stands beside terms with lean bases."""
    others = [term for term in process.terms if not has_lean_basis(term)]
    if is_sized_by_pilot(process):
        return False
    return len(others) == 1 and bool(state_block(others[0]) and at_unit_scale(others[0]))


def read_solver(solver: Solver | str) -> Solver:
    """Return the solver that `solver=` names."""
    kinds = Auto, Basis, Exact, Markov, Sparse, Vecchia, Inducing
    named = {one.__name__.lower(): one for one in kinds}
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, str) and solver in named:
        return named[solver]()
    raise ValueError(
        f"solver must be one of {list(named)} or a bnp.solvers object; got {solver!r}."
    )
