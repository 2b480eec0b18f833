"""What a study simulates, in a form that can be sent to another process."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from scipy.special import softmax

from pymc_bnp.common.arrays import Array
from pymc_bnp.numerics.conjugate import ScaleScan
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.theory.placement import Placed
from pymc_bnp.theory.study.lattice import Lattice


class LatticePosterior(NamedTuple):
    """The hyperparameters' posterior: a node of the shape's lattice and a scale for each weight."""

    nodes: Array
    scales: Array
    weights: Array


class Outcome(NamedTuple):
    """What one replicate measures. `hyperparameters` holds their posterior means."""

    error: float  # from the posterior mean to the truth
    distances: Array  # from the posterior mean to posterior draws
    hyperparameters: dict[str, float]


@dataclass(frozen=True, eq=False)
class Prior:
    """A process whose scale may be unknown, and one other hyperparameter, its *shape*."""

    placed: Placed
    shape: Lattice
    scale: Lattice

    @classmethod
    def read(cls, process: Any) -> Prior:
        """Give a user's process its default priors, and each unknown hyperparameter a lattice."""
        placed = Placed.read(process)
        full = placed.process.with_default_priors(amplitude=1.0)
        # The variances that make coefficients Student t are integrated one at a time.
        full = full.map(lambda name, value: None if name.endswith("mixing") else value)
        values = full.hyperparameters.items()
        free = {k: Lattice.of(k, value) for k, value in values if isinstance(value, Variable)}
        bare = full.map(lambda name, value: Stored(name) if name in free else value)

        def kernel(scale: float) -> Array:
            chosen = {name: one.values[one.mode] for name, one in free.items()} | {"scale": scale}
            return placed.holding(bare.map(chosen.get)).kernel(placed.midpoints(4))

        scale = Lattice.single()
        if "scale" in free and np.allclose(kernel(2.0), 4 * kernel(1.0), rtol=1e-9, atol=0):
            scale = free.pop("scale")
            bare = bare.map(lambda name, value: 1.0 if name == "scale" else value)
        if len(free) > 1:
            raise ValueError(
                "A study learns the scale and one other hyperparameter. Give numbers for all but "
                f"one of {list(free)}."
            )
        return cls(placed.holding(bare), next(iter(free.values()), Lattice.single()), scale)

    @property
    def learnt(self) -> list[str]:
        """The names of the unknown hyperparameters."""
        return [one.name for one in (self.shape, self.scale) if one.name]

    def at(self, node: int) -> Placed:
        """Return the process at a node of the shape's lattice, with a learnt scale at 1."""
        return self.placed.holding(self.placed.process.fill([self.shape.values[node]]))

    def draw(self, rng: np.random.Generator) -> tuple[int, float]:
        """Draw a node of the shape's lattice, and a scale."""
        return self.shape.draw(rng), self.scale.values[self.scale.draw(rng)]

    def posterior(self, scan_at: Callable[[int], ScaleScan], maximise: bool) -> LatticePosterior:
        """Weigh the nodes and scales by their posterior, or keep only the likeliest pair."""
        given: dict[int, tuple[Array, Array]] = {}

        def evidence(node: int) -> float:
            at, scales = scan_at(node).log_evidence, self.scale.values
            given[node] = self.scale.explore(lambda nodes: at(scales[nodes]), maximise)
            return np.logaddexp.reduce(given[node][1])

        nodes, logs = self.shape.explore(lambda new: np.array([*map(evidence, new)]), maximise)
        inner = [given[node] for node in nodes]
        joint = [
            log + own - np.logaddexp.reduce(own) for log, (_, own) in zip(logs, inner, strict=True)
        ]
        return LatticePosterior(
            np.repeat(nodes, [len(own) for own in joint]),
            self.scale.values[np.concatenate([scales for scales, _ in inner])],
            softmax(np.concatenate(joint)),
        )

    def means(self, mixture: LatticePosterior) -> dict[str, float]:
        """Return the posterior mean of each unknown hyperparameter."""
        pairs = [(self.shape, self.shape.values[mixture.nodes]), (self.scale, mixture.scales)]
        return {one.name: float(mixture.weights @ values) for one, values in pairs if one.name}


@dataclass(frozen=True)
class StudyDesign:
    """Copies are equal, so a worker that has seen one can reuse its tables."""

    prior: Prior = field(compare=False)
    # `None` draws it from the prior. Otherwise a `Truth`'s `on_cells` or `portable` form.
    truth: Any = field(compare=False)
    setting: str
    maximise: bool
    rho: float
    sigma: float
    cells: int
    draws: int
    token: uuid.UUID = field(default_factory=uuid.uuid4)


def in_coefficients(placed: Placed, setting: str) -> bool:
    """Return whether the posterior factorises over a series' coefficients."""
    return setting == "white_noise" and placed.is_series
