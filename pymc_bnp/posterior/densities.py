"""What the draws of a `LogisticGP` say about its density."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.posterior.density_functionals import expectations
from pymc_bnp.posterior.density_groups import GroupDraws, by_group, chosen_groups
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.functions import FunctionPosterior
from pymc_bnp.posterior.normalisation import density_at, log_normalisers
from pymc_bnp.solvers.base import Target

_QUADRATURE_NATS = 0.3


class DensityPosterior(FunctionPosterior):
    """The function is the density itself, and its integrals are expectations."""

    def values(
        self, target: Target, center: bool = False, rng: np.random.Generator | None = None
    ) -> Array:
        if target.derivative or center:
            raise ValueError(
                f"derivative= and center= do not apply to the density {self.draws.name!r}."
            )
        return self.density(target, rng)

    def density(self, target: Target, rng: np.random.Generator | None) -> Array:
        """Return the density, with a row for each draw."""
        draws, points = self.draws, target.points
        if not isinstance(draws.field.schema, GroupedSchema):
            return density_at(draws, points, target.joint)
        density = np.empty((draws.count, len(points)))
        for group in np.unique(points[:, -1]):
            own = points[:, -1] == group
            density[:, own] = density_at(GroupDraws(draws, int(group), rng), points[own, :-1])
        return density

    def integrals(
        self, weights: list, domain: Any, given: Any, options: dict[str, Any]
    ) -> xr.DataArray:
        if others := sorted(set(options) - {"by", "random_seed"}):
            raise ValueError(f"{others} do not apply to the density {self.draws.name!r}.")
        summary = partial(expectations, weights=weights, domain=domain, given=given)
        return by_group(self.draws, options.get("by"), options.get("random_seed"), summary)

    def quadrature_errors(self) -> Array:
        """Return how far a finer grid moves the log-likelihood of some of the draws."""
        groups = chosen_groups(self.draws.thinned(100), None)
        return np.sum([_quadrature_errors(own) for _, own in groups], axis=0)

    def findings(self) -> Iterator[str]:
        """Yield one if a finer grid would change the posterior."""
        draws = self.draws
        # An error common to all draws would leave the posterior as it is.
        if (error := self.quadrature_errors().std()) > _QUADRATURE_NATS:
            yield (
                f"The quadrature of {draws.name} misjudges the log-likelihood by {error:.1f} nats, "
                "so the density has peaks between its nodes. Pass solver=bnp.solvers.Basis(...) "
                "with a higher max_bandwidth or size, which also refines the nodes."
            )


def _quadrature_errors(draws: Draws) -> Array:
    """Return how far a finer grid moves each draw's log-likelihood."""
    space = draws.record.space
    given = draws.typical_inputs(50)[:, :-1] if space.is_conditional else np.zeros((1, 0))
    gaps = log_normalisers(draws, space.refined(), given) - log_normalisers(draws, space, given)
    return len(draws.inputs) * gaps.mean(axis=1)
