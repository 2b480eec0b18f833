"""The step method for a `SparsityPattern`."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from pymc.step_methods.compound import StepMethodState
from pymc.step_methods.state import dataclass_state
from scipy.special import expit

from pymc_bnp.bridge.steps import OwnStep
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.hyperpriors.sparsity_pattern import SparsityPatternRV
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.snapshot import coefficients_of
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.selection import Sparse

_FEWEST_MOVES, _MOST_MOVES = 4, 16
# Many rows that need a large solver leave few inputs in doubt, and make each move dear.
_MANY_ROWS, _DEAR_SIZE = 1_000, 300
_SWAP_SHARE, _JUMPS = 0.25, 3
# The least share of moves that goes to inputs which look settled.
_EXPLORATION = 0.2


@dataclass_state
class PatternStepState(StepMethodState):
    """What PyMC saves of a `PatternStep` between runs."""

    tune: bool
    totals: Array
    visits: Array


class PatternStep(OwnStep):
    """Metropolis moves that add, delete or swap inputs.

    They hold the transported coefficients still, so f follows the pattern as if it were integrated
    out. While tuning, the step learns which inputs are in doubt, and then tries those most. A swap
    prefers an input that is correlated with the one it replaces. A joint density also jumps between
    the patterns that its search found, which may share no input.
    """

    name = "pattern"
    serves = SparsityPatternRV
    stats_dtypes_shapes: ClassVar[dict] = {"pattern_moves": (int, [])}
    _state_class = PatternStepState

    def prepare(self, model: Any, value: Tensor, compile_kwargs: dict) -> None:
        self.density = model.compile_logp(**compile_kwargs)
        self.inputs, self.rivals, self.shares = np.zeros((self.size, 0)), np.zeros(0), np.zeros(0)
        self.moves = int(np.clip(self.size, _FEWEST_MOVES, _MOST_MOVES))
        for rv, leaf in _readers(model, value.name):
            expansion = rv.owner.op.field.expansion
            if (sites := getattr(expansion, "sites", None)) is not None:
                stride = 1 + len(sites) // (2 * _MANY_ROWS)
                self.inputs = _standardised(sites[::stride, leaf.domain.axes].T)
                if len(sites) > _MANY_ROWS and expansion.term_sizes(1)[0] > _DEAR_SIZE:
                    self.moves = _FEWEST_MOVES
            if block := fit_of(model).blocks.get(rv.name):
                self.rivals, self.shares = block.conditional.pattern_proposal()

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune, self.totals, self.visits = True, np.zeros(self.size), np.zeros(self.size)

    def step(self, point: dict) -> tuple[dict, list[dict]]:
        [name], accepted = self.var_names, 0
        pattern, log_density = point[name], self.density(point)
        # An input's chance of being in, from the trials so far and one that says a half.
        chance = (self.totals + 0.5 / self.size) / (self.visits + 1 / self.size)
        urges = np.minimum(1, [chance / (1 - chance), (1 - chance) / chance])
        urges += _EXPLORATION * max(urges.min(axis=0).mean(), 1 / self.size)
        for _ in range(self.moves):
            is_swap = self.rng.random() < _SWAP_SHARE
            if is_swap and not 0 < pattern.sum() < self.size:
                continue
            changed, log_ratio = self._swap(pattern) if is_swap else self._flip(pattern, urges)
            proposal = pattern.copy()
            proposal[changed] = 1 - pattern[changed]
            reached = np.fmax(self.density(point | {name: proposal}), -np.inf)  # NaN is refused
            if self.tune and not is_swap:
                self.totals[changed] += expit((reached - log_density) * (2 * proposal[changed] - 1))
                self.visits[changed] += 1
            if -self.rng.exponential() < reached - log_density + log_ratio:
                pattern, log_density, accepted = proposal, reached, accepted + 1
        for _ in range(min(len(self.rivals) - 1, _JUMPS)):
            if not (is_here := (self.rivals == pattern).all(axis=1)).any():
                break
            here, there = is_here.argmax(), self._choose(self.shares * ~is_here)
            proposal = self.rivals[there].astype(pattern.dtype)
            reached = np.fmax(self.density(point | {name: proposal}), -np.inf)
            back, forth = self.shares[[here, there]] / (1 - self.shares[[there, here]])
            if -self.rng.exponential() < reached - log_density + np.log(back / forth):
                pattern, log_density, accepted = proposal, reached, accepted + 1
        return point | {name: pattern}, [{"pattern_moves": accepted}]

    def _choose(self, weights: Array) -> int:
        totals = weights.cumsum()  # several times as fast as `Generator.choice`
        return int(totals.searchsorted(self.rng.random() * totals[-1], side="right"))

    def _flip(self, pattern: Array, urges: Array) -> tuple[list[int], float]:
        """Return the inputs to change, and the log ratio of the way back to the way there."""
        weights = np.where(pattern, urges[1], urges[0])
        j = self._choose(weights)
        back, total = urges[1 - pattern[j], j], weights.sum()
        return [j], np.log(back / (total - weights[j] + back) * total / weights[j])

    def _swap(self, pattern: Array) -> tuple[list[int], float]:
        def partners(i: int, excluded: Array) -> Array:
            return ((self.inputs[i] @ self.inputs.T) ** 4 + 0.1 / self.size) * excluded

        out, excluded = self._choose(pattern), 1 - pattern
        there = partners(out, excluded)
        into = self._choose(there)
        excluded[[out, into]] = 1, 0
        return [out, into], np.log(there.sum() / partners(into, excluded).sum())


def _readers(model: Any, name: str) -> Iterator[tuple[Tensor, Sparse]]:
    """Yield the coefficients and the term of the first function that has this pattern."""
    for rv in coefficients_of(model):
        for leaf in leaves(rv.owner.op.field.process).values():
            if isinstance(leaf, Sparse) and getattr(leaf.pattern, "name", None) == name:
                yield rv, leaf
                return


def _standardised(values: Array) -> Array:
    """Return a row for each input of the pattern, such that products of rows are correlations."""
    values = values - values.mean(axis=1, keepdims=True)
    return values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-300)
