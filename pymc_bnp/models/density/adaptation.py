"""Choose a density's default base, and the size of its basis, from the sample."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bnp.backend.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.margins import Margin
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.models.density.grids import fit_space
from pymc_bnp.models.parameters import log_prior
from pymc_bnp.processes import Process, SqExp
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.solvers import Basis
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.basis.sizing import MAX_FEATURES
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.density.evidence import PLAUSIBLE_NATS, Rung, climb
from pymc_bnp.solvers.density.space import DensitySpace

_FEWEST_ROWS, _COMPARED_ROWS = 20, 20_000
# Bases are compared on about as many features as a column can have, alone or among others.
_FEATURES_ALONE, _FEATURES_SHARED = 200, 50
_MOST_FEATURES = 1_500
# What a mixture must gain, in all and for each component that was fitted to the same sample.
_LEAST_GAIN, _COMPONENT_NATS = 10.0, 2.0
_JUMP_BANDWIDTH = 12.0  # a smoother fit shows that the density has no jump
_LIKELY_NATS = 3.0


def takes_any_base(process: Process) -> bool:
    """Return whether the process says nothing of lengths, whose meaning a base would change."""
    return type(process) is SqExp and all(
        one is None for one in (process.bandwidth, process.ls, process.domain)
    )


def with_best_base(margin: Margin, values: Array, is_alone: bool) -> Margin:
    """Replace the plain default base by a mixture, if the marginal likelihood clearly favours it."""
    if len(values) < _FEWEST_ROWS or len(np.unique(values)) < 3:
        return margin
    values = np.sort(values)
    step = -(-len(values) // _COMPARED_ROWS)
    y = values[step // 2 :: step, None]
    limit = _FEATURES_ALONE if is_alone else _FEATURES_SHARED
    plain = _best_rung(margin, y, limit)
    best, to_beat = margin, plain.score + _LEAST_GAIN
    for graded in (False, True):
        if graded and best is margin and plain.version.pace < _JUMP_BANDWIDTH:
            break
        followed = margin.following(values, graded)
        assert followed.base
        score = _best_rung(followed, y, limit).score - _COMPONENT_NATS * len(followed.base[1][0])
        if score > to_beat:
            best, to_beat = followed, score
    return best


def _best_rung(margin: Margin, y: Array, limit: int) -> Rung:
    """Fit the default process under this base."""
    low, high = margin.levels
    bandwidth, prior = _default_bandwidth()
    box = Box(np.array([0]), np.array([low]), np.array([high - low]))
    rungs = _climb(SqExp(bandwidth).evolve(domain=box), prior, [margin], y, limit)
    return max(rungs, key=lambda rung: rung.score)


@cache
def _default_bandwidth() -> tuple[Variable, Callable[[Any], float]]:
    with pm.Model(model=None) as model:
        bandwidth = GammaBandwidth("bandwidth")
    return bandwidth, log_prior(model, bandwidth)


def grown(
    expansion: BasisExpansion,
    process: Process,
    solver: Basis,
    margins: list[Margin],
    points: Array,
    rho: float,
) -> BasisExpansion:
    """Return a larger basis, if the sample makes likely a bandwidth that this one does not serve."""
    if type(process) is not SqExp or solver.size or solver.max_bandwidth:
        return expansion
    if not isinstance(roughness := process.hyperparameters[process.roughness], Variable):
        return expansion
    prior = log_prior(pm.modelcontext(None), roughness)
    rungs = _climb(process, prior, margins, points, _MOST_FEATURES, rho)
    top, information = max((rung.score for rung in rungs), default=0.0), rho * len(points)

    def within(nats: float) -> list[Any]:
        return [rung.version for rung in rungs if rung.score > top - nats]

    if not any(expansion.shortfall(one, information) for one in within(_LIKELY_NATS)):
        return expansion
    request = solver.request(expansion.sites)
    basis = process.basis_for(request, within(PLAUSIBLE_NATS), information, tight=False)
    # The pilot and `diagnose` judge a basis that the limits leave too small.
    while basis.size > expansion.size and not _grid(process, basis, margins, points, MAX_FEATURES):
        basis = process._basis(request, basis.slowest, 0.95 * basis.top)
    return BasisExpansion([basis], expansion.sites) if basis.size > expansion.size else expansion


def _grid(
    process: Process, basis: Any, margins: list[Margin], points: Array, limit: int
) -> DensitySpace | None:
    if basis.size <= limit:
        with suppress(TooLargeError):
            return fit_space([(process, basis)], margins, points, points.shape[1] > len(margins))
    return None


def _climb(
    process: Process,
    prior: Callable[[Any], float],
    margins: list[Margin],
    points: Array,
    limit: int,
    rho: float = 1.0,
) -> list[Rung]:
    given, y = np.split(points, [-len(margins)], axis=1)
    few = points if given.shape[1] else points[:: -(-len(points) // _COMPARED_ROWS)]
    return climb(
        process.trials(BasisRequest(len(points))),
        lambda version: prior(version.hyperparameters[version.roughness]),
        lambda version, basis: _grid(version, basis, margins, few, limit),
        given if given.shape[1] else np.zeros((1, 0)),
        y,
        rho,
    )
