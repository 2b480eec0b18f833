"""Size a density's basis from its sample."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array
from pymc_bnp.models.parameters import log_prior
from pymc_bnp.processes import Process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols import HasSizing
from pymc_bnp.solvers import Basis
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.basis.sizing import MAX_FEATURES
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.density.evidence import PLAUSIBLE_NATS, DensityFit, scan_roughness
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.solvers.roughness import RoughnessScan

# From pairs of a term and its basis, and a sample, to a grid that resolves them.
SpaceFor = Callable[[list[tuple[Process, Any]], Array], DensitySpace]

_MOST_SCORED = 1_500  # features
_GRID_ROWS = 20_000
_LIKELY_NATS = 3.0


def grown(
    expansion: BasisExpansion,
    process: Process,
    solver: Basis,
    space_for: SpaceFor,
    given: Array,
    y: Array,
    rho: float,
) -> BasisExpansion:
    """Return a larger basis, if the sample makes likely a roughness that this one cannot serve."""
    roughness = process.hyperparameters.get(str(process.roughness))
    if not isinstance(roughness, Variable) or solver.size or solver.max_bandwidth:
        return expansion
    process = process.require(HasSizing)
    prior = log_prior(pm.modelcontext(None), roughness)
    scan = score_roughnesses(process, prior, space_for, given, y, _MOST_SCORED, rho)
    if not scan or scan.deficit(0) < PLAUSIBLE_NATS:  # the sample shows no detail
        return expansion
    information = rho * len(y)
    if not any(expansion.shortfall(one, information) for one in scan.within(_LIKELY_NATS)):
        return expansion
    request = solver.request(expansion.sites)
    plausible = [one.require(HasSizing) for one in scan.within(PLAUSIBLE_NATS)]
    basis = process.basis_for(request, plausible, information, tight=False)
    # The pilot and `diagnose` judge a basis that the limits leave too small.
    points, bandwidth = np.c_[given, y], process.bandlimit(basis) * process.domain.span.min()
    while basis.size > expansion.size:
        if _grid(space_for, process, basis, points, MAX_FEATURES):
            return BasisExpansion([basis], expansion.sites)
        bandwidth *= 0.93
        basis = process.generous_basis(replace(request, max_bandwidth=bandwidth))
    return expansion


def score_roughnesses(
    process: Process,
    prior: Callable[[Any], float],
    space_for: SpaceFor,
    given: Array,
    y: Array,
    limit: int,
    rho: float = 1.0,
) -> RoughnessScan[DensityFit]:
    """Score the process's trials of up to `limit` features. `given` may have no columns."""
    is_conditional = bool(given.shape[1])
    points = np.c_[given, y] if is_conditional else y[:: -(-len(y) // _GRID_ROWS)]
    return scan_roughness(
        process.require(HasSizing).trials(BasisRequest(len(y))),
        lambda version: prior(version.hyperparameters[str(version.roughness)]),
        lambda version, basis: _grid(space_for, version, basis, points, limit),
        given if is_conditional else given[:1],
        y,
        rho,
    )


def _grid(
    space_for: SpaceFor, process: Process, basis: Any, points: Array, limit: int
) -> DensitySpace | None:
    if basis.size <= limit:
        with suppress(TooLargeError):
            return space_for([(process, basis)], points)
    return None
