"""Quadrature over a hyperparameter, on a fixed lattice so that replicates share their work."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm

from pymc_bnp.bridge.graphs import interpret, is_data
from pymc_bnp.common.arrays import Array, Tensor

_STEPS, _FIRST_STRIDE = 4096, 128
_REACH = 30.0  # the factor by which data may move a hyperparameter past its prior's range
_NEGLIGIBLE = 10.0  # nats
_LARGEST_SHARE = 0.35  # of one node; their spacing is then under a standard deviation


@dataclass(frozen=True, eq=False)
class Lattice:
    """Values evenly spaced in their logarithm, and the prior's log density for that logarithm."""

    name: str | None
    values: Array
    log_prior: Array

    @classmethod
    def single(cls) -> Lattice:
        """Return the lattice of a hyperparameter that is not learnt."""
        return cls(None, np.ones(1), np.zeros(1))

    @classmethod
    def of(cls, name: str, prior: Tensor) -> Lattice:
        """Span a prior's range, and as much beyond it as the data may need."""
        parameters = getattr(prior.owner and prior.owner.op, "dist_params", None)
        is_simple = parameters and not prior.ndim and prior.dtype.startswith("float")
        if not (is_simple and all(map(is_data, parameters(prior.owner)))):  # type: ignore[misc]
            raise ValueError(
                f"{name} must be a number, or a continuous scalar .dist() with fixed parameters."
            )
        draws = pm.draw(prior, 300, random_seed=0, mode="FAST_COMPILE")
        if draws.min() <= 0:
            raise ValueError(f"{name} must be positive, and its prior is not.")
        stand_in = pm.math.as_tensor(np.ones(_STEPS + 1)).type()
        density = interpret([stand_in], [pm.logp(prior, stand_in, warn_rvs=False)])
        values = np.geomspace(draws.min() / _REACH, draws.max() * _REACH, _STEPS + 1)
        with np.errstate(all="ignore"):
            supported = values[np.isfinite(density(values)[0])]
            values = np.geomspace(supported[0], supported[-1], _STEPS + 1)
            log_prior = density(values)[0] + np.log(values)
        log_prior[[0, -1]] -= np.log(2)  # the trapezoid rule
        return cls(name, values, log_prior)

    @property
    def mode(self) -> int:
        """The node where the prior of the logarithm is highest."""
        return int(np.argmax(self.log_prior))

    def draw(self, rng: np.random.Generator) -> int:
        """Draw a node from the prior."""
        return int(np.argmax(self.log_prior + rng.gumbel(size=len(self.values))))

    def explore(self, evidence: Callable[[Array], Array], maximise: bool) -> tuple[Array, Array]:
        """Return the nodes that hold the posterior and their log masses, or else the best node.

        `evidence` gives the log likelihood at an array of nodes. The spacing halves where there
        is mass, until it is resolved.
        """
        stride, last = _FIRST_STRIDE, len(self.values) - 1
        nodes, known = np.arange(0, last + 1, stride), np.full(last + 1, np.nan)
        while True:
            new = nodes[np.isnan(known[nodes])]
            known[new] = evidence(new) + (0 if maximise else self.log_prior[new])
            logs = known[nodes]
            if not np.isfinite(top := logs.max()):
                raise ValueError(f"The likelihood is not finite for some {self.name}. Bound it.")
            kept = nodes[logs >= top - (0 if maximise else _NEGLIGIBLE)]
            if maximise and (stride == 1 or not last):
                return kept[:1], known[kept[:1]]
            is_resolved = not maximise and np.exp(logs - top).sum() * _LARGEST_SHARE > 1
            if is_resolved or stride == 1 or not last:
                return kept, known[kept] + np.log(stride)
            stride //= 2
            nodes = np.unique((kept[:, None] + stride * np.arange(-2, 3)).clip(0, last))
