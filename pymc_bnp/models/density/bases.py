"""Choose a density's default base, and whether its rounding matters, from the sample."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.margins import Margin
from pymc_bnp.hyperpriors import GammaBandwidth
from pymc_bnp.models.density.grids import fit_space
from pymc_bnp.models.density.sizing import score_roughnesses
from pymc_bnp.models.parameters import log_prior
from pymc_bnp.processes import Process, SqExp
from pymc_bnp.solvers.density.evidence import DensityFit

_FEWEST_ROWS, _COMPARED_ROWS = 10, 20_000
# Bases are compared on about as many features as a column can have, alone or among others.
_FEATURES_ALONE, FEATURES_SHARED = 200, 50
# What a mixture must gain, in all and for each component that was fitted to the same sample.
_LEAST_GAIN, _COMPONENT_NATS = 10.0, 2.0
_STEEPEST = 100.0  # a scale of f, past which trajectories diverge where the density vanishes
_JUMP_BANDWIDTH = 12.0  # a smoother fit shows that the density has no jump


def takes_any_base(process: Process) -> bool:
    """Return whether the process says nothing of lengths, whose meaning a base would change."""
    return type(process) is SqExp and all(
        one is None for one in (process.bandwidth, process.ls, process.domain)
    )


def with_best_base(margin: Margin, values: Array, is_alone: bool) -> Margin:
    """Replace the plain base by a mixture, if the marginal likelihood clearly favours that."""
    if len(values) < _FEWEST_ROWS or len(np.unique(values)) < 3:
        return margin
    values = np.sort(values)
    limit = _FEATURES_ALONE if is_alone else FEATURES_SHARED
    plain = _best_fit(margin, values, limit)
    best, to_beat = margin, plain.score + _LEAST_GAIN
    if plain.version.hyperparameters["scale"] > _STEEPEST:
        to_beat = -np.inf
    for graded in (False, True):
        if graded and best is margin and plain.version.pace < _JUMP_BANDWIDTH:
            break
        followed = margin.following(values, graded)
        assert followed.base
        components = len(followed.base[1][0])
        score = _best_fit(followed, values, limit).score - _COMPONENT_NATS * components
        if score > to_beat:
            best, to_beat = followed, score
    return best


def with_simplest_rounding(margin: Margin, values: Array, features: int) -> Margin:
    """Give every value the same cell, unless a basis this large would then fit the ties."""
    if margin.rounding.is_uniform or margin.has_mixture:
        return margin
    even, values = margin.evenly_rounded(), np.sort(values)
    own, simple = (_best_fit(one, values, features).version.pace for one in (margin, even))
    return margin if simple > max(2 * own, _JUMP_BANDWIDTH) else even


def _best_fit(margin: Margin, ordered: Array, limit: int) -> DensityFit:
    """Fit the default process under this base."""
    step = -(-len(ordered) // _COMPARED_ROWS)
    y, (low, high) = ordered[step // 2 :: step, None], margin.levels
    bandwidth, prior = _default_bandwidth()
    box = Box([0], np.array([low]), np.array([high - low]))
    process, space_for = SqExp(bandwidth).evolve(domain=box), partial(fit_space, [margin])
    return score_roughnesses(process, prior, space_for, y[:, :0], y, limit).best


@cache
def _default_bandwidth() -> tuple[Variable, Callable[[Any], float]]:
    with pm.Model(model=None) as model:
        bandwidth = GammaBandwidth("bandwidth")
    return bandwidth, log_prior(model, bandwidth)
