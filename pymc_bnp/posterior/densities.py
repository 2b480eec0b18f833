"""What the draws of a `LogisticGP` say about its density."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.density_functionals import expectations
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
        return density_at(self.draws, target.points, target.joint)

    def integrals(
        self, weights: list, domain: Any, given: Any, options: dict[str, Any]
    ) -> xr.DataArray:
        if options:
            raise ValueError(f"{sorted(options)} do not apply to the density {self.draws.name!r}.")
        return expectations(self.draws, weights, domain, given)

    def findings(self) -> Iterator[str]:
        """Yield one if a finer grid would change the posterior."""
        draws = self.draws
        space, few = draws.record.space, draws.thinned(100)
        given = draws.typical_inputs(50)[:, :-1] if space.is_conditional else np.zeros((1, 0))
        gaps = log_normalisers(few, space.refined(), given) - log_normalisers(few, space, given)
        # An error common to all draws would leave the posterior as it is.
        if (error := len(draws.inputs) * gaps.mean(axis=1).std()) > _QUADRATURE_NATS:
            yield (
                f"The quadrature of {draws.name} misjudges the log-likelihood by {error:.1f} nats, "
                "so the density has peaks between its nodes. Pass solver=bnp.solvers.Basis(...) "
                "with a higher max_bandwidth or size, which also refines the nodes."
            )
