"""The variational likelihood of a sequence model. Its draws are those of the model itself."""

from typing import Any

import numpy as np
from pymc.logprob.abstract import _logprob

from pymc_bnp.backend.arrays import Tensor
from pymc_bnp.sampling.gaussian import RegressionRV, gaussian_terms
from pymc_bnp.sampling.maps import DiagonalMap, conjugate_map
from pymc_bnp.solvers.basis.functionals import DiagonalDesign
from pymc_bnp.solvers.inducing.sequence import InducedSeries


class InducedRV(RegressionRV):
    """A row whose coefficient is left to its prior counts by its expected log-likelihood."""

    expansion: InducedSeries


@_logprob.register(InducedRV)
def _induced_logp(op: InducedRV, values: list, _: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    [y], (f, mean, sigma) = values, inputs
    index, log_weights = f.owner.op.design.index, f.owner.inputs[1]
    residuals = y - mean - f * (op.expansion.omitted[index] == 0)
    return gaussian_terms(residuals, sigma) - op.expansion.gaps(log_weights)[index] / 2


@conjugate_map.register(InducedSeries)
def _kept_rows(expansion: InducedSeries, _: str, design: DiagonalDesign, rho: float) -> DiagonalMap:
    gains = np.where(expansion.omitted[design.index], 0, design.gains)
    return DiagonalMap(DiagonalDesign(gains, design.index, design.size), rho)
