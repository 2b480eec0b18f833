"""Draws of a density, normalised in the user's units."""

from collections.abc import Iterator

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.protocols import covers
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.density.space import DensitySpace


def density_at(draws: Draws, points: Array, joint: bool = True) -> Array:
    """Return each draw's density at rows of covariates and values; zero outside the support."""
    space = draws.record.space.refined()
    covariates, y = np.split(points, [-space.width], axis=1)
    inside, log_base = space.contains(y), space.log_base(y)
    levels, process = draws.record.to_levels(points), draws.field.process
    density = np.zeros((draws.count, len(points)))

    if not (expansion := draws.field.expansion).bases_by_term:
        target = Target(levels, joint=joint)
        pairs = expansion.paths_with_normalisers(draws.processes, draws.coefficients, space, target)
        for out, (f, normalisers) in zip(density, pairs, strict=True):
            out[inside] = np.exp(f + log_base - normalisers)[inside]
        return density
    near = inside & covers(process, levels)
    if near.any():
        rows, index = np.zeros((1, 0)), np.zeros(near.sum(), dtype=int)
        if space.is_conditional:
            rows, index = distinct_rows(covariates[near])
        f = draws.paths(levels[near])
        density[:, near] = np.exp(
            f + log_base[near] - log_normalisers(draws, space, rows)[:, index]
        )
    # Beyond the covariates' box f is drawn afresh, so each normaliser must see the same path.
    far = inside & ~near
    for row in distinct_rows(covariates[far])[0] if far.any() else []:
        own, nodes = far & (covariates == row).all(axis=1), space.panels[-1].nodes
        f = draws.paths(np.r_[np.column_stack([np.tile(row, (len(nodes), 1)), nodes]), levels[own]])
        density[:, own] = np.exp(
            f[:, len(nodes) :] + log_base[own] - space.log_normalisers(f[:, : len(nodes)])
        )
    return density


def log_normalisers(draws: Draws, space: DensitySpace, given: Array) -> Array:
    """Return log ∫ g · exp(f), with a row for each draw and a column for each row of `given`."""
    return np.concatenate([space.log_normalisers(f) for f in _on_grid(draws, space, given)])


def node_masses(draws: Draws, space: DensitySpace, given: Array) -> Iterator[Array]:
    """Yield the probability that each node stands for, shape (some draws, nodes).

    `given` is one row of covariates, which is empty unless the density is conditional.
    """
    if space.is_conditional:
        nodes = space.panels[0].nodes
        levels = np.column_stack([np.tile(given, (len(nodes), 1)), nodes])
        if not covers(draws.field.process, levels).all():
            return iter([space.masses(draws.paths(levels))])
        draws.field.process.check_points(levels)
    return map(space.masses, _on_grid(draws, space, given[None]))


def _on_grid(draws: Draws, space: DensitySpace, given: Array) -> Iterator[Array]:
    return draws.field.expansion.paths_on_grid(draws.processes, draws.coefficients, space, given)
