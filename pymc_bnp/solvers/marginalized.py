"""A regression function that is integrated out while sampling, and drawn afterwards.

In place of n coefficients a draw holds one number. Its multiple of `_STRIDE` names the data that
f is conditioned on, and is zero for the prior. The rest is standard normal, and seeds the path.
So a draw stands for one path, whoever asks for it, and cannot meet the wrong data unnoticed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.common.progress import with_progress
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.processes.base import Process
from pymc_bnp.solvers.base import Expansion, Marginal, Observations, Target, solver_name

_STRIDE = 32
# How many keys a seed's type can hold, beside enough digits of its normal part.
KEY_COUNTS = {"float64": 2**16, "float32": 2**7}
_CHUNK = 20_000  # points, where each is drawn on its own


def observations(points: Array, y: Array, means: Numeric, sigmas: Numeric) -> Observations:
    """`means` and `sigmas` are those given by row, or else 0 and 1."""
    if len(y) != len(points):
        raise ValueError(f"observed has {len(y)} values, and x has {len(points)} rows.")
    return Observations(points, np.asarray(y, float) - means, np.square(sigmas) * np.ones(len(y)))


def key_in(seed: float) -> int:
    """Return the part of a seed that names its data, which is 0 for a prior draw."""
    return _STRIDE * round(seed / _STRIDE)


@dataclass(frozen=True, eq=False)
class Marginalized(Expansion):
    """A draw's "coefficients" are its seed, then the mean and the sigma that all rows share."""

    method: Marginal
    rho: float
    key_count: int

    @property
    def size(self) -> int:
        return 1

    @property
    def solver_name(self) -> str:
        return solver_name(self.method)

    def term_sizes(self, count: int) -> list[int]:
        return [self.method.inducing_count or len(distinct_rows(self.sites)[0])] * count

    @property
    def has_dense_paths(self) -> bool:
        return self.method.has_dense_paths

    @property
    def adapts_inducing_points(self) -> bool:
        return self.method.adapts_inducing_points

    @property
    def sites(self) -> Array:
        """The inputs of the data that it was first given."""
        return self.data_of(0).points

    @cached_property
    def _known(self) -> dict[int, Observations]:
        return {}

    def key_of(self, data: Observations) -> int:
        """Return the key that names these data in a seed. It is never 0."""
        return _STRIDE * (1 + data.checksum % self.key_count)

    def remember(self, data: Observations) -> Observations:
        """Keep data that draws may name. The first are also where prior paths are pinned."""
        self._known.setdefault(0, data)
        self._known[self.key_of(data)] = data  # of two with one key, the later is being fitted
        return data

    def data_of(self, seed: float) -> Observations:
        """Return the data that a seed names, which must have been remembered."""
        if (data := self._known.get(key_in(seed))) is None:
            raise ValueError(
                "These draws were fitted to another x, observed, mean or sigma than is at hand. "
                "This solver's f is drawn from the data, so keep idata's observed_data "
                "and constant_data, and build the model on the data that it was fitted to."
            )
        return data

    def leave_one_out(self, process: Process, draw: Array) -> tuple[Array, Array, Array]:
        """Return each row's distance from its mean given the others, and f's and its variances."""
        seed, mean, sigma = draw
        data = self.data_of(seed)
        means, variances = self.method.leave_one_out(process, data, mean, sigma**2 / self.rho)
        return data.y - mean - means, variances, sigma**2 * data.noise_weights

    def inducing_gap(
        self, draws: Sequence[Process], coefficients: Array
    ) -> tuple[int, float] | None:
        gaps: list[Any] = [
            self.method.gap(process, self.data_of(seed), sigma**2 / self.rho)
            for process, (seed, _, sigma) in zip(draws, coefficients, strict=True)
        ]
        return None if gaps[0] is None else (self.method.inducing_count, float(np.median(gaps)))

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        count = len(target.points)
        found, step = np.empty((len(draws), count)), max(count, 1) if target.joint else _CHUNK
        for start, i in with_progress([*product(range(0, count, step), range(len(draws)))]):
            (seed, mean, sigma), rows = coefficients[i], slice(start, start + step)
            rngs = np.random.default_rng(np.float64(seed).view(np.uint64)), rng
            noise = sigma**2 / self.rho if key_in(seed) else None
            found[i, rows] = self.method.path(
                draws[i], self.data_of(seed), mean, noise, rngs, target.at(rows)
            )
        return found
