"""Choose the resolution at which each function's basis serves some values of its process."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from pymc.model import BaseModel
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.skew import skew_at
from pymc_bnp.inference.snapshot import Snapshot, coefficients_of, field_of, present_inputs
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.grouped import copies_of
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.protocols import HasBasis
from pymc_bnp.solvers.base import LEVELS_PER_OCTAVE
from pymc_bnp.solvers.basis.solver import MAX_COEFFICIENTS, distinct_features, is_sized_by_pilot
from pymc_bnp.solvers.costs import WITH_COEFFICIENTS
from pymc_bnp.solvers.evaluation import AtInputs
from pymc_bnp.solvers.radial.terms import Terms, obstacle
from pymc_bnp.solvers.resolution import (
    NARROWER,
    Resolution,
    basis_at,
    is_at_sites,
    padded,
    resolution_at_sites,
    stretches_in,
    top_level,
    with_stretches,
)
from pymc_bnp.solvers.vecchia.metric import metric_of

_MAX_REFINED_SIZE, _MAX_EXACT_SITES, _MAX_VECCHIA_SITES = 4_000, 2_000, 50_000
_MAX_LEVEL = 12 * LEVELS_PER_OCTAVE
# A mode at the edge of a basis moves on once the basis grows, and the posterior spreads about it.
_SPARE_LEVELS = LEVELS_PER_OCTAVE // 2
# With this many features for each site, a gradient costs about what the exact solver's does.
_FEATURES_PER_SITE = 2.5
# A coarser basis takes another pilot, so it must save this share of the features, and this many.
_SAVED_SHARE, _SAVED_FEATURES = 0.4, 100
_OMITTED_SHARE = 0.002  # of the posterior variance of f, at the roughest plausible values
_FEWEST_FEATURES = 16
_SCAN_LEVELS = 3
_FIRST_SIZE, _FEW_GROUPS = 100, 8  # features of one input, which reach a bandwidth of about 30
_FIRST_LEVELS = 6 * LEVELS_PER_OCTAVE


def resizable(pilot: Pilot) -> dict[str, Tensor]:
    """Return the coefficients, by name, whose basis a fit may change."""
    adaptable = _adaptable(pilot).items()
    return {name: rv for name, rv in adaptable if pilot.fields[name].expansion.bases_by_term}


def _adaptable(pilot: Pilot) -> dict[str, Tensor]:
    snapshot = pilot.snapshot
    return {
        rv.name: rv
        for rv in snapshot.coefficients
        if rv.owner.op.growth and snapshot.model.rvs_to_transforms[rv] is not None
        if rv.name in pilot.fields
    }


def _versions(pilot: Pilot, name: str, points: Sequence[Array]) -> list[tuple[Process, Array]]:
    """Return a function's process at each point, with the data's precision on each term."""
    return [(pilot.process(name, at), pilot.information(name, at).clip(1e-300)) for at in points]


def _of_term(versions: list[tuple[Process, Array]], i: int) -> list[tuple[Process, float]]:
    return [(process.terms[i], information[i]) for process, information in versions]


def first_resolutions(model: BaseModel) -> dict[str, Resolution]:
    """Return where the search starts: at few knots, and at small bases for many terms or groups.

    The built ones serve any draw from the prior. These grow again where the data call for it.
    """
    found = {}
    for rv in coefficients_of(model):
        field = rv.owner.op.field
        bases, terms = field.expansion.bases_by_term, field.process.fill(rv.owner.inputs[2:]).terms
        may_change = rv.owner.op.growth and model.rvs_to_transforms[rv] is not None
        if may_change and is_sized_by_pilot(field.process) and bases:
            found[rv.name] = tuple(map(_first_level, terms, bases, strict=True))
        if may_change and (layout := field.expansion.first_layout()):
            found[rv.name] = padded(field, found.get(rv.name, ())) + layout
    return found


def _first_level(term: Process, basis: Any) -> int:
    own = [leaf.hyperparameters.get(str(leaf.roughness)) for leaf in leaves(term).values()]
    if basis is None or not any(isinstance(one, Variable) for one in own):
        return 0
    dimensions = sum(leaf.domain.ndim for leaf in leaves(term).values())
    size = _FIRST_SIZE / (3 if copies_of(basis).count > _FEW_GROUPS else 1) * 3 ** (dimensions - 1)
    levels = range(0, -_FIRST_LEVELS, -1)
    small = (one for one in levels if distinct_features([basis_at(term, basis, one)]) <= size)
    return next(small, -_FIRST_LEVELS)


def finer_resolutions(
    pilot: Pilot, points: Sequence[Array], most_sites: float = np.inf
) -> dict[str, Resolution]:
    """Return the present resolutions, raised where these points need it and the limits allow.

    A function on up to `most_sites` may leave its basis instead.
    """
    found = dict(pilot.snapshot.resolutions)
    for name, rv in resizable(pilot).items():
        if versions := _versions(pilot, name, [at for at in points if pilot.shortfall(name, at)]):
            found[name] = _raised(pilot.snapshot, rv, versions, most_sites) or found[name]
    return found


def stretched_resolutions(pilot: Pilot, point: Array) -> dict[str, Resolution]:
    """Return the present resolutions, with neighbours that suit the lengthscales of a point."""
    found = dict(pilot.snapshot.resolutions)
    for name, rv in _adaptable(pilot).items():
        if rv.owner.op.growth.may_stretch or is_at_sites(found[name]):
            factors = pilot.fields[name].expansion.stretches(pilot.process(name, point))
            if factors is not None:
                found[name] = with_stretches(rv.owner.op.field, found[name], factors)
    return found


def knot_resolutions(pilot: Pilot, point: Array) -> dict[str, Resolution]:
    """Return the present resolutions, with knots that serve the function at a point."""
    found = dict(pilot.snapshot.resolutions)
    for name, rv in _adaptable(pilot).items():
        if rv.owner.op.growth.may_stretch:
            [(process, information)] = _versions(pilot, name, [point])
            skew = skew_at(pilot, name, point)
            if layout := pilot.fields[name].expansion.layout_for(process, information, skew):
                found[name] = padded(rv.owner.op.field, found[name]) + layout
    return found


def coarser_resolutions(pilot: Pilot, points: Sequence[Array]) -> dict[str, Resolution]:
    """Return the present resolutions, lowered where a much smaller basis serves all the points."""
    snapshot, found = pilot.snapshot, dict(pilot.snapshot.resolutions)
    for name, rv in resizable(pilot).items():
        built, size = rv.owner.op.field, pilot.fields[name].expansion.size
        if size < _SAVED_FEATURES + _FEWEST_FEATURES:
            continue
        versions, levels = _versions(pilot, name, points), [*padded(built, found[name])]
        for i, basis in enumerate(built.expansion.bases_by_term):
            if basis is not None and _may_shrink(pilot, name, built.process.terms[i]):
                own = _of_term(versions, i)
                levels[i] = _lowest_level(own, basis, built.expansion, levels[i])
                if rv.owner.op.growth.may_narrow:
                    levels[i] = _narrowest_level(own, basis, built.expansion, levels[i])
        smaller = field_of(snapshot.model, rv, tuple(levels)).expansion.size
        # The number of coefficients must tell this basis from the one that was built.
        is_distinct = smaller != built.expansion.size or not any(levels)
        if is_distinct and size - smaller >= max(_SAVED_SHARE * size, _SAVED_FEATURES):
            found[name] = (*levels, *stretches_in(built, found[name]))
    return found


def _may_shrink(pilot: Pilot, name: str, term: Process) -> bool:
    """Whether a term is smooth, and its basis was built for a roughness that the pilot profiles."""
    values = [leaf.hyperparameters.get(str(leaf.roughness)) for leaf in leaves(term).values()]
    scanned = [one for one in pilot.terms if one.coefficients == name and one.roughness]
    is_profiled = bool(scanned) and all(
        pilot.trials[one] and set(one.roughness) <= set(pilot.snapshot.positions) for one in scanned
    )
    return is_profiled and not term.is_rough and any(isinstance(one, Stored) for one in values)


def _lowest_level(
    versions: list[tuple[Process, float]], basis: Any, expansion: Any, start: int
) -> int:
    """Return the lowest level from `start` at which one term keeps its posterior."""

    def variances(at: Any) -> Array:
        """Roughly, the posterior variance of f under each version."""
        logs = [(one.require(HasBasis).log_weights(at), own) for one, own in versions]
        return np.array([(1 / (own + np.exp(-2 * log))).sum() for log, own in logs])

    term = versions[0][0]
    whole = variances(basis_at(term, basis, start))
    for level in range(start, -_MAX_LEVEL, -1):
        coarser = basis_at(term, basis, level - 1)
        if (
            distinct_features([coarser]) < _FEWEST_FEATURES
            or any(expansion.term_shortfall(one, coarser, own) for one, own in versions)
            or not (variances(coarser) > (1 - _OMITTED_SHARE) * whole).all()
        ):
            return level
    return start


def _narrowest_level(
    versions: list[tuple[Process, float]], basis: Any, expansion: Any, start: int
) -> int:
    """Raise a lone bandwidth's least value, to a step of the scan below the plausible ones."""
    term = versions[0][0]
    if sum(leaf.domain.ndim for leaf in leaves(term).values()) > 1:
        return start

    def fails(steps: int) -> bool:
        narrower = basis_at(term, basis, start - NARROWER * steps)
        return any(expansion.term_shortfall(one, narrower, own) for one, own in versions)

    steps = bisect_left(range(_MAX_LEVEL), True, key=fails) - 1 - _SCAN_LEVELS
    narrowest = start - NARROWER * max(steps, 0)
    is_smaller = basis_at(term, basis, narrowest).size < basis_at(term, basis, start).size
    return narrowest if is_smaller and steps < _MAX_LEVEL - 1 - _SCAN_LEVELS else start


def _raised(
    snapshot: Snapshot, rv: Tensor, versions: list[tuple[Process, Array]], most_sites: float
) -> Resolution | None:
    """Return the resolution that serves these versions of a function, if the limits allow one."""
    built, model = rv.owner.op.field, snapshot.model
    present = padded(built, snapshot.resolutions[rv.name])
    needed = [
        _needed_level(_of_term(versions, i), basis, built.expansion, level)
        for i, (basis, level) in enumerate(zip(built.expansion.bases_by_term, present, strict=True))
    ]
    sites = len(distinct_rows(present_inputs(model, rv))[0])
    may_leave = rv.owner.op.growth.may_leave_basis and sites <= most_sites
    without_basis = cache(lambda: _without_basis(snapshot, rv, versions[0][0], sites))
    for spare in (_SPARE_LEVELS, 0) if max(needed) < _MAX_LEVEL else ():
        levels = tuple(new + spare * (new > old) for new, old in zip(needed, present, strict=True))
        finer = field_of(model, rv, levels).expansion
        features = distinct_features(finer.bases_by_term)
        is_too_large = features > _MAX_REFINED_SIZE or finer.size > MAX_COEFFICIENTS
        if is_too_large or finer.size == built.expansion.size:
            continue
        is_costly = may_leave and features > _FEATURES_PER_SITE * sites
        if not (is_costly and without_basis()):
            return levels + stretches_in(built, snapshot.resolutions[rv.name])
    return without_basis() if may_leave else None


def _needed_level(
    versions: list[tuple[Process, float]], basis: Any, expansion: Any, start: int
) -> int:
    """Return the lowest level from `start` that serves one term, or else `_MAX_LEVEL`."""
    if basis is None:  # another solver serves this term
        return start
    term = versions[0][0]
    for level in range(top_level(start), _MAX_LEVEL):
        finer = basis_at(term, basis, level)
        if distinct_features([finer]) > _MAX_REFINED_SIZE:
            break
        if not any(expansion.term_shortfall(one, finer, own) for one, own in versions):
            return level
    return _MAX_LEVEL


def _without_basis(
    snapshot: Snapshot, rv: Tensor, fitted: Process, sites: int
) -> Resolution | None:
    """Return Vecchia's solver where the exact one would be slow, or else that, if either serves."""
    is_slow = WITH_COEFFICIENTS.neighbors(sites, is_smooth=True) is not None
    found = _at_sites(snapshot, rv, fitted) if is_slow and sites <= _MAX_VECCHIA_SITES else None
    return found or (_at_sites(snapshot, rv) if sites <= _MAX_EXACT_SITES else None)


def _at_sites(snapshot: Snapshot, rv: Tensor, fitted: Process | None = None) -> Resolution | None:
    """Return the exact solver's resolution, or Vecchia's for a `fitted` process, if it serves."""
    model, built = snapshot.model, rv.owner.op.field
    resolution = resolution_at_sites(points := present_inputs(model, rv))
    if fitted:
        if obstacle(fitted, "vecchia", has_features=False):
            return None
        metric = metric_of(Terms(fitted, has_features=False).kernel(points))
        resolution = with_stretches(built, resolution, metric)
    field = field_of(model, rv, resolution)
    nodes = applys_between([], [*model.basic_RVs, *model.potentials, *model.deterministics])
    own = [node for node in nodes if isinstance(node.op, AtInputs) and node.inputs[0] is rv]
    is_read_at_sites = all(node.op.can_read(field, node.inputs[2]) for node in own)
    # The number of coefficients must tell it from the basis that was built.
    return resolution if is_read_at_sites and field.expansion.size != built.expansion.size else None
