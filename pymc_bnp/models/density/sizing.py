"""Size a density's bases from its sample, for any process on any domain.

A scan of each smooth term's roughness finds where the posterior lies. If that does not show the
usual bases to be enough, the process is fitted on ever larger ones, until they hold all that the
data inform or the marginal likelihood stops changing.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.finite import Finite
from pymc_bnp.models.parameters import log_prior
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.intrinsic import Intrinsic
from pymc_bnp.processes.protocols import HasBasis, HasSizing, is_finite
from pymc_bnp.processes.rescaled import Rescaled
from pymc_bnp.solvers import Basis
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.basis.sizing import MAX_FEATURES
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.density.base import DensityGrid
from pymc_bnp.solvers.density.evidence import PLAUSIBLE_NATS, DensityFit, scan_roughness
from pymc_bnp.solvers.density.mode import DensityMode, Hyperparameters, nearest_mode
from pymc_bnp.solvers.density.sample import DensitySample, frequency_left
from pymc_bnp.solvers.roughness import RoughnessScan

# From pairs of a term and its basis, and a sample, to a grid that resolves them.
type SpaceFor = Callable[[list[tuple[Process, Any]], DensitySample], DensityGrid]

MOST_COEFFICIENTS = 10_000  # of all the groups
_MOST_SCORED, _FIRST_FITTED, _FEWEST_FEATURES = 1_500, 64, 16  # features
_GRID_ROWS = 20_000
_FEW_ROWS = 30  # which inform no more of a rough term than its usual basis holds
_LIKELY_NATS = 3.0
_ALL_SITES = 10**12
_LARGEST_SCALE = 1e3  # past which a scan has stopped among versions far too smooth
_MOST_REFINEMENT = 4  # of the usual grid, along each axis
_PAST_A_COMB = 1.5  # times its frequency
_NEAR_THE_END, _HEADROOM = 2 / 3, 2.25  # times a basis's highest frequency
_STEPS = 1, 0.75, 0.5, 0.25  # in doublings of a basis
# Nats for each row that the last step gained, from which a basis at its limit is said to smooth
# the density, is refused, and is refused one step early. Doubling gains log 2 for point masses.
_VISIBLE, _UNRESOLVED, _HOPELESS = 0.005, 0.05, 0.3


@dataclass(eq=False)
class _Term:
    """One term, whose basis is the usual one after some `doublings` of its size."""

    process: Any
    usual: Any
    information: float
    sites: int  # that a sample of this size usually resolves
    scanned: list[Process] = field(default_factory=list)  # the versions that its scan finds likely
    plausible: list[Process] = field(default_factory=list)  # if the scan has gone past them all
    fitted: list[Process] = field(default_factory=list)  # the last mode, and versions about it
    frequency: float = 0.0  # that the basis must reach, since the residuals have shown it
    doublings: float = 0.0
    gain: float = np.nan  # in the log marginal likelihood, when the basis last grew
    is_at_limit: bool = False  # so that the basis cannot double again

    def at(self, doublings: float) -> Any:
        ndim = max(sum(leaf.domain.ndim for leaf in leaves(self.process).values()), 1)
        multiple = 2 ** (doublings / ndim)
        return self.process.finer_basis(self.usual, multiple) if doublings else self.usual

    @property
    def basis(self) -> Any:
        return self.at(self.doublings)

    def shortfall(self, basis: Any, sites: int = _ALL_SITES, versions: Any = None) -> str | None:
        """With as many sites as features, only a smooth term can have one."""
        each = versions or [*self.fitted, *self.scanned]
        found = (one.require(HasBasis).shortfall(basis, self.information, sites) for one in each)
        return next(filter(None, found), None)

    def is_served_by(self, basis: Any) -> bool:
        """A rough term informs features without end, so the marginal likelihood has a say."""
        if self.is_whole(basis):
            return True
        if self.frequency and self.process.bandlimit(basis) < self.frequency:
            return False
        if not self.gain < _LIKELY_NATS:
            # A fit on too small a basis may settle for smoothness, so a large gain calls for more.
            is_rising = self.gain > max(PLAUSIBLE_NATS, _VISIBLE * self.information)
            return not (is_rising or self.shortfall(basis))
        if self.doublings < 0:  # the usual basis is kept in any case
            return not (self.shortfall(self.usual) or self.shortfall(basis, basis.size))
        if self.is_at_limit:
            return not self.shortfall(basis, self.resolved(basis))
        # A loss shows no more detail, but does show that the truncation changes the posterior.
        return not self.shortfall(basis, basis.size if self.gain > -_LIKELY_NATS else self.sites)

    def resolved(self, basis: Any) -> int:
        """The sites at which the pilot and `diagnose` ask for no more than this basis, if any."""
        # A smooth process on a manifold asks for up to three functions for each.
        counts = self.sites, basis.size, basis.size // 3
        return next((one for one in counts if not self.shortfall(basis, one)), self.sites)

    @property
    def least_basis(self) -> Any:
        """The usual basis, or as little of the last doubling as serves."""
        if self.doublings <= 0:
            return self.usual
        smaller = (self.at(max(self.doublings - step, 0)) for step in _STEPS)
        return next(filter(self.is_served_by, smaller), self.basis)

    @property
    def lean_basis(self) -> Any:
        """Twice the least that serves what is plausible, since every group has a copy of it."""
        doublings = 0
        while self.plausible and (half := self.at(doublings - 2)).size >= _FEWEST_FEATURES:
            if self.shortfall(half, versions=self.plausible):
                break
            doublings -= 1
        return self.at(doublings)

    def with_headroom(self, basis: Any, limit: int) -> Any:
        """Return a finer basis if a smooth term's fit comes near the end of this one."""
        is_near = self.shortfall(self.process.finer_basis(basis, _NEAR_THE_END))
        finer = self.process.finer_basis(basis, _HEADROOM)
        return finer if is_near and finer.size <= limit else basis

    @property
    def is_smooth(self) -> bool:
        return isinstance(self.process, Rescaled | Intrinsic) and self.process.is_sized_by_response

    def is_whole(self, basis: Any) -> bool:
        """Whether the process has no other features."""
        return is_finite(self.process) or basis.size >= self.most_features

    @property
    def most_features(self) -> float:
        domain = self.process.domain
        return domain.capacity + domain.unlisted if isinstance(domain, Finite) else np.inf


def grown(
    expansion: BasisExpansion,
    process: Process,
    solver: Basis,
    space_for: SpaceFor,
    sample: DensitySample,
    is_rounded: bool = False,
) -> tuple[BasisExpansion, int]:
    """Return bases that serve the posterior, and the least nodes that normalise it, or refuse.

    These fits take values as exact. If a lone column `is_rounded`, the pilot averages over its
    cells and may find a somewhat rougher mode, so the basis leaves room for that.
    """
    pairs = list(zip(process.terms, expansion.bases, strict=True))
    terms = [_Term(*pair, sample.totals.max(), expansion.sites) for pair in pairs]
    limit = min(MAX_FEATURES, MOST_COEFFICIENTS // len(sample.totals))
    if solver.is_by_hand or all(term.is_whole(term.usual) for term in terms):
        return expansion, 0
    if not _grid(space_for, pairs, sample, limit):  # the piece refuses it
        return expansion, 0
    start: dict[Variable, Any] = {}
    verdicts = [_scan(term, space_for, sample, limit, start) for term in terms if term.is_smooth]
    is_alone = len(terms) == len(verdicts) == 1
    if all(verdicts) and is_alone and len(sample.totals) > 1:
        return BasisExpansion([terms[0].lean_basis], expansion.sites), 0
    if all(verdicts) and (is_alone or len(sample.y) < _FEW_ROWS):
        bases, sites, nodes = list(expansion.bases), expansion.sites, 0
    else:
        nodes = _double(terms, *_hyperparameters(process, start), space_for, sample, limit)
        bases = [term.least_basis for term in terms]
        sites = min(term.resolved(basis) for term, basis in zip(terms, bases, strict=True))
    if is_rounded and is_alone:
        bases = [terms[0].with_headroom(bases[0], min(limit, _MOST_SCORED))]
    return BasisExpansion(bases, sites), nodes


def _scan(
    term: _Term, space_for: SpaceFor, sample: DensitySample, limit: int, start: dict[Variable, Any]
) -> bool:
    """Return whether a smooth term's usual basis would serve it alone, and note its best values."""
    own = term.process.hyperparameters
    if not isinstance(roughness := own[term.process.roughness], Variable):
        return True  # for which the usual basis was built
    # Only a periodogram carries a scan past a valley, so elsewhere `_double` takes over, for less.
    limit = min(limit, _MOST_SCORED if sample.points.shape[1] == 1 else term.usual.size)
    prior = log_prior(pm.modelcontext(None), roughness)

    def fine_space_for(pairs: list[tuple[Process, Any]], rows: DensitySample) -> DensityGrid:
        is_coarse = pairs[0][1].size < term.usual.size and not sample.given.size
        return space_for([(term.process, term.usual)] if is_coarse else pairs, rows)

    if not (scan := score_roughnesses(term.process, prior, fine_space_for, sample, limit)):
        return True
    if (best := scan.best.version.hyperparameters)["scale"] > _LARGEST_SCALE:
        return False
    start |= {value: best[name] for name, value in own.items() if isinstance(value, Variable)}
    if scan.deficit(-1) > PLAUSIBLE_NATS:
        term.plausible = scan.within(PLAUSIBLE_NATS)
    if scan.deficit(0) < PLAUSIBLE_NATS:  # the sample shows no detail
        return True
    term.scanned = scan.within(_LIKELY_NATS)
    return scan.deficit(-1) > _LIKELY_NATS and not term.shortfall(term.usual)


def _hyperparameters(process: Process, start: dict[Variable, Any]) -> tuple[Hyperparameters, Array]:
    """Return what is learnt, and its logarithms at `start` or else at the priors' medians."""
    model, variables = pm.modelcontext(None), list(dict.fromkeys(process.values(Variable)))
    draws = pm.draw(variables, 9, random_seed=0, mode="FAST_COMPILE") if variables else []
    values = [
        np.broadcast_to(start.get(variable, np.median(own, axis=0)), own.shape[1:])
        for variable, own in zip(variables, draws, strict=True)
    ]
    priors = [log_prior(model, variable) for variable in variables]
    sizes = [value.size for value in values]

    def version(logs: Array) -> Process:
        parts = zip(variables, np.split(np.exp(logs), np.cumsum(sizes)), strict=False)
        found = {one: part if one.ndim else float(part[0]) for one, part in parts}
        return process.map(lambda _, one: found[one] if isinstance(one, Variable) else one)

    def log_priors(logs: Array) -> Array:
        owners = np.arange(len(sizes)).repeat(sizes)
        return np.array([priors[i](value) for i, value in zip(owners, np.exp(logs), strict=True)])

    return Hyperparameters(version, log_priors), np.log(
        np.concatenate([[], *map(np.ravel, values)])
    )


def _double(
    terms: list[_Term],
    family: Hyperparameters,
    logs: Array,
    space_for: SpaceFor,
    sample: DensitySample,
    limit: int,
) -> int:
    """Fit small bases, and double those that do not serve. Return the least size of the grid."""

    def grid() -> DensityGrid | None:
        # A coarser grid than the usual one would reward peaks between its nodes.
        pairs = [(term.process, term.at(max(term.doublings, 0))) for term in terms]
        return _grid(space_for, pairs, sample, limit)

    for term in terms:
        term.doublings = -max(np.floor(np.log2(term.usual.size / _FIRST_FITTED)), 0)
        while term.doublings < 0 and term.shortfall(term.basis):
            term.doublings += 1
    space, step, total, short = grid(), 1.0, sample.counts.sum(), terms
    assert space
    rows, last, nodes, is_first = sample.condensed(space), None, 0, True
    most_nodes = space.size * _MOST_REFINEMENT**space.width
    while True:
        bases, space = [term.basis for term in terms], space.refined_to(nodes)
        mode = nearest_mode(family, logs, bases, space, rows, last)
        if not mode and max(term.doublings for term in terms) >= 0:
            if space.margins and space.refined().size <= most_nodes:
                nodes = space.size + 1
                continue
        gain, size = mode.score - last.score if mode and last else np.nan, _size(terms)
        is_last = 2 * size > limit and sum(term.most_features for term in short) > limit
        for term in short:
            term.is_at_limit = is_last
            # Where there is detail, a second fit must confirm the first.
            term.gain = np.inf if np.isnan(gain) and (term.scanned or not is_first) else gain
        if not (short := _short_terms(terms, mode, sample, limit) if mode else terms):
            return nodes
        if step < 1 or (is_last and gain > _HOPELESS * total):
            break
        before = [term.doublings for term in short]
        for step in (*_STEPS, 0):
            for term, own in zip(short, before, strict=True):
                term.doublings = own + step
            if _size(terms) > size and (larger := grid()):
                space = larger
                break
        if not step:
            break
        logs, last, is_first = mode.logs if mode else logs, mode, False
    _judge_limit(short, gain if mode else np.inf, total)
    return nodes


def _size(terms: list[_Term]) -> int:
    return sum(term.basis.size for term in terms)


def _short_terms(
    terms: list[_Term], mode: DensityMode, sample: DensitySample, limit: int
) -> list[_Term]:
    """Tell each term what the fit asks of it, and return those whose bases must grow."""
    # A comb beyond a basis leaves no mark on the fit.
    frequency = _PAST_A_COMB * frequency_left(mode.space, mode.f, sample)
    for i, term in enumerate(terms):
        term.fitted = [version.terms[i] for version in mode.likely]
        may_follow = frequency and term.process.values(Variable) and not term.is_whole(term.usual)
        reach = term.process.bandlimit(term.usual) * limit / term.usual.size if may_follow else 0
        term.frequency = frequency if frequency < reach else 0
    return [term for term in terms if not term.is_served_by(term.basis)]


def _judge_limit(short: list[_Term], gain: float, total: float) -> None:
    """Refuse bases that can grow no more and are far too small, and warn if they are a little."""
    is_flat = gain < PLAUSIBLE_NATS
    sites = [term.resolved(term.basis) if is_flat else term.basis.size for term in short]
    pairs = zip(short, sites, strict=True)
    found = (term.shortfall(term.basis, count, term.fitted[:1]) for term, count in pairs)
    remedy = next(filter(None, found), None)
    # Where only the prior asks for more, the pilot decides.
    has_detail = not is_flat or any(term.scanned for term in short)
    detail = "The sample shows finer detail than the largest automatic basis resolves"
    if (remedy and has_detail) or gain > max(PLAUSIBLE_NATS, _UNRESOLVED * total):
        raise TooLargeError(
            f"{detail}. If its peaks are rounded or repeated values, give resolution=. Otherwise "
            "narrow the domain, or give each cluster a density of its own. "
            + (remedy or "To smooth that detail, pass solver=bnp.solvers.Basis(size=).")
        )
    if gain > max(PLAUSIBLE_NATS, _VISIBLE * total):
        warnings.warn(
            f"{detail}, so its sharpest features may be smoothed. For more functions, pass "
            "solver=bnp.solvers.Basis(size=).",
            skip_file_prefixes=(str(Path(__file__).parent),),
        )


def score_roughnesses(
    process: Process,
    prior: Callable[[Any], float],
    space_for: SpaceFor,
    sample: DensitySample,
    limit: int,
) -> RoughnessScan[DensityFit]:
    """Score the process's trials of up to `limit` features."""
    return scan_roughness(
        process.require(HasSizing).trials(BasisRequest(len(sample.y))),
        lambda version: prior(version.hyperparameters[str(version.roughness)]),
        lambda version, basis: _grid(space_for, [(version, basis)], sample, limit),
        sample,
    )


def _grid(
    space_for: SpaceFor, pairs: list[tuple[Process, Any]], sample: DensitySample, limit: int
) -> DensityGrid | None:
    if sum(basis.size for _, basis in pairs) > limit:
        return None
    if not sample.given.size:  # a conditional density's limit counts every row
        sample = sample.at(slice(None, None, -(-len(sample.y) // _GRID_ROWS)))
    with suppress(TooLargeError):
        return space_for(pairs, sample)
    return None
