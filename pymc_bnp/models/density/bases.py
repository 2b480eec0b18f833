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
from pymc_bnp.solvers.density.sample import DensitySample

_FEWEST_ROWS, _COMPARED_ROWS, _COMPARED_GROUPS = 10, 20_000, 6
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


def with_best_base(
    margin: Margin, values: Array, is_alone: bool, groups: Array | None = None
) -> Margin:
    """Replace the plain base by a mixture, if the marginal likelihood clearly favours that."""
    if len(values) < _FEWEST_ROWS or len(np.unique(values)) < 3:
        return margin
    values, sample = np.sort(values), _compared(values, groups)
    limit = _FEATURES_ALONE if is_alone else FEATURES_SHARED
    plain = _best_fit(margin, sample, limit)
    best, to_beat = margin, plain.score + _LEAST_GAIN
    if plain.version.hyperparameters["scale"] > _STEEPEST:
        to_beat = -np.inf
    for graded in (False, True):
        if graded and best is margin and plain.version.pace < _JUMP_BANDWIDTH:
            break
        followed = margin.following(values, graded)
        assert followed.base
        components = len(followed.base[1][0])
        score = _best_fit(followed, sample, limit).score - _COMPONENT_NATS * components
        if score > to_beat:
            best, to_beat = followed, score
    return best


def with_simplest_rounding(margin: Margin, values: Array, features: int, groups: Array) -> Margin:
    """Give every value the same cell, unless a basis this large would then fit the ties."""
    if margin.rounding.is_uniform or margin.has_mixture:
        return margin
    even, sample = margin.evenly_rounded(), _compared(values, groups)
    own, simple = (_best_fit(one, sample, features).version.pace for one in (margin, even))
    return margin if simple > max(2 * own, _JUMP_BANDWIDTH) else even


def _compared(values: Array, groups: Array | None) -> DensitySample:
    """Return rows that are spread like the rest, from groups that are spread like the rest."""
    groups = np.zeros(len(values), dtype=int) if groups is None else groups
    by_mean = np.argsort(np.bincount(groups, values) / np.bincount(groups))
    chosen = by_mean[np.linspace(0, len(by_mean) - 1, _COMPARED_GROUPS).round().astype(int)]
    order = np.argsort(values)
    order = order[np.isin(groups[order], chosen)]
    step = -(-len(order) // _COMPARED_ROWS)
    sample = DensitySample(values[:, None], 1, groups, np.ones(len(values)))
    return sample.at(order[step // 2 :: step])


def _best_fit(margin: Margin, sample: DensitySample, limit: int) -> DensityFit:
    """Fit the default process under this base."""
    low, high = margin.levels
    bandwidth, prior = _default_bandwidth()
    box = Box([0], np.array([low]), np.array([high - low]))
    process, space_for = SqExp(bandwidth).evolve(domain=box), partial(fit_space, [margin])
    return score_roughnesses(process, prior, space_for, sample, limit).best


@cache
def _default_bandwidth() -> tuple[Variable, Callable[[Any], float]]:
    with pm.Model(model=None) as model:
        bandwidth = GammaBandwidth("bandwidth")
    return bandwidth, log_prior(model, bandwidth)
