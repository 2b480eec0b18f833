"""What a rough fit may move: the learnt rates, variances and noise, as a vector of logarithms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.optimize import minimize

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.extent import occupied_share
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Response
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.radial.terms import Terms

# From the free parameters' logarithms to a log-likelihood and its gradient in the `values`.
type LogLikelihood = Callable[[Array], tuple[float, Array]]

# Rates, in lengthscales to the occupied extent. One input of several may be all but frozen.
_SLOWEST, _FROZEN = 0.3, 1e-4
_FASTEST = 2.0  # lengthscales to the usual gap between values; beyond it a term is white noise
_LOG_VARIANCES = (-18.0, 10.0)


@dataclass(frozen=True, eq=False)
class Roughness:
    """A learnt bandwidth or lengthscale. The term's rates are `units` · it ** `power`."""

    term: Process
    position: int  # among the radial terms
    axes: Array  # the coordinates whose rates it sets
    units: Array
    power: float

    @property
    def parameter(self) -> Any:
        """The variable itself."""
        return self.term.hyperparameters[str(self.term.roughness)]

    @property
    def is_by_input(self) -> bool:
        """Whether several inputs each have a value of their own."""
        return bool(self.parameter.ndim) and len(self.axes) > 1

    def value(self, rates: Array) -> Any:
        """Return the value that gives these rates, of all the coordinates."""
        values = (rates[self.axes] / self.units) ** self.power
        return values if self.parameter.ndim else float(values[0])

    def version(self, rates: Array) -> Process:
        """Return the term at these rates."""
        return _at(self.term, self.value(rates))


def learnt_roughnesses(terms: Terms, points: Array) -> list[Roughness]:
    """Find how each learnt rate depends on its hyperparameter, from two values of that."""
    found, edges = [], terms.layout(points).edges
    for position, (i, form) in enumerate(zip(terms.radial, terms.forms, strict=True)):
        term = terms.all[i]
        parameter = term.hyperparameters.get(str(term.roughness))
        if not (isinstance(form.rates, Variable) and isinstance(parameter, Variable)):
            continue
        one = np.ones(term.domain.ndim) if parameter.ndim else 1.0
        units, doubled = (Terms(_at(term, k * one)).forms[0].rates for k in (1, 2))
        if isinstance(units, Variable):  # a user's process may set its rates in other ways too
            continue
        axes = np.flatnonzero(doubled != units)  # not the one that parts groups
        power = np.log2(doubled / units)[axes[0]].round()
        found.append(Roughness(term, position, edges[position] + axes, units[axes], power))
    return found


def _at(term: Process, roughness: Any) -> Process:
    return term.map(lambda name, value: roughness if name == term.roughness else value)


def extents(coordinates: Array) -> Array:
    """Return the length that each coordinate occupies, or 1 for a constant."""
    lengths = np.ptp(coordinates, axis=0) * occupied_share(coordinates)
    return np.where(lengths > 0, lengths, 1.0)


class FreeParameters:
    """The map from the logarithms of the learnt hyperparameters to a kernel and a noise variance.

    `values` lists the rates, the variances and the noise where those logarithms are 0. There a
    lengthscale is the extent that its inputs occupy. `moves` has a column for each free parameter,
    which marks the values that it multiplies.
    """

    def __init__(self, terms: Terms, points: Array, response: Response, spread: float) -> None:
        self.layout, self.count, self.spread = terms.layout(points), len(terms.forms), spread
        self.roughnesses, coordinates = learnt_roughnesses(terms, points), terms.coordinates(points)
        self.tables = terms.parameters[2]
        if isinstance(self.tables, Variable):
            draws = pm.draw(self.tables, 15, random_seed=0, mode="FAST_COMPILE")
            self.tables = np.median(draws, axis=0)

        rates = [
            np.ones(width) if isinstance(form.rates, Variable) else form.rates
            for form, width in zip(terms.forms, np.diff(self.layout.edges), strict=True)
        ]
        variances = [*(form.variance for form in terms.forms), response.sigma and response.sigma**2]
        is_learnt = [isinstance(one, Variable | None) for one in variances]
        usual = spread / (self.count + 1)
        variances = [usual if flag else one for flag, one in zip(is_learnt, variances, strict=True)]
        self.values = np.concatenate([*rates, variances])

        moved, bounds, self.owners = [], [], []
        for roughness in self.roughnesses:
            is_by_input = roughness.is_by_input
            groups = roughness.axes[:, None] if is_by_input else [roughness.axes]
            for axes in groups:
                extent = extents(coordinates[:, axes]).max()
                self.values[axes] = 1 / extent
                fastest = _FASTEST * extent / min(map(_usual_gap, coordinates[:, axes].T))
                moved.append(axes)
                bounds.append(np.log([_FROZEN if is_by_input else _SLOWEST, max(fastest, 1)]))
                self.owners.append(roughness.position)
        for place in coordinates.shape[1] + np.flatnonzero(is_learnt):
            moved.append([place])
            bounds.append(np.array(_LOG_VARIANCES))
        self.bounds = np.reshape(bounds, (-1, 2))
        self.is_rate = np.arange(len(moved)) < len(self.owners)
        self.moves = np.zeros((len(self.values), len(moved)))
        for column, places in enumerate(moved):
            self.moves[places, column] = 1
        self._keep_within_priors(response)

    def _keep_within_priors(self, response: Response) -> None:
        """A bound on a bandwidth's prior says that finer detail is noise."""
        for roughness in self.roughnesses:
            log_prior = response.log_prior(roughness.parameter)
            own = np.flatnonzero(np.equal(self.owners, roughness.position))
            low, top = self.bounds[own, 0].max(), self.bounds[own, 1].max()
            for log_rate in np.arange(top, low, -0.25):
                rates = self.unpack(np.full(len(self.bounds), log_rate))[0]
                if np.isfinite(log_prior(roughness.value(rates))):
                    self.bounds[own, 1] = np.minimum(self.bounds[own, 1], log_rate)
                    break

    def scaled(self, logs: Array) -> Array:
        """Return the values at these logarithms of the free parameters."""
        return self.values * np.exp(self.moves @ logs)

    def nearest(self, values: Array) -> Array:
        """Return the logarithms that come nearest to these values."""
        logs = np.log(values / self.values) @ self.moves / self.moves.sum(axis=0)
        return logs.clip(*self.bounds.T)

    def unpack(self, logs: Array) -> tuple[Array, Array, float]:
        """Return the rates, the variances and the noise."""
        rates, variances, noise = np.split(self.scaled(logs), [-self.count - 1, -1])
        return rates, variances, float(noise[0])

    def model(self, logs: Array) -> tuple[Kernel, float]:
        """Return the kernel and the noise."""
        rates, variances, noise = self.unpack(logs)
        return self.layout.kernel(rates, variances, self.tables), noise

    def maximize(
        self, log_likelihood: LogLikelihood, start: Array, bounds: Array, rows: int, budget: int
    ) -> Array:
        """Return the nearest mode of a log-likelihood of this many rows."""

        def loss(logs: Array) -> tuple[float, Array]:
            with np.errstate(all="ignore"):
                found, slopes = log_likelihood(logs)
                slope = (slopes * self.scaled(logs)) @ self.moves
            is_finite = np.isfinite(found + slope.sum())
            return (-found / rows, -slope / rows) if is_finite else (1e6, 0 * logs)

        options = {"maxfun": budget, "ftol": 0.01 / rows, "gtol": 0.1 / rows}
        return minimize(loss, start, jac=True, bounds=bounds, options=options).x


def _usual_gap(values: Array) -> float:
    gaps = np.diff(np.unique(values))
    return float(np.median(gaps)) if len(gaps) else np.inf
