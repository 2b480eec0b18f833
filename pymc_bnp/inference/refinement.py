"""Choose the resolution at which each function's basis serves some values of its process."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.traversal import applys_between

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.snapshot import Snapshot, field_of, present_inputs
from pymc_bnp.processes import Process
from pymc_bnp.solvers.evaluation import AtInputs
from pymc_bnp.solvers.resolution import (
    LEVELS_PER_OCTAVE,
    Resolution,
    basis_at,
    exact_resolution,
    is_exact,
    padded,
)

MAX_FEATURES, MAX_EXACT_SITES = 4_000, 2_000
_MAX_LEVEL = 12 * LEVELS_PER_OCTAVE
# A mode at the edge of a basis moves on once the basis grows, and the posterior spreads about it.
_SPARE_LEVELS = LEVELS_PER_OCTAVE // 2
# With this many features for each site, a gradient costs about what the exact solver's does.
_FEATURES_PER_SITE = 2.5


def resolutions_for(pilot: Pilot, points: Sequence[Array]) -> dict[str, Resolution]:
    """Return the present resolutions, raised where these points need it and the limits allow."""
    snapshot, found = pilot.snapshot, dict(pilot.snapshot.resolutions)
    for rv in snapshot.coefficients:
        can_grow = rv.owner.op.growth and snapshot.model.rvs_to_transforms[rv] is not None
        if can_grow and rv.name in pilot.fields and not is_exact(found[rv.name]):
            versions = [
                (pilot.process(rv.name, at), pilot.information(rv.name, at))
                for at in points
                if pilot.shortfall(rv.name, at)
            ]
            if versions:
                found[rv.name] = _raised(snapshot, rv, versions) or found[rv.name]
    return found


def _raised(
    snapshot: Snapshot, rv: Tensor, versions: list[tuple[Process, float]]
) -> Resolution | None:
    built, model = rv.owner.op.field, snapshot.model
    present = padded(built, snapshot.resolutions[rv.name])
    needed = [
        _needed_level([(one.terms[i], own) for one, own in versions], basis, built.expansion, level)
        for i, (basis, level) in enumerate(zip(built.expansion.bases_by_term, present, strict=True))
    ]
    points = present_inputs(model, rv)
    sites = len(distinct_rows(points)[0])
    # The number of coefficients must tell the exact solver from the basis that was built.
    is_small = sites <= MAX_EXACT_SITES and sites != built.expansion.size
    exact = exact_resolution(points) if rv.owner.op.growth.may_be_exact and is_small else None
    if exact and not _is_read_only_at_sites(snapshot, rv, exact):
        exact = None
    limit = min(MAX_FEATURES, _FEATURES_PER_SITE * sites) if exact else MAX_FEATURES
    for spare in (_SPARE_LEVELS, 0) if max(needed) < _MAX_LEVEL else ():
        levels = tuple(new + spare * (new > old) for new, old in zip(needed, present, strict=True))
        finer = field_of(model, rv, levels).expansion
        features = sum(basis.size for basis in finer.bases_by_term if basis)
        if features <= limit and finer.size != built.expansion.size:
            return levels
    return exact


def _needed_level(
    versions: list[tuple[Process, float]], basis: Any, expansion: Any, start: int
) -> int:
    """Return the lowest level from `start` that serves one term, or else `_MAX_LEVEL`."""
    if basis is None:  # another solver serves this term
        return start
    term = versions[0][0]
    for level in range(start, _MAX_LEVEL):
        finer = basis_at(term, basis, level)
        if finer.size > MAX_FEATURES:
            break
        if not any(expansion.term_shortfall(one, finer, own) for one, own in versions):
            return level
    return _MAX_LEVEL


def _is_read_only_at_sites(snapshot: Snapshot, rv: Tensor, exact: Resolution) -> bool:
    """Return whether the exact solver can give f wherever the model reads it."""
    model = snapshot.model
    field = field_of(model, rv, exact)
    nodes = applys_between([], [*model.basic_RVs, *model.potentials, *model.deterministics])
    own = [node for node in nodes if isinstance(node.op, AtInputs) and node.inputs[0] is rv]
    return all(node.op.can_read(field, node.inputs[2]) for node in own)
