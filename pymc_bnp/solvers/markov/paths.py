"""Draws of a path anywhere, each in a few passes over the sorted inputs."""

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.markov.system import JITTER, ObservationTimes, System

# A row with this many times its own variance as noise tells nothing, and so reads the smoother.
_UNOBSERVED = 1e30


def continue_sum(
    system: System, sites: Array, values: Array, target: Target, rng: np.random.Generator
) -> Array:
    """Draw at the target, given the sum of the terms at the sorted, distinct `sites`."""
    times = target.points[:, system.axis]
    nearest = np.searchsorted(sites, times).clip(max=len(sites) - 1)
    is_site = (sites[nearest] == times) & target.is_plain
    if is_site.all():
        return values[nearest]
    order = target.derivative[system.axis] if target.derivative else 0
    if target.derivative and sum(target.derivative) > order:
        return np.zeros(len(times))
    distinct, first, index = np.unique(times, return_index=True, return_inverse=True)
    # Every term is drawn, so that those from separate calls add up.
    wanted = list(range(len(system.blocks)) if target.terms is None else target.terms)
    terms = [i for i, block in enumerate(system.blocks) if block.size > order]
    variances = [
        system.process.terms[i].variance(target.points[first], target.derivative) for i in terms
    ]
    found = _condition(system, sites, values, distinct, order, terms, np.ravel(variances), rng)
    found += [_before_origin(system, distinct, order, term, rng) for term in terms]
    return np.where(is_site, values[nearest], found[np.isin(terms, wanted)].sum(axis=0)[index])


def _condition(
    system: System,
    sites: Array,
    values: Array,
    times: Array,
    order: int,
    terms: list[int],
    variances: Array,
    rng: np.random.Generator,
) -> Array:
    """Correct a draw from the prior by the smoothed gap between it and the values."""
    loadings = np.r_[system.loading[None], system.loadings(order)[terms]]
    kinds = np.repeat(np.arange(len(loadings)), [len(sites), *[len(times)] * len(terms)])
    every = np.r_[sites, np.tile(times, len(terms))]
    ranks = np.argsort(every, kind="stable")
    rows = ObservationTimes(system, every[ranks], loadings, kinds[ranks])
    is_known = kinds[ranks] == 0
    # Where a term is pinned to zero, its own variance would give no jitter.
    variances = variances + system.jitter * np.repeat((loadings[1:] ** 2).sum(axis=1), len(times))
    jitters = np.r_[np.full(len(sites), system.jitter), JITTER * variances][ranks]
    path = rows.path(rng.standard_normal(len(every)), system.dynamics, jitters)
    gaps, noise = np.zeros(len(every)), np.where(is_known, 1, _UNOBSERVED / JITTER) * jitters
    gaps[is_known] = values - path[is_known]
    every[ranks] = path - noise * rows.slopes(gaps, noise)[0]
    return every[len(sites) :].reshape(len(terms), len(times))


def _before_origin(
    system: System, times: Array, order: int, term: int, rng: np.random.Generator
) -> Array:
    """Return the mirrored, independent copy that a term adds before its origin."""
    values, origin = np.zeros(len(times)), system.blocks[term].origin
    if origin is None or not system.dynamics[system.edges[term], 1]:
        return values
    if count := np.searchsorted(times, origin):
        mirrored = origin + (origin - times[:count][::-1])
        loading, pinned = system.loadings(order)[[term]], system.dynamics * [1, 1, 0]
        rows = ObservationTimes(system, mirrored, loading, np.zeros(count, int))
        jitters = np.full(count, system.jitter * (loading**2).sum())
        values[:count] = rows.path(rng.standard_normal(count), pinned, jitters)[::-1]
    return (-1) ** order * values
