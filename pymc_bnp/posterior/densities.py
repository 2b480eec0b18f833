"""Draws of a density, normalised in the user's units."""

from collections.abc import Iterator

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.gaussian import seeded_by
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.protocols import HasBasis, covers
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.solvers.separable.expansion import SeparableExpansion, as_sites

_CHUNK = 10_000_000  # values of f held at once


def density_at(draws: Draws, points: Array, joint: bool = True) -> Array:
    """Return each draw's density at rows of covariates and values; zero outside the support."""
    space = draws.record.space.refined()
    covariates, y = np.split(points, [-space.width], axis=1)
    inside, log_base = space.contains(y), space.log_base(y)
    levels, process = draws.record.to_levels(points), draws.field.process
    density = np.zeros((draws.count, len(points)))

    if isinstance(draws.field.expansion, SeparableExpansion):
        rows, index = distinct_rows(covariates)
        count, features = (
            space.size,
            _response_features(draws, np.r_[space.panels[0].nodes, levels[:, -1]]),
        )
        for out, weights in zip(density, _row_weights(draws, rows, joint), strict=True):
            f = np.einsum("ij,ji->i", weights[index], features[:, count:])
            normalisers = space.log_normalisers((weights @ features[:, :count]).ravel())
            out[inside] = np.exp(f + log_base - normalisers[index])[inside]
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
    """Yield f on the grid, for a batch of draws at a time."""
    if isinstance(draws.field.expansion, SeparableExpansion):
        features = _response_features(draws, space.panels[0].nodes)
        return ((weights @ features).reshape(1, -1) for weights in _row_weights(draws, given))
    bases = draws.field.expansion.bases
    design = space.design(draws.field.process, bases, given)
    terms = ([term.require(HasBasis) for term in one.terms] for one in draws.processes)
    pairs = (zip(own, bases, strict=True) for own in terms)
    scales = np.exp([np.concatenate([t.log_weights(basis) for t, basis in own]) for own in pairs])
    weights = scales * draws[Stored(draws.record.coefficients)]
    batches = np.array_split(weights, min(1 + len(weights) * design.rows // _CHUNK, len(weights)))
    return (design.apply(batch.T).T for batch in batches)


def _response_features(draws: Draws, levels: Array) -> Array:
    return draws.field.expansion.features(draws.field.process.parts["response"], levels)


def _row_weights(draws: Draws, given: Array, joint: bool = True) -> Iterator[Array]:
    """Yield each draw's weights on the response's features, a row for each row of `given`."""
    draws.field.process.check_points(as_sites(given))
    for process, u in zip(draws.processes, draws[Stored(draws.record.coefficients)], strict=True):
        rng = seeded_by(u, given)
        yield draws.field.expansion.row_weights([process], u[None], given, joint, rng)[0]
