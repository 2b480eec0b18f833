"""A deep process on its data: a squared-exponential process on what the hidden layers give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.spatial.distance import cdist

from pymc_bnp.common.arrays import Array, Numeric, Tensor, namespace
from pymc_bnp.processes.base import Orders
from pymc_bnp.processes.deep.layer import Units, left_out, variance_left_out
from pymc_bnp.processes.deep.network import Layer, Wiring, input_bandwidths, live_units
from pymc_bnp.processes.forms import RadialForm
from pymc_bnp.processes.gram import GramOfColumns, correlation
from pymc_bnp.processes.protocols import HasRadialForm
from pymc_bnp.processes.selection import Selected

# The distance from the data, on the unit cube, over which what the knots leave open fades in.
_RAMP = 0.02


@dataclass(frozen=True, eq=False)
class Warped(Selected, HasRadialForm):
    """Given its hidden units it is Gaussian, so their whitened values count as a hyperparameter.

    Among the data a hidden unit is its conditional mean given its values at the `knots`.
    """

    network: Wiring
    clip: float | None
    knots: Array  # encoded
    reach: float  # no row of the data is further from a knot
    extent: Array  # the least and the greatest of each coordinate in the data
    coupling: Any
    hidden: Any
    pattern: Any

    @property
    def hyperparameters(self) -> dict[str, Any]:
        names = ["bandwidth", "scale"]
        names += ["coupling", "hidden"] if self.network.hidden else []
        names += [] if self.pattern is None else ["pattern"]
        return {name: getattr(self, name) for name in names}

    def default_priors(self) -> dict[str, Callable[[], Tensor]]:
        shape = len(self.network.hidden), len(self.knots)
        return {"hidden": lambda: pm.Normal.dist(np.float64(0), np.float64(1), shape=shape)}

    def axes(self, name: str) -> dict[str, Sequence]:
        """Return the labels along each dimension of a hyperparameter or a report."""
        network, inputs = self.network, [column.label for column in self.columns]
        arrows = [f"{source} → {target}" for source, target in network.connections(inputs)]
        named: dict[str, dict[str, Sequence]] = {
            "bandwidth": {"reader": network.readers, "input": inputs},
            "coupling": {"link": arrows[len(arrows) - len(network.links) :]},
            "hidden": {"unit": network.hidden, "knot": range(len(self.knots))},
            "pattern": {"connection": arrows},
        }
        return named.get(name, {"input": inputs})

    @cached_property
    def strengths(self) -> tuple[Numeric, Numeric]:
        """The bandwidths of the connections from the inputs, and of those from hidden units."""
        shape, links = (len(self.network.readers), self.network.inputs), len(self.network.links)
        from_inputs = self.bandwidth * np.ones(shape)
        from_units = self.coupling * np.ones(links) if links else np.zeros(0)
        if self.pattern is None:
            return from_inputs, from_units
        count = shape[0] * shape[1]
        return from_inputs * self.pattern[:count].reshape(shape), from_units * self.pattern[count:]

    @cached_property
    def _layers(self) -> list[Layer]:
        return self.network.split(*self.strengths)

    @property
    def rates(self) -> Numeric:
        return input_bandwidths(self._layers)

    def reports(self) -> dict[str, Numeric]:
        if self.pattern is None:
            return {"ls": self.lengths / np.sqrt(2) / self.rates}
        counts = [live.sum() for live in live_units(self._layers)]
        if not counts:
            return {}
        xp = namespace(*counts)
        return {"depth": 1 + xp.sign(xp.stack(counts)).sum(), "width": xp.stack(counts).max()}

    def columns_of(self, points: Array) -> tuple[Array, Array]:
        """Return the `coordinates` of all the inputs."""
        return self.coordinates(points, np.arange(self.network.inputs))

    def _openness(self, values: Array) -> Array:
        """Return 0 at coordinates among the data, and 1 at those away from them."""
        gaps = cdist(values, self.columns_of(self.knots)[0]).min(axis=1) - self.reach * (1 + 1e-9)
        outside = np.maximum(self.extent[0] - values, values - self.extent[1]).max(axis=1)
        return np.clip(np.maximum(gaps, outside) / _RAMP, 0, 1)

    def propagate(self, points: Array) -> list[tuple[Numeric, Numeric]]:
        """Return each layer's inputs, with columns for the knots and the points, and its rates."""
        values, owners = self.columns_of(np.concatenate([self.knots, points]))
        xp = namespace(*self.hyperparameters.values())
        openness = self._openness(values) if xp is np else np.zeros(0)
        found, width = [], self.network.width
        units: Numeric = None
        for i, layer in enumerate(self._layers):
            parts = [(units, layer.on_units)] if i else []
            if layer.on_inputs is not None:
                is_plain = np.array_equal(owners, np.arange(self.network.inputs))
                on_columns = layer.on_inputs if is_plain else layer.on_inputs[:, owners]
                parts.append((np.ascontiguousarray(values.T), on_columns))
            inputs, rates = parts[0]
            if len(parts) > 1:
                inputs = xp.concatenate([inputs, parts[1][0]])
                rates = xp.concatenate([rates, parts[1][1]], axis=1)
            found.append((inputs, rates))
            if i < self.network.layers - 1:
                u = self.hidden[i * width : (i + 1) * width]
                units = Units(has_hidden_inputs=i > 0).apply(inputs, rates, u)
                if openness.any():
                    at = np.union1d(np.arange(len(self.knots)), np.flatnonzero(openness))
                    units[:, at] += openness[at] * left_out(inputs[:, at], rates, u)
                units = units if self.clip is None else xp.clip(units, -self.clip, self.clip)
        return found

    def warp(self, points: Array) -> Numeric:
        """Return a column for each point, in which f has unit bandwidth."""
        inputs, rates = self.propagate(points)[-1]
        return rates.T * inputs[:, len(self.knots) :]

    def rates_among(self, points: Array) -> Array:
        """Return the bandwidth at which one layer would move as far when each input is shuffled.

        Unlike `rates`, it sees that a unit is clipped flat, or happens to vary little.
        """
        order, axes = np.random.default_rng(0).permutation(len(points)), self.domain.axes
        shuffled = np.tile(points, (len(axes), 1, 1))
        shuffled[np.arange(len(axes)), :, axes] = points[order].T[axes]
        moved = self.warp(np.concatenate([points, *shuffled])).reshape(
            -1, len(axes) + 1, len(order)
        )
        values, owners = self.columns_of(points)
        travelled = np.bincount(owners, np.sum((values - values[order]) ** 2, axis=0))
        return np.sqrt(np.sum((moved[:, 1:] - moved[:, :1]) ** 2, (0, 2)) / travelled.clip(1e-300))

    def unresolved(self, points: Array) -> float:
        """Return the squared distance, in the next layer's lengthscales, that the knots miss."""
        layers, knots, total = self.propagate(points), len(self.knots), 0.0
        for (inputs, rates), after in zip(layers, self._layers[1:], strict=False):
            total += np.max(after.on_units**2 @ variance_left_out(inputs, rates, knots))
        return total

    def kernel(self, a: Array, b: Array, da: Orders = None, db: Orders = None) -> Numeric:
        w = self.warp(a if a is b else np.concatenate([a, b]))
        if self.values(Variable):
            gram = GramOfColumns(len(a) + len(b) * (a is not b))(w, self.scale)
            return gram if a is b else gram[: len(a), len(a) :]
        return self.scale**2 * correlation(w.T[: len(a)], w.T[w.shape[1] - len(b) :], np.eye(0))

    def variance(self, points: Array, derivative: Orders = None) -> Array:
        return np.full(len(points), self.scale**2)

    @property
    def radial_form(self) -> RadialForm:
        network, columns = self.network, self.columns_of(self.knots)[0].shape[1]
        width = network.width if network.hidden else 0
        width += columns if network.skip or not network.hidden else 0
        return RadialForm(
            lambda points: self.columns_of(points)[0],
            np.ones(width),
            self.scale**2,
            lambda squares: np.exp(-np.minimum(squares, 200)),
            warp=lambda points: self.warp(points).T,
        )

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        if derivative is not None:
            raise ValueError(
                "derivative= is not available for Deep. Take differences of joint predictions."
            )
        super().check_points(points)

    def _lacks(self, method: str) -> Exception:
        """Say what to use in place of a basis, the only thing that solvers require and it lacks."""
        return ValueError(
            "Deep has no basis. Use it in Regression or Latent, with solver='auto', 'exact' or "
            "'vecchia'."
        )
