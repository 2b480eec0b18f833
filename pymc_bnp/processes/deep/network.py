"""How a deep process's units are connected."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Numeric, namespace
from pymc_bnp.common.storable import Storable

OUTPUT = "f"


@dataclass(frozen=True)
class Layer:
    """Each unit's bandwidths on the layer before and on the inputs, or `None` for none."""

    on_units: Numeric
    on_inputs: Numeric


@dataclass(frozen=True)
class Wiring(Storable):
    """`width` units in each layer but the last, which is f. Each layer reads the one before.

    With `skip`, all of them read the inputs too.
    """

    layers: int
    width: int
    inputs: int
    skip: bool

    @property
    def by_layer(self) -> list[list[str]]:
        """The names of each layer's units."""
        units = range(1, self.width + 1)
        return [*([f"h{i}.{j}" for j in units] for i in range(1, self.layers)), [OUTPUT]]

    @property
    def hidden(self) -> list[str]:
        """The names of all the units but f."""
        return [unit for layer in self.by_layer[:-1] for unit in layer]

    @property
    def readers(self) -> list[str]:
        """The units that read the inputs."""
        return [*self.hidden, OUTPUT] if self.skip else self.by_layer[0]

    @property
    def links(self) -> list[tuple[str, str]]:
        """The connections that leave a hidden unit, as pairs of a source and a target."""
        pairs = zip(self.by_layer, self.by_layer[1:], strict=False)
        return [(s, target) for before, after in pairs for target in after for s in before]

    def connections(self, labels: list[Any]) -> list[tuple[Any, str]]:
        """Return all connections in the order of a pattern, given the inputs' labels."""
        return [(label, unit) for unit in self.readers for label in labels] + self.links

    def split(self, from_inputs: Numeric, from_units: Numeric) -> list[Layer]:
        """Deal a row for each reader, and an entry for each link, to the layers."""
        found, width = [], self.width
        for i, units in enumerate(map(len, self.by_layer)):
            first = (i - 1) * width**2
            on_units = (
                from_units[first : first + units * width].reshape((units, width)) if i else None
            )
            on_inputs = from_inputs[i * width : i * width + units] if self.skip or not i else None
            found.append(Layer(on_units, on_inputs))
        return found


def input_bandwidths(layers: list[Layer]) -> Numeric:
    """Return f's bandwidth along each input, as a root mean square over the unclipped prior.

    A unit of bandwidth A has slopes of variance 2A².
    """
    squares: Numeric = 0.0
    for layer in layers:
        through = 0.0 if layer.on_units is None else 2 * layer.on_units**2 @ squares
        squares = through + (0.0 if layer.on_inputs is None else layer.on_inputs**2)
    return squares[0] ** 0.5


def live_units(layers: list[Layer]) -> list[Numeric]:
    """Return, for each hidden layer, 1 for the units on a path from an input to f, or else 0."""
    xp = namespace(*(one for layer in layers for one in vars(layer).values()))
    fed: list[Numeric] = []
    for layer in layers[:-1]:
        through = layer.on_units @ fed[-1] if fed else 0.0
        fed.append(xp.sign(through + (0.0 if layer.on_inputs is None else layer.on_inputs.sum(1))))
    live = [np.ones(1)]
    for layer, is_fed in zip(layers[:0:-1], fed[::-1], strict=True):
        live.append(xp.sign(live[-1] @ layer.on_units) * is_fed)
    return live[:0:-1]
