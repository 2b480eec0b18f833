"""A process's terms, stacked into one vector of states."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Numeric, double, namespace
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.forms import StateBlock
from pymc_bnp.processes.protocols import HasStateSpace, is_finite, state_block
from pymc_bnp.solvers.markov.filtering import FAR_PAST, Chain, Filter, FilterReverse
from pymc_bnp.solvers.markov.innovations import MarkovPath, Outputs

MAX_STATES = 12
# The filter that factors the prior sees noise of this share of the variance, which keeps it
# defined where inputs nearly tie.
JITTER = 1e-12


def obstacle(process: Process) -> str | None:
    """Say why a process has no state-space form, if it has none."""
    blocks = []
    for term in process.terms:
        if (block := state_block(term)) is None:
            return (
                "solver='markov' serves Brownian, Linear, Matern with nu fixed at 0.5, 1.5, …, "
                "4.5, and sums of those, on a line and without by=. Use solver='auto'."
            )
        blocks.append(block)
    if all(is_finite(term) for term in process.terms):
        return "solver='markov' needs a Brownian or Matern term in process. Use solver='basis'."
    if len({block.axis for block in blocks} - {None}) != 1:
        return "solver='markov' needs every term to use one and the same input. Use solver='auto'."
    if sum(block.size for block in blocks) > MAX_STATES:
        return f"solver='markov' holds at most {MAX_STATES} states. Use fewer or rougher terms."
    return None


@dataclass(frozen=True, eq=False)
class System:
    """The state-space form of a sum, with a block of states for each term."""

    process: Process

    @cached_property
    def blocks(self) -> list[StateBlock]:
        """Those of the terms, in order."""
        return [block for term in self.process.terms if (block := state_block(term))]

    @cached_property
    def edges(self) -> Array:
        """Each block's first state, and the end."""
        return np.cumsum([0, *(block.size for block in self.blocks)])

    @property
    def axis(self) -> int:
        """The column of the inputs that serves as time."""
        return next(block.axis for block in self.blocks if block.axis is not None)

    @cached_property
    def dynamics(self) -> Numeric:
        """For each state: its block's rate and intensity, and its variance at the origin."""
        entries = []
        for term, block in zip(self.process.terms, self.blocks, strict=True):
            rate, intensity, initial = term.require(HasStateSpace).dynamics()
            for left in range(block.size, 0, -1):
                entries += [rate, intensity, initial if left <= (block.free or left) else 0.0]
        if (xp := namespace(*entries)) is not np:
            entries = [double(entry) for entry in entries]
        return xp.stack(entries).reshape((-1, 3))

    @cached_property
    def jitter(self) -> Numeric:
        """The variance of the noise that keeps the prior's filter defined."""
        # A lone integrated term can have a vast variance, nearly all of which the filter sheds.
        vast = [block.origin is not None and block.size > 1 for block in self.blocks]
        shares = JITTER * np.where(np.array(vast) & (sum(vast) == 1), 1e-3, 1.0)
        return (self.dynamics[self.edges[1:] - 1, 1:].sum(axis=1) * shares).sum()

    def check_start(self, time: float) -> None:
        """Refuse a time before the origin of a rough term."""
        for term, block in zip(self.process.terms, self.blocks, strict=True):
            if term.is_rough and block.origin is not None and time < block.origin:
                raise ValueError(
                    "x has values before the start of the domain that the model was built on. "
                    "Build it with a domain= that holds them."
                )

    @cached_property
    def loading(self) -> Array:
        """The row that gives f from the states."""
        return np.isin(np.arange(self.edges[-1]), self.edges[:-1]).astype(float)

    def loadings(self, order: int) -> Array:
        """Return the rows that give each term's derivative from the states."""
        rows = []
        for block, first in zip(self.blocks, self.edges, strict=False):
            drift = np.eye(block.size, k=1) - (block.origin is None) * np.eye(block.size)
            rate = self.dynamics[first, 0] if order else 1.0
            rows.append(np.linalg.matrix_power(rate * drift, order)[:1])
        return block_diag(*rows)


@dataclass(frozen=True, eq=False)
class ObservationTimes:
    """Sorted times, at each of which one of the `loadings` reads the states."""

    system: System
    times: Array
    loadings: Array
    kinds: Array

    @classmethod
    def of_sum(cls, system: System, times: Array) -> ObservationTimes:
        """Observe the sum of the terms at every time."""
        return cls(system, times, system.loading[None], np.zeros(len(times), int))

    def chain(
        self, y: Array, noise_weights: Array, wants_steps: bool = False, wants_slopes: bool = False
    ) -> Held:
        """Return the arrays that the filter holds for these data."""
        origins = [FAR_PAST if one.origin is None else one.origin for one in self.system.blocks]
        arrays = [np.array(origins, float), self.loadings, self.times, self.kinds, y, noise_weights]
        arrays += [np.array([wants_steps]), np.empty((len(y) * wants_slopes, 2))]
        return _hold(Chain, [_token(self.loadings), self.system.edges, *arrays])

    def prior(self, noise_weights: Array | None = None) -> Filter:
        """Return the Op whose second result factors the prior."""
        noise_weights = np.ones(len(self.times)) if noise_weights is None else noise_weights
        return Filter(self.chain(np.zeros(len(self.times)), noise_weights, wants_steps=True))

    def path(self, u: Array, dynamics: Array, jitters: Array) -> Array:
        """Return the path that has the innovations u."""
        steps = self.prior(jitters).run(dynamics, 0, 1)[1]
        return MarkovPath(hold_outputs(self.loadings, self.kinds)).run(u, steps)[0]

    def slopes(self, y: Array, noise: Array) -> tuple[Array, Array]:
        """Return C⁻¹y and the diagonal of C⁻¹, where C is the covariance plus the noise's."""
        held, inputs = self.chain(y, noise, wants_slopes=True), (self.system.dynamics, 0, 1)
        outputs = Filter(held).run(*inputs)
        FilterReverse(held).run(*inputs, *outputs, 1, outputs[1])
        in_y, in_noise = held.arrays.slopes.T
        return -in_y, in_y**2 - 2 * in_noise


def hold_outputs(loadings: Array, kinds: Array, sites: Array | None = None) -> Held:
    """Return the arrays that a `MarkovPath` holds. By default each site is read once."""
    sites = np.arange(len(kinds)) if sites is None else sites
    return _hold(Outputs, [_token(loadings), loadings, kinds, sites])


def _token(loadings: Array) -> Array:
    return np.zeros((1,) * loadings.shape[1])


def _hold(kind: type, arrays: Sequence[Array]) -> Held:
    # One layout and one flag give one compiled kernel.
    return Held(partial(kind, *(np.require(array, requirements=["C", "W"]) for array in arrays)))
