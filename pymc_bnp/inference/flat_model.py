"""A model with a deep process, as a compiled density of one vector."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model import BaseModel
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import clone_replace

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.inference.ensemble import MOVES_PER_TUNING
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.hamiltonian import Walker
from pymc_bnp.inference.laplace import guarded
from pymc_bnp.inference.objective import LogDensity, Objective, Trial
from pymc_bnp.inference.placement import Affine
from pymc_bnp.inference.snapshot import coefficients_of, is_bounded
from pymc_bnp.inference.warpings import STEP, Warping, best_modes
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.deep import Warped

_TUNINGS_PER_WALKER, _STARTS_PER_WALKER = 25, 4
_FIRST_BUDGET, _LAST_BUDGET = 40, 50  # evaluations with the bandwidths held, and then free


def deep_terms_of(model: BaseModel) -> list[Warped]:
    """Return the processes whose hidden layers are among a model's free variables."""
    free, functions = {rv.name for rv in model.free_RVs}, coefficients_of(model)
    found = [leaf for rv in functions for leaf in leaves(rv.owner.op.field.process).values()]
    return [
        one for one in found if isinstance(one, Warped) and getattr(one.hidden, "name", "") in free
    ]


class FlatModel:
    """The vector holds the value variables, but those of a network on their usual scale.

    The pilot standardised them about its own `mode`, which says nothing of any other.
    """

    def __init__(self, model: BaseModel, compile_kwargs: dict) -> None:
        placements, self._initial = fit_of(model).placements, model.initial_point(0)
        self._values = {rv.name: model.rvs_to_values[rv] for rv in model.free_RVs}
        self._compile_kwargs = compile_kwargs
        ends = np.cumsum([self._initial[value.name].size for value in self._values.values()])
        self.size, bounds = int(ends[-1]), pairwise([0, *ends.tolist()])
        self._places = dict(zip(self._values, starmap(slice, bounds), strict=True))
        self._centre, self._deviation = np.zeros(self.size), np.ones(self.size)
        terms, arrays = deep_terms_of(model), {}
        for name in {value.name for term in terms for value in term.values()} & {*self._places}:
            if model[name].ndim and isinstance(placement := placements.get(name, Affine()), Affine):
                where = arrays[name] = np.flatnonzero(self.mask([name]))
                self._centre[where] = np.ravel(placement.centre)
                self._deviation[where] = np.ravel(placement.deviation)
        is_logarithmic = self.mask([name for name in arrays if is_bounded(model, model[name])])
        self._warpings = [Warping.find(term, arrays, is_logarithmic) for term in terms]
        self.is_network = self.mask(arrays)
        self.mode, self.density = self.flatten(self._initial), self.compile(model.logp())
        self._objective = Objective(self.density, [np.arange(self.size)], is_logarithmic)
        self._is_coefficient = self.mask([rv.name for rv in coefficients_of(model)])
        # The user's own variables are not standardised, and may be in any units.
        others = np.flatnonzero(~(self.mask(placements) | self._is_coefficient | self.is_network))
        self.scales = self._objective.step_sizes(self.mode, others.tolist())
        self.scales[self.is_network] = STEP

    def mask(self, names: Any) -> Array:
        """Return which coordinates belong to these variables."""
        chosen = np.zeros(self.size, dtype=bool)
        for name in names:
            chosen[self._places[name]] = True
        return chosen

    def flatten(self, point: dict) -> Array:
        """Return the vector for a point of PyMC's."""
        parts = [np.ravel(point[value.name]) for value in self._values.values()]
        return self._centre + self._deviation * np.concatenate(parts)

    def unflatten(self, vector: Any) -> dict:
        """Return PyMC's point for an array or a tensor."""
        standard = (vector - self._centre) / self._deviation
        return {
            value.name: standard[self._places[name]]
            .reshape(self._initial[value.name].shape)
            .astype(value.dtype)
            for name, value in self._values.items()
        }

    def compile(self, logp: Tensor) -> LogDensity:
        """Compile a graph of the value variables, with its gradient."""
        point = self.unflatten(vector := pt.dvector(shape=(self.size,)))
        parts = {value: point[value.name] for value in self._values.values()}
        logp = rewrite_pregrad(clone_replace(logp, parts, rebuild_strict=False))
        outputs = [logp, pt.grad(logp, vector)]
        function: Callable = pm.compile([vector], outputs, trust_input=True, **self._compile_kwargs)
        return partial(guarded, function)

    def search(self, start: Array, tune: int, rng: np.random.Generator) -> list[Walker]:
        """Return walkers at the best modes that random networks lead to: more for a longer tune."""
        count, starts = max(tune // _TUNINGS_PER_WALKER, MOVES_PER_TUNING), []

        def maximize(point: Array, budget: int, held: Array = self._is_coefficient) -> Trial:
            return self._objective.maximize(point, self.scales, ~held, budget, 0.01)

        # Free from the first, a bandwidth would rise until its unit fitted the noise.
        held = self._is_coefficient.copy()
        held[np.concatenate([one.bandwidth for one in self._warpings])] = True
        for _ in range(_STARTS_PER_WALKER * count):
            point = start
            for warping in self._warpings:
                point = warping.redrawn(point, rng)
            starts.append(maximize(point, _FIRST_BUDGET, held)[0])
        # The broadest modes are low, so some walkers are not chosen by height.
        unranked, rounds = count // 4, [(len(starts), _LAST_BUDGET)]
        modes = best_modes(maximize, starts[unranked:], rounds)[: count - unranked]
        modes += best_modes(maximize, starts[:unranked], rounds)
        # A user's prior may rule out most random networks.
        modes = [one if np.isfinite(self.density(one)[0]) else start for one in modes]
        return [Walker.at(self.density, one, self.scales) for one in modes]
