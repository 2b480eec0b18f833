"""Empirical Bayes for a deep process, by data cloning.

Copies of the hidden layers share one set of hyperparameters, whose posterior is then the prior
times a power of the marginal likelihood. It gathers about that likelihood's maximum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model import BaseModel
from pytensor.graph.traversal import ancestors

from pymc_bnp.common.arrays import Array, Seed, Tensor
from pymc_bnp.common.numbers import read_count
from pymc_bnp.common.progress import reporting
from pymc_bnp.inference.deep_step import DeepStep
from pymc_bnp.inference.ensemble import Ensemble
from pymc_bnp.inference.fits import hyperparameters_of
from pymc_bnp.inference.flat_model import deep_terms_of
from pymc_bnp.inference.hamiltonian import Walker
from pymc_bnp.inference.objective import LogDensity
from pymc_bnp.inference.snapshot import coefficients_of, is_held

_CLONES = 6
# The warm-up that chooses the mode. Then the tuning and the draws with clones.
_SEARCH, _TUNE, _DRAWS = 200, 60, 100


@dataclass(frozen=True)
class _Cloned:
    """The density of the hyperparameters and of each clone's other variables."""

    density: LogDensity
    prior: LogDensity  # of the hyperparameters, which must count only once
    places: Array  # a row for each clone, of where its whole vector lies

    def __call__(self, joined: Array) -> tuple[float, Array]:
        total, slope = 0.0, np.zeros(len(joined))
        terms = [(self.density, where, 1) for where in self.places]
        for density, where, times in (*terms, (self.prior, self.places[0], 1 - _CLONES)):
            log_density, own = density(joined[where])
            if not np.isfinite(log_density):
                return -np.inf, 0 * slope
            total += times * log_density
            slope[where] += times * own
        return total, slope


class _AtEstimates(DeepStep):
    """Estimates the hyperparameters, and then moves the other variables with a single walker."""

    def __init__(self, *, model: Any, estimated: list[Tensor], rng: Any, **_: Any) -> None:
        super().__init__(model=model)
        flat = self.flat
        self.is_free = ~flat.mask([rv.name for rv in estimated])
        ensemble = Ensemble(flat.search(flat.mode, _SEARCH, rng), _SEARCH, self.target_accept)
        for _iteration in range(_SEARCH):
            ensemble.advance(flat.density, rng)
        best = ensemble.walkers[ensemble.weights.argmax()]
        self.estimate, self.scales = best.state.point, best.scales[self.is_free]
        self.starts = self.estimate[None, self.is_free]
        if estimated:
            self._clone(best, flat.compile(model.logp(estimated)), rng)
        self.density = self._given_estimates

    def _clone(self, best: Walker, prior: LogDensity, rng: np.random.Generator) -> None:
        own = np.arange(size := self.flat.size)
        indices = own + size * np.outer(np.arange(_CLONES), self.is_free)
        used, places = np.unique(indices, return_inverse=True)
        density = _Cloned(self.flat.density, prior, places)
        scales = best.scales / np.where(self.is_free, 1, np.sqrt(_CLONES))
        walker = Walker.at(density, best.state.point[used % size], scales[used % size])
        chain, draws = Ensemble([walker], _TUNE, self.target_accept), []
        for _ in range(_TUNE + _DRAWS):
            chain.advance(density, rng)
            draws.append(chain.walker.state.point[places])
        shared = np.array(draws[_TUNE:])[:, 0]
        self.estimate = shared.mean(axis=0)
        # Hidden layers that suit the estimates, since others may fall into another mode.
        distances = np.square((shared - self.estimate) / scales) @ ~self.is_free
        self.starts = draws[_TUNE + distances.argmin()][:, self.is_free]

    def _given_estimates(self, point: Array) -> tuple[float, Array]:
        log_density, slope = self.flat.density(self.whole(point))
        return log_density, slope[self.is_free]

    def first_walkers(self, start: Array) -> list[Walker]:
        return [Walker.at(self.density, self.rng.choice(self.starts), self.scales)]

    def whole(self, point: Array) -> Array:
        vector = self.estimate.copy()
        vector[self.is_free] = point
        return vector


def draws_at_estimates(model: BaseModel, chains: int, draws: int, random_seed: Seed) -> xr.DataTree:
    """Return chains in which the hyperparameters stay near the marginal likelihood's maximum."""
    chains, draws = read_count("chains", chains), read_count("draws", draws)
    latent = [*coefficients_of(model), *(model[one.hidden.name] for one in deep_terms_of(model))]
    read = set(ancestors([rv for rv in hyperparameters_of(model) if rv not in latent]))
    estimated = [rv for rv in model.free_RVs if rv in read and rv not in latent]
    if discrete := [rv.name for rv in model.free_RVs if is_held(rv)]:
        raise ValueError(f"Empirical Bayes cannot draw {discrete} beside Deep. Use pm.sample.")
    rng = np.random.default_rng(random_seed)
    with np.errstate(all="ignore"), reporting("Estimating the hyperparameters"):
        step = _AtEstimates(model=model, estimated=estimated, rng=rng)
    options = {"cores": 1, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(
        draws, tune=_TUNE, chains=chains, step=step, model=model, random_seed=rng, **options
    )
